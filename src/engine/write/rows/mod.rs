//! The row-change engine, behind `UPDATE`, `DELETE`, `MERGE`, keyed loads and key compaction.
//!
//! A statement becomes one query over the table, which gives for each affected row its id, the
//! clause that applies, and that clause's new values. The rows named are taken out of their
//! segments, and the new rows go to the same writer as an insert's.

mod assign;
mod merge;
mod plan;
mod repeatable;
mod staging;
mod subject;
mod update;

pub use merge::{MergeSource, merge};
pub use subject::{Subject, names_in};
pub use update::{delete, update};
