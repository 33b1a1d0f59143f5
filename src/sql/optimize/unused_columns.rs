//! Drops the columns that nothing uses, before any other rule has to carry them.
//!
//! The rules take time in proportion to the columns of each step, and a query uses few of its tables'.
//! DataFusion's own rule for this puts projections between joins, which hides them from other rules.
//! This one adds no step. It goes by names alone, and so may keep too much, never too little.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScanBuilder};

pub fn drop_unused_columns(plan: LogicalPlan) -> Result<LogicalPlan> {
    let all = names_of(&plan);
    with_only(plan, all)
}

fn with_only(plan: LogicalPlan, mut needed: HashSet<String>) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::TableScan(scan) if scan.projection.is_none() => {
            let fields = scan.projected_schema.fields().iter().enumerate();
            let kept = fields.filter_map(|(at, field)| needed.contains(field.name()).then_some(at)).collect();
            Ok(LogicalPlan::TableScan(TableScanBuilder::from(scan).with_projection(Some(kept)).build()?))
        }
        LogicalPlan::Projection(Projection { expr, input, schema, .. }) => {
            let named = expr.into_iter().zip(schema.fields());
            let kept: Vec<Expr> =
                named.filter_map(|(expr, field)| needed.contains(field.name()).then_some(expr)).collect();
            let used = kept.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()).collect();
            let input = with_only(Arc::unwrap_or_clone(input), used)?;
            Ok(LogicalPlan::Projection(Projection::try_new(kept, Arc::new(input))?))
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::SubqueryAlias(_) => {
            plan.apply_expressions(|expr| {
                needed.extend(expr.column_refs().into_iter().map(|column| column.name.clone()));
                Ok(TreeNodeRecursion::Continue)
            })?;
            plan.map_children(|input| with_only(input, needed.clone()).map(Transformed::yes))?
                .data
                .recompute_schema()
        }
        other => Ok(other.map_children(|input| drop_unused_columns(input).map(Transformed::yes))?.data),
    }
}

fn names_of(plan: &LogicalPlan) -> HashSet<String> {
    plan.schema().fields().iter().map(|field| field.name().clone()).collect()
}
