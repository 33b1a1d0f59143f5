//! A sort of a scan's rows that takes one [`Band`] of the segments at a time.
//!
//! It gives its first rows early, and needs room for only one band. A band that is stored in the wanted
//! order is not sorted at all.

use std::fmt;
use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{StreamExt, TryStreamExt};

use super::compacting::{Compacting, compact_sort};
use super::stand_in::{Runner, StandIn};
use crate::engine::query::physical::key_filters::before_projection;
use crate::scan::{Band, SegmentScanExec};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, Debug)]
pub struct BandedSort {
    /// In the order of the sort.
    bands: Arc<[Band]>,
    order: LexOrdering,
    /// The sort's input, as it was planned.
    input: Plan,
}

impl BandedSort {
    /// For a sort of one partition, or a merge of a sort of several. `None` for any other step, or if nothing is gained.
    pub fn of(step: &Plan) -> Option<Self> {
        let partitions = |step: &Plan| step.output_partitioning().partition_count();
        let sort = match step.downcast_ref::<SortPreservingMergeExec>() {
            Some(merge) if partitions(merge.input()) > 1 => merge.input(),
            None if partitions(step) == 1 => step,
            _ => return None,
        };
        let sort = sort.downcast_ref::<SortExec>().filter(|sort| sort.fetch().or(step.fetch()).is_none())?;
        let key = sort.expr().first();
        let (scan, column) = source_of(sort.input(), key.expr.downcast_ref::<Column>()?.index())?;
        let mut bands = scan.bands_by(column)?;
        if key.options.descending {
            bands.reverse();
        }
        let banded = Self { bands: bands.into(), order: sort.expr().clone(), input: sort.input().clone() };
        (banded.bands.len() > 1 || banded.bands_in_order() > 0).then_some(banded)
    }

    fn is_in_order(&self, band: &Band) -> bool {
        band.ascends && self.order.len() == 1 && !self.order.first().options.descending
    }

    fn bands_in_order(&self) -> usize {
        self.bands.iter().filter(|band| self.is_in_order(band)).count()
    }

    /// The plan that gives the rows of one band in order, as one partition.
    fn plan_for(&self, band: &Band) -> Result<Plan> {
        if self.is_in_order(band) {
            // A scan of one partition keeps the stored order.
            return Ok(StandIn::of(narrowed(&self.input, band, 1)?, Compacting));
        }
        let input = narrowed(&self.input, band, self.input.output_partitioning().partition_count())?;
        let sort = SortExec::new(self.order.clone(), input).with_preserve_partitioning(true);
        Ok(Arc::new(SortPreservingMergeExec::new(self.order.clone(), compact_sort(&sort)?)))
    }
}

/// A copy of `step`, which has a [`source_of`], that reads only one band.
fn narrowed(step: &Plan, band: &Band, partitions: usize) -> Result<Plan> {
    match (step.downcast_ref::<SegmentScanExec>(), &step.children()[..]) {
        (Some(scan), _) => Ok(Arc::new(scan.of_band(band, partitions))),
        (None, [input]) => {
            replace_children_if_necessary(step.clone(), vec![narrowed(input, band, partitions)?])
        }
        (None, _) => internal_err!("a sort in bands has no scan below it"),
    }
}

/// The scan that a column of `step` comes from as it is, and its position there. The steps between keep the
/// order of their rows, and can run on any share of them.
fn source_of(step: &Plan, column: usize) -> Option<(&SegmentScanExec, usize)> {
    if step.fetch().is_some() {
        None
    } else if let Some(projection) = step.downcast_ref::<ProjectionExec>() {
        source_of(projection.input(), projection.expr()[column].expr.downcast_ref::<Column>()?.index())
    } else if let Some(filter) = step.downcast_ref::<FilterExec>() {
        source_of(filter.input(), before_projection(filter.projection().as_deref(), column))
    } else if let Some(cooperative) = step.downcast_ref::<CooperativeExec>() {
        source_of(cooperative.input(), column)
    } else {
        Some((step.downcast_ref()?, column))
    }
}

impl Runner for BandedSort {
    fn run(&self, plan: &Plan, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.bands.iter().for_each(Band::expect_rows);
        let banded = self.clone();
        let rows_of = move |at: usize| banded.plan_for(&banded.bands[at])?.execute(0, context.clone());
        let rows = futures::stream::iter(0..self.bands.len()).map(rows_of).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), rows)))
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ", bands={}, bands_in_order={}", self.bands.len(), self.bands_in_order())
    }

    /// The planned steps never run.
    fn metrics(&self, _: &Plan) -> Option<MetricsSet> {
        None
    }

    fn fresh(&self) -> Self {
        self.clone()
    }
}
