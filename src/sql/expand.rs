//! Rewrites the calls and forms that are only other spellings, so that the binder meets each idea once.

use std::ops::ControlFlow;

use sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DateTimeField, Expr, Function, VisitMut, visit_expressions_mut,
};

use super::{build, functions};
use crate::error::{Result, bail};
use crate::time::parse_zone;

pub fn expand(node: &mut impl VisitMut) -> Result<()> {
    let walk = visit_expressions_mut(node, |expr| match expanded(expr) {
        Ok(None) => ControlFlow::Continue(()),
        Ok(Some(new)) => {
            *expr = new;
            ControlFlow::Continue(())
        }
        Err(error) => ControlFlow::Break(error),
    });
    walk.break_value().map_or(Ok(()), Err)
}

fn expanded(expr: &mut Expr) -> Result<Option<Expr>> {
    let boxed = |expr: &mut Expr| Box::new(build::take(expr));
    Ok(match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Spaceship, right } => {
            Some(Expr::IsNotDistinctFrom(boxed(left), boxed(right)))
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(unit) } => Some(rounded("floor", expr, unit)),
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(unit) } => Some(rounded("ceil", expr, unit)),
        Expr::Extract { field, syntax: _, expr } => {
            Some(build::call("date_part", vec![build::text(field.to_string()), build::take(expr)]))
        }
        Expr::Array(array) => Some(build::call("make_array", std::mem::take(&mut array.elem))),
        Expr::Function(call) => expanded_call(call)?,
        _ => None,
    })
}

/// `FLOOR(x)`, or `FLOOR(time TO unit)`.
fn rounded(direction: &str, operand: &mut Expr, unit: &DateTimeField) -> Expr {
    match unit {
        DateTimeField::NoDateTime => build::call(direction, vec![build::take(operand)]),
        _ => build::call(
            &format!("time_{direction}"),
            vec![build::take(operand), build::text(unit.to_string())],
        ),
    }
}

fn expanded_call(call: &Function) -> Result<Option<Expr>> {
    let Some(name) = call.name.0.last().and_then(|part| part.as_ident()) else { return Ok(None) };
    let lower = name.value.to_lowercase();
    let second = functions::arguments(call).and_then(|args| functions::literal_text(args.get(1)?));
    if lower == "from_unixtime" && second.is_some_and(|zone| parse_zone(zone).is_err()) {
        bail!(
            "the second argument of from_unixtime is a time zone; to write a time in a pattern, use TIME_FORMAT"
        );
    }
    functions::expand(&lower, call).map_err(|error| error.at(name.span))
}
