//! The plan node that scans segments on all cores.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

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
use futures::{StreamExt, TryStreamExt};

use super::SegmentTable;
use super::filter::Filter;
use super::segment::{Counters, Scan, SegmentScan};
use crate::error::Error;
use crate::memory::slices;

#[derive(Debug)]
pub struct SegmentScanExec {
    scan: Arc<Scan>,
    /// The segments that pruning left.
    segments: Vec<Arc<SegmentScan>>,
    pruned: usize,
    properties: Arc<PlanProperties>,
}

impl SegmentScanExec {
    pub fn new(
        source: &SegmentTable,
        projection: Vec<usize>,
        filter: Filter,
        limit: Option<usize>,
        config: &SessionConfig,
    ) -> Result<Self> {
        let schema = Arc::new(source.schema.project(&projection)?);
        let scan = Arc::new(Scan {
            table: source.table.clone(),
            columns: source.columns.clone(),
            projection,
            schema: schema.clone(),
            filter,
            limit,
            options: source.options,
            job: source.job.clone(),
            counters: Counters::default(),
            narrowed: source.narrowed.clone(),
        });
        let segments: Vec<_> = source
            .segments
            .iter()
            .enumerate()
            .filter_map(|(number, segment)| SegmentScan::new(&scan, number, segment).map(Arc::new))
            .collect();
        let partitions = segments
            .iter()
            .map(|segment| segment.parts())
            .sum::<usize>()
            .clamp(1, config.target_partitions());
        let partitioning = Partitioning::UnknownPartitioning(partitions);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitioning,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            scan,
            pruned: source.segments.len() - segments.len(),
            segments,
            properties: Arc::new(properties),
        })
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
        let parts = self
            .segments
            .iter()
            .flat_map(|segment| (0..segment.parts()).map(move |part| (segment.clone(), part)));
        let mine: Vec<_> = parts.skip(partition).step_by(partitions).collect();
        let share =
            |segment: &SegmentScan| segment.segment.physical_rows().unwrap_or(0) / segment.parts() as u64;
        let progress = self.scan.job.progress.clone();
        progress.rows.expect(mine.iter().map(|(segment, _)| share(segment)).sum());
        let reads = futures::stream::iter(mine).map(move |(segment, part)| {
            let progress = progress.clone();
            let rows = share(&segment);
            async move { segment.read_part(part).await.inspect(|_| progress.rows.advance(rows)) }
        });
        // A lone partition keeps the rows in order, and uses the other cores by reading ahead.
        let parts = match partitions {
            1 if self.scan.limit.is_none() || !self.scan.filter.conditions.is_empty() => {
                let spawned =
                    reads.map(|read| async { SpawnedTask::spawn(read).join().await.map_err(Error::from)? });
                spawned.buffered(self.scan.job.budget.threads).boxed()
            }
            _ => reads.buffered(1).boxed(),
        };
        let (step, scan) = (context.session_config().batch_size(), self.scan.clone());

        let batches = parts
            .try_flatten()
            .map_err(DataFusionError::from)
            .map_ok(move |stripe| futures::stream::iter(slices(stripe, step).map(Ok)));
        let counted = batches.try_flatten().map_ok(move |batch: RecordBatch| {
            scan.counters.rows_returned.fetch_add(batch.num_rows() as u64, Relaxed);
            batch
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), counted)))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        if let Some(rows) = self.segments.iter().map(|each| each.segment.rows()).sum::<Option<u64>>() {
            let is_whole = partition.is_none() || self.properties.partitioning.partition_count() == 1;
            let is_filtered =
                self.segments.iter().any(|each| !each.open.is_empty()) || !self.scan.narrowed.0.is_empty();
            statistics.num_rows = match (is_whole && self.scan.limit.is_none(), is_filtered) {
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
        let Scan { table, schema, filter, counters, .. } = self.scan.as_ref();
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "SegmentScan: table={table}, columns=[{}]", names.join(", "))?;
        if !filter.conditions.is_empty() {
            write!(f, ", filter={filter}")?;
        }
        write!(f, ", segments={}, segments_pruned={}", self.segments.len() + self.pruned, self.pruned)?;
        if counters.segments_opened.load(Relaxed) > 0 {
            let (indexed, selected) =
                (counters.segments_indexed.load(Relaxed), counters.rows_selected.load(Relaxed));
            let returned = counters.rows_returned.load(Relaxed);
            write!(f, ", segments_indexed={indexed}, rows_selected={selected}, output_rows={returned}")?;
        }
        Ok(())
    }
}
