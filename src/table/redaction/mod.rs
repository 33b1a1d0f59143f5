//! Redaction: takes rows out of every version of a table, and keeps the versions.
//!
//! It serves `ERASE … KEEP HISTORY` and strict retention. With no rows to take, it still clears what
//! the log says of files that are gone, since nobody can search those any more.
//!
//! 1. [`survey`] lists every file that the log and its manifests name, and a [`RowFinder`] searches them.
//! 2. [`substitutes`] writes a *stand-in* for each file that holds a match: the same rows, less those.
//! 3. [`staging`] stores a *clean copy* of each commit and manifest that would change, and a [`Plan`].
//! 4. One commit switches the latest version to the stand-ins, and puts a
//!    [`Marker`](super::manifest::Marker) in the manifest. Until then nothing has changed.
//! 5. [`finish`] deletes the old files, moves the clean copies into the log, and commits the marker away.
//!
//! Step 5 needs only the plan, so any process can do it, and every statement that deletes files or
//! goes back in time does it first. The work follows the files with a match and the length of the log.

mod doomed;
mod finish;
mod plan;
mod rewriter;
mod staging;
mod substitutes;
mod survey;

use std::ops::Range;

use async_trait::async_trait;

pub use finish::finish;
pub use plan::{ErasureId, FOLDER, Plan, Purpose, Step};
pub use staging::{Redaction, Totals};
pub use survey::{Era, LoggedFile, Survey};

use super::RowSet;
use crate::error::Result;
use crate::time::IntervalSet;

/// Tells which rows must go.
#[async_trait]
pub trait RowFinder: Send + Sync {
    /// The matching rows in `files`, by the positions of those in `survey`, hidden rows included. It
    /// may add rows of earlier files, if these show that they match too.
    async fn find(&self, survey: &Survey, files: Range<usize>) -> Result<RowSet>;

    /// The times that all matching rows have, if it knows.
    fn times(&self) -> Option<&IntervalSet> {
        None
    }
}
