//! The optimizer: which of DataFusion's rules run, and what stands in for the others.
//!
//! A rule is listed here only if the oracle in `tests/oracle` has not seen it change an answer. The
//! faults that are worked around have cases in `tests/scripts/optimizer.slt`. Those that plain SQL
//! shows in DataFusion itself also have tests in `upstream.rs`, which fail once it has mended them.

mod asof;
mod decimals;
mod dependencies;
mod distincts;
mod events;
mod fallible;
mod join_keys;
mod joins;
mod ready;
mod screen;
mod simplify;
mod subplans;
mod unused_columns;
#[cfg(test)]
mod upstream;
mod workarounds;

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::eliminate_cross_join::EliminateCrossJoin;
use datafusion::optimizer::eliminate_filter::EliminateFilter;
use datafusion::optimizer::eliminate_limit::EliminateLimit;
use datafusion::optimizer::eliminate_outer_join::EliminateOuterJoin;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::propagate_empty_relation::PropagateEmptyRelation;
use datafusion::optimizer::push_down_limit::PushDownLimit;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;

pub use decimals::with_quick_decimals;
pub use joins::{has_choices, order_joins};
#[cfg(feature = "cluster")]
pub use screen::without_needless_screens;
pub use simplify::simplify;

use super::plan::QueryPlan;
use crate::error::Result;

/// The rules, in the order in which each pass runs them.
///
/// DataFusion's rules for subqueries, set comparisons and `DISTINCT` are absent because no plan has
/// those: the binder and `decorrelate` have turned them into joins and aggregates. Any other that is
/// not named here is off until it is shown to pay, and to pass the oracle.
fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(OptimizeUnions::new()),
        // In place of `SimplifyExpressions`, which moves lossy casts across comparisons, and merges
        // `IN` lists as if they held no NULLs or columns. Both are mended upstream only in part:
        // https://github.com/apache/datafusion/issues/22142
        // https://github.com/apache/datafusion/pull/24258
        Arc::new(simplify::Simplify),
        // In place of `ExtractEquijoinPredicate`, whose keys for `IS NOT DISTINCT FROM` later rules
        // take for plain ones. Those keys are made last, in `finish`. They came in with
        // https://github.com/apache/datafusion/pull/17319
        Arc::new(join_keys::EqualityKeys),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateCrossJoin::new()),
        Arc::new(EliminateLimit::new()),
        Arc::new(PropagateEmptyRelation::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownLimit::new()),
        Arc::new(asof::FilterAsofInput),
        Arc::new(events::SkipUnmatchedEvents),
        Arc::new(workarounds::PushFilters),
        Arc::new(fallible::GuardFallible),
        Arc::new(CommonSubexprEliminate::new()),
        // Only the next rule relies on one column determining another, and any rule can note that anew.
        Arc::new(dependencies::ForgetDependencies),
        Arc::new(OptimizeProjections::new()),
    ]
}

/// DataFusion's rules for physical plans, with lakesh's own around the one that leaves out sorts.
pub fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> = Vec::new();
    for rule in PhysicalOptimizer::new().rules {
        // Run again, it fails on a filter into which its first run has put a projection.
        let is_repeat = rule.name() == ProjectionPushdown::new().name()
            && rules.iter().any(|earlier| earlier.name() == rule.name());
        if rule.name() == EnsureRequirements::new().name() {
            rules.push(Arc::new(screen::AddScreens));
            rules.push(rule);
            rules.push(Arc::new(screen::RemoveIdleScreens));
        } else if rule.name() == AggregateStatistics::new().name() {
            rules.push(Arc::new(workarounds::AnswerFromScanStatistics));
        } else if rule.name() == JoinSelection::new().name() {
            rules.push(rule);
            rules.push(Arc::new(joins::PartitionLargeJoins));
        } else if !is_repeat {
            rules.push(rule);
        }
    }
    rules.push(Arc::new(workarounds::FinishSortedDistinct));
    rules.push(Arc::new(workarounds::WaitForPeers));
    vec![Arc::new(ready::UnlessReady(rules))]
}

/// Turns off what DataFusion's physical optimizer must not do.
pub fn configure(options: &mut ConfigOptions) {
    // It compares whether columns may be NULL, which plans are free to differ on.
    options.execution.skip_physical_aggregate_schema_check = true;
    // It takes a sort's limit down through further groupings and joins, and so loses rows.
    options.optimizer.enable_topk_aggregation = false;
    // The filter that a join makes of its keys tells -0 from 0, which the join does not.
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
}

/// Without `use_rules`, a plan only gets what it needs in order to run. With them, each of its parts
/// must go through [`finish`] too.
pub fn optimize(plan: &QueryPlan, state: &SessionState, use_rules: bool) -> Result<QueryPlan> {
    let optimizer = Optimizer::with_rules(if use_rules { rules() } else { Vec::new() });
    let optimize_plan = |plan: LogicalPlan| {
        let plan = if use_rules { unused_columns::drop_unused_columns(plan)? } else { plan };
        let analyzed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        Ok(optimizer.optimize(analyzed, state, |_, _| {})?)
    };
    subplans::optimize_all(plan.clone(), optimize_plan)
}

/// The last rewrites, which would mislead any rule after them. `memory_limit` is for rows of the usual width.
pub fn finish(plan: LogicalPlan, state: &SessionState, memory_limit: usize) -> Result<LogicalPlan> {
    let plan = workarounds::group_by_distinct_operands(plan, state)?;
    let plan = distincts::group_large_distincts(plan, memory_limit)?;
    join_keys::add_null_safe_keys(workarounds::offsets_next_to_sorts(plan)?)
}
