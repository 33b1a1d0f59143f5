//! Aggregates before a join where that leaves the join far fewer rows ("eager aggregation", Yan and Larson, 1995).
//!
//! ```text
//! SELECT brand, sum(price) FROM sales JOIN products USING (product) GROUP BY brand
//!
//! SELECT brand, sum(subtotal) FROM (SELECT product, sum(price) AS subtotal FROM sales GROUP BY product)
//! JOIN products USING (product) GROUP BY brand
//! ```
//!
//! The relations that are joined before the first step are *early*, and the others *late*. The first step
//! groups by every early column that a late join or a key needs, so any choice of them gives the same answer.
//! Grouping sets gain from a first step even with no late relation, since they then go over fewer rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Column, ExprSchema};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, ident};

use super::estimate::{Estimate, Estimated};
use super::graph::JoinGraph;
use super::two_steps::TwoSteps;
use crate::error::Result;

/// A first step must have this many rows, and leave at most one for each [`LEAST_REDUCTION`] of them.
const LEAST_ROWS: f64 = 10_000.0;
const LEAST_REDUCTION: f64 = 3.0;

/// An aggregation over inner joins.
pub struct EagerAggregation<'a> {
    pub aggregate: &'a Aggregate,
    /// The columns that its keys use, and what each is on the columns of the relations.
    pub keys: Vec<(Column, Expr)>,
    /// Its calls, on the columns of the relations.
    pub calls: &'a [Expr],
    pub relations: &'a [Estimated],
    pub conditions: &'a [Expr],
    pub threads: usize,
}

/// Some relations, by position.
type Relations = BTreeSet<usize>;

impl EagerAggregation<'_> {
    /// `None` if it would not pay.
    pub fn plan(&self) -> Result<Option<Estimated>> {
        let size = |at: &usize| self.relations[*at].1.rows as u64;
        let Some(largest) =
            (0..self.relations.len()).max_by_key(size).filter(|at| size(at) >= LEAST_ROWS as u64)
        else {
            return Ok(None);
        };
        let schema = merge_schema(&Vec::from_iter(self.relations.iter().map(|(plan, _)| plan)));
        let Some(steps) = TwoSteps::of(self.calls, &schema)? else { return Ok(None) };
        let mut needed = self.relations_in(self.calls.iter());
        needed.insert(largest);
        let has_sets = super::has_grouping_sets(self.aggregate);

        // Relations that give only keys start out late. While the first step does not pay, one more is made early:
        // that with the most rows for each value of its keys, since joining it first merges the most groups.
        let mut late = Vec::from_iter(&self.relations_in(self.keys.iter().map(|(_, key)| key)) - &needed);
        late.sort_by(|a, b| self.rows_per_key(*a).total_cmp(&self.rows_per_key(*b)));
        let fewest_late = if has_sets { 0 } else { 1 };
        for count in (fewest_late..=late.len()).rev() {
            let early = self.reachable_from(largest, &late[..count]);
            if early.is_superset(&needed)
                && let Some(first_step) = self.first_step(&early, &steps)?
            {
                return self.second_step(first_step, &early, steps).map(Some);
            }
        }
        Ok(None)
    }

    fn rows_per_key(&self, relation: usize) -> f64 {
        let (plan, estimate) = &self.relations[relation];
        let columns = columns_in(self.keys.iter().map(|(_, key)| key));
        let own = columns.iter().filter_map(|column| plan.schema().maybe_index_of_column(column));
        estimate.rows / own.map(|at| estimate.distinct[at]).product::<f64>().min(estimate.rows)
    }

    fn relations_in<'a>(&self, exprs: impl Iterator<Item = &'a Expr>) -> Relations {
        let owner =
            |column: &Column| self.relations.iter().position(|(plan, _)| plan.schema().has_column(column));
        exprs.flat_map(Expr::column_refs).filter_map(owner).collect()
    }

    /// The relations that conditions link to `start`, without going through any of `late`.
    fn reachable_from(&self, start: usize, late: &[usize]) -> Relations {
        let mut links: Vec<Relations> =
            self.conditions.iter().map(|it| self.relations_in([it].into_iter())).collect();
        links.retain(|linked| !late.iter().any(|relation| linked.contains(relation)));
        let mut reached = Relations::from([start]);
        while let Some(at) = links.iter().position(|linked| !linked.is_disjoint(&reached)) {
            reached.extend(links.swap_remove(at));
        }
        reached
    }

    /// The conditions that need only `early` relations, and the others.
    fn split_conditions(&self, early: &Relations) -> (Vec<Expr>, Vec<Expr>) {
        self.conditions.iter().cloned().partition(|it| self.relations_in([it].into_iter()).is_subset(early))
    }

    fn first_step(&self, early: &Relations, steps: &TwoSteps) -> Result<Option<Estimated>> {
        let (conditions, later) = self.split_conditions(early);
        let relations: Vec<Estimated> = early.iter().map(|at| self.relations[*at].clone()).collect();
        let schema = merge_schema(&Vec::from_iter(relations.iter().map(|(plan, _)| plan)));
        let mut keys = columns_in(later.iter().chain(self.keys.iter().map(|(_, key)| key)));
        keys.retain(|column| schema.has_column(column));
        // Floats can fall into one group and yet differ, as 0 and -0 do.
        let is_exact = |data_type: &DataType| {
            !data_type.is_floating() && !data_type.is_nested() && !matches!(data_type, DataType::Interval(_))
        };
        let has_exact_keys =
            keys.iter().all(|key| schema.field_from_column(key).is_ok_and(|it| is_exact(it.data_type())));
        if keys.is_empty() || !has_exact_keys {
            return Ok(None);
        }

        let keys: Vec<Expr> = keys.into_iter().map(Expr::Column).collect();
        let operands = [keys.clone(), steps.operands.clone()].concat();
        let joined =
            JoinGraph::new(relations, conditions).join_all(&columns_in(operands.iter()), self.threads)?;
        let rows = joined.1.rows;
        let groups = aggregate(project(joined, operands)?, keys, steps.first_calls.clone())?;
        Ok((rows >= LEAST_ROWS && groups.1.rows * LEAST_REDUCTION <= rows).then_some(groups))
    }

    fn second_step(&self, first_step: Estimated, early: &Relations, steps: TwoSteps) -> Result<Estimated> {
        let mut relations = vec![first_step];
        let late = (0..self.relations.len()).filter(|at| !early.contains(at));
        relations.extend(late.map(|at| self.relations[at].clone()));
        let named = |expr: Expr, name: Column| match expr {
            Expr::Column(same) if same == name => Expr::Column(same),
            other => other.alias_qualified(name.relation, name.name),
        };
        let mut operands: Vec<Expr> =
            self.keys.iter().map(|(name, key)| named(key.clone(), name.clone())).collect();
        operands.extend(steps.first_calls.iter().map(|call| ident(call.schema_name().to_string())));

        let graph = JoinGraph::new(relations, self.split_conditions(early).1);
        let joined = graph.join_all(&columns_in(operands.iter()), self.threads)?;
        let groups =
            aggregate(project(joined, operands)?, self.aggregate.group_expr.clone(), steps.second_calls)?;
        let names = self.aggregate.schema.columns();
        let keys = names[..names.len() - steps.results.len()].iter().cloned().map(Expr::Column);
        project(
            groups,
            keys.chain(steps.results).zip(&names).map(|(expr, name)| named(expr, name.clone())).collect(),
        )
    }
}

/// Each once, in a fixed order.
pub fn columns_in<'a>(exprs: impl Iterator<Item = &'a Expr>) -> Vec<Column> {
    BTreeSet::from_iter(exprs.flat_map(Expr::column_refs)).into_iter().cloned().collect()
}

fn project((input, estimate): Estimated, exprs: Vec<Expr>) -> Result<Estimated> {
    Ok(Estimate::with(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?), &[estimate]))
}

fn aggregate((input, estimate): Estimated, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<Estimated> {
    Ok(Estimate::with(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, calls)?), &[estimate]))
}
