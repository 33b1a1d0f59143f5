//! Literals.

use datafusion::common::ScalarValue;
use sqlparser::ast::{self, Value};

use super::Binder;
use crate::error::{Result, excerpt, invalid, unknown_variable};
use crate::sql::typing::{Typed, parse_decimal};

impl Binder<'_> {
    pub(super) fn literal(&mut self, expr: &ast::Expr, value: &Value) -> Result<Typed> {
        Ok(match value {
            Value::Number(digits, _) => number(digits)?,
            Value::Null => Typed::literal(ScalarValue::Null),
            Value::Boolean(truth) => Typed::literal(*truth),
            Value::SingleQuotedString(text)
            | Value::NationalStringLiteral(text)
            | Value::UnicodeStringLiteral(text)
            | Value::EscapedStringLiteral(text) => Typed::literal(text.as_str()),
            Value::Placeholder(mark) => {
                return Err(unknown_variable(mark));
            }
            _ => self.by_library(expr)?,
        })
    }
}

/// A `BIGINT` or a `DOUBLE`, or a `DECIMAL` if it would lose digits as either.
pub fn number(text: &str) -> Result<Typed> {
    let is_same = |double: &f64| {
        let significant = |text: &str| text.replace(['-', '.'], "").trim_matches('0').to_owned();
        text.contains('.') && significant(&double.to_string()) == significant(text)
    };
    let double: Option<f64> = text.parse().ok();
    let value = if let Ok(whole) = text.parse::<i64>() {
        Typed::literal(whole)
    } else if let Some(decimal) = parse_decimal(text).filter(|_| !double.as_ref().is_some_and(is_same)) {
        return Ok(decimal);
    } else {
        let double = double.filter(|double| double.is_finite());
        Typed::literal(
            double.ok_or_else(|| invalid!("{} is not a number that a DOUBLE can hold", excerpt(text)))?,
        )
    };
    Ok(Typed { is_numeral: true, ..value })
}
