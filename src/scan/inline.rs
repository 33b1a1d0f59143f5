//! Rewrites expressions to do without the projections under them.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Each projection copies its expressions into those above, so they could double in size at every step.
const MAX_NODES: usize = 256;

/// `exprs`, which are on the columns of `input`, as expressions on those of the first step under it that
/// is no projection; and that step. `None` if one is volatile, or grows too large.
pub fn below_projections(exprs: Vec<Expr>, input: &LogicalPlan) -> Result<Option<(Vec<Expr>, &LogicalPlan)>> {
    if exprs.iter().any(|expr| matches!(expr, Expr::GroupingSet(_)) || expr.is_volatile() || is_large(expr)) {
        return Ok(None);
    }
    let (sources, below) = match input {
        LogicalPlan::Projection(projection) => (projection.expr.clone(), &projection.input),
        LogicalPlan::SubqueryAlias(alias) => {
            (alias.input.schema().columns().into_iter().map(Expr::Column).collect(), &alias.input)
        }
        other => {
            return Ok(Some((exprs.into_iter().map(|expr| expr.unalias_nested().data).collect(), other)));
        }
    };
    let inline = |part: Expr| match &part {
        Expr::Column(column) => {
            Ok(Transformed::yes(sources[input.schema().index_of_column(column)?].clone().unalias()))
        }
        _ => Ok(Transformed::no(part)),
    };
    let inlined = exprs.into_iter().map(|expr| Ok(expr.transform_up(inline)?.data));
    below_projections(inlined.collect::<Result<_>>()?, below)
}

fn is_large(expr: &Expr) -> bool {
    let mut nodes = 0..MAX_NODES;
    expr.exists(|_| Ok(nodes.next().is_none())).unwrap_or(true)
}
