//! Optimizes a query together with its subplans.
//!
//! Readers go first. A shared subplan then computes only the columns that some reader takes, and
//! only the rows that pass some reader's filter.

use std::collections::{BTreeMap, HashSet};

use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use crate::error::Result;
use crate::sql::plan::{QueryPlan, Subplan, SubplanId, SubplanTable, columns_of, operators};

pub fn optimize_all(
    plan: QueryPlan,
    optimize: impl Fn(LogicalPlan) -> Result<LogicalPlan>,
) -> Result<QueryPlan> {
    let QueryPlan { root, mut subplans } = plan;
    let readers_first = subplans.needed_by(&root).into_iter().rev();
    let mut readers: BTreeMap<SubplanId, Vec<TableScan>> = BTreeMap::new();
    let optimize_reader = |plan, readers: &mut BTreeMap<_, Vec<_>>| {
        let optimized = optimize(plan)?;
        for (id, scan) in SubplanTable::scans_in(&optimized) {
            readers.entry(id).or_default().push(scan);
        }
        Ok(optimized)
    };
    let root = optimize_reader(root, &mut readers)?;
    for id in readers_first {
        // The optimizer may have found that nobody needs it.
        let Some(scans) = readers.remove(&id) else { continue };
        let narrowed = match subplans.get(id).clone() {
            Subplan::Shared { plan, is_pinned } => Subplan::Shared { plan: narrow(plan, &scans)?, is_pinned },
            other => other,
        };
        subplans.set(id, narrowed.map_plans(|plan| optimize_reader(plan, &mut readers))?);
    }
    Ok(QueryPlan { root, subplans })
}

fn narrow(plan: LogicalPlan, readers: &[TableScan]) -> Result<LogicalPlan> {
    let filter_of = |scan: &TableScan| scan.filters.iter().cloned().map(unnormalize_col).reduce(Expr::and);
    let filters: Option<Vec<Expr>> = readers.iter().map(filter_of).collect();
    let wanted_rows = filters.and_then(|filters| filters.into_iter().reduce(Expr::or));

    let fields = readers.iter().flat_map(|scan| scan.projected_schema.fields());
    let wanted: HashSet<&str> = fields.map(|field| field.name().as_str()).collect();
    let mut columns = columns_of(&plan);
    columns.retain(|column| wanted.contains(column.name()));

    operators::keep(operators::filter(plan, wanted_rows.into_iter().collect())?, &columns)
}
