//! Rules of DataFusion that pay, each kept from the plans that it gets wrong.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, Filter, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::single_distinct_to_groupby::SingleDistinctToGroupBy;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use super::simplify;

/// [`PushDownFilter`] has two faults. It takes `a = 1 AND 1 = a` for a contradiction, so it is given
/// each constant on the right. And it moves a condition such as `false` below a total, which has its
/// one row even then.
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
        let stays = matches!(input.as_ref(), LogicalPlan::Aggregate(aggregate) if may_have_total(aggregate));
        let filter = LogicalPlan::Filter(Filter::try_new(predicate.data, input)?);
        let mut pushed =
            if stays { Transformed::no(filter) } else { PushDownFilter::new().rewrite(filter, config)? };
        pushed.transformed |= has_changed;
        Ok(pushed)
    }
}

fn may_have_total(aggregate: &Aggregate) -> bool {
    matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)])
}

/// [`SingleDistinctToGroupBy`] turns a sum into a sum of sums, which for decimals has another type.
#[derive(Debug)]
pub struct GroupByDistinctOperand;

impl OptimizerRule for GroupByDistinctOperand {
    fn name(&self) -> &str {
        "group_by_distinct_operand"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
        let is_decimal_sum = |call: &Expr| {
            matches!(call, Expr::AggregateFunction(call) if call.func.name() == "sum" && !call.params.distinct)
                && call.get_type(aggregate.input.schema()).is_ok_and(|it| it.is_decimal())
        };
        if aggregate.aggr_expr.iter().any(is_decimal_sum) {
            return Ok(Transformed::no(plan));
        }
        SingleDistinctToGroupBy::new().rewrite(plan, config)
    }
}
