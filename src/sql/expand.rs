//! Rewrites the calls and forms that are only other spellings, so that the binder meets each idea once.

use std::ops::ControlFlow;

use sqlparser::ast::{
    AccessExpr, BinaryOperator, CeilFloorKind, DateTimeField, Expr, Function, FunctionArg, FunctionArguments,
    Ident, Spanned, VisitMut, VisitorMut, visit_expressions_mut,
};

use super::{build, functions};
use crate::error::Result;
use crate::time::Unit;

pub fn expand(node: &mut impl VisitMut) -> Result<()> {
    let _ = node.visit(&mut MethodCalls);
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

/// `dateadd(DAY, 1, t)` and its kin, as Spark and Druid have them. A `datediff` in that form counts whole units.
fn with_bare_unit(name: &str, call: &Function) -> Option<Expr> {
    let [Expr::Identifier(unit), _, _] = functions::arguments(call)?[..] else { return None };
    let is_unit = Unit::usual_name(&unit.value).is_some();
    let function = match name {
        "timestampadd" | "timestampdiff" => name,
        "dateadd" | "date_add" if is_unit => "timestampadd",
        "datediff" | "date_diff" if is_unit => "timestampdiff",
        _ => return None,
    };
    let mut call =
        Function { name: vec![Ident::with_span(call.name.span(), function)].into(), ..call.clone() };
    let FunctionArguments::List(list) = &mut call.args else { return None };
    list.args[0] = FunctionArg::Unnamed(build::text(&unit.value).into());
    Some(Expr::Function(call))
}

/// Turns `value.f(x)` into `f(value, x)`.
struct MethodCalls;

impl VisitorMut for MethodCalls {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Function(call) if call.name.0.len() > 1 => {
                let path =
                    call.name.0.drain(..call.name.0.len() - 1).filter_map(|part| part.as_ident().cloned());
                let receiver = Expr::CompoundIdentifier(path.collect());
                put_first(receiver, call);
            }
            Expr::CompoundFieldAccess { root, access_chain } => {
                let is_method = |step: &AccessExpr| matches!(step, AccessExpr::Dot(Expr::Function(call)) if call.args != FunctionArguments::None);
                if let Some(at) = access_chain.iter().rposition(is_method) {
                    let after = access_chain.split_off(at + 1);
                    if let Some(AccessExpr::Dot(Expr::Function(mut call))) = access_chain.pop() {
                        put_first(accessed(build::take(root), std::mem::take(access_chain)), &mut call);
                        *expr = accessed(Expr::Function(call), after);
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn accessed(root: Expr, access_chain: Vec<AccessExpr>) -> Expr {
    if access_chain.is_empty() {
        root
    } else {
        Expr::CompoundFieldAccess { root: Box::new(root), access_chain }
    }
}

fn put_first(receiver: Expr, call: &mut Function) {
    if let FunctionArguments::List(list) = &mut call.args {
        list.args.insert(0, FunctionArg::Unnamed(receiver.into()));
    }
}

fn expanded_call(call: &Function) -> Result<Option<Expr>> {
    let Some(name) = call.name.0.last().and_then(|part| part.as_ident()) else { return Ok(None) };
    let lower = name.value.to_lowercase();
    if let Some(with_unit) = with_bare_unit(&lower, call) {
        return Ok(Some(with_unit));
    }
    functions::expand(&lower, call).map_err(|error| error.at(name.span))
}
