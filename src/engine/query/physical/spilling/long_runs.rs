//! Gives a sort on several keys fewer and longer batches.
//!
//! DataFusion sorts each batch alone and then merges them all. With several keys, a merge of
//! hundreds of short runs costs more than the sorting does.

use std::sync::Arc;

use arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};

use super::stand_in::{Runner, StandIn};
use crate::job::Budget;

const BATCHES_PER_RUN: usize = 16;
/// A run is not counted against the memory limit until it is whole, so all may take only one part in this many.
const MEMORY_SHARE: usize = 64;

/// `None` unless the sort gains by it, and its rows have a small, fixed size.
pub fn with_long_runs(sort: &SortExec, budget: &Budget, batch_size: usize) -> Option<SortExec> {
    let schema = sort.schema();
    let widths = schema.fields().iter().map(|field| field.data_type().primitive_width());
    let run_bytes = widths.sum::<Option<usize>>()? * batch_size * BATCHES_PER_RUN;
    if sort.expr().len() < 2 || run_bytes * budget.threads > budget.memory.limit() / MEMORY_SHARE {
        return None;
    }
    let input = StandIn::of(sort.input().clone(), LongRuns);
    Some(SortExec::new(sort.expr().clone(), input).with_preserve_partitioning(sort.preserve_partitioning()))
}

#[derive(Clone, Debug)]
struct LongRuns;

impl Runner for LongRuns {
    fn run(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let schema = plan.schema();
        let groups = plan.execute(partition, context)?.try_chunks(BATCHES_PER_RUN).map_err(|failed| failed.1);
        let runs = groups.map(move |batches| Ok(concat_batches(&schema, &batches?)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), runs)))
    }

    fn fresh(&self) -> Self {
        Self
    }
}
