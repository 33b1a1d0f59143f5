//! Tells whether a row change can be run again on further segments, and still be one statement.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::error::Result;
use crate::scan::ROW_ID;
use crate::sql::QueryPlan;

/// False if a subquery or a joined source could give other rows the second time.
pub fn is_repeatable(query: &QueryPlan) -> Result<bool> {
    let mut is_repeatable = true;
    query.root.apply_with_subqueries(|node| {
        is_repeatable &= !may_vary(node) || reads_subject(node)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_repeatable)
}

/// A limit, a window and `DISTINCT ON` are free to choose among rows that tie.
fn may_vary(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Limit(_) | LogicalPlan::Window(_) | LogicalPlan::Distinct(Distinct::On(_)))
        || node.expressions().iter().any(Expr::is_volatile)
}

/// What is computed from the changed rows, as in `SET id = uuid()`, is computed once for each of them.
fn reads_subject(node: &LogicalPlan) -> datafusion::common::Result<bool> {
    node.exists(|below| Ok(below.schema().has_column_with_unqualified_name(ROW_ID)))
}
