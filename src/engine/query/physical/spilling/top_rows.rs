//! Keeps a sort with a limit from holding on to the rows that lost.
//!
//! DataFusion's heap keeps the whole batch of each row in it, and a batch of text keeps its whole stripe.
//! So the heap is given only the rows that beat its present threshold, in compact batches.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use super::stand_in::{Runner, StandIn};
use crate::memory::compact;

type Plan = Arc<dyn ExecutionPlan>;

/// Stands in for the sort.
#[derive(Clone, Debug)]
pub struct TopRows;

impl Runner for TopRows {
    fn run(
        &self,
        sort: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Some(threshold) = sort.dynamic_expressions_produced().into_iter().next() else {
            return sort.execute(partition, context);
        };
        let input = StandIn::of(sort.children()[0].clone(), Candidates { threshold });
        replace_children_if_necessary(sort.clone(), vec![input])?.execute(partition, context)
    }

    fn fresh(&self) -> Self {
        Self
    }
}

/// Stands in for the sort's input.
#[derive(Clone, Debug)]
struct Candidates {
    /// True for a row that would enter the heap. The sort tightens it as it goes.
    threshold: PhysicalExprRef,
}

impl Candidates {
    fn among(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(batch) };
        let passes = self.threshold.evaluate(&batch)?.into_array(batch.num_rows())?;
        let passes = passes.as_boolean();
        // The last row always stays. From it the sort learns when input that is partly sorted can end.
        match passes.true_count() {
            0 => Ok(batch.slice(last, 1)),
            // So many will push the earlier batches out, and copying them would gain little.
            count if count > last / 2 => Ok(batch),
            _ => {
                let stays =
                    passes.iter().enumerate().map(|(row, passes)| passes == Some(true) || row == last);
                let stays = BooleanArray::from(stays.collect::<Vec<_>>());
                Ok(compact(&filter_record_batch(&batch, &stays)?)?)
            }
        }
    }
}

impl Runner for Candidates {
    fn run(
        &self,
        input: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let candidates = self.clone();
        let batches = input.execute(partition, context)?.map(move |batch| candidates.among(batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(input.schema(), batches)))
    }

    fn fresh(&self) -> Self {
        self.clone()
    }
}
