//! Functions that need only the rows near each row, such as `row_number` and `lead`, or that take
//! in each row once, as a total does.
//!
//! Operands are held for as long as some frame reaches them. A batch of rows waits, if need be on disk,
//! until every function has given its results for it.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::physical_expr::window::PartitionBatches;
use futures::TryStreamExt;

use super::function::Function;
use super::operands::Operands;
use crate::job::Budget;
use crate::memory::{SpillFile, compact, compact_if_inflated};

pub struct Running {
    functions: Vec<Function>,
    operands: Operands,
    input: Option<SendableRecordBatchStream>,
    /// The operands of the partition that has not ended, if any. DataFusion takes them as a map.
    open: PartitionBatches,
    open_key: Vec<ScalarValue>,
    /// How many of its rows were left after the last evaluation.
    open_rows_left: usize,
    open_memory: MemoryReservation,
    backlog: Backlog,
    schema: SchemaRef,
}

impl Running {
    pub fn new(
        functions: Vec<Function>,
        operands: Operands,
        input: SendableRecordBatchStream,
        schema: SchemaRef,
        budget: &Budget,
    ) -> Self {
        Self {
            functions,
            operands,
            input: Some(input),
            open: PartitionBatches::default(),
            open_key: Vec::new(),
            open_rows_left: 0,
            open_memory: budget.memory.unspillable("window"),
            backlog: Backlog::new(budget),
            schema,
        }
    }

    /// The next batch of the input, with the results.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while !self.has_complete_batch() {
            let Some(input) = &mut self.input else { break };
            match input.try_next().await? {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => self.add(batch)?,
                None => {
                    self.input = None;
                    self.end_partition()?;
                }
            }
        }
        let Some(batch) = self.backlog.pop()? else { return Ok(None) };
        let mut columns = batch.columns().to_vec();
        for function in &mut self.functions {
            columns.push(function.take_results(batch.num_rows())?);
        }
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }

    fn has_complete_batch(&self) -> bool {
        let is_complete = |rows| self.functions.iter().all(|function| function.result_rows() >= rows);
        self.backlog.first_rows().is_some_and(is_complete)
    }

    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let operands = self.operands.of(&batch)?;
        let continues_partition = self.operands.partition_key(&batch, 0)? == self.open_key;
        for rows in self.operands.partitions(&batch)? {
            if rows.start > 0 || !continues_partition {
                self.end_partition()?;
            }
            let part = operands.slice(rows.start, rows.len());
            match self.open.first_mut() {
                Some((_, partition)) => partition.extend(&part)?,
                None => _ = self.open.insert(Vec::new(), PartitionBatchState::new_with_batch(part)),
            }
        }
        self.open_key = self.operands.partition_key(&batch, batch.num_rows() - 1)?;
        self.advance()?;
        self.backlog.push(batch)
    }

    fn end_partition(&mut self) -> Result<()> {
        let Some((_, partition)) = self.open.first_mut() else { return Ok(()) };
        partition.is_end = true;
        for function in &mut self.functions {
            function.evaluate(&self.open)?;
        }
        self.open.clear();
        self.open_rows_left = 0;
        Ok(())
    }

    /// Evaluates what it can of the open partition, and lets go of the operands that no frame will reach again.
    fn advance(&mut self) -> Result<()> {
        let open_rows = self.open.values().map(|partition| partition.record_batch.num_rows()).sum::<usize>();
        // Each try searches a long frame from its start, so it waits until there are twice as many rows.
        if open_rows >= 2 * self.open_rows_left {
            for function in &mut self.functions {
                function.evaluate(&self.open)?;
            }
            let passed = self.functions.iter().map(Function::first_row_needed).min().unwrap_or(0);
            self.functions.iter_mut().for_each(|function| function.forget(passed));
            self.open_rows_left = open_rows - passed;
            for partition in self.open.values_mut() {
                let left = partition.record_batch.slice(passed, self.open_rows_left);
                partition.record_batch = compact_if_inflated(left)?;
            }
        }
        let operand_bytes =
            self.open.values().map(|partition| partition.record_batch.get_array_memory_size());
        let total_bytes = self.functions.iter().map(Function::held_bytes);
        self.open_memory.try_resize(operand_bytes.chain(total_bytes).sum())
    }
}

/// The batches that wait for their results, oldest first.
struct Backlog {
    batches: VecDeque<Waiting>,
    reservation: MemoryReservation,
    file: SpillFile,
}

enum Waiting {
    Held(RecordBatch),
    Spilled { place: Range<u64>, rows: usize },
}

impl Backlog {
    fn new(budget: &Budget) -> Self {
        Self {
            batches: VecDeque::new(),
            reservation: budget.memory.spillable("window"),
            file: SpillFile::default(),
        }
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.batches.push_back(match self.reservation.try_grow(batch.get_array_memory_size()) {
            Ok(()) => Waiting::Held(batch),
            Err(_) => {
                Waiting::Spilled { place: self.file.append_batch(&compact(&batch)?)?, rows: batch.num_rows() }
            }
        });
        Ok(())
    }

    fn first_rows(&self) -> Option<usize> {
        self.batches.front().map(|first| match first {
            Waiting::Held(batch) => batch.num_rows(),
            Waiting::Spilled { rows, .. } => *rows,
        })
    }

    fn pop(&mut self) -> Result<Option<RecordBatch>> {
        Ok(match self.batches.pop_front() {
            Some(Waiting::Held(batch)) => {
                self.reservation.shrink(batch.get_array_memory_size());
                Some(batch)
            }
            Some(Waiting::Spilled { place, .. }) => Some(self.file.read_batch(place)?),
            None => None,
        })
    }
}
