//! Makes a plan's sorts, joins, windows and collecting aggregates keep within the memory limit.
//!
//! This runs after the optimizer. Each operator that it replaces keeps its inputs, its columns and the
//! order and partitioning of its rows, so the rest of the plan stays valid.

mod banded_sort;
mod buckets;
mod collecting;
mod compacting;
mod join;
mod long_runs;
mod lookup_join;
mod stand_in;
mod top_rows;
mod window;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;

use self::banded_sort::BandedSort;
use self::compacting::{Compacting, compact_sort};
use self::join::SpillingJoin;
use self::long_runs::with_long_runs;
use self::stand_in::StandIn;
use self::top_rows::TopRows;
use self::window::SpillingWindow;
use super::key_filters;
use crate::engine::query::row_width::RowWidth;
use crate::job::Budget;

type Plan = Arc<dyn ExecutionPlan>;

/// A sort with a limit keeps its rows in a heap, which cannot spill. It is trusted with one row for
/// this many bytes of the memory limit.
const BYTES_PER_HEAP_ROW: usize = 64 << 10;

/// For wide rows it is this many times their size, since each may keep a short batch alive.
const COPIES_OF_HEAP_ROW: usize = 32;

/// `physical` is the plan of `logical`. With `use_shortcuts`, joins and sorts also get the help of their scans.
pub fn within_memory(
    physical: &Plan,
    logical: &LogicalPlan,
    budget: &Budget,
    width: RowWidth,
    batch_size: usize,
    use_shortcuts: bool,
) -> Result<Plan> {
    let has_filtered_window = logical.exists(|node| Ok(is_filtered_window(node)))?;
    Rewrite { budget, width, batch_size, use_shortcuts, has_filtered_window }.all(physical)
}

struct Rewrite<'a> {
    budget: &'a Budget,
    width: RowWidth,
    batch_size: usize,
    use_shortcuts: bool,
    has_filtered_window: bool,
}

impl Rewrite<'_> {
    fn all(&self, planned: &Plan) -> Result<Plan> {
        let inputs = planned.children().into_iter().map(|input| self.all(input)).collect::<Result<_>>()?;
        let step = self.one(planned, replace_children_if_necessary(planned.clone(), inputs)?)?;
        Ok(match self.use_shortcuts.then(|| BandedSort::of(planned)).flatten() {
            Some(banded) => StandIn::of(step, banded),
            None => step,
        })
    }

    /// `step` is `planned` with its inputs rewritten. What looks at the steps below must look at those of `planned`.
    fn one(&self, planned: &Plan, step: Plan) -> Result<Plan> {
        let Self { budget, width, batch_size, use_shortcuts, has_filtered_window } = *self;
        let is_wide = width.width_factor().is_some();
        if let Some(sort) = step.downcast_ref::<SortExec>() {
            let bytes_per_heap_row =
                BYTES_PER_HEAP_ROW.max(width.row_bytes.saturating_mul(COPIES_OF_HEAP_ROW));
            Ok(match sort.fetch() {
                None if use_shortcuts && let Some(sort) = with_long_runs(sort, budget, batch_size) => {
                    compact_sort(&sort)?
                }
                None => compact_sort(sort)?,
                Some(rows) if rows > budget.memory.limit() / bytes_per_heap_row => {
                    Arc::new(LocalLimitExec::new(compact_sort(sort)?, rows))
                }
                Some(_) if is_wide => {
                    let input = StandIn::of(sort.input().clone(), Compacting);
                    StandIn::of(replace_children_if_necessary(step, vec![input])?, TopRows)
                }
                Some(_) => StandIn::of(step, TopRows),
            })
        } else if let Some(join) = planned.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
            let outlets = if use_shortcuts { key_filters::connect(join)? } else { Vec::new() };
            Ok(StandIn::of(step, SpillingJoin::new(budget, outlets, use_shortcuts && !is_wide)))
        } else if step
            .downcast_ref::<AggregateExec>()
            .is_some_and(|it| collecting::has_large_groups(it, is_wide))
        {
            collecting::within_memory(step, &budget.memory, batch_size)
        } else if SpillingWindow::can_run(&step) {
            let window = SpillingWindow { budget: budget.clone(), knows_columns: !has_filtered_window };
            Ok(StandIn::of(step, window))
        } else {
            Ok(step)
        }
    }
}

fn is_filtered_window(node: &LogicalPlan) -> bool {
    let LogicalPlan::Window(window) = node else { return false };
    let is_plain = |call: &Expr| matches!(call.clone().unalias(), Expr::WindowFunction(call) if call.params.filter.is_none());
    !window.window_expr.iter().all(is_plain)
}
