//! Simplifies expressions, by rewrites that hold for every value: NULL, NaN and the extremes too.
//!
//! The aim is a filter that a scan can prune by and a join can hash on, not the shortest text.

use std::mem::take;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{merge_schema, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Case, Cast, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::sql::typing::{Digits, fold_step};

#[derive(Debug)]
pub struct Simplify;

impl OptimizerRule for Simplify {
    fn name(&self) -> &str {
        "simplify"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let schema = match &plan {
            LogicalPlan::TableScan(scan) => {
                DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?
            }
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
                merge_schema(&plan.inputs())
            }
            _ => return Ok(Transformed::no(plan)),
        };
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(simplify(expr, &schema)?.update_data(|expr| name.restore(expr)))
        })
    }
}

pub fn simplify(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_up(|mut expr| {
        let mut has_changed = false;
        while let Some(simpler) = simpler(&mut expr, schema) {
            expr = simpler;
            has_changed = true;
        }
        Ok(Transformed::new_transformed(expr, has_changed))
    })
}

/// One rewrite of an expression whose operands are simple already. It may take those operands.
fn simpler(expr: &mut Expr, schema: &DFSchema) -> Option<Expr> {
    if let Some(value) = fold_step(expr) {
        return Some(lit(value));
    }
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            without_constant(left, right, true)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            without_constant(left, right, false).or_else(|| factored(left, right))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
            comparison(left, *op, right, schema)
        }
        Expr::InList(test) => in_list(test, schema),
        Expr::Not(operand) => negated(operand),
        Expr::Case(case) => decided(case),
        _ => None,
    }
}

pub fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq)
}

fn truth(expr: &Expr) -> Option<bool> {
    if let ScalarValue::Boolean(value) = expr.as_literal()? { *value } else { None }
}

/// `x AND true` is `x`, and `x AND false` is false. `neutral` is true for `AND` and false for `OR`.
fn without_constant(left: &mut Expr, right: &mut Expr, neutral: bool) -> Option<Expr> {
    let (constant, other) = match truth(left) {
        Some(constant) => (constant, right),
        None => (truth(right)?, left),
    };
    Some(if constant == neutral { take(other) } else { lit(constant) })
}

/// `(a AND b) OR (a AND c)` is `a AND (b OR c)`, in which `a` may be the key of a join.
fn factored(left: &mut Expr, right: &mut Expr) -> Option<Expr> {
    let lefts = split_conjunction(left);
    let shared = split_conjunction(right).into_iter().filter(|it| lefts.contains(it) && !it.is_volatile());
    let shared: Vec<Expr> = shared.cloned().collect();
    let common = shared.iter().cloned().reduce(Expr::and)?;
    let rest = |side: &mut Expr| {
        split_conjunction_owned(take(side)).into_iter().filter(|it| !shared.contains(it)).reduce(Expr::and)
    };
    Some(match rest(left).zip(rest(right)) {
        Some((left, right)) => common.and(left.or(right)),
        None => common,
    })
}

fn negated(operand: &mut Expr) -> Option<Expr> {
    Some(match operand {
        Expr::Not(inner) => take(inner),
        Expr::IsNull(inner) => take(inner.as_mut()).is_not_null(),
        Expr::IsNotNull(inner) => take(inner.as_mut()).is_null(),
        Expr::InList(test) => take(test.expr.as_mut()).in_list(take(&mut test.list), !test.negated),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => {
            let opposite = op.negate()?;
            binary_expr(take(left), opposite, take(right))
        }
        _ => return None,
    })
}

/// A `CASE` whose first condition is a constant.
fn decided(case: &mut Case) -> Option<Expr> {
    let (condition, result) = case.when_then_expr.first_mut().filter(|_| case.expr.is_none())?;
    condition.as_literal()?;
    if truth(condition) == Some(true) {
        return Some(take(result));
    }
    if case.when_then_expr.len() == 1 {
        return case.else_expr.take().map(|otherwise| *otherwise);
    }
    let rest = case.when_then_expr.split_off(1);
    Some(Expr::Case(Case::new(None, rest, case.else_expr.take())))
}

/// Brings a comparison with a constant to the form `column op literal`, where that is the same test.
fn comparison(left: &mut Expr, op: Operator, right: &mut Expr, schema: &DFSchema) -> Option<Expr> {
    if left.as_literal().is_some() && right.as_literal().is_none() {
        let swapped = op.swap()?;
        return Some(binary_expr(take(right), swapped, take(left)));
    }
    let value = right.as_literal()?;
    if value.is_null() {
        return Some(lit(ScalarValue::Boolean(None)));
    }
    if let (Some(wanted), Operator::Eq | Operator::NotEq) = (truth(right), op) {
        return Some(if wanted == (op == Operator::Eq) { take(left) } else { !take(left) });
    }
    if let Some((operand, from)) = uncast(left, schema) {
        let narrow = narrowed(value, &from)?;
        return Some(binary_expr(take(operand), op, lit(narrow)));
    }
    year_as_range(left, op, right, schema)
}

fn in_list(test: &mut InList, schema: &DFSchema) -> Option<Expr> {
    let (operand, from) = uncast(&mut test.expr, schema)?;
    let narrow = test.list.iter().map(|item| narrowed(item.as_literal()?, &from).map(lit));
    let list = narrow.collect::<Option<_>>()?;
    Some(take(operand).in_list(list, test.negated))
}

/// The operand of a cast that keeps every value and their order, and its type.
fn uncast<'a>(expr: &'a mut Expr, schema: &DFSchema) -> Option<(&'a mut Expr, DataType)> {
    let Expr::Cast(Cast { expr: operand, field }) = expr else { return None };
    let from = operand.get_type(schema).ok()?;
    let to = field.data_type();
    let is_lossless = match (&from, to) {
        (DataType::Date32, DataType::Timestamp(TimeUnit::Microsecond, None)) => true,
        (DataType::Date32 | DataType::Timestamp(TimeUnit::Microsecond, None), _) => {
            *to == crate::time::timestamp_type()
        }
        _ if from.is_signed_integer() && to.is_signed_integer() => {
            from.primitive_width() <= to.primitive_width()
        }
        _ if to.is_decimal() => {
            Digits::of(&from).zip(Digits::of(to)).is_some_and(|(from, to)| to.holds(from))
        }
        _ => from.is_string() && to.is_string(),
    };
    is_lossless.then_some((operand.as_mut(), from))
}

/// `value` in a narrower type, if that has the very same value.
fn narrowed(value: &ScalarValue, to: &DataType) -> Option<ScalarValue> {
    let narrow = value.cast_to(to).ok()?;
    (narrow.cast_to(&value.data_type()).ok()? == *value).then_some(narrow)
}

/// `extract(year FROM t) = 2025` is a range of `t`, by which a scan can prune.
fn year_as_range(left: &Expr, op: Operator, right: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = left else { return None };
    if call.name() != "date_part" || left.is_volatile() {
        return None;
    }
    let context = SimplifyContext::builder().with_schema(schema.clone().into()).build();
    let PreimageResult::Range { expr: time, interval } =
        call.func.preimage(&call.args, right, &context).ok()?
    else {
        return None;
    };
    let start = lit(interval.lower().clone());
    let end = lit(interval.upper().clone());
    Some(match op {
        Operator::Lt => time.lt(start),
        Operator::LtEq => time.lt(end),
        Operator::Gt => time.gt_eq(end),
        Operator::GtEq => time.gt_eq(start),
        Operator::Eq => time.clone().gt_eq(start).and(time.lt(end)),
        _ => return None,
    })
}
