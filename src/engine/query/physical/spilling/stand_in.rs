//! An operator that looks like one of DataFusion's to the rest of the plan, and runs it in its own way.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

type Plan = Arc<dyn ExecutionPlan>;

pub trait Runner: fmt::Debug + Send + Sync + 'static {
    /// Gives the rows that `plan` would.
    fn run(
        &self,
        plan: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream>;

    fn metrics(&self, plan: &Plan) -> Option<MetricsSet> {
        plan.metrics()
    }

    /// Adds to the operator's line in `EXPLAIN ANALYZE`.
    fn describe(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }

    /// A new runner, without what this one has kept from an earlier run.
    fn fresh(&self) -> Self;
}

#[derive(Debug)]
pub struct StandIn<R> {
    plan: Plan,
    runner: R,
}

impl<R: Runner> StandIn<R> {
    pub fn of(plan: Plan, runner: R) -> Plan {
        Arc::new(Self { plan, runner })
    }
}

impl<R: Runner> ExecutionPlan for StandIn<R> {
    fn name(&self) -> &str {
        self.plan.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.plan.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.plan.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Self::of(replace_children_if_necessary(self.plan.clone(), children)?, self.runner.fresh()))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Self::of(self.plan.clone().reset_state()?, self.runner.fresh()))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.plan.apply_expressions(visit)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.runner.run(&self.plan, partition, context)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.runner.metrics(&self.plan)
    }
}

impl<R: Runner> DisplayAs for StandIn<R> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plan.fmt_as(format, f)?;
        self.runner.describe(f)
    }
}

/// The rows that `open` gives, as a stream that can be had without waiting.
pub fn deferred(
    schema: SchemaRef,
    open: impl Future<Output = Result<SendableRecordBatchStream>> + Send + 'static,
) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::once(open).try_flatten()))
}

/// Gives the rows of one partition.
pub type Open = Arc<dyn Fn() -> Result<SendableRecordBatchStream> + Send + Sync>;

/// A plan whose partitions are opened by functions.
pub fn plan_of(schema: &SchemaRef, partitions: Vec<Open>, ordering: Option<&LexOrdering>) -> Result<Plan> {
    let source = |open| Arc::new(Source { schema: schema.clone(), open }) as Arc<dyn PartitionStream>;
    let sources = partitions.into_iter().map(source).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema.clone(), sources, None, ordering.cloned(), false, None)?))
}

struct Source {
    schema: SchemaRef,
    open: Open,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

impl PartitionStream for Source {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        deferred(self.schema.clone(), std::future::ready((self.open)()))
    }
}

/// Keeps `reservation` until the last of `rows` is taken, and no longer.
pub fn holding<S: Stream, R>(rows: S, reservation: R) -> impl Stream<Item = S::Item> {
    rows.chain(futures::stream::once(async move { drop(reservation) }).filter_map(async |()| None))
}

pub fn once(rows: SendableRecordBatchStream) -> Open {
    let rows = Mutex::new(Some(rows));
    Arc::new(move || {
        rows.lock().take().ok_or_else(|| internal_datafusion_err!("an operator's input was read twice"))
    })
}
