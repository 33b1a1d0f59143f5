//! A hash join that spills: the Grace hash join, with DataFusion's join for each part.
//!
//! The build side is read first. If it fits, the join runs as planned. If not, both sides are spilled in
//! [`Buckets`], and each pair of buckets is joined alone, in the same way.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{JoinType, NullEquality, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::buckets::{BUCKETS, Buckets, Dealer, MAX_DEPTH};
use super::lookup_join::LookupJoin;
use super::stand_in::{Open, Runner, deferred, holding, once, plan_of};
use crate::engine::query::physical::key_filters::KeyOutlet;
use crate::job::Budget;
use crate::memory::{Memory, compact};
use crate::scan::KeySet;

type Plan = Arc<dyn ExecutionPlan>;

/// What the join needs beyond the rows: their copy in one batch, and the hash table.
const BYTES_PER_VALUE: usize = 16;
const BYTES_PER_ROW: usize = 40;

/// The rows that a [`LookupJoin`] gives keep all the texts of its build side alive, and each batch is
/// counted for them. So that side may take only one part in this many of the memory limit.
const LOOKUP_SHARE: usize = 64;

#[derive(Debug)]
pub struct SpillingJoin {
    setup: Arc<Setup>,
    /// The build side, where all partitions share it. Whichever comes first reads it.
    shared: Mutex<SharedBuild>,
}

#[derive(Debug)]
struct Setup {
    memory: Arc<Memory>,
    outlets: Vec<KeyOutlet>,
    may_look_up: bool,
    /// Of a [`LookupJoin`].
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug, Default)]
struct SharedBuild {
    build: Option<Shared<BoxFuture<'static, crate::error::Result<Build>>>>,
    /// How many partitions have taken it. After the last it is let go of, so that it ends with their streams.
    takers: usize,
}

#[derive(Clone)]
enum Build {
    /// With the memory that it runs in.
    Fits(InMemory, Arc<MemoryReservation>),
    Spilled(Arc<Buckets>),
}

#[derive(Clone)]
enum InMemory {
    /// DataFusion's join over the rows.
    Hashed(Plan),
    /// With the partitions of the probe side.
    Lookup(Arc<LookupJoin>, Vec<Open>),
}

impl SpillingJoin {
    pub fn new(budget: &Budget, outlets: Vec<KeyOutlet>, may_look_up: bool) -> Self {
        let setup =
            Setup { memory: budget.memory.clone(), outlets, may_look_up, metrics: Default::default() };
        Self { setup: Arc::new(setup), shared: Mutex::default() }
    }
}

impl Runner for SpillingJoin {
    fn run(
        &self,
        plan: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let run = Arc::new(Run { plan: plan.clone(), setup: self.setup.clone(), context });
        let join = run.planned()?;
        if *join.partition_mode() != PartitionMode::CollectLeft {
            let left = join.left().execute(partition, run.context.clone())?;
            return Ok(deferred(plan.schema(), run.clone().join(left, run.probe_side(partition), 0)));
        }
        let partitions = join.right().output_partitioning().partition_count();
        let mut shared = self.shared.lock();
        let build = match shared.build.take() {
            Some(build) => build,
            None => {
                let left = join.left().execute(0, run.context.clone())?;
                let right = (0..partitions).map(|partition| run.probe_side(partition)).collect();
                let run = run.clone();
                async move { Ok(run.build(left, right, 0).await?) }.boxed().shared()
            }
        };
        shared.takers += 1;
        shared.build = (shared.takers < partitions).then(|| build.clone());
        Ok(deferred(plan.schema(), async move { run.probe_shared(build.await?, partition).await }))
    }

    fn metrics(&self, plan: &Plan) -> Option<MetricsSet> {
        let mut metrics = plan.metrics()?;
        self.setup.metrics.clone_inner().iter().for_each(|metric| metrics.push(metric.clone()));
        Some(metrics)
    }

    fn fresh(&self) -> Self {
        Self { setup: self.setup.clone(), shared: Mutex::default() }
    }
}

/// One partition's run of the join.
struct Run {
    plan: Plan,
    setup: Arc<Setup>,
    context: Arc<TaskContext>,
}

impl Run {
    fn planned(&self) -> Result<&HashJoinExec> {
        self.plan.downcast_ref().ok_or_else(|| internal_datafusion_err!("not a hash join"))
    }

    fn probe_side(&self, partition: usize) -> Open {
        let right = self.plan.children()[1].clone();
        let context = self.context.clone();
        Arc::new(move || right.execute(partition, context.clone()))
    }

    /// Joins rows that no other partition has.
    fn join(
        self: Arc<Self>,
        left: SendableRecordBatchStream,
        right: Open,
        depth: u64,
    ) -> BoxFuture<'static, Result<SendableRecordBatchStream>> {
        Box::pin(async move {
            match self.build(left, vec![right.clone()], depth).await? {
                Build::Fits(join, reservation) => self.probe(&join, 0, reservation),
                Build::Spilled(left) => self.join_buckets(left, right()?, depth).await,
            }
        })
    }

    async fn probe_shared(
        self: Arc<Self>,
        build: Build,
        partition: usize,
    ) -> Result<SendableRecordBatchStream> {
        let left = match build {
            Build::Fits(join, reservation) => return self.probe(&join, partition, reservation),
            Build::Spilled(left) => left,
        };
        // To tell which of the build side's rows matched takes all of the probe side, so one partition does it all.
        let gives_left_rows = matches!(
            self.planned()?.join_type(),
            JoinType::Left | JoinType::Full | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
        );
        let right = match (gives_left_rows, partition) {
            (false, _) => self.probe_side(partition)()?,
            (true, 0) => execute_stream(self.planned()?.right().clone(), self.context.clone())?,
            (true, _) => return Ok(Box::pin(EmptyRecordBatchStream::new(self.plan.schema()))),
        };
        self.join_buckets(left, right, 0).await
    }

    /// Reads the build side, into memory for as long as it fits.
    async fn build(
        &self,
        mut left: SendableRecordBatchStream,
        right: Vec<Open>,
        depth: u64,
    ) -> Result<Build> {
        let schema = left.schema();
        // An earlier run's keys must not stay, if this one spills.
        self.setup.outlets.iter().filter(|_| depth == 0).for_each(|(_, filter)| filter.set(None));
        let consumer = MemoryConsumer::new("join").with_can_spill(depth < MAX_DEPTH);
        let reservation = consumer.register(&(self.setup.memory.clone() as _));
        let mut counter = RecordBatchMemoryCounter::new();
        let mut held: Vec<RecordBatch> = Vec::new();
        while let Some(batch) = left.try_next().await? {
            let overhead = batch.num_rows() * (BYTES_PER_ROW + BYTES_PER_VALUE * batch.num_columns());
            let grown = reservation.try_grow(counter.count_batch(&batch) + overhead);
            held.push(batch);
            match grown {
                Ok(()) => {}
                Err(refusal) if depth == MAX_DEPTH => return Err(refusal),
                Err(_) => {
                    let all = holding(futures::stream::iter(held).map(Ok), reservation).chain(left);
                    let all = Box::pin(RecordBatchStreamAdapter::new(schema, all));
                    return Buckets::of(all, &self.dealer(|(left, _)| left, depth)?)
                        .await
                        .map(Build::Spilled);
                }
            }
        }
        if depth == 0 {
            self.give_keys(&held)?;
        }
        let is_small = reservation.size() <= self.setup.memory.limit() / LOOKUP_SHARE;
        if self.setup.may_look_up
            && is_small
            && let Some(join) = LookupJoin::new(self.planned()?, &held)?
        {
            return Ok(Build::Fits(InMemory::Lookup(Arc::new(join), right), Arc::new(reservation)));
        }
        let mode = if right.len() > 1 { PartitionMode::CollectLeft } else { PartitionMode::Partitioned };
        let left = once(Box::pin(RecordBatchStreamAdapter::new(
            schema.clone(),
            futures::stream::iter(held).map(Ok),
        )));
        let probed = self.planned()?.right();
        let children = vec![
            plan_of(&schema, vec![left], None)?,
            plan_of(&probed.schema(), right, probed.output_ordering())?,
        ];
        let join =
            self.planned()?.builder().with_new_children(children)?.with_partition_mode(mode).build_exec()?;
        Ok(Build::Fits(InMemory::Hashed(join), Arc::new(reservation)))
    }

    /// Tells the scans of the probe side, which have not started yet, what keys the build side has.
    fn give_keys(&self, batches: &[RecordBatch]) -> Result<()> {
        let nulls_match = self.planned()?.null_equality() == NullEquality::NullEqualsNull;
        for (key, filter) in &self.setup.outlets {
            let keys = batches.iter().map(|batch| key.evaluate(batch)?.into_array(batch.num_rows()));
            filter.set(Some(KeySet::new(&keys.collect::<Result<Vec<_>>>()?, nulls_match)));
        }
        Ok(())
    }

    fn probe(
        &self,
        join: &InMemory,
        partition: usize,
        reservation: Arc<MemoryReservation>,
    ) -> Result<SendableRecordBatchStream> {
        let rows = match join {
            InMemory::Hashed(join) => {
                // The join's memory is reserved already, so it gets a pool of its own that has no limit.
                let unlimited =
                    TaskContext::default().with_session_config(self.context.session_config().clone());
                join.execute(partition, Arc::new(unlimited))?.boxed()
            }
            InMemory::Lookup(join, right) => {
                let join = join.clone();
                let metrics = BaselineMetrics::new(&self.setup.metrics, partition);
                let probe = move |batch: Result<RecordBatch>| {
                    let _timer = metrics.elapsed_compute().timer();
                    Ok(join.probe(&batch?)?.record_output(&metrics))
                };
                right[partition]()?
                    .map(probe)
                    .try_filter(|batch| std::future::ready(batch.num_rows() > 0))
                    .boxed()
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.plan.schema(), holding(rows, reservation))))
    }

    async fn join_buckets(
        self: Arc<Self>,
        left: Arc<Buckets>,
        right: SendableRecordBatchStream,
        depth: u64,
    ) -> Result<SendableRecordBatchStream> {
        let right = Buckets::of(right, &self.dealer(|(_, right)| right, depth)?).await?;
        let run = self.clone();
        let join_pair =
            move |number| run.clone().join(left.read(number), once(right.read(number)), depth + 1);
        // The rows that come out must not keep their bucket alive.
        let rows = futures::stream::iter(0..BUCKETS)
            .then(join_pair)
            .try_flatten()
            .map(|batch| Ok(compact(&batch?)?));
        let schema = self.plan.schema();
        let rows: SendableRecordBatchStream = Box::pin(RecordBatchStreamAdapter::new(schema.clone(), rows));
        if depth > 0 {
            return Ok(rows);
        }
        // The plan above may rely on the order of the probe side, and on a limit.
        let mut plan = plan_of(&schema, vec![once(rows)], None)?;
        if let Some(ordering) = self.plan.properties().output_ordering() {
            plan = Arc::new(SortExec::new(ordering.clone(), plan));
        }
        if let Some(rows) = self.plan.fetch() {
            plan = Arc::new(LocalLimitExec::new(plan, rows));
        }
        plan.execute(0, self.context.clone())
    }

    fn dealer(&self, side: impl Fn(KeyPair) -> PhysicalExprRef, depth: u64) -> Result<Dealer> {
        let keys = self.planned()?.on().iter().cloned().map(side).collect();
        Ok(Dealer {
            keys,
            depth,
            nulls_match: self.planned()?.null_equality() == NullEquality::NullEqualsNull,
        })
    }
}

type KeyPair = (PhysicalExprRef, PhysicalExprRef);
