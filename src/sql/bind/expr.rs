//! Expressions: one arm for each form that the parser has.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CaseWhen, CastKind, FunctionArguments, Ident, Spanned, Subscript,
    TypedString,
};

use super::Binder;
use super::scope::Selected;
use crate::error::{Error, Result, did_you_mean, excerpt, invalid};
use crate::sql::plan::Col;
use crate::sql::typing::{self, Typed};
use crate::table::schema::{find_field, sql_type};
use crate::variant::{is_plain_struct, is_variant};

impl Binder<'_> {
    /// An error points at the innermost expression that has it.
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let value = self.expr_of_form(expr);
        let value = value.map_err(|error| if error.has_place() { error } else { error.at(expr.span()) })?;
        Ok(Typed { zone: self.inputs.conventions.zone.clone(), ..value })
    }

    /// A column as if the query had named it, so that it is converted in the session's zone.
    pub(super) fn as_written(&self, column: &Col) -> Typed {
        Typed { zone: self.inputs.conventions.zone.clone(), ..Typed::from(column) }
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Typed>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// An expression that must be true, false or NULL. `place` names what asks for it.
    pub(super) fn condition(&mut self, expr: &ast::Expr, place: &str) -> Result<Expr> {
        typing::condition(self.expr(expr)?, place).map_err(|error| error.at(expr.span()))
    }

    fn expr_of_form(&mut self, expr: &ast::Expr) -> Result<Typed> {
        use ast::Expr as Form;
        let negated_if = |is_negated: bool, test: Expr| Typed::boolean(if is_negated { !test } else { test });
        Ok(match expr {
            Form::Identifier(name) => self.path(std::slice::from_ref(name))?.value,
            Form::CompoundIdentifier(path) => self.path(path)?.value,
            Form::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain)?,
            Form::Value(literal) => self.literal(expr, &literal.value)?,
            Form::TypedString(TypedString { data_type, value, uses_odbc_syntax: _ }) => {
                let text = self.expr(&Form::Value(value.clone()))?;
                typing::cast_as_written(text, &self.data_type(data_type)?)?
            }
            Form::Nested(inner) => self.expr(inner)?,
            Form::Function(call) => self.call(call)?,
            Form::UnaryOp { op, expr: operand } => self.unary(*op, operand)?,
            Form::BinaryOp { left, op, right } => self.binary(left, op, right)?,
            Form::Case { case_token: _, end_token: _, operand, conditions, else_result } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            Form::Cast {
                kind: _,
                expr: operand,
                data_type: ast::DataType::JSON,
                array: false,
                format: None,
            } => {
                let value = self.expr(operand)?;
                let is_text = value.data_type.is_string();
                self.call_named(if is_text { "_as_json" } else { "_to_json" }, vec![value])?
            }
            Form::Cast { kind, expr: operand, data_type, array: false, format: None } => {
                let value = self.expr(operand)?;
                let to = self.data_type(data_type)?;
                let is_object =
                    is_plain_struct(&value.data_type) || matches!(value.data_type, DataType::Map(..));
                let cast = match kind {
                    _ if is_object && to.is_string() => {
                        typing::cast(self.call_named("_to_json", vec![value])?, &to)?
                    }
                    CastKind::Cast | CastKind::DoubleColon => typing::cast_as_written(value, &to)?,
                    CastKind::TryCast | CastKind::SafeCast => typing::try_cast(value, &to)?,
                };
                // `CAST(0.1 AS DOUBLE)` asks not to be exact.
                Typed { is_numeral: false, ..cast }
            }
            Form::AtTimeZone { timestamp, time_zone } => {
                typing::at_time_zone(self.expr(timestamp)?, self.expr(time_zone)?)?
            }

            Form::IsNull(operand) => Typed::boolean(self.is_null(operand, Expr::is_null)?),
            Form::IsNotNull(operand) => Typed::boolean(self.is_null(operand, Expr::is_not_null)?),
            Form::IsTrue(test) => Typed::boolean(self.condition(test, "IS TRUE")?.is_true()),
            Form::IsNotTrue(test) => Typed::boolean(self.condition(test, "IS NOT TRUE")?.is_not_true()),
            Form::IsFalse(test) => Typed::boolean(self.condition(test, "IS FALSE")?.is_false()),
            Form::IsNotFalse(test) => Typed::boolean(self.condition(test, "IS NOT FALSE")?.is_not_false()),
            Form::IsUnknown(test) => Typed::boolean(self.condition(test, "IS UNKNOWN")?.is_null()),
            Form::IsNotUnknown(test) => Typed::boolean(self.condition(test, "IS NOT UNKNOWN")?.is_not_null()),
            Form::IsDistinctFrom(a, b) => Typed::boolean(self.comparison(a, Operator::IsDistinctFrom, b)?),
            Form::IsNotDistinctFrom(a, b) => {
                Typed::boolean(self.comparison(a, Operator::IsNotDistinctFrom, b)?)
            }
            Form::Between { expr, negated, low, high } => {
                negated_if(*negated, self.between(expr, low, high)?)
            }
            Form::InList { expr, list, negated } => negated_if(*negated, self.in_list(expr, list)?),
            Form::Like { negated, any: false, expr, pattern, escape_char } => {
                negated_if(*negated, self.like(expr, pattern, escape_char.as_ref(), false)?)
            }
            Form::ILike { negated, any: false, expr, pattern, escape_char } => {
                negated_if(*negated, self.like(expr, pattern, escape_char.as_ref(), true)?)
            }
            Form::Like { any: true, pattern, .. } | Form::ILike { any: true, pattern, .. }
                if matches!(**pattern, Form::Subquery(_)) =>
            {
                return Err(unsupported(expr));
            }
            Form::Like { negated, any: true, expr, pattern, escape_char } => {
                Typed::boolean(self.like_any(expr, *negated, pattern, escape_char.as_ref(), false)?)
            }
            Form::ILike { negated, any: true, expr, pattern, escape_char } => {
                Typed::boolean(self.like_any(expr, *negated, pattern, escape_char.as_ref(), true)?)
            }
            Form::RLike { negated, expr, pattern, regexp: _ } => {
                let operands = self.exprs([expr.as_ref(), pattern])?;
                negated_if(*negated, self.call_on("regexp_like", operands)?.expr)
            }
            Form::InUnnest { expr, array_expr, negated } => {
                negated_if(*negated, self.any_element(expr, Operator::Eq, array_expr)?)
            }
            Form::SimilarTo { negated, expr, pattern, escape_char } => {
                negated_if(*negated, self.similar_to(expr, pattern, escape_char.as_ref())?)
            }

            Form::Subquery(query) => self.remembered(expr, |it| Ok(it.sole_row(query, 1)?.remove(0)))?,
            Form::Exists { subquery, negated } => {
                self.remembered(expr, |it| Ok(negated_if(*negated, it.exists(subquery)?)))?
            }
            Form::InSubquery { expr: left, subquery, negated } => self.remembered(expr, |it| {
                let left = it.row(left)?;
                Ok(negated_if(*negated, it.any(left, Operator::Eq, subquery)?))
            })?,
            Form::AnyOp { left, compare_op, right, is_some: _ } => {
                self.quantified(expr, left, compare_op, right, false)?
            }
            Form::AllOp { left, compare_op, right } => {
                self.quantified(expr, left, compare_op, right, true)?
            }

            Form::Tuple(values) if !values.is_empty() => {
                let values = self.exprs(values)?;
                self.call_named("struct", values)?
            }
            Form::Interval(written) => self.interval(written)?,
            Form::Position { .. } | Form::Substring { .. } | Form::Overlay { .. } => self.by_library(expr)?,
            Form::Struct { .. } | Form::Dictionary(_) | Form::Map(_) => self.by_library(expr)?,
            Form::Trim { trim_characters, .. } if trim_characters.as_ref().is_none_or(|it| it.len() < 2) => {
                self.by_library(expr)?
            }
            other => return Err(unsupported(other)),
        })
    }

    /// A column, with any fields after it. The name of a table stands for its row, as a struct.
    pub(super) fn path(&mut self, path: &[Ident]) -> Result<Selected> {
        let resolved = match (self.resolve(path), path) {
            (Ok(resolved), _) => resolved,
            (Err(_), [table]) if let Some(columns) = self.table_named(path) => {
                let fields = columns.into_iter().flat_map(|it| [Typed::literal(it.name.as_str()), it.value]);
                let value = self.call_named("named_struct", fields.collect())?;
                return Ok(Selected { name: table.value.clone(), value });
            }
            (Err(error), _) => return Err(error),
        };
        let column = Selected { name: resolved.name, value: resolved.value };
        path[resolved.parts_used..]
            .iter()
            .try_fold(column, |outer, name| self.field(outer.value, &name.value))
    }

    /// A struct's field, or the value for a key in a map or a variant.
    pub(super) fn field(&mut self, value: Typed, name: &str) -> Result<Selected> {
        let name = match &value.data_type {
            variant if is_variant(variant) => name.to_owned(),
            DataType::Struct(fields) => match find_field(fields, name) {
                Some(at) => fields[at].name().clone(),
                None => {
                    let hint = did_you_mean(name, fields.iter().map(|field| field.name()));
                    let error = invalid!("the struct has no field {name}{hint}").about(name);
                    return Err(error.blame(|culprit| culprit.is_unknown_field = true));
                }
            },
            DataType::Map(..) | DataType::Null => name.to_owned(),
            text if text.is_string() => {
                let error =
                    invalid!("a value of type STRING has no field {name}; if it is JSON, use ->> '{name}'");
                return Err(error.about(name));
            }
            other => {
                return Err(invalid!("a value of type {} has no field {name}", sql_type(other)).about(name));
            }
        };
        Ok(Selected {
            value: self.call_named("get_field", vec![value, Typed::literal(name.as_str())])?,
            name,
        })
    }

    /// `root.field[index][from:to]`.
    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr]) -> Result<Typed> {
        // In `t.tags[1]`, the names before the first bracket are one path.
        let (mut value, rest) = match root {
            ast::Expr::Identifier(first) => {
                let path: Vec<Ident> =
                    [first.clone()].into_iter().chain(chain.iter().map_while(name_of)).collect();
                (self.path(&path)?.value, &chain[path.len() - 1..])
            }
            other => (self.expr(other)?, chain),
        };
        for access in rest {
            value = match access {
                _ if let Some(name) = name_of(access) => self.field(value, &name.value)?.value,
                AccessExpr::Dot(key) | AccessExpr::Subscript(Subscript::Index { index: key })
                    if let Some(name) = crate::sql::functions::literal_text(key) =>
                {
                    self.field(value, name)?.value
                }
                AccessExpr::Dot(other) => {
                    return Err(invalid!(
                        "only the name of a field can follow a dot; write {other} as a plain call"
                    ));
                }
                AccessExpr::Subscript(subscript) => self.subscript(value, subscript)?,
            };
        }
        Ok(value)
    }

    fn case(
        &mut self,
        subject: Option<&ast::Expr>,
        branches: &[CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Typed> {
        let subject =
            subject.map(|subject| self.expr(subject)).transpose()?.map(|subject| self.once(subject));
        let mut bound = Vec::new();
        for CaseWhen { condition, result } in branches {
            let test = match &subject {
                Some(subject) => typing::compare(subject.repeated()?, Operator::Eq, self.expr(condition)?)?,
                None => match self.expr(condition)? {
                    // A number is true unless it is 0.
                    number if number.data_type.is_numeric() => typing::cast(number, &DataType::Boolean)?.expr,
                    other => typing::condition(other, "WHEN")?,
                },
            };
            bound.push((test, self.expr(result)?));
        }
        typing::case(bound, otherwise.map(|otherwise| self.expr(otherwise)).transpose()?)
    }
}

/// The name after a dot. The parser takes one such as `user` for a call without brackets.
fn name_of(access: &AccessExpr) -> Option<Ident> {
    match access {
        AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name.clone()),
        AccessExpr::Dot(ast::Expr::Function(call)) if call.args == FunctionArguments::None => {
            call.name.0.first()?.as_ident().cloned()
        }
        _ => None,
    }
}

/// The names in `t.user.name`, if `expr` is no more than that.
pub fn as_path(expr: &ast::Expr) -> Option<Vec<Ident>> {
    match expr {
        ast::Expr::Identifier(name) => Some(vec![name.clone()]),
        ast::Expr::CompoundIdentifier(path) => Some(path.clone()),
        ast::Expr::CompoundFieldAccess { root, access_chain } => {
            Some([as_path(root)?, access_chain.iter().map(name_of).collect::<Option<_>>()?].concat())
        }
        _ => None,
    }
}

pub fn comparison_operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}

fn unsupported(expr: &ast::Expr) -> Error {
    use ast::Expr as Form;
    let advice = match expr {
        Form::Lambda(_) => "a lambda can only be an argument of a function such as list_transform",
        Form::Collate { .. } => "text is compared by its bytes, so use lower() to ignore case",
        Form::Cast { .. } | Form::Convert { .. } => "write CAST(value AS type)",
        Form::Floor { .. } | Form::Ceil { .. } => "use round(number, digits) or trunc(number, digits)",
        Form::JsonAccess { .. } => "use j ->> '$.key'",
        Form::Like { .. } | Form::ILike { .. } => "write EXISTS (SELECT … WHERE text LIKE pattern)",
        Form::MemberOf(_) => "write value = ANY(array)",
        Form::GroupingSets(_) | Form::Cube(_) | Form::Rollup(_) => "it can only be an item of GROUP BY",
        Form::Wildcard(_) | Form::QualifiedWildcard(..) => "name the columns",
        _ => "write it with the functions and operators in the manual",
    };
    invalid!("{} is not supported here; {advice}", excerpt(&expr.to_string()))
}
