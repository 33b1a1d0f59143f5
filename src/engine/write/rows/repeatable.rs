//! Tells whether a row change can be run again on further segments, and still be one statement.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::error::Result;
use crate::scan::ROW_ID;
use crate::sql::QueryPlan;

/// False if a subquery or a joined source could give other rows the second time.
pub fn is_repeatable(query: &QueryPlan) -> Result<bool> {
    let mut is_repeatable = true;
    for plan in query.plans() {
        plan.apply_with_subqueries(|node| {
            is_repeatable &= !may_vary(node) || reads_subject(node)?;
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(is_repeatable)
}

fn may_vary(node: &LogicalPlan) -> bool {
    let depends_on_order = match node {
        // These are free to choose among rows that tie.
        LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)) => true,
        LogicalPlan::Aggregate(aggregate) => !aggregate.aggr_expr.iter().all(ignores_order),
        _ => false,
    };
    depends_on_order || node.expressions().iter().any(Expr::is_volatile)
}

fn ignores_order(call: &Expr) -> bool {
    const ORDERLESS: [&str; 7] = ["count", "sum", "avg", "min", "max", "bool_and", "bool_or"];
    matches!(call.clone().unalias(), Expr::AggregateFunction(call) if ORDERLESS.contains(&call.func.name()))
}

/// What is computed from the changed rows, as in `SET id = uuid()`, is computed once for each of them.
fn reads_subject(node: &LogicalPlan) -> datafusion::common::Result<bool> {
    node.exists(|below| Ok(below.schema().has_column_with_unqualified_name(ROW_ID)))
}
