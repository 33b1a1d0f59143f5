//! Optimizes a query together with its subplans.
//!
//! Readers go first. A shared subplan then computes only the columns that some reader takes, and
//! only the rows that pass some reader's filter.

use std::collections::{BTreeMap, HashSet};

use datafusion::common::Column;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, TableScan};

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
    let filters = filters.unwrap_or_default();
    let mut wanted_rows = implied_by_all(&filters);
    wanted_rows.extend(filters.into_iter().reduce(Expr::or));

    let fields = readers.iter().flat_map(|scan| scan.projected_schema.fields());
    let wanted: HashSet<&str> = fields.map(|field| field.name().as_str()).collect();
    let mut columns = columns_of(&plan);
    columns.retain(|column| wanted.contains(column.name()));

    operators::keep(operators::filter(plan, wanted_rows)?, &columns)
}

/// For each column that all of `filters` compare with constants, the condition that any of those
/// comparisons holds. Unlike the filters as a whole, it can go down to that column's table.
fn implied_by_all(filters: &[Expr]) -> Vec<Expr> {
    let [first, _, ..] = filters else { return Vec::new() };
    let tested = |condition: &Expr| match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.negate().is_some() && right.as_literal().is_some() =>
        {
            left.try_as_col().cloned()
        }
        _ => None,
    };
    let mut columns: Vec<Column> = split_conjunction(first).into_iter().filter_map(tested).collect();
    columns.sort();
    columns.dedup();
    let implied = |column: Column| {
        let mut alternatives = Vec::new();
        for filter in filters {
            let own = split_conjunction(filter).into_iter().filter(|it| tested(it).as_ref() == Some(&column));
            let own = own.cloned().reduce(Expr::and)?;
            if !alternatives.contains(&own) {
                alternatives.push(own);
            }
        }
        alternatives.into_iter().reduce(Expr::or)
    };
    columns.into_iter().filter_map(implied).collect()
}
