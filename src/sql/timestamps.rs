//! Keeps times in microseconds.
//!
//! Where a timestamp meets a string or a date, DataFusion would turn both into nanoseconds, which
//! hold only the years 1678 to 2262 and hide the column from pruning. This rewrite runs first, and
//! casts the other side instead. It also gives casts between times and numbers Druid's unit, the
//! millisecond.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, Operator, TryCast, cast};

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
    let changed = match &mut expr {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
            unify(vec![&mut binary.left, &mut binary.right], schema)
        }
        Expr::Between(between) => unify(vec![&mut between.expr, &mut between.low, &mut between.high], schema),
        Expr::InList(list) => {
            unify(std::iter::once(list.expr.as_mut()).chain(&mut list.list).collect(), schema)
        }
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => {
            unify(call.args.iter_mut().collect(), schema)
        }
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
            unify(results.map(Box::as_mut).collect(), schema)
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

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// If any of `exprs` is a timestamp, casts the strings, dates and other timestamps among them to
/// one type: that of a column, if there is one in microseconds.
fn unify(exprs: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    // A condition is no time, and finding its type would walk all of it.
    let types: Vec<DataType> = exprs
        .iter()
        .map(|expr| {
            if matches!(expr, Expr::BinaryExpr(inner) if inner.op.is_logic_operator()) {
                DataType::Boolean
            } else {
                type_of(expr)
            }
        })
        .collect();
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
            *expr = cast(std::mem::take(expr), wanted.clone());
            changed = true;
        }
    }
    changed
}
