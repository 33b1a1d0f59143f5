//! Keeps the rows that meet no condition away from `window_funnel` and the sequence functions.
//!
//! Such a row only shows that its group exists, yet finding its group is most of the work. So the
//! aggregation gets the rows that meet a condition, which an index can find, and one empty row for each group.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Aggregate, Expr, Filter, LogicalPlan, Projection, Union, lit};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::scan::SegmentTable;
use crate::sql::functions::events;

#[derive(Debug)]
pub struct SkipUnmatchedEvents;

impl OptimizerRule for SkipUnmatchedEvents {
    fn name(&self) -> &str {
        "skip_unmatched_events"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::Aggregate(aggregate) = &plan
            && let LogicalPlan::Projection(rows) = aggregate.input.as_ref()
            && !aggregate.group_expr.is_empty()
            && aggregate.group_expr.iter().all(|key| matches!(key, Expr::Column(_)))
            && can_be_read_twice(&aggregate.input)
            && let Some(is_event) = any_condition(aggregate, rows)
        {
            let matching = LogicalPlan::Filter(Filter::try_new(is_event, rows.input.clone())?);
            let matching =
                LogicalPlan::Projection(Projection::try_new(rows.expr.clone(), Arc::new(matching))?);
            let empty = empty_rows(aggregate)?;
            let union =
                Union { schema: empty.schema().clone(), inputs: vec![Arc::new(matching), Arc::new(empty)] };
            let input = Arc::new(LogicalPlan::Union(union));
            let aggregate =
                Aggregate::try_new(input, aggregate.group_expr.clone(), aggregate.aggr_expr.clone())?;
            return Ok(Transformed::yes(LogicalPlan::Aggregate(aggregate)));
        }
        Ok(Transformed::no(plan))
    }
}

fn can_be_read_twice(plan: &LogicalPlan) -> bool {
    let is_steady = !plan.expressions().iter().any(Expr::is_volatile);
    match plan {
        LogicalPlan::TableScan(scan) => {
            is_steady && scan.fetch.is_none() && SegmentTable::read_by(scan).is_some()
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => {
            is_steady && can_be_read_twice(plan.inputs()[0])
        }
        _ => false,
    }
}

/// The test, on the input of `rows`, of whether a row matters to any aggregate. `None` if every row may.
fn any_condition(aggregate: &Aggregate, rows: &Projection) -> Option<Expr> {
    let mut conditions = Vec::new();
    for call in &aggregate.aggr_expr {
        let Expr::AggregateFunction(call) = call.clone().unalias() else { return None };
        let bits = events::deciding_argument(&call)?.try_as_col()?;
        match rows.expr[rows.schema.index_of_column(bits).ok()?].clone().unalias() {
            Expr::ScalarFunction(bits) if bits.name() == events::CONDITION_BITS.name => {
                conditions.extend(bits.args)
            }
            _ => return None,
        }
    }
    disjunction(conditions)
}

/// A row for each group, with the columns of the aggregation's input. All but the keys are NULL.
fn empty_rows(aggregate: &Aggregate) -> Result<LogicalPlan> {
    let groups = Aggregate::try_new(aggregate.input.clone(), aggregate.group_expr.clone(), Vec::new())?;
    let mut values = Vec::new();
    for (qualifier, field) in aggregate.input.schema().iter() {
        let column = Expr::from((qualifier, field));
        let null = lit(ScalarValue::try_new_null(field.data_type())?)
            .alias_qualified(qualifier.cloned(), field.name());
        values.push(if aggregate.group_expr.contains(&column) { column } else { null });
    }
    Ok(LogicalPlan::Projection(Projection::try_new(values, Arc::new(LogicalPlan::Aggregate(groups)))?))
}
