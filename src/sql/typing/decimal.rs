//! Arithmetic on `DECIMAL`, which is exact or an error.
//!
//! A result's type has room for every digit. Past 38 digits that takes 256 bits, which are slow, so
//! a result stays at 38 if that leaves it as many whole digits as its operands have. Only a quotient
//! is rounded.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Case, Cast, Expr, Operator, binary_expr};

use super::{Typed, cast, comparison};
use crate::error::{Result, bail};
use crate::sql::functions::kernels;

const NARROW: i32 = DECIMAL128_MAX_PRECISION as i32;
const WIDE: i32 = DECIMAL256_MAX_PRECISION as i32;
/// A quotient has at least this many digits after the point, which is all that a `DOUBLE` knows.
const QUOTIENT_SCALE: i32 = 16;

/// How many digits a type has before and after the point.
#[derive(Clone, Copy, Debug)]
pub struct Digits {
    pub whole: i32,
    pub scale: i32,
}

impl Digits {
    /// For a decimal or an integer.
    pub fn of(data_type: &DataType) -> Option<Self> {
        let (precision, scale) = match *data_type {
            DataType::Int8 | DataType::UInt8 => (3, 0),
            DataType::Int16 | DataType::UInt16 => (5, 0),
            DataType::Int32 | DataType::UInt32 => (10, 0),
            DataType::Int64 => (19, 0),
            DataType::UInt64 => (20, 0),
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale) => (precision.into(), scale.into()),
            _ => return None,
        };
        Some(Self { whole: precision - scale, scale })
    }

    pub fn precision(self) -> i32 {
        self.whole + self.scale
    }

    pub fn holds(self, other: Self) -> bool {
        self.whole >= other.whole && self.scale >= other.scale
    }

    pub fn covering(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), scale: self.scale.max(other.scale) }
    }

    pub fn data_type(self) -> DataType {
        match self.precision() {
            ..=NARROW => DataType::Decimal128(self.precision().max(1) as u8, self.scale as i8),
            _ => self.wide_type(),
        }
    }

    pub fn wide_type(self) -> DataType {
        DataType::Decimal256(self.precision().clamp(1, WIDE) as u8, self.scale.min(WIDE) as i8)
    }
}

/// A value that is made of number literals, as a decimal. `None` for any other.
pub fn exact(value: &Typed) -> Option<Typed> {
    value.is_numeral.then(|| exact_expr(&value.expr)).flatten()
}

fn exact_expr(expr: &Expr) -> Option<Typed> {
    match expr {
        // The shortest text of a double is the text that it was read from.
        Expr::Literal(ScalarValue::Float64(Some(number)), _) => parse(&number.to_string()),
        Expr::Literal(ScalarValue::Int64(Some(number)), _) => parse(&number.to_string()),
        Expr::Literal(value, _) if value.is_null() => Some(Typed::literal(ScalarValue::Null)),
        Expr::Cast(Cast { expr, .. }) => exact_expr(expr),
        Expr::Negative(operand) => super::negative(exact_expr(operand)?).ok(),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op != Operator::Divide => {
            super::arithmetic(exact_expr(left)?, *op, exact_expr(right)?).ok().map(Typed::folded)
        }
        Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
            let branch = |(when, then): &(Box<Expr>, Box<Expr>)| Some((Expr::clone(when), exact_expr(then)?));
            let otherwise = else_expr.as_deref().map(exact_expr).map_or(Some(None), |it| it.map(Some))?;
            comparison::case(when_then_expr.iter().map(branch).collect::<Option<_>>()?, otherwise).ok()
        }
        // Arithmetic on whole numbers, or a quotient.
        other => exact_expr(&Expr::Literal(super::evaluate(other).ok()?, None)),
    }
}

/// The decimal that plain digits spell, in the smallest type that holds it.
pub fn parse(text: &str) -> Option<Typed> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let precision = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
    let unscaled = format!("{whole}{fraction}").parse().ok().filter(|_| precision <= NARROW as usize)?;
    Some(Typed::literal(ScalarValue::Decimal128(Some(unscaled), precision as u8, fraction.len() as i8)))
}

/// `+`, `-`, `*`, `/` or `%` on decimals and integers, whose digits are `a` and `b`.
pub fn arithmetic((left, a): (Typed, Digits), op: Operator, (right, b): (Typed, Digits)) -> Result<Typed> {
    let both = a.covering(b);
    let result = match op {
        Operator::Multiply => Digits { whole: a.whole + b.whole + 1, scale: a.scale + b.scale },
        Operator::Divide => return quotient((left, a), (right, b)),
        Operator::Modulo => both,
        _ => Digits { whole: both.whole + 1, ..both },
    };
    check_scale(result.scale)?;
    let is_narrow = both.whole + result.scale <= NARROW;
    let operand_type = |digits: Digits| {
        let digits = if op == Operator::Modulo { both } else { digits };
        if is_narrow { digits.data_type() } else { digits.wide_type() }
    };
    let operands = vec![cast(left, &operand_type(a))?, cast(right, &operand_type(b))?];
    let computed = super::by_signature(operands, |it| Ok(binary_expr(it[0].clone(), op, it[1].clone())))?;
    // Arrow notices only when the bits run out, which is a little after the digits do.
    let may_overflow = result.precision() > if is_narrow { NARROW } else { WIDE };
    let declared = Typed::null(&computed.data_type)?;
    Ok(if may_overflow {
        Typed::of_kernel(&kernels::WITHIN_PRECISION, vec![computed, declared])
    } else {
        computed
    })
}

fn quotient((dividend, a): (Typed, Digits), (divisor, b): (Typed, Digits)) -> Result<Typed> {
    let result = Digits { whole: a.whole + b.scale, scale: QUOTIENT_SCALE.max(a.scale + 4) };
    let scaled = Digits { whole: a.whole, scale: result.scale + b.scale };
    check_scale(scaled.scale)?;
    let operands = vec![cast(dividend, &scaled.wide_type())?, cast(divisor, &b.wide_type())?];
    cast(Typed::of_kernel(&kernels::DECIMAL_QUOTIENT, operands), &result.data_type())
}

fn check_scale(scale: i32) -> Result<()> {
    if scale >= WIDE {
        bail!(
            "the exact result would have {scale} digits after the point; round an operand, or CAST it to DOUBLE"
        );
    }
    Ok(())
}
