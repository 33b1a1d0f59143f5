//! Gives DataFusion's operators their spill files as extents of unnamed ones.
//!
//! An exchange asks for a file for each batch that it spills. Those share a [`SpillFile`], so that the
//! process does not run out of file descriptors.

use std::io::{self, Write};
use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution as df;
use futures::Stream;
use parking_lot::Mutex;

use super::SpillFile;

/// A file of this size takes no newcomers, so that its space is freed when those in it are done.
const SHARED_BYTES: u64 = 64 << 20;

/// How much DataFusion is given to read at a time.
const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct SpillFiles {
    newest: Mutex<Weak<SpillFile>>,
}

impl df::TempFileFactory for SpillFiles {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn df::SpillFile>> {
        let mut newest = self.newest.lock();
        let file = newest.upgrade().filter(|file| file.size() < SHARED_BYTES).unwrap_or_default();
        *newest = Arc::downgrade(&file);
        Ok(Arc::new(Extents { file, places: Arc::default() }))
    }
}

/// What DataFusion takes for one file.
#[derive(Clone, Debug)]
struct Extents {
    file: Arc<SpillFile>,
    /// In the order of writing. None is longer than [`READ_BYTES`].
    places: Arc<Mutex<Vec<Range<u64>>>>,
}

impl df::SpillFile for Extents {
    fn size(&self) -> Option<u64> {
        Some(self.places.lock().iter().map(|place| place.end - place.start).sum())
    }

    /// An exchange may read a file while it is still being written, so the end is looked for at each step.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let Self { file, places } = self.clone();
        let places = (0..).map_while(move |at| places.lock().get(at).cloned());
        let chunks = places.map(move |place| Ok(file.read(place)?.into()));
        Ok(Box::pin(futures::stream::iter(chunks)))
    }

    fn open_writer(&self) -> Result<Box<dyn df::SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Extents {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(READ_BYTES)];
        let place = self.file.append(bytes).map_err(io::Error::other)?;
        self.places.lock().push(place);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl df::SpillWriter for Extents {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
