//! Puts joins in order by cost, and makes the smaller side of each the one that is held in memory.
//!
//! It runs once, on an optimized plan, from the leaves up. Adjoining inner joins are taken apart into
//! a [`JoinGraph`] and put together anew. Any other join keeps its place, and may swap its sides.

mod estimate;
mod graph;
mod partition;
mod region;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchemaRef, JoinType};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Partitioning, Projection, Repartition};
use futures::FutureExt;
use futures::future::BoxFuture;

pub use partition::PartitionLargeJoins;

use self::estimate::Estimate;
use self::graph::JoinGraph;
use self::region::Region;
use crate::error::Result;
use crate::sql::plan::{QueryPlan, Subplan, SubplanId, SubplanTable};

/// One thread builds the hash table that all others share. Once its rows times the threads pass
/// this, it pays to partition both sides, though the scans of the other side then get no filter on the keys.
const SHARED_BUILD_ROWS: f64 = 4_000_000.0;

/// The names of the columns whose distinct values some join above must know. `None` where there is no
/// such join, and so no need to estimate anything.
type Wanted = Option<HashSet<String>>;

pub fn has_joins(plan: &QueryPlan) -> bool {
    plan.plans().any(|plan| plan.exists(|step| Ok(matches!(step, LogicalPlan::Join(_)))).unwrap_or(false))
}

/// The left side of each join is the one to hold. Where it is so large that the join should be
/// partitioned, it is a [`Repartition`].
pub async fn order_joins(plan: QueryPlan, state: &SessionState) -> Result<QueryPlan> {
    let QueryPlan { root, mut subplans } = plan;
    let mut orderer = Orderer { state, subplans: BTreeMap::new() };
    for id in subplans.needed_by(&root) {
        match subplans.get(id).clone() {
            Subplan::Shared { plan, is_pinned } => {
                let keys = plan.schema().fields().iter().filter(|field| field.data_type().is_integer());
                let wanted = Some(keys.map(|field| field.name().clone()).collect());
                let (plan, estimate) = orderer.order(plan, &wanted).await?;
                orderer.subplans.insert(id, (plan.schema().clone(), estimate));
                subplans.set(id, Subplan::Shared { plan, is_pinned });
            }
            Subplan::Recursion(mut recursion) => {
                recursion.seed = orderer.order(recursion.seed, &None).await?.0;
                recursion.step = orderer.order(recursion.step, &None).await?.0;
                subplans.set(id, Subplan::Recursion(recursion));
            }
            Subplan::WorkTable => {}
        }
    }
    Ok(QueryPlan { root: orderer.order(root, &None).await?.0, subplans })
}

struct Orderer<'a> {
    state: &'a SessionState,
    subplans: BTreeMap<SubplanId, (DFSchemaRef, Estimate)>,
}

impl Orderer<'_> {
    fn order<'a>(
        &'a self,
        plan: LogicalPlan,
        wanted: &'a Wanted,
    ) -> BoxFuture<'a, Result<(LogicalPlan, Estimate)>> {
        async move {
            if let LogicalPlan::TableScan(scan) = &plan {
                let estimate = match (SubplanTable::read_by(&plan), wanted) {
                    (_, None) => Estimate::unknown(plan.schema()),
                    (Some(table), _) => Estimate::of_subplan(scan, self.subplans.get(&table.id)),
                    (None, Some(wanted)) => Estimate::of_scan(scan, wanted, self.state).await,
                };
                return Ok((plan, estimate));
            }
            if let Some(region) = Region::of(&plan) {
                return self.order_region(region, plan.schema().columns(), wanted).await;
            }
            let mut inputs = Vec::new();
            let mut estimates = Vec::new();
            for input in plan.inputs() {
                let (input, estimate) =
                    self.order(input.clone(), &wanted_below(&plan, input, wanted)).await?;
                inputs.push(input);
                estimates.push(estimate);
            }
            let estimate = Estimate::of_step(&plan, &estimates);
            let mut inputs = inputs.into_iter();
            let plan = plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data;
            let LogicalPlan::Join(join) = plan else { return Ok((plan, estimate)) };
            Ok((self.with_smaller_side_held(join, estimates[0].rows, estimates[1].rows)?, estimate))
        }
        .boxed()
    }

    async fn order_region(
        &self,
        region: Region,
        columns: Vec<Column>,
        wanted: &Wanted,
    ) -> Result<(LogicalPlan, Estimate)> {
        let mut below = wanted.clone().unwrap_or_default();
        below.extend(names_in(&region.conditions));
        let below = Some(below);
        let mut relations = Vec::new();
        for relation in region.relations {
            relations.push(self.order(relation, &below).await?);
        }
        JoinGraph::new(relations, region.conditions)
            .join_all(&columns, |join, held, other| self.held(join, held, other))
    }

    fn with_smaller_side_held(&self, join: Join, left_rows: f64, right_rows: f64) -> Result<LogicalPlan> {
        let is_mark = matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
        if left_rows <= right_rows || is_mark || join.null_aware {
            return Ok(self.held(join, left_rows, right_rows));
        }
        let Join { left, right, on, filter, join_type, join_constraint, null_equality, schema, .. } = join;
        let on = on.into_iter().map(|(left, right)| (right, left)).collect();
        let swapped =
            Join::try_new(right, left, on, filter, join_type.swap(), join_constraint, null_equality, false)?;
        keep(self.held(swapped, right_rows, left_rows), &schema.columns())
    }

    /// Marks a join that should be partitioned, going by the rows of its left side and its right.
    fn held(&self, mut join: Join, held_rows: f64, other_rows: f64) -> LogicalPlan {
        let threads = self.state.config().target_partitions();
        let is_large =
            held_rows * threads as f64 > SHARED_BUILD_ROWS && held_rows * threads as f64 > other_rows;
        if is_large && threads > 1 && !join.on.is_empty() {
            let keys = join.on.iter().map(|(left, _)| left.clone()).collect();
            let partitioning_scheme = Partitioning::Hash(keys, threads);
            join.left =
                Arc::new(LogicalPlan::Repartition(Repartition { input: join.left, partitioning_scheme }));
        }
        LogicalPlan::Join(join)
    }
}

/// What must be known of one `input` of `step`.
fn wanted_below(step: &LogicalPlan, input: &LogicalPlan, wanted: &Wanted) -> Wanted {
    if let LogicalPlan::Join(_) = step {
        return Some(wanted.iter().flatten().cloned().chain(names_in(&step.expressions())).collect());
    }
    let wanted = wanted.as_ref()?;
    let is_wanted = |at: &usize| wanted.contains(step.schema().field(*at).name());
    let positions = (0..step.schema().fields().len()).filter(is_wanted);
    Some(match step {
        LogicalPlan::Projection(projection) => {
            positions.flat_map(|at| names_in(&projection.expr[at..=at])).collect()
        }
        LogicalPlan::Aggregate(aggregate) => names_in(&aggregate.group_expr),
        LogicalPlan::Union(_) => positions.map(|at| input.schema().field(at).name().clone()).collect(),
        _ => wanted.clone(),
    })
}

fn names_in(exprs: &[Expr]) -> HashSet<String> {
    exprs.iter().flat_map(Expr::column_refs).map(|column| column.name.clone()).collect()
}

/// Leaves only `columns`, in that order.
fn keep(plan: LogicalPlan, columns: &[Column]) -> Result<LogicalPlan> {
    if plan.schema().columns() == columns {
        return Ok(plan);
    }
    let exprs = columns.iter().cloned().map(Expr::Column).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}
