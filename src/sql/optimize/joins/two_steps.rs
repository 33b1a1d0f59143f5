//! Splits aggregate calls into a step that sums up some rows, and a step that sums up those results.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::expr_fn::{count, sum};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, Operator, cast, ident, lit, when};

use crate::scan::CANONICAL_FLOATS;
use crate::sql::functions::aggregates::sum::in_two_steps;
use crate::sql::optimize::simplify::is_comparison;
use crate::sql::typing::Digits;

/// The expressions of each step have names, by which those of the next refer to them. No column of a
/// query has such a name.
#[derive(Default)]
pub struct TwoSteps {
    pub operands: Vec<Expr>,
    pub first_calls: Vec<Expr>,
    pub second_calls: Vec<Expr>,
    /// For each of the original calls.
    pub results: Vec<Expr>,
}

impl TwoSteps {
    /// `calls` are on the columns of `schema`. `None` unless all can be split. The first step may get rows that a
    /// join drops afterwards, so no operand may be able to fail.
    pub fn of(calls: &[Expr], schema: &DFSchema) -> Result<Option<Self>> {
        let mut steps = Self::default();
        for expr in calls {
            let Expr::AggregateFunction(call) = expr else { return Ok(None) };
            let params = &call.params;
            let [operand] = params.args.as_slice() else { return Ok(None) };
            let is_safe =
                never_fails(operand, schema) && params.filter.iter().all(|it| never_fails(it, schema));
            if params.distinct || !params.order_by.is_empty() || !is_safe {
                return Ok(None);
            }
            let Some(result) = steps.split(call, &operand.get_type(schema)?, expr.get_type(schema)?)? else {
                return Ok(None);
            };
            steps.results.push(result);
        }
        Ok(Some(steps))
    }

    fn split(&mut self, call: &AggregateFunction, from: &DataType, to: DataType) -> Result<Option<Expr>> {
        let operand = self.operand(&call.params.args[0]);
        let filter = call.params.filter.as_ref().map(|filter| Box::new(self.operand(filter)));
        let (first_sum, second_sum) = in_two_steps();
        let same = |operand: Expr| Arc::as_ref(&call.func).call(vec![operand]);
        let total = |operand: Expr| second_sum.call(vec![operand]);
        let mut add = |first: Expr, second: &dyn Fn(Expr) -> Expr| self.add(first, filter.clone(), second);
        Ok(Some(match (call.func.name(), from) {
            ("min" | "max", _) | ("sum", DataType::Float64) => add(same(operand), &same),
            ("sum", DataType::Int64) => add(first_sum.call(vec![operand]), &total),
            ("sum", decimal) if decimal.is_decimal() => cast(add(same(operand), &same), to),
            // The grouping set `()` has a row even for no input, and a sum of no counts is NULL.
            ("count", _) => {
                let rows = add(same(operand), &total);
                when(rows.clone().is_null(), lit(0i64)).otherwise(rows)?
            }
            ("avg", DataType::Float64) => {
                add(sum(operand.clone()), &sum) / cast(add(count(operand), &total), DataType::Float64)
            }
            _ => return Ok(None),
        }))
    }

    fn operand(&mut self, expr: &Expr) -> Expr {
        if expr.as_literal().is_some() {
            return expr.clone();
        }
        let name = format!("operand {}", self.operands.len());
        self.operands.push(expr.clone().alias(&name));
        ident(name)
    }

    /// Returns the column of the second step's result.
    fn add(&mut self, mut first: Expr, filter: Option<Box<Expr>>, second: &dyn Fn(Expr) -> Expr) -> Expr {
        if let Expr::AggregateFunction(call) = &mut first {
            call.params.filter = filter;
        }
        let subtotal = format!("subtotal {}", self.first_calls.len());
        let total = format!("total {}", self.first_calls.len());
        self.first_calls.push(first.alias(&subtotal));
        self.second_calls.push(second(ident(subtotal)).alias(&total));
        ident(total)
    }
}

fn never_fails(expr: &Expr, schema: &DFSchema) -> bool {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    let is_safe = |part: &Expr| match part {
        Expr::Column(_) | Expr::Literal(..) | Expr::Case(_) | Expr::InList(_) => true,
        Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        // A result that might have too many digits is checked by a function, and so is one of integers.
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::Plus | Operator::Minus | Operator::Multiply, ..
        }) => type_of(part).is_decimal() || type_of(part).is_floating(),
        Expr::BinaryExpr(BinaryExpr { op, .. }) => op.is_logic_operator() || is_comparison(*op),
        Expr::Cast(Cast { expr, field }) => match (Digits::of(&type_of(expr)), Digits::of(field.data_type()))
        {
            (Some(from), Some(to)) => {
                let is_wider = from.whole < to.whole || field.data_type().is_decimal();
                to.holds(from) && is_wider && !field.data_type().is_unsigned_integer()
            }
            (from, _) => from.is_some() && *field.data_type() == DataType::Float64,
        },
        Expr::ScalarFunction(call) => call.name() == CANONICAL_FLOATS,
        _ => false,
    };
    !expr.exists(|part| Ok(!is_safe(part))).unwrap_or(true)
}
