//! One window function, which is given a partition's rows as they come.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PartitionBatches, PartitionWindowAggStates, PlainAggregateWindowExpr, WindowEvalContext,
};
use datafusion::physical_plan::WindowExpr;

/// A total is repeated in arrays of at most this many rows, which share their memory.
const REPEATED_ROWS: usize = 8192;

pub fn spans_partition(function: &dyn WindowExpr) -> bool {
    let frame = function.get_window_frame();
    frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()
}

/// The aggregate, if the function is one of its whole partition, such as `sum(x) OVER ()`.
pub fn total_of(function: &dyn WindowExpr) -> Option<&AggregateFunctionExpr> {
    let plain = function.as_any().downcast_ref::<PlainAggregateWindowExpr>()?;
    spans_partition(function).then(|| plain.get_aggregate_expr())
}

pub struct Function {
    expr: Arc<dyn WindowExpr>,
    /// How far it has come in the open partition.
    progress: Progress,
    /// Those that have not been taken yet, in the order of their rows.
    results: VecDeque<ArrayRef>,
    result_rows: usize,
}

enum Progress {
    /// DataFusion's state, for a frame that moves with the row.
    Frames(PartitionWindowAggStates),
    Total(Option<Total>),
}

struct Total {
    accumulator: Box<dyn Accumulator>,
    /// How many rows it has taken in, and how many of those have been forgotten since.
    rows: usize,
    forgotten: usize,
}

impl Function {
    pub fn with_frames(expr: Arc<dyn WindowExpr>) -> Self {
        let progress = Progress::Frames(PartitionWindowAggStates::default());
        Self { expr, progress, results: VecDeque::new(), result_rows: 0 }
    }

    /// `expr` must have a [total](total_of), and no `FILTER`.
    pub fn total(expr: Arc<dyn WindowExpr>) -> Self {
        Self { progress: Progress::Total(None), ..Self::with_frames(expr) }
    }

    pub fn result_rows(&self) -> usize {
        self.result_rows
    }

    /// Goes on for as long as the rows' frames are complete. `open` holds one partition.
    pub fn evaluate(&mut self, open: &PartitionBatches) -> Result<()> {
        let Some((_, partition)) = open.first() else { return Ok(()) };
        match &mut self.progress {
            Progress::Frames(states) => {
                self.expr.evaluate_stateful(open, states, &WindowEvalContext::default())?;
                for window in states.values_mut().filter(|window| !window.state.out_col.is_empty()) {
                    let emptied = window.state.out_col.slice(0, 0);
                    self.result_rows += window.state.out_col.len();
                    self.results.push_back(std::mem::replace(&mut window.state.out_col, emptied));
                }
                if partition.is_end {
                    states.clear();
                }
            }
            Progress::Total(unfinished) => {
                let mut total = match (unfinished.take(), total_of(self.expr.as_ref())) {
                    (Some(total), _) => total,
                    (None, Some(aggregate)) => {
                        Total { accumulator: aggregate.create_accumulator()?, rows: 0, forgotten: 0 }
                    }
                    (None, None) => return internal_err!("{} is no total", self.expr.name()),
                };
                let seen = total.rows - total.forgotten;
                let fresh = partition.record_batch.slice(seen, partition.record_batch.num_rows() - seen);
                total.accumulator.update_batch(&self.expr.evaluate_args(&fresh)?)?;
                total.rows += fresh.num_rows();
                if partition.is_end {
                    return self.repeat(total);
                }
                *unfinished = Some(total);
            }
        }
        Ok(())
    }

    fn repeat(&mut self, mut total: Total) -> Result<()> {
        let repeated = total.accumulator.evaluate()?.to_array_of_size(total.rows.min(REPEATED_ROWS))?;
        for start in (0..total.rows).step_by(REPEATED_ROWS) {
            self.results.push_back(repeated.slice(0, REPEATED_ROWS.min(total.rows - start)));
        }
        self.result_rows += total.rows;
        Ok(())
    }

    /// Counts from the first row of the open partition that has not been forgotten.
    pub fn first_row_needed(&self) -> usize {
        match &self.progress {
            Progress::Frames(states) => states.first().map_or(0, |(_, window)| {
                window.state.window_frame_range.start.min(window.state.last_calculated_index)
            }),
            Progress::Total(total) => total.as_ref().map_or(0, |total| total.rows - total.forgotten),
        }
    }

    /// Tells it that the open partition has lost its first `rows`.
    pub fn forget(&mut self, rows: usize) {
        match &mut self.progress {
            Progress::Frames(states) => states.values_mut().for_each(|window| window.state.prune_state(rows)),
            Progress::Total(total) => total.iter_mut().for_each(|total| total.forgotten += rows),
        }
    }

    /// The memory that a total holds, which for `median` or `array_agg` grows with the rows.
    pub fn held_bytes(&self) -> usize {
        match &self.progress {
            Progress::Total(Some(total)) => total.accumulator.size(),
            _ => 0,
        }
    }

    pub fn take_results(&mut self, rows: usize) -> Result<ArrayRef> {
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
