//! Puts joins in order by cost, and makes the smaller side of each the one that is held in memory.
//!
//! It runs once, on an optimized plan, from the leaves up. Adjoining inner joins are taken apart into
//! a [`JoinGraph`] and put together anew, perhaps with [a part of an aggregation](eager) among them.
//! Any other join keeps its place, and may swap [its sides](sides).

mod eager;
mod estimate;
mod graph;
mod region;
mod repeat;
mod sides;
mod two_steps;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use futures::FutureExt;
use futures::future::BoxFuture;

pub use sides::PartitionLargeJoins;

use self::eager::{EagerAggregation, columns_in};
use self::estimate::{Estimate, Estimated};
use self::graph::JoinGraph;
use self::region::Region;
use self::repeat::{in_place_of, stored_rows_if_repeatable};
use crate::error::Result;
use crate::scan::below_projections;
use crate::sql::plan::{QueryPlan, Subplan, SubplanId, SubplanTable};

/// The names of the columns whose distinct values some join above must know. `None` where there is no
/// such join, and so no need to estimate anything.
type Wanted = Option<HashSet<String>>;

/// Whether a plan has anything to choose by cost.
pub fn has_choices(plan: &QueryPlan) -> bool {
    let is_choice = |step: &LogicalPlan| match step {
        LogicalPlan::Aggregate(aggregate) => Ok(has_grouping_sets(aggregate)),
        _ => Ok(matches!(step, LogicalPlan::Join(_))),
    };
    plan.plans().any(|plan| plan.exists(is_choice).unwrap_or(false))
}

pub async fn order_joins(plan: QueryPlan, state: &SessionState) -> Result<QueryPlan> {
    let QueryPlan { root, mut subplans } = plan;
    let mut orderer = Orderer { state, subplans: BTreeMap::new(), repeated: BTreeSet::new() };
    for id in subplans.needed_by(&root) {
        match subplans.get(id).clone() {
            Subplan::Shared { plan, is_pinned } => {
                let keys = plan.schema().fields().iter().filter(|field| field.data_type().is_integer());
                let wanted = Some(keys.map(|field| field.name().clone()).collect());
                let (plan, estimate) = orderer.order(plan, &wanted).await?;
                if !is_pinned && stored_rows_if_repeatable(&plan).is_some_and(|stored| estimate.rows > stored)
                {
                    orderer.repeated.insert(id);
                }
                orderer.subplans.insert(id, (plan.clone(), estimate));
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
    subplans: BTreeMap<SubplanId, Estimated>,
    /// The subplans that give more rows than they read. Each reader computes such a one for itself, since the
    /// keys of its joins may then spare most of the work.
    repeated: BTreeSet<SubplanId>,
}

impl Orderer<'_> {
    fn order<'a>(&'a self, plan: LogicalPlan, wanted: &'a Wanted) -> BoxFuture<'a, Result<Estimated>> {
        async move {
            if let LogicalPlan::TableScan(scan) = &plan {
                if let Some(table) =
                    SubplanTable::read_by(&plan).filter(|table| self.repeated.contains(&table.id))
                {
                    let subplan = &self.subplans[&table.id];
                    return Ok((
                        in_place_of(scan, subplan.0.clone())?,
                        Estimate::of_subplan(scan, Some(subplan)),
                    ));
                }
                let estimate = match (SubplanTable::read_by(&plan), wanted) {
                    (_, None) => Estimate::unknown(plan.schema()),
                    (Some(table), _) => Estimate::of_subplan(scan, self.subplans.get(&table.id)),
                    (None, Some(wanted)) => Estimate::of_scan(scan, wanted, self.state).await,
                };
                return Ok((plan, estimate));
            }
            if let LogicalPlan::Aggregate(aggregate) = &plan
                && let Some(ordered) = self.order_aggregate(&plan, aggregate).await?
            {
                return Ok(ordered);
            }
            if let Some(region) = Region::of(&plan) {
                let relations = self.order_relations(&region, wanted.clone().unwrap_or_default()).await?;
                return JoinGraph::new(relations, region.conditions)
                    .join_all(&plan.schema().columns(), self.threads());
            }
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.order(input.clone(), &wanted_below(&plan, input, wanted)).await?);
            }
            self.with_inputs(plan, inputs)
        }
        .boxed()
    }

    /// `None` unless it has keys, and inner joins under it or grouping sets. `plan` is `aggregate`.
    async fn order_aggregate(&self, plan: &LogicalPlan, aggregate: &Aggregate) -> Result<Option<Estimated>> {
        let key_columns = columns_in(aggregate.group_expr.iter());
        let exprs = key_columns.iter().cloned().map(Expr::Column).chain(aggregate.aggr_expr.iter().cloned());
        let Some((exprs, below)) = below_projections(exprs.collect(), &aggregate.input)? else {
            return Ok(None);
        };
        let alone = || Region { relations: vec![below.clone()], conditions: Vec::new() };
        let region = Region::of(below).or_else(|| has_grouping_sets(aggregate).then(alone));
        let Some(region) = region.filter(|_| !key_columns.is_empty()) else { return Ok(None) };

        let (keys, calls) = exprs.split_at(key_columns.len());
        let relations = self.order_relations(&region, names_in(keys)).await?;
        let keys = key_columns.into_iter().zip(keys.iter().cloned()).collect();
        let conditions = &region.conditions;
        let threads = self.threads();
        if let Some(eager) =
            (EagerAggregation { aggregate, keys, calls, relations: &relations, conditions, threads })
                .plan()?
        {
            return Ok(Some(eager));
        }
        let joined =
            JoinGraph::new(relations, region.conditions).join_all(&below.schema().columns(), threads)?;
        self.with_below(plan, below, joined).map(Some)
    }

    async fn order_relations(&self, region: &Region, mut wanted: HashSet<String>) -> Result<Vec<Estimated>> {
        wanted.extend(names_in(&region.conditions));
        let wanted = Some(wanted);
        let mut relations = Vec::new();
        for relation in &region.relations {
            relations.push(self.order(relation.clone(), &wanted).await?);
        }
        Ok(relations)
    }

    /// `step` with `new` in place of `old`, which lies some steps of one input under it.
    fn with_below(&self, step: &LogicalPlan, old: &LogicalPlan, new: Estimated) -> Result<Estimated> {
        match step.inputs()[..] {
            [input] if !std::ptr::eq(step, old) => {
                self.with_inputs(step.clone(), vec![self.with_below(input, old, new)?])
            }
            _ => Ok(new),
        }
    }

    /// `inputs` have the columns of the step's own.
    fn with_inputs(&self, step: LogicalPlan, inputs: Vec<Estimated>) -> Result<Estimated> {
        let (inputs, estimates): (Vec<_>, Vec<_>) = inputs.into_iter().unzip();
        let mut inputs = inputs.into_iter();
        let step = step.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data;
        Ok(match Estimate::with(step, &estimates) {
            (LogicalPlan::Join(join), estimate) => (
                sides::holding_smaller_side(join, estimates[0].rows, estimates[1].rows, self.threads())?,
                estimate,
            ),
            other => other,
        })
    }

    fn threads(&self) -> usize {
        self.state.config().target_partitions()
    }
}

fn has_grouping_sets(aggregate: &Aggregate) -> bool {
    matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)])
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
