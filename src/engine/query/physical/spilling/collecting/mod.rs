//! Aggregates that collect their input into one value for each group: `array_agg` and `string_agg`.
//! A grouping by very long keys has the same needs.
//!
//! DataFusion passes on and spills its partial results in batches of thousands of rows, and here one row
//! may be megabytes. So the batches are left as they come, and the last stage takes only as many groups
//! at a time as fit. The others wait on disk, in buckets by key.

mod pool;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateOutputMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use self::pool::TripleCountingPool;
use super::Plan;
use super::buckets::{BUCKETS, Buckets, Dealer, MAX_DEPTH};
use super::stand_in::{Open, Runner, StandIn, deferred, holding, once};
use crate::memory::{Memory, compact_if_inflated};

/// The last stage holds one byte of input, over all its partitions, for this many bytes of the memory limit.
const LIMIT_PER_INPUT_BYTE: usize = 8;

/// Keys that may be kilobytes long are copied as collected values are, and so get the same care.
pub fn has_large_groups(aggregate: &AggregateExec, has_wide_rows: bool) -> bool {
    let collects =
        aggregate.aggr_expr().iter().any(|call| matches!(call.fun().name(), "array_agg" | "string_agg"));
    let schema = aggregate.schema();
    let mut keys = schema.fields().iter().take(aggregate.group_expr().expr().len());
    // One with a limit stops early, and must not wait for all of its input.
    let has_long_keys = has_wide_rows
        && aggregate.limit_options().is_none()
        && keys.any(|key| !key.data_type().is_primitive());
    collects || has_long_keys
}

/// `batch_size` is that of the whole query.
pub fn within_memory(aggregate: Plan, memory: &Arc<Memory>, batch_size: usize) -> Result<Plan> {
    let mut input = aggregate.children()[0].clone();
    if let Some(exchange) = input.downcast_ref::<RepartitionExec>()
        && !exchange.preserve_order()
    {
        // With a batch size of 1, it does not merge small batches. What is below it needs the usual size.
        let below = StandIn::of(exchange.input().clone(), BatchSize(batch_size));
        input = StandIn::of(replace_children_if_necessary(input, vec![below])?, BatchSize(1));
    }
    let aggregate = replace_children_if_necessary(aggregate, vec![input])?;
    Ok(StandIn::of(aggregate, Collecting { memory: memory.clone(), metrics: Arc::default() }))
}

#[derive(Clone, Debug)]
struct BatchSize(usize);

impl Runner for BatchSize {
    fn run(
        &self,
        plan: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let config = context.session_config().clone().with_batch_size(self.0);
        let context = TaskContext::default().with_session_config(config).with_runtime(context.runtime_env());
        plan.execute(partition, Arc::new(context))
    }

    fn fresh(&self) -> Self {
        self.clone()
    }
}

#[derive(Clone, Debug)]
struct Collecting {
    memory: Arc<Memory>,
    /// Those of the copies of the aggregate that run in its place.
    metrics: Arc<Mutex<MetricsSet>>,
}

impl Runner for Collecting {
    fn run(
        &self,
        plan: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let aggregate = plan
            .downcast_ref::<AggregateExec>()
            .ok_or_else(|| internal_datafusion_err!("not an aggregate"))?;
        let rows = aggregate.input().execute(partition, context.clone())?;
        let run = Run { aggregate: aggregate.clone(), partition, runner: self.clone(), context };
        let is_last_stage = aggregate.mode().output_mode() == AggregateOutputMode::Final;
        let has_plain_group_by = !aggregate.group_expr().is_empty() && aggregate.group_expr().is_single();
        // With sorted input, it gives each group as soon as that ends.
        let holds_all_groups = *aggregate.input_order_mode() == InputOrderMode::Linear;
        if is_last_stage && has_plain_group_by && holds_all_groups && plan.output_ordering().is_none() {
            return Ok(deferred(plan.schema(), Arc::new(run).in_buckets(rows, 0)));
        }
        run.over(rows, run.runtime())
    }

    fn metrics(&self, _: &Plan) -> Option<MetricsSet> {
        Some(self.metrics.lock().clone())
    }

    fn fresh(&self) -> Self {
        Self { memory: self.memory.clone(), metrics: Arc::default() }
    }
}

/// One partition's run of the aggregate.
struct Run {
    aggregate: AggregateExec,
    partition: usize,
    runner: Collecting,
    context: Arc<TaskContext>,
}

impl Run {
    /// Aggregates `rows` at once if they fit, and otherwise a bucket at a time.
    fn in_buckets(
        self: Arc<Self>,
        rows: SendableRecordBatchStream,
        depth: u64,
    ) -> BoxFuture<'static, Result<SendableRecordBatchStream>> {
        Box::pin(async move {
            if depth == MAX_DEPTH {
                // This is one large group. If it does not fit, the statement fails.
                return self.over(rows, self.runtime_without_disk()?);
            }
            let partitions = self.aggregate.input().output_partitioning().partition_count();
            let max_bytes = self.runner.memory.limit() / LIMIT_PER_INPUT_BYTE / partitions;
            let reservation = self.runner.memory.spillable("aggregate");
            let schema = rows.schema();
            let mut rows = rows.fuse();
            let mut held = Vec::new();
            let mut fits = true;
            while fits && let Some(batch) = rows.try_next().await? {
                let batch = compact_if_inflated(batch)?;
                let bytes = batch.get_array_memory_size();
                fits = reservation.size() + bytes <= max_bytes && reservation.try_grow(bytes).is_ok();
                held.push(batch);
            }
            if fits && let Some(groups) = self.in_memory(held.clone()).await? {
                return Ok(groups);
            }
            let held = holding(futures::stream::iter(held).map(Ok), reservation);
            let all = Box::pin(RecordBatchStreamAdapter::new(schema, held.chain(rows)));
            let dealer = Dealer { keys: self.aggregate.group_expr().input_exprs(), depth, nulls_match: true };
            let buckets = Buckets::of(all, &dealer).await?;
            let schema = self.aggregate.schema();
            let aggregate_bucket = move |number| self.clone().in_buckets(buckets.read(number), depth + 1);
            let groups = futures::stream::iter(0..BUCKETS).then(aggregate_bucket).try_flatten();
            Ok(Box::pin(RecordBatchStreamAdapter::new(schema, groups)) as _)
        })
    }

    /// The groups of `batches`, or `None` if there is no room for them. They may take far more than their input.
    async fn in_memory(&self, batches: Vec<RecordBatch>) -> Result<Option<SendableRecordBatchStream>> {
        let rows = RecordBatchStreamAdapter::new(
            self.aggregate.input().schema(),
            futures::stream::iter(batches).map(Ok),
        );
        let mut groups = self.over(Box::pin(rows), self.runtime_without_disk()?)?.fuse();
        // It has all the groups before it gives the first.
        let first = groups.next().await;
        if let Some(Err(error)) = &first
            && matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
        {
            return Ok(None);
        }
        let groups = futures::stream::iter(first).chain(groups);
        Ok(Some(Box::pin(RecordBatchStreamAdapter::new(self.aggregate.schema(), groups))))
    }

    /// DataFusion's aggregate, with `rows` in place of its input.
    fn over(
        &self,
        rows: SendableRecordBatchStream,
        runtime: RuntimeEnv,
    ) -> Result<SendableRecordBatchStream> {
        let input = StandIn::of(self.aggregate.input().clone(), ReplacedInput(once(rows)));
        let aggregate = replace_children_if_necessary(Arc::new(self.aggregate.clone()), vec![input])?;
        let config = self.context.session_config().clone();
        let context = TaskContext::default().with_session_config(config).with_runtime(Arc::new(runtime));
        let groups = aggregate.execute(self.partition, Arc::new(context))?;
        let mut metrics = self.runner.metrics.lock();
        aggregate.metrics().unwrap_or_default().iter().for_each(|metric| metrics.push(metric.clone()));
        Ok(groups)
    }

    /// DataFusion would merge what it has spilled in memory that it does not count.
    fn runtime_without_disk(&self) -> Result<RuntimeEnv> {
        let mut runtime = self.runtime();
        runtime.disk_manager =
            Arc::new(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled).build()?);
        Ok(runtime)
    }

    fn runtime(&self) -> RuntimeEnv {
        let mut runtime = RuntimeEnv::clone(&self.context.runtime_env());
        runtime.memory_pool = Arc::new(TripleCountingPool(self.runner.memory.clone()));
        runtime
    }
}

/// Gives these rows in place of the plan's.
#[derive(Clone)]
struct ReplacedInput(Open);

impl std::fmt::Debug for ReplacedInput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ReplacedInput")
    }
}

impl Runner for ReplacedInput {
    fn run(&self, _: &Plan, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0()
    }

    fn fresh(&self) -> Self {
        self.clone()
    }
}
