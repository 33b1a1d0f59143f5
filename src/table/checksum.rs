//! Checks a data file against the checksum that the log has for it.
//!
//! A query does not, since it reads only parts of a file. A rewrite must: it would give damaged values
//! a new file with a right checksum, and nothing could tell afterwards.

use std::io::{self, Write};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt};

use super::{NEXT_STEP, Segment, Table};
use crate::error::{Result, damaged};

impl Table {
    /// True also for another tool's file, which has no checksum.
    pub async fn is_intact(&self, segment: &Segment) -> Result<bool> {
        let Some(expected) = segment.checksum() else { return Ok(true) };
        let mut checksum = Checksum(crc32fast::Hasher::new());
        self.folder.copy_to(segment.path(), &mut checksum).await?;
        Ok(checksum.0.finalize() == expected)
    }

    /// [`Self::verify`] for several segments, up to `threads` at once.
    pub async fn verify_all(&self, segments: Vec<Arc<Segment>>, threads: usize) -> Result<()> {
        let table = self.clone();
        let verify = move |segment: Arc<Segment>| {
            let table = table.clone();
            async move { SpawnedTask::spawn(async move { table.verify(&segment).await }).join().await? }
        };
        futures::stream::iter(segments).map(verify).buffered(threads).boxed().try_collect().await
    }

    /// Refuses a segment whose values must not be copied.
    pub async fn verify(&self, segment: &Segment) -> Result<()> {
        if self.is_intact(segment).await.map_err(|error| error.note(NEXT_STEP))? {
            return Ok(());
        }
        Err(damaged!(
            "the data file {}/{} is damaged: its bytes no longer match their checksum. CHECK TABLE {} says how to mend it",
            self.folder,
            segment.path(),
            self.quoted
        ))
    }
}

struct Checksum(crc32fast::Hasher);

impl Write for Checksum {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
