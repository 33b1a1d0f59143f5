//! Makes a plan's sorts, joins, windows and collecting aggregates keep within the memory limit.
//!
//! This runs after the optimizer. Each operator that it replaces keeps its inputs, its columns and the
//! order and partitioning of its rows, so the rest of the plan stays valid.

mod buckets;
mod collecting;
mod join;
mod lookup_join;
mod stand_in;
mod top_rows;
mod window;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use self::join::SpillingJoin;
use self::stand_in::{Runner, StandIn};
use self::top_rows::TopRows;
use self::window::SpillingWindow;
use super::key_filters::JoinFilters;
use crate::engine::query::row_width::RowWidth;
use crate::job::Budget;
use crate::memory::compact_if_inflated;

type Plan = Arc<dyn ExecutionPlan>;

/// A sort with a limit keeps its rows in a heap, which cannot spill. It is trusted with one row for
/// this many bytes of the memory limit.
const BYTES_PER_HEAP_ROW: usize = 64 << 10;

/// For wide rows it is this many times their size, since each may keep a short batch alive.
const COPIES_OF_HEAP_ROW: usize = 32;

/// `physical` is the plan of `logical`.
pub fn within_memory(
    physical: Plan,
    logical: &LogicalPlan,
    mut join_filters: JoinFilters,
    budget: &Budget,
    width: RowWidth,
    batch_size: usize,
) -> Result<Plan> {
    let has_filtered_window = logical.exists(|node| Ok(is_filtered_window(node)))?;
    let is_wide = width.width_factor().is_some();
    let bytes_per_heap_row = BYTES_PER_HEAP_ROW.max(width.row_bytes.saturating_mul(COPIES_OF_HEAP_ROW));
    let max_heap_rows = budget.memory.limit() / bytes_per_heap_row;
    let replace = |node: Plan| {
        let replacement = if let Some(sort) = node.downcast_ref::<SortExec>() {
            match sort.fetch() {
                None => compact_sort(sort)?,
                Some(rows) if rows > max_heap_rows => {
                    Arc::new(LocalLimitExec::new(compact_sort(sort)?, rows))
                }
                Some(_) if is_wide => {
                    let input = StandIn::of(sort.input().clone(), Compacting);
                    StandIn::of(replace_children_if_necessary(node, vec![input])?, TopRows)
                }
                Some(_) => StandIn::of(node, TopRows),
            }
        } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            let outlets = join_filters.of_next_join();
            if join.null_aware {
                node
            } else {
                StandIn::of(
                    node,
                    SpillingJoin::new(
                        budget,
                        outlets.clone().unwrap_or_default(),
                        outlets.is_some() && !is_wide,
                    ),
                )
            }
        } else if node
            .downcast_ref::<AggregateExec>()
            .is_some_and(|it| collecting::has_large_groups(it, is_wide))
        {
            collecting::within_memory(node, &budget.memory, batch_size)?
        } else if SpillingWindow::can_run(&node) {
            StandIn::of(node, SpillingWindow { budget: budget.clone(), knows_columns: !has_filtered_window })
        } else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::yes(replacement))
    };
    physical.transform_up(replace).data()
}

fn is_filtered_window(node: &LogicalPlan) -> bool {
    let LogicalPlan::Window(window) = node else { return false };
    let is_plain = |call: &Expr| matches!(call.clone().unalias(), Expr::WindowFunction(call) if call.params.filter.is_none());
    !window.window_expr.iter().all(is_plain)
}

/// A sort with no limit. DataFusion counts all that a batch keeps alive, once for each batch, so it
/// would refuse a few slices of one stripe. The sort therefore takes compact batches, and gives them.
fn compact_sort(sort: &SortExec) -> Result<Plan> {
    let input = StandIn::of(sort.input().clone(), Compacting);
    let sort =
        SortExec::new(sort.expr().clone(), input).with_preserve_partitioning(sort.preserve_partitioning());
    Ok(StandIn::of(Arc::new(sort), Compacting))
}

#[derive(Clone, Debug)]
struct Compacting;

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
