//! Tells whether a text, such as a rejected row or a recorded condition, may concern the rows of an `ERASE`.
//!
//! Such a text cannot be tested by the condition. It can only be searched for the condition's values.

use std::sync::Arc;

use aho_corasick::AhoCorasick;
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};
use sqlparser::ast::{BinaryOperator, Expr, Value};

use crate::error::{Result, invalid};
use crate::ingest::Reject;
use crate::render;
use crate::table::schema::find_field;

/// The strings and numbers of a condition and of its subqueries' results, in any letter case.
pub struct Values(AhoCorasick);

impl Values {
    pub fn of(values: &[String]) -> Result<Arc<Self>> {
        let patterns = values.iter().filter(|value| !value.is_empty()).map(|value| value.to_lowercase());
        let searcher = AhoCorasick::new(patterns)
            .map_err(|cause| invalid!("the condition has too many values: {cause}"))?;
        Ok(Arc::new(Self(searcher)))
    }
}

#[derive(Clone)]
pub struct Clues {
    values: Arc<Values>,
    /// Whether the text of a matching row is sure to hold one of the values.
    match_has_a_value: bool,
}

impl Clues {
    pub(super) fn new(condition: &Expr, values: Arc<Values>, columns: &Schema) -> Self {
        Self { values, match_has_a_value: match_has_a_value(condition, columns) }
    }

    /// False only if `text` is known not to quote a matching row.
    pub fn may_be_in(&self, text: &str) -> bool {
        let may_hide_a_value = text.len() >= Reject::TEXT_BYTES || text.contains('…') || text.contains("\\u");
        !self.match_has_a_value || may_hide_a_value || self.values.0.is_match(&text.to_lowercase())
    }

    /// Whether `text` has one of the values, other than as part of a longer word or number.
    pub fn are_named_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.values.0.find_overlapping_iter(&text).any(|found| {
            !text[..found.start()].ends_with(char::is_alphanumeric)
                && !text[found.end()..].starts_with(char::is_alphanumeric)
        })
    }

    /// The same for the text of each value in `columns`.
    pub fn are_named_among(&self, columns: &[ArrayRef]) -> Result<bool> {
        let mut text = String::new();
        for column in columns {
            let values = render::Values::new(column)?;
            for row in (0..column.len()).filter(|row| !values.is_null(*row)) {
                values.write_text(row, &mut text)?;
                text.push('\n');
            }
        }
        Ok(self.are_named_in(&text))
    }
}

/// Whether a column of text or whole numbers must equal, or be like, a value that every file spells alike.
fn match_has_a_value(condition: &Expr, columns: &Schema) -> bool {
    let is_column = |expr: &Expr| {
        let name = match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        let column = name.and_then(|name| find_field(columns.fields(), &name.value));
        column
            .map(|at| columns.field(at).data_type())
            .is_some_and(|it| it.is_integer() || *it == DataType::Utf8View)
    };
    match condition {
        Expr::Nested(inner) => match_has_a_value(inner, columns),
        Expr::BinaryOp { left, op, right } => match op {
            BinaryOperator::And => match_has_a_value(left, columns) || match_has_a_value(right, columns),
            BinaryOperator::Or => match_has_a_value(left, columns) && match_has_a_value(right, columns),
            BinaryOperator::Eq => {
                (is_column(left) && plain_value(right).is_some())
                    || (is_column(right) && plain_value(left).is_some())
            }
            _ => false,
        },
        Expr::InList { expr, list, negated: false } => {
            is_column(expr) && list.iter().all(|it| plain_value(it).is_some())
        }
        Expr::Like { expr, pattern, negated: false, escape_char: None, .. }
        | Expr::ILike { expr, pattern, negated: false, escape_char: None, .. } => {
            is_column(expr) && plain_value(pattern).is_some_and(|pattern| !pattern.contains('_'))
        }
        _ => false,
    }
}

/// A literal that needs no escape in CSV or JSON, and is the same in every encoding.
fn plain_value(expr: &Expr) -> Option<&str> {
    let Expr::Value(literal) = expr else { return None };
    let is_plain =
        |letter: char| letter.is_ascii() && !letter.is_ascii_control() && !"\"'\\/".contains(letter);
    match &literal.value {
        Value::SingleQuotedString(text)
            if text.chars().all(is_plain) && !text.trim_matches('%').is_empty() =>
        {
            Some(text)
        }
        Value::Number(digits, _) if digits.chars().all(|digit| digit.is_ascii_digit()) => Some(digits),
        _ => None,
    }
}
