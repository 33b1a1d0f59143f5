//! Guesses how wide a query's rows are.
//!
//! DataFusion's operators gather rows into batches by number, and the memory pool does not count a batch
//! that is passing from one operator to the next. So where rows are wide, the number must be lower.
//! A wrong guess costs time or memory, never an answer.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{ScalarValue, Statistics};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::error::Result;
use crate::job::Budget;
use crate::memory::ValueLimits;
use crate::scan::SegmentTable;
use crate::sql::QueryPlan;

/// The length of a text that is not a constant, at a guess.
const TEXT_BYTES: usize = 32;

/// The optimizer takes rows to be about this wide, and its margins allow for a few times as much.
const USUAL_ROW_BYTES: usize = 128;
const WIDE_ROW_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub struct RowWidth {
    pub row_bytes: usize,
    /// Of the largest constant.
    constant_bytes: usize,
}

impl RowWidth {
    /// `plan` must be optimized, so that its scans name only the columns that they need.
    pub async fn of(plan: &QueryPlan, state: &SessionState) -> Result<Self> {
        let mut row_bytes = 1usize;
        let mut constant_bytes = 1;
        for plan in plan.plans() {
            row_bytes = row_bytes.saturating_add(bytes_read(plan, state).await);
            row_bytes = row_bytes.saturating_add(largest(plan, bytes_generated)?);
            constant_bytes =
                constant_bytes.max(largest(plan, |expr| expr.as_literal().map(ScalarValue::size))?);
        }
        Ok(Self { row_bytes, constant_bytes })
    }

    pub fn max_batch_rows(&self, budget: &Budget) -> usize {
        // A constant may be copied to every row of a batch. Most never are, so they get more room.
        let room_for_constant = ValueLimits::under(budget.memory.limit()).value_bytes;
        (budget.batch_bytes / self.row_bytes).min(room_for_constant / self.constant_bytes).max(1)
    }

    /// How many usual rows one of these is worth, if they are too wide for the optimizer's margins.
    pub fn width_factor(&self) -> Option<usize> {
        (self.row_bytes > WIDE_ROW_BYTES).then_some(self.row_bytes / USUAL_ROW_BYTES)
    }
}

/// A row has at most the columns of all the scans below it, but for those in other branches of a union.
fn bytes_read<'a>(plan: &'a LogicalPlan, state: &'a SessionState) -> BoxFuture<'a, usize> {
    let sum = async move {
        if let LogicalPlan::TableScan(scan) = plan {
            return bytes_scanned(scan, state).await.unwrap_or(0);
        }
        let combine = if matches!(plan, LogicalPlan::Union(_)) { usize::max } else { usize::saturating_add };
        let mut bytes = 0;
        for input in plan.inputs() {
            bytes = combine(bytes, bytes_read(input, state).await);
        }
        bytes
    };
    sum.boxed()
}

async fn bytes_scanned(scan: &TableScan, state: &SessionState) -> Option<usize> {
    let provider = source_as_provider(&scan.source).ok()?;
    if let Some(table) = provider.downcast_ref::<SegmentTable>() {
        return table.row_bytes(scan, state).await;
    }
    let Statistics { num_rows, total_byte_size, .. } = provider.statistics()?;
    total_byte_size.get_value()?.checked_div(*num_rows.get_value()?)
}

/// The most that `size_of` says of any expression. Those in `VALUES` are only passed on, and are left out.
fn largest(plan: &LogicalPlan, size_of: fn(&Expr) -> Option<usize>) -> Result<usize> {
    let mut largest = 0;
    let mut measure = |expr: &Expr| {
        largest = largest.max(size_of(expr).unwrap_or(0));
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| match node {
        LogicalPlan::Values(_) => Ok(TreeNodeRecursion::Continue),
        _ => node.apply_expressions(|expr| expr.apply(&mut measure)),
    })?;
    Ok(largest)
}

/// The size of a function's result, where a constant argument gives its length.
fn bytes_generated(expr: &Expr) -> Option<usize> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let unit = match call.name() {
        "repeat" | "array_repeat" => TEXT_BYTES,
        "lpad" | "rpad" => 1,
        _ => return None,
    };
    let ScalarValue::Int64(count) = call.args.get(1)?.as_literal()? else { return None };
    Some(usize::try_from((*count)?).ok()?.saturating_mul(unit))
}
