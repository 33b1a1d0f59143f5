//! Operators, subscripts and interval literals.

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use sqlparser::ast::{self, AccessExpr, BinaryOperator, Subscript, UnaryOperator, Value};

use super::expr::comparison_operator;
use super::{Binder, library, literal};
use crate::error::{Result, invalid};
use crate::sql::build;
use crate::sql::functions::{Notice, kernels};
use crate::sql::typing::{self, Typed};
use crate::variant::is_variant;

/// What the prompt says, once, of a division such as `7 / 2`.
pub const FRACTION_HINT: &str = "dividing whole numbers dropped a fraction, as 7 / 2 is 3; to keep it, write 1.0 * x / y, or SET lakesh.integer_division = false";

static DROPPED_FRACTION: Notice = Notice {
    kernel: &kernels::QUOTIENT,
    has_cause: |args| Ok(args.integers(1)?.iter().flatten().any(|remainder| remainder != 0)),
    warning: FRACTION_HINT,
};

const INTERVAL_ADVICE: &str =
    "Write one like INTERVAL 90 MINUTE, INTERVAL (n) DAY or INTERVAL '1 day 2 hours'";

impl Binder<'_> {
    pub(super) fn subscript(&mut self, value: Typed, subscript: &Subscript) -> Result<Typed> {
        if let (DataType::Map(..), Subscript::Index { index }) = (&value.data_type, subscript) {
            let key = self.expr(index)?;
            let found = self.call_named("map_extract", vec![value, key])?;
            return self.call_named("array_element", vec![found, Typed::literal(1i64)]);
        }
        let mut operands = vec![value];
        let step = match subscript {
            Subscript::Index { index } => {
                operands.push(self.expr(index)?);
                Subscript::Index { index: library::operand(1) }
            }
            Subscript::Slice { lower_bound, upper_bound, stride } => {
                for (bound, default) in [(lower_bound, 1_i64), (upper_bound, -1)] {
                    operands
                        .push(bound.as_ref().map_or(Ok(Typed::literal(default)), |bound| self.expr(bound))?);
                }
                operands.extend(stride.as_ref().map(|stride| self.expr(stride)).transpose()?);
                Subscript::Slice {
                    lower_bound: Some(library::operand(1)),
                    upper_bound: Some(library::operand(2)),
                    stride: stride.as_ref().map(|_| library::operand(3)),
                }
            }
        };
        match (&operands[0].data_type, operands.len()) {
            (text, 2) if text.is_string() => self.call_on("array_element", operands),
            (text, 3) if text.is_string() => self.call_on("array_slice", operands),
            (variant, 2) if is_variant(variant) && operands[1].data_type.is_integer() => {
                let position = typing::cast(operands.remove(1), &DataType::Int64)?;
                Ok(Typed::of_kernel(&kernels::VARIANT_ELEMENT, vec![operands.remove(0), position]))
            }
            (DataType::Struct(_), 2) => self.call_on("struct_extract", operands),
            _ => {
                let root = Box::new(library::operand(0));
                let step =
                    ast::Expr::CompoundFieldAccess { root, access_chain: vec![AccessExpr::Subscript(step)] };
                self.step_by_library(step, operands, "[…]")
            }
        }
    }

    pub(super) fn unary(&mut self, op: UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
        match (op, operand) {
            (UnaryOperator::Not, _) => Ok(Typed::boolean(!self.condition(operand, "NOT")?)),
            // The least BIGINT has no positive form.
            (UnaryOperator::Minus, ast::Expr::Value(literal))
                if let Value::Number(digits, _) = &literal.value =>
            {
                literal::number(&format!("-{digits}"))
            }
            (UnaryOperator::Minus, _) => typing::negative(self.expr(operand)?),
            (UnaryOperator::Plus, _) => {
                let value = self.expr(operand)?;
                let data_type = &value.data_type;
                let has_sign = data_type.is_numeric() || data_type.is_temporal() || data_type.is_null();
                if has_sign { Ok(value) } else { Err(typing::mismatch("the sign +", [data_type])) }
            }
            _ => Err(invalid!("the operator {op} is not supported")),
        }
    }

    pub(super) fn binary(
        &mut self,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Typed> {
        if let Some(op) = comparison_operator(op) {
            return Ok(Typed::boolean(self.comparison(left, op, right)?));
        }
        let arithmetic = match op {
            BinaryOperator::And => {
                return Ok(Typed::boolean(self.condition(left, "AND")?.and(self.condition(right, "AND")?)));
            }
            BinaryOperator::Or => {
                return Ok(Typed::boolean(self.condition(left, "OR")?.or(self.condition(right, "OR")?)));
            }
            BinaryOperator::StringConcat => return self.concatenation(left, right),
            BinaryOperator::PGBitwiseShiftLeft => {
                return typing::shift(self.expr(left)?, Operator::BitwiseShiftLeft, self.expr(right)?);
            }
            BinaryOperator::PGBitwiseShiftRight => {
                return typing::shift(self.expr(left)?, Operator::BitwiseShiftRight, self.expr(right)?);
            }
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => {
                let dividend = self.expr(left)?;
                let divisor = self.expr(right)?;
                return self.division(dividend, divisor);
            }
            BinaryOperator::DuckIntegerDivide => Operator::Divide,
            BinaryOperator::Arrow | BinaryOperator::LongArrow => {
                let function =
                    if *op == BinaryOperator::Arrow { "json_extract" } else { "json_extract_string" };
                let operands = self.exprs([left, right])?;
                return self.call_on(function, operands);
            }
            BinaryOperator::HashArrow | BinaryOperator::HashLongArrow => {
                return Err(invalid!(
                    "the operator {op} is not supported; give -> or ->> a path, such as '$.a.b'"
                ));
            }
            BinaryOperator::Overlaps => {
                return Err(invalid!(
                    "the operator {op} is not supported; write start1 < end2 AND start2 < end1"
                ));
            }
            BinaryOperator::Modulo => Operator::Modulo,
            _ => {
                let step = build::binary(library::operand(0), op.clone(), library::operand(1));
                let operands = self.exprs([left, right])?;
                return self.step_by_library(step, operands, &format!("the operator {op}"));
            }
        };
        typing::arithmetic(self.expr(left)?, arithmetic, self.expr(right)?)
    }

    /// `a || b` joins arrays, bytes or text. DataFusion takes a NULL array for an empty one.
    fn concatenation(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Typed> {
        let mut operands = self.exprs([left, right])?;
        if !operands.iter().any(|it| it.data_type.is_list()) {
            operands = operands.into_iter().map(typing::for_text).collect::<Result<_>>()?;
        }
        for span in operands.iter_mut().filter(|it| typing::is_span(&it.data_type)) {
            *span = typing::cast(span.clone(), &DataType::Utf8)?;
        }
        let mut tests = Vec::new();
        if operands.iter().any(|it| it.data_type.is_list()) {
            for operand in operands.iter().filter(|it| it.data_type.is_list() || it.data_type.is_null()) {
                tests.push(operand.repeated()?.expr.is_not_null());
            }
        } else if !operands.iter().any(|it| it.data_type.is_string() || it.data_type.is_binary()) {
            operands =
                operands.into_iter().map(|it| typing::cast(it, &DataType::Utf8)).collect::<Result<_>>()?;
        }
        let step = build::binary(library::operand(0), BinaryOperator::StringConcat, library::operand(1));
        let mut joined = self.step_by_library(step, operands, "the operator ||")?;
        let has_fixed_size = matches!(joined.data_type, DataType::FixedSizeBinary(_));
        if !has_fixed_size
            && let Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) = joined.expr
        {
            joined.expr = self.state.udf(kernels::CONCATENATION.name)?.call(vec![*left, *right]);
        }
        if tests.is_empty() { Ok(joined) } else { typing::case(vec![(typing::all_of(tests), joined)], None) }
    }

    /// `/`, which on whole numbers does as the session says.
    fn division(&mut self, dividend: Typed, divisor: Typed) -> Result<Typed> {
        let conventions = &self.inputs.conventions;
        if !dividend.data_type.is_integer() || !divisor.data_type.is_integer() {
            return typing::arithmetic(dividend, Operator::Divide, divisor);
        }
        if !conventions.divides_whole_numbers {
            return typing::arithmetic(
                typing::cast(dividend, &DataType::Float64)?,
                Operator::Divide,
                divisor,
            );
        }
        let quotient = typing::arithmetic(dividend.clone(), Operator::Divide, divisor.clone())?;
        let is_watched =
            conventions.warns_of_fractions && conventions.can_warn && !quotient.expr.is_volatile();
        let Some((dividend, divisor)) =
            is_watched.then(|| dividend.repeated().ok().zip(divisor.repeated().ok())).flatten()
        else {
            return Ok(quotient);
        };
        let remainder =
            typing::cast(typing::arithmetic(dividend, Operator::Modulo, divisor)?, &DataType::Int64)?;
        Ok(Typed {
            is_numeral: quotient.is_numeral,
            ..self.noticing(&DROPPED_FRACTION, vec![quotient, remainder])
        })
    }

    /// The result of a notice's kernel, with its warning where that can be given.
    pub(super) fn noticing(&self, notice: &'static Notice, operands: Vec<Typed>) -> Typed {
        let mut result = Typed::of_kernel(notice.kernel, operands);
        if let (Expr::ScalarFunction(call), true) = (&mut result.expr, self.inputs.conventions.can_warn) {
            call.func = notice.udf(self.job).into();
        }
        result
    }

    /// `INTERVAL '1' DAY`, `INTERVAL (n) DAY` or `INTERVAL '1 day 05:10:00'`.
    pub(super) fn interval(&mut self, written: &ast::Interval) -> Result<Typed> {
        let as_literal = self.by_library(&ast::Expr::Interval(written.clone()));
        let Err(error) = as_literal else { return as_literal };
        let refusal = || error.clone().note(INTERVAL_ADVICE).about("INTERVAL");
        let amount = self.expr(&written.value)?;
        if written.leading_field.is_none() {
            return typing::cast(amount, &DataType::Interval(IntervalUnit::MonthDayNano))
                .map_err(|_| refusal());
        }
        let one = ast::Interval { value: Box::new(build::number(1)), ..written.clone() };
        let unit = self.by_library(&ast::Expr::Interval(one)).map_err(|_| refusal())?;
        if !amount.data_type.is_numeric() && !amount.data_type.is_string() && !amount.data_type.is_null() {
            return Err(refusal());
        }
        typing::arithmetic(
            unit,
            Operator::Multiply,
            typing::cast(amount, &DataType::Float64).map_err(|_| refusal())?,
        )
    }
}
