//! Temporary files for what does not fit in memory.
//!
//! They hold users' rows, so they have no name. The system frees such a file when it is closed, also
//! if the process is killed.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use crate::error::{Context, Result, damaged};

/// Is only ever added to. It is created when it is first written.
#[derive(Clone, Debug, Default)]
pub struct SpillFile(Arc<Mutex<Opened>>);

#[derive(Debug, Default)]
struct Opened {
    file: Option<File>,
    size: u64,
}

impl SpillFile {
    pub fn size(&self) -> u64 {
        self.0.lock().size
    }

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
