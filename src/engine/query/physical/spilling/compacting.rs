//! Makes the batches of a step keep no more alive than their own rows.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use super::stand_in::{Runner, StandIn};
use crate::memory::compact_if_inflated;

type Plan = Arc<dyn ExecutionPlan>;

/// A sort with no limit. DataFusion counts all that a batch keeps alive, once for each batch, so it
/// would refuse a few slices of one stripe. The sort therefore takes compact batches, and gives them.
pub fn compact_sort(sort: &SortExec) -> Result<Plan> {
    let input = StandIn::of(sort.input().clone(), Compacting);
    let sort =
        SortExec::new(sort.expr().clone(), input).with_preserve_partitioning(sort.preserve_partitioning());
    Ok(StandIn::of(Arc::new(sort), Compacting))
}

#[derive(Clone, Debug)]
pub struct Compacting;

impl Runner for Compacting {
    fn run(
        &self,
        plan: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let batches = plan.execute(partition, context)?.map(|batch| Ok(compact_if_inflated(batch?)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), batches)))
    }

    fn fresh(&self) -> Self {
        Self
    }
}
