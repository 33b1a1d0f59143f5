//! The one path by which rows enter a table, change in it and leave it.
//!
//! A *source* yields batches of typed rows: a query, a file ([`load`]), a Druid spec, or the query
//! that an `UPDATE` becomes ([`rows`]). A source that tolerates bad rows yields its rejects beside them.
//! From there every write takes the same steps:
//!
//! 1. [`WriteSchema`] settles the columns and layout, which auto-merge may [add to](evolve) and [widen], and
//!    [`ColumnSources`] converts the rows to them.
//! 2. [`TableWriter`] [fills](fill) in the values that are left to the table, has each row pass the
//!    [`RowValidator`], and stages it in a new segment.
//! 3. By its [`WriteMode`], the writer finds the rows that give way, and builds the `Change`.
//! 4. [`commit`] hands that to the log, which has it amended for what other writers did
//!    meanwhile. Where it cannot be, [`retry_on_conflict`] starts again.
//!
//! A rule for the values of a column belongs in step 1 or 2, and then holds for every statement.

pub mod alter;
mod commit;
pub mod compaction;
pub mod deleted_keys;
pub mod erase;
pub mod evolve;
mod expressions;
mod fill;
pub mod load;
mod migration;
pub mod properties;
mod retry;
pub mod rows;
mod schema;
pub mod spec;
pub mod time_range;
mod validate;
pub mod values;
pub mod view;
pub mod widen;
mod writer;
mod zone;

pub use commit::{commit, commit_deletion, commit_to, kill};
pub use expressions::expression_of;
pub use retry::retry_on_conflict;
pub use schema::{ColumnSources, WriteSchema, fields_of};
pub use validate::RowValidator;
pub use writer::{Overwrite, TableWriter, WriteMode};
