//! Keeps rows so that they can be read again: in memory while there is room, and then in a temporary file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;

use crate::error::Result;
use crate::job::{Budget, Job};
use crate::memory::{SpillFile, ValueLimits, compact};

#[derive(Debug)]
pub struct Spool {
    schema: SchemaRef,
    held: Vec<RecordBatch>,
    reservation: MemoryReservation,
    /// Past this it spills even if there is room, which the query that reads it will want.
    max_bytes: usize,
    limits: ValueLimits,
    file: SpillFile,
    spilled: Vec<Range<u64>>,
}

impl Spool {
    pub fn new(schema: SchemaRef, budget: &Budget) -> Self {
        Self {
            schema,
            held: Vec::new(),
            reservation: budget.memory.spillable("kept rows"),
            max_bytes: budget.write_buffer / 2,
            limits: ValueLimits::under(budget.memory.limit()),
            file: SpillFile::default(),
            spilled: Vec::new(),
        }
    }

    pub async fn of(mut rows: SendableRecordBatchStream, job: &Job) -> Result<Arc<Self>> {
        let mut spool = Self::new(rows.schema(), &job.budget);
        while let Some(batch) = rows.try_next().await? {
            spool.push(&batch)?;
        }
        Ok(Arc::new(spool))
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let batch = compact(batch)?;
        let bytes = batch.get_array_memory_size();
        // A recursion can double a value in each round.
        let widest = batch.columns().iter().map(|column| column.get_array_memory_size()).max().unwrap_or(0);
        self.limits.check_value("the query", (widest / batch.num_rows()) as u128)?;
        let may_hold = self.spilled.is_empty() && self.reservation.size() + bytes <= self.max_bytes;
        if may_hold && self.reservation.try_grow(bytes).is_ok() {
            self.held.push(batch);
        } else {
            self.spilled.push(self.file.append_batch(&batch)?);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.spilled.is_empty()
    }

    pub fn table(self: &Arc<Self>) -> Result<Arc<dyn TableProvider>> {
        if self.spilled.is_empty() {
            // This kind tells the planner its size.
            return Ok(Arc::new(MemTable::try_new(self.schema.clone(), vec![self.held.clone()])?));
        }
        Ok(Arc::new(StreamingTable::try_new(self.schema.clone(), vec![self.clone()])?))
    }

    pub fn read(&self) -> SendableRecordBatchStream {
        let file = self.file.clone();
        let spilled = self.spilled.clone().into_iter().map(move |place| file.read_batch(place));
        let batches = futures::stream::iter(self.held.clone().into_iter().map(Ok).chain(spilled));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.err_into()))
    }
}

impl PartitionStream for Spool {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.read()
    }
}
