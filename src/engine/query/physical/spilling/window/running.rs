//! Functions that need only the rows near each row, such as `row_number`, `lead` or a running total.
//!
//! Operands are held for as long as some frame reaches them. A batch of rows waits, if need be on disk,
//! until every function has given its results for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::window_state::PartitionBatchState;
use datafusion::physical_expr::window::{PartitionBatches, PartitionWindowAggStates, WindowEvalContext};
use datafusion::physical_plan::WindowExpr;
use futures::TryStreamExt;

use super::operands::Operands;
use crate::job::Budget;
use crate::memory::{SpillFile, compact, is_inflated};

pub struct Running {
    functions: Vec<Function>,
    operands: Operands,
    input: Option<SendableRecordBatchStream>,
    /// The operands of the partition that has not ended, if any. DataFusion takes them as a map.
    open: PartitionBatches,
    open_key: Vec<ScalarValue>,
    open_memory: MemoryReservation,
    backlog: Backlog,
    schema: SchemaRef,
}

impl Running {
    pub fn new(
        functions: &[Arc<dyn WindowExpr>],
        operands: Operands,
        input: SendableRecordBatchStream,
        schema: SchemaRef,
        budget: &Budget,
    ) -> Self {
        Self {
            functions: functions.iter().cloned().map(Function::new).collect(),
            operands,
            input: Some(input),
            open: PartitionBatches::default(),
            open_key: Vec::new(),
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
        let is_complete = |rows| self.functions.iter().all(|function| function.result_rows >= rows);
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
        for function in &mut self.functions {
            function.evaluate(&self.open)?;
        }
        self.forget_passed_rows()?;
        self.backlog.push(batch)
    }

    fn end_partition(&mut self) -> Result<()> {
        let Some((_, partition)) = self.open.first_mut() else { return Ok(()) };
        partition.is_end = true;
        for function in &mut self.functions {
            function.evaluate(&self.open)?;
            function.state.clear();
        }
        self.open.clear();
        Ok(())
    }

    /// Lets go of the operands that no frame will reach again.
    fn forget_passed_rows(&mut self) -> Result<()> {
        let Some((_, partition)) = self.open.first_mut() else { return Ok(()) };
        let passed = self.functions.iter().map(Function::first_row_needed).min().unwrap_or(0);
        for window in self.functions.iter_mut().flat_map(|function| function.state.values_mut()) {
            window.state.prune_state(passed);
        }
        let kept = partition.record_batch.slice(passed, partition.record_batch.num_rows() - passed);
        partition.record_batch = if is_inflated(&kept) { compact(&kept)? } else { kept };
        self.open_memory.try_resize(partition.record_batch.get_array_memory_size())
    }
}

struct Function {
    expr: Arc<dyn WindowExpr>,
    /// How far it has come in the open partition.
    state: PartitionWindowAggStates,
    /// For the first rows of the backlog, in order.
    results: VecDeque<ArrayRef>,
    result_rows: usize,
}

impl Function {
    fn new(expr: Arc<dyn WindowExpr>) -> Self {
        Self { expr, state: PartitionWindowAggStates::default(), results: VecDeque::new(), result_rows: 0 }
    }

    /// Goes on for as long as the rows' frames are complete.
    fn evaluate(&mut self, partition: &PartitionBatches) -> Result<()> {
        self.expr.evaluate_stateful(partition, &mut self.state, &WindowEvalContext::default())?;
        for window in self.state.values_mut().filter(|window| !window.state.out_col.is_empty()) {
            let emptied = window.state.out_col.slice(0, 0);
            let results = std::mem::replace(&mut window.state.out_col, emptied);
            self.result_rows += results.len();
            self.results.push_back(results);
        }
        Ok(())
    }

    fn first_row_needed(&self) -> usize {
        let Some((_, window)) = self.state.first() else { return 0 };
        window.state.window_frame_range.start.min(window.state.last_calculated_index)
    }

    fn take_results(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut parts = Vec::new();
        let mut missing = rows;
        while missing > 0 {
            let Some(part) = self.results.pop_front() else {
                return internal_err!("{} gave too few results", self.expr.name());
            };
            if part.len() > missing {
                self.results.push_front(part.slice(missing, part.len() - missing));
                parts.push(part.slice(0, missing));
                break;
            }
            missing -= part.len();
            parts.push(part);
        }
        self.result_rows -= rows;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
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
