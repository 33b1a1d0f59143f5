//! Comparisons of values and of rows, `BETWEEN`, `IN`, `ANY`, `ALL` and patterns.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Like, Operator, binary_expr};
use sqlparser::ast::{self, BinaryOperator, Value, ValueWithSpan};

use super::expr::comparison_operator;
use super::{Binder, library};
use crate::error::{Result, bail, invalid};
use crate::sql::functions::{self, Kernel, kernels};
use crate::sql::typing::{self, Typed};

/// The values of `(a, b)` or `ROW(a, b)`.
fn row_values(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match expr {
        ast::Expr::Tuple(values) => Some(values.iter().collect()),
        ast::Expr::Nested(inner) => row_values(inner),
        ast::Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("row") => {
            functions::arguments(call)
        }
        _ => None,
    }
}

impl Binder<'_> {
    /// The values of a row, or the one value of anything else.
    pub(super) fn row(&mut self, expr: &ast::Expr) -> Result<Vec<Typed>> {
        let values = self.exprs(row_values(expr).unwrap_or(vec![expr]))?;
        Ok(values.into_iter().map(|value| self.once(value)).collect())
    }

    /// What a row of `width` values is compared with: a row, a subquery or a struct.
    fn row_of_width(&mut self, expr: &ast::Expr, width: usize) -> Result<Vec<Typed>> {
        match expr {
            ast::Expr::Subquery(query) => self.sole_row(query, width),
            _ if row_values(expr).is_some() => self.row(expr),
            _ => {
                let value = self.expr(expr)?;
                match value.data_type {
                    DataType::Null => Ok(vec![value; width]),
                    DataType::Struct(_) => {
                        Ok(self.fields_of(value)?.into_iter().map(|field| field.value).collect())
                    }
                    _ => Ok(vec![value]),
                }
            }
        }
    }

    pub(super) fn comparison(&mut self, left: &ast::Expr, op: Operator, right: &ast::Expr) -> Result<Expr> {
        match row_values(left).or_else(|| row_values(right)).map(|values| values.len()) {
            Some(width) => {
                typing::compare_rows(self.row_of_width(left, width)?, op, self.row_of_width(right, width)?)
            }
            None => typing::compare(self.expr(left)?, op, self.expr(right)?),
        }
    }

    /// A row is NULL if all its values are, and is not NULL if none is.
    pub(super) fn is_null(&mut self, operand: &ast::Expr, test: fn(Expr) -> Expr) -> Result<Expr> {
        let values = self.exprs(row_values(operand).unwrap_or(vec![operand]))?;
        Ok(typing::all_of(values.into_iter().map(|value| test(value.expr)).collect()))
    }

    pub(super) fn between(&mut self, subject: &ast::Expr, low: &ast::Expr, high: &ast::Expr) -> Result<Expr> {
        let subject = self.row(subject)?;
        let copy = subject.iter().map(Typed::repeated).collect::<Result<_>>()?;
        let above = typing::compare_rows(copy, Operator::GtEq, self.row(low)?)?;
        Ok(above.and(typing::compare_rows(subject, Operator::LtEq, self.row(high)?)?))
    }

    pub(super) fn in_list(&mut self, sought: &ast::Expr, items: &[ast::Expr]) -> Result<Expr> {
        let sought = match (row_values(sought), items.iter().find_map(row_values)) {
            (Some(_), _) => self.row(sought)?,
            (None, Some(row)) => self.row_of_width(sought, row.len())?,
            (None, None) => {
                let sought = self.expr(sought)?;
                return typing::in_list(self.once(sought), self.exprs(items)?);
            }
        };
        let mut tests = Vec::new();
        for item in items {
            let copy = sought.iter().map(Typed::repeated).collect::<Result<_>>()?;
            tests.push(typing::compare_rows(copy, Operator::Eq, self.row_of_width(item, sought.len())?)?);
        }
        Ok(typing::any_of(tests))
    }

    /// `left op ANY (right)` or `left op ALL (right)`, over a subquery or an array.
    pub(super) fn quantified(
        &mut self,
        whole: &ast::Expr,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
        is_all: bool,
    ) -> Result<Typed> {
        let Some((op, opposite)) = comparison_operator(op).and_then(|op| Some((op, op.negate()?))) else {
            bail!("ANY and ALL can follow only =, <>, <, <=, > and >=, and not {op}")
        };
        // All pass if there is none that fails.
        let any_op = if is_all { opposite } else { op };
        let finish = |any: Expr| Typed::boolean(if is_all { !any } else { any });
        match right {
            ast::Expr::Subquery(query) => self.remembered(whole, |binder| {
                let left = binder.row(left)?;
                Ok(finish(binder.any(left, any_op, query)?))
            }),
            array => Ok(finish(self.any_element(left, any_op, array)?)),
        }
    }

    /// `left op ANY (array)`, as the negation of `ALL`: DataFusion's own `ANY` is never NULL.
    pub(super) fn any_element(&mut self, left: &ast::Expr, op: Operator, array: &ast::Expr) -> Result<Expr> {
        let opposite = match op {
            Operator::Eq => BinaryOperator::NotEq,
            Operator::NotEq => BinaryOperator::Eq,
            Operator::Lt => BinaryOperator::GtEq,
            Operator::LtEq => BinaryOperator::Gt,
            Operator::Gt => BinaryOperator::LtEq,
            _ => BinaryOperator::Lt,
        };
        let mut operands = Vec::new();
        for operand in self.exprs([left, array])? {
            operands.push(typing::comparable(self.once(operand))?);
        }
        let all = ast::Expr::AllOp {
            left: Box::new(library::operand(0)),
            compare_op: opposite,
            right: Box::new(library::operand(1)),
        };
        Ok(!self.step_by_library(all, operands, "a comparison with ANY or ALL")?.expr)
    }

    pub(super) fn like(
        &mut self,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ValueWithSpan>,
        ignores_case: bool,
    ) -> Result<Expr> {
        let text = self.expr(text)?;
        let pattern = match escape {
            Some(_) => self.pattern(&kernels::LIKE_PATTERN, pattern, escape)?,
            None => self.expr(pattern)?,
        };
        matched(text, pattern, "LIKE", |text, pattern| {
            Expr::Like(Like::new(false, Box::new(text), Box::new(pattern), None, ignores_case))
        })
    }

    /// `text [NOT] LIKE ANY (pattern, …)`.
    pub(super) fn like_any(
        &mut self,
        text: &ast::Expr,
        is_negated: bool,
        patterns: &ast::Expr,
        escape: Option<&ValueWithSpan>,
        ignores_case: bool,
    ) -> Result<Expr> {
        let mut tests = Vec::new();
        for pattern in row_values(patterns).unwrap_or(vec![patterns]) {
            let test = self.like(text, pattern, escape, ignores_case)?;
            tests.push(if is_negated { !test } else { test });
        }
        Ok(typing::any_of(tests))
    }

    pub(super) fn similar_to(
        &mut self,
        text: &ast::Expr,
        pattern: &ast::Expr,
        escape: Option<&ValueWithSpan>,
    ) -> Result<Expr> {
        let text = self.expr(text)?;
        let regex = self.pattern(&kernels::SIMILAR_PATTERN, pattern, escape)?;
        matched(text, regex, "SIMILAR TO", |text, regex| binary_expr(text, Operator::RegexMatch, regex))
    }

    fn pattern(
        &mut self,
        kernel: &'static Kernel,
        pattern: &ast::Expr,
        escape: Option<&ValueWithSpan>,
    ) -> Result<Typed> {
        let escape = match escape.map(|escape| (&escape.value, escape.span)) {
            None => "",
            Some((Value::SingleQuotedString(escape), _)) if escape.chars().count() <= 1 => escape,
            Some((_, span)) => return Err(invalid!("ESCAPE takes one character in quotes").at(span)),
        };
        let pattern = typing::cast(self.expr(pattern)?, &DataType::Utf8)?;
        Ok(Typed::of_kernel(kernel, vec![pattern, Typed::literal(escape)]).folded())
    }
}

fn matched(text: Typed, pattern: Typed, what: &str, test: impl FnOnce(Expr, Expr) -> Expr) -> Result<Expr> {
    let types = [text.data_type.clone(), pattern.data_type.clone()];
    let as_text = |value: Typed| {
        if value.data_type.is_null() { typing::cast(value, &DataType::Utf8) } else { Ok(value) }
    };
    let test = typing::by_signature(vec![as_text(text)?, as_text(pattern)?], |it| {
        Ok(test(it[0].clone(), it[1].clone()))
    });
    Ok(test.map_err(|_| typing::mismatch(what, &types))?.expr)
}
