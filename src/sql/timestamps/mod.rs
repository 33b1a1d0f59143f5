//! Keeps times in microseconds.
//!
//! Where a timestamp meets a string or a date, DataFusion would turn both into nanoseconds, which
//! hold only the years 1678 to 2262 and hide the column from pruning. This rewrite runs first, and
//! casts the other side instead. It also gives casts between times and numbers Druid's unit, the
//! millisecond, and lets the text of a time be cut short.

mod functions;
mod planning;

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlanBuilder, Operator, TryCast, cast};

#[cfg(feature = "cluster")]
pub use self::functions::stand_in;
pub use planning::{lenient, unify_unions};

use self::functions::{LENGTH, replacement};
use crate::time::timestamp_type;

/// Functions whose arguments must share a type.
const UNIFYING: &[&str] = &["coalesce", "nvl", "ifnull", "nullif", "greatest", "least"];

#[derive(Debug)]
pub struct InMicroseconds;

impl FunctionRewrite for InMicroseconds {
    fn name(&self) -> &'static str {
        "timestamps_in_microseconds"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(rewrite(expr, schema))
    }
}

pub fn rewrite_all(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| Ok(rewrite(expr, schema)))?.data)
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    if let Some(new) = replacement(&expr, schema) {
        return Transformed::yes(new);
    }
    let changed = match &mut expr {
        Expr::InSubquery(test) => unify_subquery(test, schema).is_some(),
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
            unify_compared(vec![&mut binary.left, &mut binary.right], schema)
        }
        Expr::Between(between) => {
            unify_compared(vec![&mut between.expr, &mut between.low, &mut between.high], schema)
        }
        Expr::InList(list) => {
            unify(std::iter::once(list.expr.as_mut()).chain(&mut list.list).collect(), schema)
        }
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => {
            call.func = planning::strict(&call.func);
            unify(call.args.iter_mut().collect(), schema);
            true
        }
        Expr::Case(case) => {
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| when);
            let compared = case.expr.as_mut().is_some_and(|subject| {
                unify(std::iter::once(subject).chain(whens).map(Box::as_mut).collect(), schema)
            });
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
            unify(results.map(Box::as_mut).collect(), schema) || compared
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            let is_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
            let (from, to) = (expr.get_type(schema).unwrap_or(DataType::Null), field.data_type());
            let millis = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
            let goes_through_millis =
                from != millis && ((is_time(&from) && to.is_numeric()) || (from.is_numeric() && is_time(to)));
            if goes_through_millis {
                **expr = cast(std::mem::take(expr.as_mut()), millis);
            }
            goes_through_millis
        }
        _ => false,
    };
    Transformed::new_transformed(expr, changed)
}

/// [`unify`] for what is compared. Intervals become durations too: Arrow compares them field by
/// field, and so holds a thousand hours to be less than a day.
fn unify_compared(mut exprs: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let mut changed = false;
    for expr in exprs.iter_mut().filter(|expr| matches!(type_of(expr, schema), DataType::Interval(_))) {
        **expr = LENGTH.call(vec![std::mem::take(expr)]);
        changed = true;
    }
    unify(exprs, schema) || changed
}

fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    match expr {
        // A condition is no time, and finding its type would walk all of it.
        Expr::BinaryExpr(inner) if inner.op.is_logic_operator() => DataType::Boolean,
        _ => expr.get_type(schema).unwrap_or(DataType::Null),
    }
}

/// [`unify`] for the two sides of `IN (SELECT …)`. `None` if nothing changed.
fn unify_subquery(test: &mut InSubquery, schema: &DFSchema) -> Option<()> {
    let plan = test.subquery.subquery.clone();
    let [column] = &plan.schema().columns()[..] else { return None };
    let null = |data_type| ScalarValue::try_new_null(data_type).ok().map(|null| Expr::Literal(null, None));
    let mut stand_in = null(plan.schema().field(0).data_type())?;
    unify(vec![&mut test.expr, &mut stand_in], schema).then_some(())?;
    let wanted = stand_in.get_type(schema).ok()?;
    if wanted != *plan.schema().field(0).data_type() {
        let converted = rewrite(cast(Expr::Column(column.clone()), wanted), plan.schema())
            .data
            .alias(format!("{} as a time", column.name));
        test.subquery.subquery =
            Arc::new(LogicalPlanBuilder::from(plan.clone()).project([converted]).ok()?.build().ok()?);
    }
    Some(())
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// If any of `exprs` is a timestamp, casts the strings, dates and other timestamps among them to
/// one type: that of a column, if there is one in microseconds.
fn unify(exprs: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<DataType> = exprs.iter().map(|expr| type_of(expr, schema)).collect();
    if !types.iter().any(|data_type| matches!(data_type, DataType::Timestamp(..))) {
        return false;
    }
    let is_time_column = |(expr, data_type): &(&&mut Expr, &DataType)| {
        expr.try_as_col().is_some() && matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, _))
    };
    let wanted = exprs
        .iter()
        .zip(&types)
        .find(is_time_column)
        .map_or_else(timestamp_type, |(_, data_type)| data_type.clone());
    let mut changed = false;
    for (expr, data_type) in exprs.into_iter().zip(types) {
        if data_type != wanted
            && (data_type.is_string()
                || matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)))
        {
            let converted = cast(std::mem::take(expr), wanted.clone());
            *expr = replacement(&converted, schema).unwrap_or(converted);
            changed = true;
        }
    }
    changed
}
