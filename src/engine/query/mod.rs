//! Queries: opening what they read, planning and running them, and keeping their rows.
//!
//! Most of this is methods of a statement's [`Context`](super::session::Context).

mod files;
mod physical;
mod prepare;
mod row_width;
mod sources;
mod spool;
mod versions;

pub use sources::TABLE_FUNCTIONS;
pub use spool::Spool;
