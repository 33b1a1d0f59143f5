//! A SQL engine for event data on standard Delta tables, and the shell around it.
//!
//! Open a [`Session`] on a lake, run SQL, and read Arrow batches from the [`Answer`].

// The layers, from the top. Each uses only those below it.
#[cfg(test)]
mod fuzz;

mod shell;

mod server;

mod session;

mod remote;

mod engine;

mod cluster;

mod sql;

mod ingest;

mod render;

mod scan;

mod types;

mod table;

mod index;

mod job;

mod memory;

mod sketch;

mod storage;

mod time;

mod variant;

mod cpu;

mod error;

pub use arrow;
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use session::Surroundings;
pub use session::{Answer, Options, Session};
#[doc(hidden)]
pub use shell::main;
