//! Rewrites what the language has and DataFusion lacks, and refuses what DataFusion would ignore.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DataType, DateTimeField, ExactNumberInfo, Expr, FunctionArguments,
    LimitClause, Query, Select, SetExpr, TimezoneInfo, Value, VisitMut, VisitorMut,
};

use super::{build, functions};
use crate::error::{Error, Result, bail};
use crate::time::parse_zone;

/// Functions that DataFusion answers in nanoseconds.
const NANOSECOND_FUNCTIONS: &[&str] = &[
    "now",
    "current_timestamp",
    "to_timestamp",
    "to_timestamp_seconds",
    "to_timestamp_millis",
    "to_timestamp_micros",
    "from_unixtime",
];

pub fn rewrite(node: &mut impl VisitMut) -> Result<()> {
    node.visit(&mut Rewriter).break_value().map_or(Ok(()), Err)
}

struct Rewriter;

fn flow(result: Result<()>) -> ControlFlow<Error> {
    result.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
}

impl VisitorMut for Rewriter {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(rewrite_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(rewrite_select(select))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(rewritten(expr).map(|new| new.into_iter().for_each(|new| *expr = new)))
    }
}

fn rewrite_query(query: &mut Query) -> Result<()> {
    if !query.locks.is_empty() || query.for_clause.is_some() {
        bail!("a query cannot end in FOR …: it reads one version and takes no locks");
    }
    if matches!(*query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_))
    {
        bail!(
            "a statement that writes cannot stand inside a query or after WITH; put the WITH inside its source query"
        );
    }
    if let Some(fetch) = query.fetch.take() {
        let offset = match query.limit_clause.take() {
            _ if fetch.percent || fetch.with_ties => {
                bail!("FETCH with PERCENT or WITH TIES is not supported")
            }
            None => None,
            Some(LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
            Some(_) => bail!("a query cannot have both LIMIT and FETCH"),
        };
        let limit = Some(fetch.quantity.unwrap_or_else(|| Expr::value(Value::Number("1".into(), false))));
        query.limit_clause = Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
    }
    Ok(())
}

fn rewrite_select(select: &mut Select) -> Result<()> {
    if select.into.is_some() {
        bail!("SELECT INTO is not supported; use CREATE TABLE … AS SELECT");
    }
    // `FROM t` alone.
    if select.projection.is_empty() {
        select.projection.push(build::wildcard());
    }
    Ok(())
}

fn rewritten(expr: &mut Expr) -> Result<Option<Expr>> {
    let boxed = |expr: &mut Expr| Box::new(build::take(expr));
    Ok(match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Spaceship, right } => {
            Some(Expr::IsNotDistinctFrom(boxed(left), boxed(right)))
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) }
            if *unit != DateTimeField::NoDateTime =>
        {
            Some(build::call("time_floor", vec![build::take(expr), build::text(unit.to_string())]))
        }
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(unit) }
            if *unit != DateTimeField::NoDateTime =>
        {
            Some(build::call("time_ceil", vec![build::take(expr), build::text(unit.to_string())]))
        }
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => exact_number(digits),
            _ => None,
        },
        Expr::Function(function) => {
            let Some(name) = function.name.0.last().and_then(|part| part.as_ident()).cloned() else {
                return Ok(None);
            };
            let lower = name.value.to_lowercase();
            if lower == "user" && function.args == FunctionArguments::None {
                Some(Expr::Identifier(name))
            } else if lower == "from_unixtime"
                && functions::arguments(function).is_some_and(|args| {
                    args.iter().skip(1).any(|zone| {
                        functions::literal_text(zone).is_some_and(|zone| parse_zone(zone).is_err())
                    })
                })
            {
                bail!(
                    "the second argument of from_unixtime is a time zone; to write a time in a pattern, use TIME_FORMAT"
                );
            } else if NANOSECOND_FUNCTIONS.contains(&lower.as_str()) {
                Some(build::cast(build::take(expr), DataType::Timestamp(None, TimezoneInfo::None)))
            } else {
                functions::expand(&lower, function)?
            }
        }
        _ => None,
    })
}

/// A number that would lose digits as a `BIGINT` or a `DOUBLE`, as a decimal.
fn exact_number(text: &str) -> Option<Expr> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = whole.trim_start_matches('0').len() + fraction.len();
    if !(16..=38).contains(&digits) || text.contains(['e', 'E']) || text.parse::<u64>().is_ok() {
        return None;
    }
    let survives_double = text.contains('.')
        && text.parse::<f64>().ok()?.to_string().trim_matches(['0', '.']) == text.trim_matches(['0', '.']);
    let decimal = DataType::Decimal(ExactNumberInfo::PrecisionAndScale(digits as u64, fraction.len() as i64));
    (!survives_double).then(|| build::cast(build::text(text), decimal))
}
