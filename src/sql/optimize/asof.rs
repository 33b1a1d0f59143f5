//! Moves the conditions on the left side of an `ASOF JOIN` below its sort, so that they reach that side's scan.
//!
//! The binder plans such a join as a window over the rows of both sides, and a filter that keeps the left
//! ones. No left row's result depends on another left row, so those can as well be dropped first.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Window, WindowFunctionDefinition};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::sql::Sequential;

#[derive(Debug)]
pub struct FilterAsofInput;

impl OptimizerRule for FilterAsofInput {
    fn name(&self) -> &str {
        "filter_asof_input"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let LogicalPlan::Window(window) = filter.input.as_ref() else { return Ok(Transformed::no(plan)) };
        let Some(is_right) = side_marker(window) else { return Ok(Transformed::no(plan)) };
        let is_left = !is_right.clone();
        let is_of_input = |test: &Expr| {
            let has_columns =
                test.column_refs().iter().all(|column| window.input.schema().has_column(column));
            has_columns && *test != is_left && !test.is_volatile()
        };
        let tests = split_conjunction(&filter.predicate).into_iter().cloned();
        let (early, late): (Vec<Expr>, Vec<Expr>) = tests.partition(is_of_input);
        let (true, Some(early), Some(late)) =
            (late.contains(&is_left), conjunction(early), conjunction(late))
        else {
            return Ok(Transformed::no(plan));
        };
        let input = LogicalPlan::Filter(Filter::try_new(is_right.clone().or(early), window.input.clone())?);
        let window = LogicalPlan::Window(Window { input: Arc::new(input), ..window.clone() });
        Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(late, Arc::new(window))?)))
    }
}

/// The column that tells the right side's rows, if the window is that of an `ASOF JOIN`.
fn side_marker(window: &Window) -> Option<&Expr> {
    let call = match window.window_expr.first()? {
        Expr::Alias(alias) => &alias.expr,
        call => call,
    };
    let Expr::WindowFunction(call) = call else { return None };
    let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return None };
    matches!(Sequential::of(function)?, Sequential::Carry { .. }).then(|| &call.params.args[1])
}
