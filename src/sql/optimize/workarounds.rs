//! Rules of DataFusion that pay, each kept from the plans that it gets wrong.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, Limit, LogicalPlan, WindowFrame, WindowFrameBound,
    WindowFrameUnits,
};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};

use super::simplify;

/// [`PushDownFilter`] has two faults. It takes `a = 1 AND 1 = a` for a contradiction, so it is given
/// each constant on the right. And it moves a condition such as `false` below an aggregate with no
/// keys, which gives its one row even then.
#[derive(Debug)]
pub struct PushFilters;

impl OptimizerRule for PushFilters {
    fn name(&self) -> &str {
        "push_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(Filter { mut predicate, mut input, .. }) = plan else {
            return PushDownFilter::new().rewrite(plan, config);
        };
        let mut has_changed = false;
        while let LogicalPlan::Filter(inner) = input.as_ref() {
            predicate = inner.predicate.clone().and(predicate);
            input = inner.input.clone();
            has_changed = true;
        }
        let predicate = simplify(predicate, input.schema())?;
        has_changed |= predicate.transformed;
        let stays =
            matches!(input.as_ref(), LogicalPlan::Aggregate(aggregate) if may_answer_for_no_rows(aggregate));
        let filter = LogicalPlan::Filter(Filter::try_new(predicate.data, input)?);
        let mut pushed =
            if stays { Transformed::no(filter) } else { PushDownFilter::new().rewrite(filter, config)? };
        pushed.transformed |= has_changed;
        Ok(pushed)
    }
}

fn may_answer_for_no_rows(aggregate: &Aggregate) -> bool {
    matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
}

/// [`SingleDistinctToGroupBy`] turns a sum into a sum of sums, which for decimals has another type.
pub fn group_by_distinct_operands(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let rewritten = plan.transform_down(|step| {
        let LogicalPlan::Aggregate(aggregate) = &step else { return Ok(Transformed::no(step)) };
        let is_decimal_sum = |call: &Expr| {
            matches!(call, Expr::AggregateFunction(call) if call.func.name() == "sum" && !call.params.distinct)
                && call.get_type(aggregate.input.schema()).is_ok_and(|it| it.is_decimal())
        };
        if aggregate.aggr_expr.iter().any(is_decimal_sum) {
            return Ok(Transformed::no(step));
        }
        SingleDistinctToGroupBy::new().rewrite(step, config)
    });
    Ok(rewritten?.data)
}

/// Puts each `OFFSET` that has no `LIMIT` back on its sort. If a projection between them drops a key,
/// the physical optimizer takes the sort for needless.
pub fn offsets_next_to_sorts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let moved = plan.transform_down(|step| {
        let LogicalPlan::Limit(limit @ Limit { fetch: None, .. }) = &step else {
            return Ok(Transformed::no(step));
        };
        let LogicalPlan::Projection(projection) = limit.input.as_ref() else {
            return Ok(Transformed::no(step));
        };
        let mut projection = projection.clone();
        projection.input = Arc::new(LogicalPlan::Limit(Limit { input: projection.input, ..limit.clone() }));
        Ok(Transformed::yes(LogicalPlan::Projection(projection)))
    });
    Ok(moved?.data)
}

/// A `DISTINCT` under a `LIMIT` is told to stop early. If its rows later turn out to be sorted, it
/// fails, so this rule lets it run to the end.
#[derive(Debug)]
pub struct FinishSortedDistinct;

impl PhysicalOptimizerRule for FinishSortedDistinct {
    fn name(&self) -> &str {
        "finish_sorted_distinct"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let unlimited = plan.transform_up(|step| {
            let Some(groups) = step.downcast_ref::<AggregateExec>() else { return Ok(Transformed::no(step)) };
            let stops_early = groups.aggr_expr().is_empty()
                && groups.limit_options().is_some_and(|limit| limit.descending.is_none());
            if stops_early && !groups.is_unordered_unfiltered_group_by_distinct() {
                return Ok(Transformed::yes(Arc::new(groups.with_new_limit_options(None))));
            }
            Ok(Transformed::no(step))
        });
        Ok(unlimited?.data)
    }
}

/// [`BoundedWindowAggExec`] answers for a row once it takes the row's frame to be complete, and one that
/// ends at `1 PRECEDING` to be so at once. But no distance moves a NULL or an infinity, so such a key's
/// frame holds all its peers, later ones too. This rule lets those windows wait for all their rows.
#[derive(Debug)]
pub struct WaitForPeers;

impl PhysicalOptimizerRule for WaitForPeers {
    fn name(&self) -> &str {
        "wait_for_peers"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let waiting = plan.transform_up(|step| {
            let Some(window) = step.downcast_ref::<BoundedWindowAggExec>() else {
                return Ok(Transformed::no(step));
            };
            let calls = window.window_expr();
            if !calls.iter().any(|call| ends_at_a_distance(call.get_window_frame())) {
                return Ok(Transformed::no(step));
            }
            let is_partitioned = !window.partition_keys().is_empty();
            let whole = WindowAggExec::try_new(calls.to_vec(), window.input().clone(), is_partitioned)?;
            Ok(Transformed::yes(Arc::new(whole)))
        });
        Ok(waiting?.data)
    }
}

fn ends_at_a_distance(frame: &WindowFrame) -> bool {
    frame.units == WindowFrameUnits::Range && frame.end_bound != WindowFrameBound::CurrentRow
}

/// [`AggregateStatistics`] answers an aggregate from what is known of its input. That is right for a
/// scan. Above one, guesses pass for facts: after `a = 1`, there is one distinct `a` even if no row is left.
#[derive(Debug)]
pub struct AnswerFromScanStatistics;

impl PhysicalOptimizerRule for AnswerFromScanStatistics {
    fn name(&self) -> &str {
        "answer_from_scan_statistics"
    }

    fn schema_check(&self) -> bool {
        false
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let answered = plan.transform_down(|step| {
            if !step.is::<AggregateExec>() || !step.children().into_iter().all(has_every_row_of_a_scan) {
                return Ok(Transformed::no(step));
            }
            AggregateStatistics::new().optimize(step, config).map(Transformed::yes)
        });
        Ok(answered?.data)
    }
}

/// The first half of an aggregate counts as having the rows that it has summed up.
fn has_every_row_of_a_scan(step: &Arc<dyn ExecutionPlan>) -> bool {
    let is_first_half =
        step.downcast_ref::<AggregateExec>().is_some_and(|it| *it.mode() == AggregateMode::Partial);
    let keeps_rows = matches!(step.cardinality_effect(), CardinalityEffect::Equal) || step.is::<UnionExec>();
    let inputs = step.children();
    inputs.is_empty() || ((is_first_half || keeps_rows) && inputs.into_iter().all(has_every_row_of_a_scan))
}
