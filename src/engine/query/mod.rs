//! Queries: opening what they read, planning and running them, and keeping their rows.
//!
//! Most of this is methods of a statement's [`Context`](super::session::Context).

mod physical;
mod prepare;
mod row_width;
mod sources;
mod spool;
mod versions;

pub use spool::Spool;
