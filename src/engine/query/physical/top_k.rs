//! Tells a scan of the sort with a limit that takes its rows, so that it can leave out those that would lose.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::projection::update_expr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use super::key_filters::keeps_every_row;
use crate::engine::query::row_width::RowWidth;
use crate::job::Budget;
use crate::scan::{ScanAggregateExec, SegmentScanExec, TopK};

type Plan = Arc<dyn ExecutionPlan>;

/// Past this, few stripes can be left out, and the best keys take long to keep in order.
const MAX_ROWS: usize = 10_000;

/// Each projection copies its expressions into the key. It is not followed through more than this many.
const MAX_PROJECTIONS: usize = 2;

pub fn tell_sources(plan: &Plan, budget: &Budget, width: RowWidth) -> Result<()> {
    let max_rows = MAX_ROWS.min(budget.batch_bytes / width.row_bytes);
    plan.apply(|step| {
        if let Some(sort) = step.downcast_ref::<SortExec>()
            && let Some(count) = sort.fetch().filter(|count| (1..=max_rows).contains(count))
            && let first = sort.expr().first()
            && TopK::supports(&first.expr.data_type(&sort.input().schema())?)
        {
            tell(sort.input(), TopK { key: first.expr.clone(), options: first.options, count }, 0)?;
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

fn tell(step: &Plan, top: TopK, projections: usize) -> Result<()> {
    if is_volatile(&top.key) || projections > MAX_PROJECTIONS {
        return Ok(());
    }
    if let Some(scan) = step.downcast_ref::<SegmentScanExec>() {
        scan.keep_top(top);
    } else if let Some(groups) = step.downcast_ref::<ScanAggregateExec>() {
        groups.keep_top(top);
    } else if let Some(projection) = step.downcast_ref::<ProjectionExec>() {
        if let Some(key) = update_expr(&top.key, projection.expr(), true)? {
            tell(projection.input(), TopK { key, ..top }, projections + 1)?;
        }
    } else if keeps_every_row(step) {
        tell(step.children()[0], top, projections)?;
    }
    Ok(())
}
