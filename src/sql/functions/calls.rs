//! Rewrites calls of Druid's functions into what DataFusion already has.

use std::ops::ControlFlow;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{self, Float64Type};
use sqlparser::ast::{
    self, BinaryOperator, CastKind, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, OrderByExpr, TimezoneInfo, Value, visit_expressions,
};

use super::scalar::Kind::{Any, Countable};
use super::scalar::{Arguments, Function};
use crate::error::{Result, bail};
use crate::sql::build;
use crate::table::Grain;
use crate::time::{Instant, Interval};

/// What some of the rewritten calls pass an argument through.
pub const FUNCTIONS: &[Function] = &[
    Function { usage: "nonzero(number)", parameters: &[Any], result: Any, body: without_zero },
    Function {
        usage: "countable(value)",
        parameters: &[Countable],
        result: Countable,
        body: |args| args.array(0),
    },
];

const SCALARS: &[&str] = &[
    "json_value(json, path [RETURNING type])",
    "lookup(key, 'name' [, default])",
    "time_in_interval(time, 'interval')",
];

const AGGREGATES: &[&str] = &[
    "any_value(value [, maxBytes])",
    "approx_count_distinct(value)",
    "approx_count_distinct_builtin(value)",
    "approx_quantile(value, fraction [, resolution])",
    "approx_quantile_ds(value, fraction [, k])",
    "earliest(value [, maxBytes])",
    "earliest_by(value, time [, maxBytes])",
    "latest(value [, maxBytes])",
    "latest_by(value, time [, maxBytes])",
];

/// What a call stands for, or `None` if it needs no rewriting. `name` is in lower case.
pub fn expand(name: &str, call: &ast::Function) -> Result<Option<Expr>> {
    let find =
        |usages: &[&'static str]| usages.iter().copied().find(|usage| usage.split('(').next() == Some(name));
    let expanded = match (find(SCALARS), find(AGGREGATES)) {
        (Some(usage), _) => (usage, scalar(name, call)?),
        (_, Some(usage)) => (usage, aggregate(name, call)?),
        _ => return Ok(None),
    };
    match expanded {
        (usage, None) => bail!("call it as {usage}"),
        (_, expr) => Ok(expr),
    }
}

/// The arguments of a call, if each is a plain expression.
pub fn arguments(call: &ast::Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    list.args
        .iter()
        .map(
            |arg| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) = arg { Some(expr) } else { None },
        )
        .collect()
}

pub fn literal_text(expr: &Expr) -> Option<&str> {
    let Expr::Value(literal) = expr else { return None };
    if let Value::SingleQuotedString(text) = &literal.value { Some(text) } else { None }
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(literal) if matches!(literal.value, Value::Number(..)))
}

fn nested(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Box::new(build::binary(left, op, right)))
}

/// `None` if the arguments are not as the function's usage has them.
fn scalar(name: &str, call: &ast::Function) -> Result<Option<Expr>> {
    let (FunctionArguments::List(list), Some(args)) = (&call.args, arguments(call)) else { return Ok(None) };
    let returning = match list.clauses.as_slice() {
        [] => None,
        [FunctionArgumentClause::JsonReturningClause(clause)] if name == "json_value" => {
            Some(&clause.data_type)
        }
        _ => return Ok(None),
    };
    if call.over.is_some() || call.filter.is_some() || list.duplicate_treatment.is_some() {
        return Ok(None);
    }
    let renamed = |name, args: &[&Expr]| build::call(name, args.iter().copied().cloned().collect());
    Ok(Some(match (name, args.as_slice()) {
        ("lookup", [_, _]) => renamed(name, &args),
        ("lookup", &[key, table, default]) => renamed("coalesce", &[&renamed(name, &[key, table]), default]),
        ("json_value", [_, _]) => match returning {
            None => renamed(name, &args),
            Some(data_type) => Expr::Cast {
                kind: CastKind::TryCast,
                expr: Box::new(renamed(name, &args)),
                data_type: data_type.clone(),
                array: false,
                format: None,
            },
        },
        ("time_in_interval", &[time, interval]) => match literal_text(interval) {
            Some(interval) => within(repeatable(time)?, interval.parse()?),
            None => return Ok(None),
        },
        _ => return Ok(None),
    }))
}

/// Checks a time that its rewritten call will hold twice, so that nested calls cannot keep doubling it.
fn repeatable(time: &Expr) -> Result<&Expr> {
    const MAX_PARTS: usize = 10_000;
    let mut parts = 0;
    let walk = visit_expressions(time, |_| {
        parts += 1;
        if parts > MAX_PARTS { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    if walk.is_break() {
        bail!(
            "the expression for a time has more than the limit of {MAX_PARTS} parts; compute it in a subquery"
        );
    }
    Ok(time)
}

/// Plain comparisons, which a scan can prune by and `REPLACE` can read as a range.
fn within(time: &Expr, interval: Interval) -> Expr {
    let compare = |op, bound: Instant| {
        let bound = build::text(bound.clamp(Instant::FIRST, Instant::LAST).to_string());
        build::binary(time.clone(), op, build::cast(bound, DataType::Timestamp(None, TimezoneInfo::None)))
    };
    let before = if interval.end() > Instant::LAST { BinaryOperator::LtEq } else { BinaryOperator::Lt };
    nested(
        compare(BinaryOperator::GtEq, interval.start()),
        BinaryOperator::And,
        compare(before, interval.end()),
    )
}

/// The sizes that Druid's aggregates take are checked to be numbers, and dropped.
fn aggregate(name: &str, call: &ast::Function) -> Result<Option<Expr>> {
    let Some(args) = arguments(call) else { return Ok(None) };
    let is_size = |rest: &[&Expr]| rest.len() <= 1 && rest.iter().copied().all(is_number);
    Ok(Some(match (name, args.as_slice()) {
        ("any_value", &[value, ref rest @ ..]) if is_size(rest) => {
            Expr::Function(recast(call, name, vec![value.clone()]))
        }
        ("approx_quantile" | "approx_quantile_ds", &[value, fraction, ref rest @ ..]) if is_size(rest) => {
            Expr::Function(recast(call, name, vec![value.clone(), fraction.clone()]))
        }
        ("approx_count_distinct" | "approx_count_distinct_builtin", [value]) => {
            let count =
                recast(call, "approx_distinct", vec![build::call("countable", vec![(*value).clone()])]);
            build::cast(Expr::Function(count), DataType::BigInt(None))
        }
        ("earliest" | "latest", [value, rest @ ..]) if is_size(rest) => {
            by_time(name, call, value, &Expr::Identifier(Ident::new(Grain::DEFAULT_COLUMN)))?
        }
        ("earliest_by" | "latest_by", [value, time, rest @ ..]) if is_size(rest) => {
            by_time(name, call, value, repeatable(time)?)?
        }
        _ => return Ok(None),
    }))
}

/// `call` with another name and other arguments, and its own `DISTINCT`, `FILTER` and `OVER`.
fn recast(call: &ast::Function, name: &str, args: Vec<Expr>) -> ast::Function {
    let mut call = ast::Function { name: vec![Ident::new(name)].into(), ..call.clone() };
    if let FunctionArguments::List(list) = &mut call.args {
        list.args = args.into_iter().map(|arg| FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))).collect();
    }
    call
}

/// `first_value(value ORDER BY time) FILTER (WHERE time IS NOT NULL)`, or the same with `last_value`.
fn by_time(name: &str, call: &ast::Function, value: &Expr, time: &Expr) -> Result<Expr> {
    let end = if name.starts_with("earliest") { "first_value" } else { "last_value" };
    if call.over.is_some() {
        bail!(
            "{} cannot have OVER; use {}(…) OVER (… ORDER BY {time})",
            name.to_uppercase(),
            end.to_uppercase()
        );
    }
    let mut call = recast(call, end, vec![value.clone()]);
    if let FunctionArguments::List(list) = &mut call.args {
        if list.clauses.iter().any(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_))) {
            bail!("{} orders by time, and cannot have ORDER BY", name.to_uppercase());
        }
        let order = OrderByExpr { expr: time.clone(), options: Default::default(), with_fill: None };
        list.clauses.push(FunctionArgumentClause::OrderBy(vec![order]));
    }
    let has_time = Expr::IsNotNull(Box::new(time.clone()));
    call.filter =
        Some(Box::new(call.filter.take().into_iter().fold(has_time, |all, own| build::and(all, *own))));
    Ok(Expr::Function(call))
}

/// Unlike `nullif(number, 0)`, this also takes out a float's negative zero.
fn without_zero(args: &Arguments) -> Result<ArrayRef> {
    let values = args.array(0)?;
    if values.data_type().is_null() {
        return Ok(values);
    }
    let floats = cast(&values, &datatypes::DataType::Float64)?;
    Ok(nullif(&values, &BooleanArray::from_unary(floats.as_primitive::<Float64Type>(), |it| it == 0.0))?)
}
