//! The last result, kept for `\last` and `\chart`: in memory, and past a size in a file with no name.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use crate::error::{Error, Result, invalid};
use crate::memory::compact;

const HELD_BYTES: usize = 16 << 20;

pub struct LastResult {
    pub schema: SchemaRef,
    held: Vec<RecordBatch>,
    bytes: usize,
    /// A script seldom asks for its result again, and should not pay for the chance.
    may_spill: bool,
    overflow: Option<StreamWriter<BufWriter<File>>>,
    /// Why it is not whole.
    failure: Option<Error>,
}

impl LastResult {
    pub fn new(schema: SchemaRef, may_spill: bool) -> Self {
        Self { schema, held: Vec::new(), bytes: 0, may_spill, overflow: None, failure: None }
    }

    pub fn add(&mut self, batch: &RecordBatch) {
        if self.failure.is_none()
            && let Err(cause) = self.keep(batch)
        {
            (self.held, self.overflow, self.failure) =
                (Vec::new(), None, Some(cause.context("the last result was not kept")));
        }
    }

    fn keep(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = compact(batch)?;
        self.bytes += batch.get_array_memory_size();
        match &mut self.overflow {
            Some(writer) => writer.write(&batch)?,
            None if self.bytes <= HELD_BYTES => self.held.push(batch),
            None if !self.may_spill => {
                return Err(invalid!("a script keeps only {} MB of it", HELD_BYTES >> 20));
            }
            None => {
                let options =
                    IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
                let writer = StreamWriter::try_new_with_options(
                    BufWriter::new(tempfile::tempfile()?),
                    &self.schema,
                    options,
                )?;
                self.overflow.insert(writer).write(&batch)?;
            }
        }
        Ok(())
    }

    /// Nothing can be added after this.
    pub fn batches(&mut self) -> Result<impl Iterator<Item = Result<RecordBatch>> + '_> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let mut overflow = None;
        if let Some(writer) = &mut self.overflow {
            writer.flush()?;
            let mut file = writer.get_ref().get_ref();
            file.seek(SeekFrom::Start(0))?;
            overflow = Some(StreamReader::try_new_buffered(file, None)?);
        }
        Ok(self.held.iter().cloned().map(Ok).chain(overflow.into_iter().flatten().map(|batch| Ok(batch?))))
    }
}
