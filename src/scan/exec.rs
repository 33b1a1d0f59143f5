//! The plan node that scans segments on all cores.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion::prelude::SessionConfig;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::bands::Band;
use super::part::Part;
use super::plan::ScanPlan;
use super::top_k::TopK;
use super::top_scan::TopScan;
use crate::error::Error;
use crate::memory::slices;

/// A scan of local files never waits. But Tokio runs the task that it wakes with its rows only once it yields,
/// and the other cores may be waiting for that task. So it yields after this long.
const TURN: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub struct SegmentScanExec {
    pub plan: ScanPlan,
    top: OnceLock<Arc<TopScan>>,
    /// If so, the job's progress expects its rows already.
    is_band: bool,
    properties: Arc<PlanProperties>,
}

impl SegmentScanExec {
    pub(super) fn new(plan: ScanPlan, config: &SessionConfig) -> Self {
        let partitions = plan.part_count().clamp(1, config.target_partitions());
        Self::with_partitions(plan, partitions)
    }

    fn with_partitions(plan: ScanPlan, partitions: usize) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(plan.scan.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self { plan, top: OnceLock::new(), is_band: false, properties: Arc::new(properties) }
    }

    /// Its segments, in the order of one of its columns. `None` if the log does not tell that.
    pub fn bands_by(&self, column: usize) -> Option<Vec<Band>> {
        let ScanPlan { scan, segments, .. } = &self.plan;
        let column = self.source_of(column);
        let is_stored = column < scan.columns.schema.fields().len();
        Band::all_of(segments, Some(column).filter(|_| is_stored && scan.limit.is_none())?)
    }

    /// The same scan of only one of [`Self::bands_by`].
    pub fn of_band(&self, band: &Band, partitions: usize) -> Self {
        let plan = ScanPlan { scan: self.plan.scan.clone(), segments: band.segments.clone(), pruned: 0 };
        Self { is_band: true, ..Self::with_partitions(plan, partitions) }
    }

    /// The position in the table of one of its columns.
    pub fn source_of(&self, column: usize) -> usize {
        self.plan.scan.projection[column]
    }

    /// Lets it leave out the rows that a sort with a limit would drop.
    pub fn keep_top(&self, top: TopK) {
        if let Some(top) = TopScan::new(top, &self.plan.scan).filter(|_| self.plan.scan.limit.is_none()) {
            self.top.get_or_init(|| Arc::new(top));
        }
    }

    fn read(&self, parts: Vec<Part>) -> BoxStream<'static, Result<RecordBatch, Error>> {
        let scan = &self.plan.scan;
        if let Some(top) = self.top.get() {
            return top.clone().read(parts, scan.clone());
        }
        let mut last_turn = Instant::now();
        let reads = futures::stream::iter(parts).map(move |part| {
            let is_turn_over = last_turn.elapsed() > TURN;
            if is_turn_over {
                last_turn = Instant::now();
            }
            async move {
                if is_turn_over {
                    tokio::task::yield_now().await;
                }
                part.clone().read().await.inspect(|_| part.count_as_done())
            }
        });
        // A lone partition keeps the rows in order, and uses the other cores by reading ahead.
        let reads_ahead = self.properties.partitioning.partition_count() == 1
            && self.plan.part_count() > 1
            && (scan.limit.is_none() || !scan.filter.conditions.is_empty());
        if !reads_ahead {
            return reads.buffered(1).try_flatten().boxed();
        }
        let spawned = reads.map(|read| async { SpawnedTask::spawn(read).join().await.map_err(Error::from)? });
        spawned.buffered(scan.job.budget.threads).try_flatten().boxed()
    }
}

impl ExecutionPlan for SegmentScanExec {
    fn name(&self) -> &'static str {
        "SegmentScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.properties.partitioning.partition_count();
        let scan = self.plan.scan.clone();
        let mut parts = self.plan.parts();
        if let Some(top) = self.top.get() {
            top.order_best_first(&mut parts, &scan);
        }
        let own: Vec<Part> = parts.into_iter().skip(partition).step_by(partitions).collect();
        if !self.is_band {
            scan.job.progress.rows.expect(own.iter().map(Part::rows).sum());
        }

        let step = context.session_config().batch_size();
        let stripes = self.read(own).map_err(DataFusionError::from);
        let batches = stripes.map_ok(move |stripe| futures::stream::iter(slices(stripe, step).map(Ok)));
        let counted = batches.try_flatten().map_ok(move |batch: RecordBatch| {
            scan.counters.rows_returned.fetch_add(batch.num_rows() as u64, Relaxed);
            batch
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        if let Some(rows) = self.plan.rows() {
            let ScanPlan { scan, segments, .. } = &self.plan;
            let is_whole = partition.is_none() || self.properties.partitioning.partition_count() == 1;
            let is_filtered =
                segments.iter().any(|each| !each.open.is_empty()) || !scan.narrowed.0.is_empty();
            statistics.num_rows = match (is_whole && scan.limit.is_none(), is_filtered) {
                (true, false) => Precision::Exact(rows as usize),
                (false, false) => Precision::Inexact(rows as usize),
                // DataFusion's own guess at what a filter keeps.
                (_, true) => Precision::Inexact(rows.div_ceil(5) as usize),
            };
        }
        Ok(Arc::new(statistics))
    }
}

impl DisplayAs for SegmentScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<&str> =
            self.plan.scan.schema.fields().iter().map(|field| field.name().as_str()).collect();
        self.plan.describe(&names, f)?;
        self.top.get().map_or(Ok(()), |scan| write!(f, ", top={}", scan.top.count))
    }
}
