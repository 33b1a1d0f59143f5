//! What names mean in a lake, and what the lake knows of itself.
//!
//! The folders are the catalog: a table is `LAKE/t`, and a schema is `LAKE/db.db`. Only what has no
//! folder of its own, a view or a table with a `LOCATION`, has an entry under `_lakesh/catalog`.

mod entry;
mod erasures;
mod journal;
mod lookup;
mod macros;
mod names;
mod record;
mod rejects;
mod schemas;
pub mod system;
mod temporary;

pub use entry::{Entry, ResolvedName};
pub use erasures::{ErasureRecord, ErasureStatus};
pub use journal::{DamagedRecord, Owner};
pub use lookup::{Catalog, Object, Place};
pub use record::{LoadRecord, RecordId, TaskRecord};
