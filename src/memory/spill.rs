//! Temporary files for what does not fit in memory.
//!
//! They hold users' rows, so they have no name. The system frees such a file when it is closed, also
//! if the process is killed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::common::Result as DfResult;
use datafusion::execution as df;
use futures::Stream;
use parking_lot::Mutex;

use crate::error::{Context, Result, damaged};

/// How much DataFusion is given to read at a time.
const READ_BYTES: u64 = 256 << 10;

/// Is only ever added to. It is created when it is first written.
#[derive(Clone, Debug, Default)]
pub struct SpillFile(Arc<Mutex<Opened>>);

#[derive(Debug, Default)]
struct Opened {
    file: Option<File>,
    size: u64,
}

impl SpillFile {
    /// Returns where the bytes are.
    pub fn append(&self, bytes: &[u8]) -> Result<Range<u64>> {
        let Opened { file, size } = &mut *self.0.lock();
        let mut append = || {
            let file = match file {
                Some(file) => file,
                None => file.insert(tempfile::tempfile()?),
            };
            file.seek(SeekFrom::Start(*size))?;
            file.write_all(bytes)
        };
        let folder = std::env::temp_dir;
        append().context(|| {
            format!("cannot spill to {}; free some space there, or set TMPDIR", folder().display())
        })?;
        let start = *size;
        *size += bytes.len() as u64;
        Ok(start..*size)
    }

    pub fn read(&self, place: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (place.end - place.start) as usize];
        if let Some(file) = &mut self.0.lock().file {
            file.seek(SeekFrom::Start(place.start))?;
            file.read_exact(&mut bytes).context(|| "cannot read spilled rows back")?;
        }
        Ok(bytes)
    }

    /// `batch` is written with all that it refers to, so it should be [compact](super::compact).
    pub fn append_batch(&self, batch: &RecordBatch) -> Result<Range<u64>> {
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(batch)?;
        self.append(&writer.into_inner()?)
    }

    pub fn read_batch(&self, place: Range<u64>) -> Result<RecordBatch> {
        let bytes = self.read(place)?;
        let batch = StreamReader::try_new(bytes.as_slice(), None)?.next();
        Ok(batch.ok_or_else(|| damaged!("spilled rows are missing from their temporary file"))??)
    }
}

/// Gives DataFusion's operators such files in place of named ones.
pub struct SpillFiles;

impl df::TempFileFactory for SpillFiles {
    fn create_temp_file(&self, _: &str) -> DfResult<Arc<dyn df::SpillFile>> {
        Ok(Arc::new(SpillFile::default()))
    }
}

impl df::SpillFile for SpillFile {
    fn size(&self) -> Option<u64> {
        Some(self.0.lock().size)
    }

    /// An exchange reads a file while it is still being written, so the end is looked for at each step.
    fn read_stream(&self) -> DfResult<Pin<Box<dyn Stream<Item = DfResult<Bytes>> + Send>>> {
        let file = self.clone();
        let mut start = 0;
        let next = move || {
            let end = file.0.lock().size.min(start + READ_BYTES);
            let place = std::mem::replace(&mut start, end)..end;
            (!place.is_empty()).then(|| Ok(file.read(place)?.into()))
        };
        Ok(Box::pin(futures::stream::iter(std::iter::from_fn(next))))
    }

    fn open_writer(&self) -> DfResult<Box<dyn df::SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for SpillFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|_| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl df::SpillWriter for SpillFile {
    fn finish(&mut self) -> DfResult<()> {
        Ok(())
    }
}
