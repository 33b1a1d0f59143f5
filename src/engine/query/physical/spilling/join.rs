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
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::buckets::{BUCKETS, Buckets, Dealer, MAX_DEPTH};
use super::stand_in::{Open, Runner, deferred, holding, once, plan_of};
use crate::engine::query::physical::key_filters::KeyOutlet;
use crate::job::Budget;
use crate::memory::{Memory, compact};
use crate::scan::KeySet;

type Plan = Arc<dyn ExecutionPlan>;

/// What the join needs beyond the rows: their copy in one batch, and the hash table.
const BYTES_PER_VALUE: usize = 16;
const BYTES_PER_ROW: usize = 40;

#[derive(Debug)]
pub struct SpillingJoin {
    memory: Arc<Memory>,
    outlets: Vec<KeyOutlet>,
    /// The build side, where all partitions share it. Whichever comes first reads it.
    shared: Mutex<SharedBuild>,
}

#[derive(Debug, Default)]
struct SharedBuild {
    build: Option<Shared<BoxFuture<'static, crate::error::Result<Build>>>>,
    /// How many partitions have taken it. After the last it is let go of, so that it ends with their streams.
    takers: usize,
}

#[derive(Clone)]
enum Build {
    /// DataFusion's join over the rows, and the memory that it runs in.
    Fits(Plan, Arc<MemoryReservation>),
    Spilled(Arc<Buckets>),
}

impl SpillingJoin {
    pub fn new(budget: &Budget, outlets: Vec<KeyOutlet>) -> Self {
        Self { memory: budget.memory.clone(), outlets, shared: Mutex::default() }
    }
}

impl Runner for SpillingJoin {
    fn run(
        &self,
        plan: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let join =
            plan.downcast_ref::<HashJoinExec>().ok_or_else(|| internal_datafusion_err!("not a hash join"))?;
        let run = Arc::new(Run {
            join: join.builder().build()?,
            memory: self.memory.clone(),
            outlets: self.outlets.clone(),
            context,
        });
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

    fn fresh(&self) -> Self {
        Self { memory: self.memory.clone(), outlets: self.outlets.clone(), shared: Mutex::default() }
    }
}

/// One partition's run of the join.
struct Run {
    join: HashJoinExec,
    memory: Arc<Memory>,
    outlets: Vec<KeyOutlet>,
    context: Arc<TaskContext>,
}

impl Run {
    fn probe_side(&self, partition: usize) -> Open {
        let right = self.join.right().clone();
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
            self.join.join_type(),
            JoinType::Left | JoinType::Full | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark
        );
        let right = match (gives_left_rows, partition) {
            (false, _) => self.probe_side(partition)()?,
            (true, 0) => execute_stream(self.join.right().clone(), self.context.clone())?,
            (true, _) => return Ok(Box::pin(EmptyRecordBatchStream::new(self.join.schema()))),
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
        self.outlets.iter().filter(|_| depth == 0).for_each(|(_, filter)| filter.set(None));
        let consumer = MemoryConsumer::new("join").with_can_spill(depth < MAX_DEPTH);
        let reservation = consumer.register(&(self.memory.clone() as _));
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
                    return Buckets::of(all, &self.dealer(|(left, _)| left, depth)).await.map(Build::Spilled);
                }
            }
        }
        if depth == 0 {
            self.give_keys(&held)?;
        }
        let mode = if right.len() > 1 { PartitionMode::CollectLeft } else { PartitionMode::Partitioned };
        let left = once(Box::pin(RecordBatchStreamAdapter::new(
            schema.clone(),
            futures::stream::iter(held).map(Ok),
        )));
        let probed = self.join.right();
        let children = vec![
            plan_of(&schema, vec![left], None)?,
            plan_of(&probed.schema(), right, probed.output_ordering())?,
        ];
        let join = self.join.builder().with_new_children(children)?.with_partition_mode(mode).build_exec()?;
        Ok(Build::Fits(join, Arc::new(reservation)))
    }

    /// Tells the scans of the probe side, which have not started yet, what keys the build side has.
    fn give_keys(&self, batches: &[RecordBatch]) -> Result<()> {
        let nulls_match = self.join.null_equality() == NullEquality::NullEqualsNull;
        for (key, filter) in &self.outlets {
            let keys = batches.iter().map(|batch| key.evaluate(batch)?.into_array(batch.num_rows()));
            filter.set(Some(KeySet::new(&keys.collect::<Result<Vec<_>>>()?, nulls_match)));
        }
        Ok(())
    }

    fn probe(
        &self,
        join: &Plan,
        partition: usize,
        reservation: Arc<MemoryReservation>,
    ) -> Result<SendableRecordBatchStream> {
        // The join's memory is reserved already, so it gets a pool of its own that has no limit.
        let unlimited = TaskContext::default().with_session_config(self.context.session_config().clone());
        let rows = join.execute(partition, Arc::new(unlimited))?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.join.schema(), holding(rows, reservation))))
    }

    async fn join_buckets(
        self: Arc<Self>,
        left: Arc<Buckets>,
        right: SendableRecordBatchStream,
        depth: u64,
    ) -> Result<SendableRecordBatchStream> {
        let right = Buckets::of(right, &self.dealer(|(_, right)| right, depth)).await?;
        let run = self.clone();
        let join_pair =
            move |number| run.clone().join(left.read(number), once(right.read(number)), depth + 1);
        // The rows that come out must not keep their bucket alive.
        let rows = futures::stream::iter(0..BUCKETS)
            .then(join_pair)
            .try_flatten()
            .map(|batch| Ok(compact(&batch?)?));
        let schema = self.join.schema();
        let rows: SendableRecordBatchStream = Box::pin(RecordBatchStreamAdapter::new(schema.clone(), rows));
        if depth > 0 {
            return Ok(rows);
        }
        // The plan above may rely on the order of the probe side, and on a limit.
        let mut plan = plan_of(&schema, vec![once(rows)], None)?;
        if let Some(ordering) = self.join.properties().output_ordering() {
            plan = Arc::new(SortExec::new(ordering.clone(), plan));
        }
        if let Some(rows) = self.join.fetch() {
            plan = Arc::new(LocalLimitExec::new(plan, rows));
        }
        plan.execute(0, self.context.clone())
    }

    fn dealer(&self, side: impl Fn(KeyPair) -> PhysicalExprRef, depth: u64) -> Dealer {
        let keys = self.join.on().iter().cloned().map(side).collect();
        Dealer { keys, depth, nulls_match: self.join.null_equality() == NullEquality::NullEqualsNull }
    }
}

type KeyPair = (PhysicalExprRef, PhysicalExprRef);
