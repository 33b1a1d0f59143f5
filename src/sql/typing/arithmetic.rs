//! `+`, `-`, `*`, `/`, `%` and shifts. No result wraps around.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr};

use super::decimal::{self, Digits};
use super::{Text, Typed, by_signature, cast, mismatch, time, unify};
use crate::error::{Error, Result, invalid};
use crate::sql::functions::{checked, kernels};
use crate::table::schema::sql_type;

pub fn arithmetic(left: Typed, op: Operator, right: Typed) -> Result<Typed> {
    let types = [left.data_type.clone(), right.data_type.clone()];
    let place = format!("the operator {op}");
    let is_numeral = left.is_numeral && right.is_numeral;
    let result = if types.iter().any(DataType::is_temporal) {
        time::arithmetic(left, op, right).map_err(|_| unfit(op, &types))?
    } else if !types.iter().all(|it| it.is_numeric() || it.is_null()) {
        return Err(unfit(op, &types));
    } else if types.iter().any(DataType::is_decimal) {
        with_decimal(left, op, right)?
    } else {
        plain(unify(vec![left, right], Text::IsParsed, &place)?, op)?
    };
    Ok(Typed { is_numeral, ..result })
}

/// The error for operands of the wrong types, with those that the operator takes.
fn unfit(op: Operator, types: &[DataType]) -> Error {
    let forms = match op {
        Operator::Plus => {
            "number + number, time + interval, date + days or interval + interval; to join texts, use ||"
        }
        Operator::Minus => {
            "number - number, time - time, time - interval, date - days or interval - interval"
        }
        Operator::Multiply => "number * number or interval * number",
        Operator::Divide => "number / number, interval / number or interval / interval",
        _ => "two numbers",
    };
    let names: Vec<String> = types.iter().map(sql_type).collect();
    let error =
        invalid!("the operator {op} cannot take ({}); CAST an operand, to have {forms}", names.join(", "));
    error.blame(|culprit| culprit.is_mismatch = true)
}

fn with_decimal(left: Typed, op: Operator, right: Typed) -> Result<Typed> {
    let [left, right] = [left, right].map(|operand| decimal::exact(&operand).unwrap_or(operand));
    let digits = |operand: &Typed| match operand.data_type {
        DataType::Null => Some(Digits { whole: 1, scale: 0 }),
        _ => Digits::of(&operand.data_type),
    };
    match (digits(&left), digits(&right)) {
        (Some(a), Some(b)) => decimal::arithmetic((left, a), op, (right, b)),
        _ => plain(vec![cast(left, &DataType::Float64)?, cast(right, &DataType::Float64)?], op),
    }
}

/// `operands` are two integers or floats of one type.
fn plain(operands: Vec<Typed>, op: Operator) -> Result<Typed> {
    let data_type = operands[0].data_type.clone();
    match checked::operation(op) {
        _ if data_type.is_null() => Typed::null(&DataType::Int64),
        Some(operation) if data_type.is_integer() => {
            let exprs = operands.into_iter().map(|operand| operand.expr).collect();
            Ok(Typed::new(checked::call(operation, exprs), data_type))
        }
        _ => by_signature(operands, |it| Ok(binary_expr(it[0].clone(), op, it[1].clone()))),
    }
}

/// `<<` and `>>`, which drop the bits that leave. Arrow would take a shift by 64 for one by 0.
pub fn shift(number: Typed, op: Operator, count: Typed) -> Result<Typed> {
    let place = format!("the operator {op}");
    let types = [&number.data_type, &count.data_type];
    if !types.iter().all(|it| it.is_integer() || it.is_null()) {
        return Err(mismatch(&place, types));
    }
    let mut operands = unify(vec![number, count], Text::IsParsed, &place)?;
    let data_type = operands[0].data_type.clone();
    let Some(bytes) = data_type.primitive_width() else { return Typed::null(&DataType::Int64) };
    let count_and_width = vec![cast(operands.remove(1), &DataType::Int64)?, Typed::literal(8 * bytes as i64)];
    let count = cast(Typed::of_kernel(&kernels::SHIFT_COUNT, count_and_width), &data_type)?;
    Ok(Typed::new(binary_expr(operands.remove(0).expr, op, count.expr), data_type))
}

pub fn negative(operand: Typed) -> Result<Typed> {
    let Typed { expr, data_type, is_numeral, zone } = match &operand.data_type {
        unsigned if unsigned.is_unsigned_integer() => cast(operand, &DataType::Int64)?,
        DataType::Duration(_) => cast(operand, &time::INTERVAL)?,
        _ => operand,
    };
    let expr = match &data_type {
        DataType::Null => expr,
        integer if integer.is_integer() => checked::call(checked::Operation::Negate, vec![expr]),
        other if other.is_numeric() || time::is_span(other) => Expr::Negative(Box::new(expr)),
        other => return Err(mismatch("the sign -", [other])),
    };
    Ok(Typed { expr, data_type, is_numeral, zone })
}
