//! Keeps a query's rows so that they can be read again: in memory, or past a size in a temporary file.

use std::fs::File;
use std::io::BufWriter;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use tempfile::{NamedTempFile, TempPath};

use crate::error::Result;
use crate::job::Job;

#[derive(Debug)]
pub struct Spool {
    schema: SchemaRef,
    held: Vec<RecordBatch>,
    overflow: Option<TempPath>,
}

impl Spool {
    pub async fn of(rows: SendableRecordBatchStream, job: &Job) -> Result<Arc<Self>> {
        Self::within(rows, Self::memory_of(job)).await
    }

    /// How many bytes a statement may keep in memory this way.
    pub fn memory_of(job: &Job) -> usize {
        job.budget.write_buffer / 2
    }

    pub async fn within(mut rows: SendableRecordBatchStream, memory: usize) -> Result<Arc<Self>> {
        let mut spool = Self { schema: rows.schema(), held: Vec::new(), overflow: None };
        let mut bytes = 0;
        let mut writer = None;
        while let Some(batch) = rows.try_next().await? {
            if batch.num_rows() == 0 {
                continue;
            }
            let batch = compact(&batch)?;
            bytes += batch.get_array_memory_size();
            if bytes <= memory {
                spool.held.push(batch);
                continue;
            }
            let writer = match &mut writer {
                Some(writer) => writer,
                None => {
                    let (file, path) = NamedTempFile::new()?.into_parts();
                    spool.overflow = Some(path);
                    writer.insert(StreamWriter::try_new(BufWriter::new(file), &spool.schema)?)
                }
            };
            writer.write(&batch)?;
        }
        writer.iter_mut().try_for_each(|writer| writer.finish().and_then(|()| writer.flush()))?;
        Ok(Arc::new(spool))
    }

    pub fn is_empty(&self) -> bool {
        self.fits_in_memory() && self.held.is_empty()
    }

    pub fn fits_in_memory(&self) -> bool {
        self.overflow.is_none()
    }

    pub fn table(self: &Arc<Self>) -> Result<Arc<dyn TableProvider>> {
        if self.fits_in_memory() {
            // This kind tells the planner its size.
            return Ok(Arc::new(MemTable::try_new(self.schema.clone(), vec![self.held.clone()])?));
        }
        Ok(Arc::new(StreamingTable::try_new(self.schema.clone(), vec![self.clone()])?))
    }
}

/// A slice, and a column of string views, keeps all of its source alive. This copy does not.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let rows = arrow::array::UInt32Array::from_iter_values(0..batch.num_rows() as u32);
    let copy = |array: &ArrayRef| match array.as_string_view_opt() {
        Some(views) => Ok(Arc::new(views.gc()) as ArrayRef),
        None => arrow::compute::take(array, &rows, None),
    };
    let columns = batch.columns().iter().map(copy).collect::<Result<_, _>>()?;
    let rows = Some(batch.num_rows());
    Ok(RecordBatch::try_new_with_options(
        batch.schema(),
        columns,
        &RecordBatchOptions::new().with_row_count(rows),
    )?)
}

impl PartitionStream for Spool {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.read()
    }
}

impl Spool {
    pub fn read(&self) -> SendableRecordBatchStream {
        let (overflow, failure) = match self
            .overflow
            .as_ref()
            .map(|path| StreamReader::try_new_buffered(File::open(path)?, None))
        {
            Some(Err(cause)) => (None, Some(Err(cause))),
            opened => (opened.and_then(Result::ok), None),
        };
        let batches =
            self.held.clone().into_iter().map(Ok).chain(failure).chain(overflow.into_iter().flatten());
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            futures::stream::iter(batches).err_into(),
        ))
    }
}
