//! Lets each reader of a subplan compute it for itself, where that gives the same rows.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan, ident};

use crate::error::Result;
use crate::scan::SegmentTable;

/// The rows of the tables that `plan` reads, if it only joins a few, and gives the same rows each time.
pub fn stored_rows_if_repeatable(plan: &LogicalPlan) -> Option<f64> {
    const MAX_TABLES: usize = 3;
    let mut tables = Vec::new();
    let is_unsuited = |step: &LogicalPlan| {
        Ok(match step {
            _ if step.expressions().iter().any(Expr::is_volatile) => true,
            LogicalPlan::TableScan(scan) => {
                let table = SegmentTable::read_by(scan).filter(|_| scan.fetch.is_none());
                tables
                    .push(table.and_then(|it| {
                        it.segments.iter().map(|segment| segment.rows()).sum::<Option<u64>>()
                    }));
                false
            }
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Repartition(_) => false,
            _ => true,
        })
    };
    let is_suited = !plan.exists(is_unsuited).ok()? && tables.len() <= MAX_TABLES;
    tables.into_iter().sum::<Option<u64>>().filter(|_| is_suited).map(|rows| rows as f64)
}

/// The columns of `subplan` that its reader `scan` takes, under the reader's names.
pub fn in_place_of(scan: &TableScan, subplan: LogicalPlan) -> Result<LogicalPlan> {
    let named = |column: Column| ident(&column.name).alias_qualified(column.relation, column.name);
    let exprs = scan.projected_schema.columns().into_iter().map(named).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(subplan))?))
}
