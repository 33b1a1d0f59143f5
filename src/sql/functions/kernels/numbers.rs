//! Inner functions on floats and decimals.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array, Float32Array, Float64Array, Int64Array,
    make_array,
};
use arrow::compute::{CastOptions, binary, cast_with_options, try_binary};
use arrow::datatypes::{
    DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int64Type,
    i256,
};
use arrow::error::ArrowError;

use super::Kernel;
use crate::error::{Result, bail, invalid};
use crate::scan::CANONICAL_FLOATS;
use crate::table::schema::sql_type;
use crate::types::variants;
use crate::variant::{holds_variant, is_variant};

/// A value whose floats have one zero and one NaN, so that their bits order them as SQL does.
pub static CANONICAL: Kernel = Kernel {
    name: CANONICAL_FLOATS,
    result: |types| types[0].clone(),
    body: |args| canonical(&args.array(0)?),
};

/// An integer that sorts as a `DOUBLE` does, with NaN last.
pub static FLOAT_RANK: Kernel = Kernel {
    name: "float_rank",
    result: |_| DataType::Int64,
    body: |args| {
        let floats = canonical(&args.array(0)?)?;
        let ranks: Int64Array = floats.as_primitive::<Float64Type>().unary(|it| flip(it.to_bits() as i64));
        Ok(Arc::new(ranks))
    },
};

pub static FLOAT_OF_RANK: Kernel = Kernel {
    name: "float_of_rank",
    result: |_| DataType::Float64,
    body: |args| {
        let floats: Float64Array =
            args.array(0)?.as_primitive::<Int64Type>().unary(|rank| f64::from_bits(flip(rank) as u64));
        Ok(Arc::new(floats))
    },
};

/// `(number, digits)`. DataFusion's answers NaN where the number times the power of ten overflows.
pub static ROUND_DOUBLE: Kernel = Kernel {
    name: "round_double",
    result: |_| DataType::Float64,
    body: |args| {
        let numbers = args.array(0)?;
        let rounded: Float64Array =
            binary(numbers.as_primitive::<Float64Type>(), &args.integers(1)?, rounded)?;
        Ok(Arc::new(rounded))
    },
};

/// Divides two 256-bit decimals, and rounds half away from zero. The dividend's scale is that of
/// the result and the divisor together.
pub static DECIMAL_QUOTIENT: Kernel = Kernel {
    name: "decimal_quotient",
    result: quotient_type,
    body: |args| {
        let dividends = args.array(0)?;
        let divisors = args.array(1)?;
        let result = quotient_type(&[dividends.data_type().clone(), divisors.data_type().clone()]);
        let dividends: &Decimal256Array = dividends.as_primitive();
        let quotients: Decimal256Array =
            try_binary(dividends, divisors.as_primitive::<Decimal256Type>(), rounded_quotient)?;
        Ok(Arc::new(quotients.with_data_type(result)))
    },
};

/// `(decimal, NULL)`: the decimal in the type of the NULL, or an error if it has more digits than that.
pub static WITHIN_PRECISION: Kernel = Kernel {
    name: "within_precision",
    result: |types| types[1].clone(),
    body: |args| {
        let wanted = args.data_type(1);
        let overflow = |_| {
            invalid!("decimal overflow: the result does not fit {}; CAST to DOUBLE first", sql_type(&wanted))
        };
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let values = cast_with_options(&args.array(0)?, &wanted, &strictly).map_err(overflow)?;
        let checked = match *values.data_type() {
            DataType::Decimal128(digits, _) if has_at_most(values.as_primitive(), digits) => Ok(()),
            DataType::Decimal128(digits, _) => {
                values.as_primitive::<Decimal128Type>().validate_decimal_precision(digits)
            }
            DataType::Decimal256(digits, _) => {
                values.as_primitive::<Decimal256Type>().validate_decimal_precision(digits)
            }
            _ => Ok(()),
        };
        checked.map_err(overflow)?;
        Ok(values)
    },
};

/// `(quotient, remainder)`: the quotient as it is.
pub static QUOTIENT: Kernel =
    Kernel { name: "quotient", result: |types| types[0].clone(), body: |args| args.array(0) };

/// `(count, width)`: the count as it is, or an error if a shift by it would wrap around.
pub static SHIFT_COUNT: Kernel = Kernel {
    name: "shift_count",
    result: |_| DataType::Int64,
    body: |args| {
        for (count, width) in args.integers(0)?.iter().zip(args.integers(1)?.values()) {
            if let Some(count) = count.filter(|count| !(0..*width).contains(count)) {
                bail!(
                    "a number of {width} bits cannot be shifted by {count}; shift it by 0 to {}",
                    width - 1
                );
            }
        }
        args.array(0)
    },
};

/// A quick test, which may say no because of what lies under a NULL.
fn has_at_most(decimals: &Decimal128Array, digits: u8) -> bool {
    let bits = decimals.values().iter().fold(0, |bits, value| bits | value.unsigned_abs());
    bits < 10u128.pow(digits.into())
}

pub fn has_equal_forms(data_type: &DataType) -> bool {
    match data_type {
        DataType::Float32 | DataType::Float64 => true,
        variant if holds_variant(variant) => true,
        DataType::List(element) => has_equal_forms(element.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_equal_forms(field.data_type())),
        _ => false,
    }
}

fn canonical(values: &ArrayRef) -> Result<ArrayRef> {
    // Adding 0 turns -0 into 0, and changes nothing else.
    Ok(match values.data_type() {
        DataType::Float32 => {
            let floats: Float32Array = values
                .as_primitive::<Float32Type>()
                .unary(|it| if it.is_nan() { f32::NAN } else { it + 0.0 });
            Arc::new(floats)
        }
        DataType::Float64 => {
            let floats: Float64Array = values
                .as_primitive::<Float64Type>()
                .unary(|it| if it.is_nan() { f64::NAN } else { it + 0.0 });
            Arc::new(floats)
        }
        variant if is_variant(variant) => variants::canonical(values)?,
        nested if has_equal_forms(nested) => {
            let data = values.to_data();
            let children =
                data.child_data().iter().map(|child| Ok(canonical(&make_array(child.clone()))?.to_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => values.clone(),
    })
}

/// A negative float's bits grow as it falls. This reverses them, and is its own inverse.
fn flip(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn rounded(number: f64, digits: i64) -> f64 {
    let power = 10f64.powi(digits.unsigned_abs().min(400) as i32);
    let result = if digits < 0 { (number / power).round() * power } else { (number * power).round() / power };
    match result.is_finite() {
        true => result,
        false if power.is_infinite() && digits < 0 && number.is_finite() => 0.0,
        false => number,
    }
}

fn quotient_type(types: &[DataType]) -> DataType {
    let scale = |at: usize| if let DataType::Decimal256(_, scale) = types[at] { scale } else { 0 };
    DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale(0) - scale(1))
}

fn rounded_quotient(dividend: i256, divisor: i256) -> Result<i256, ArrowError> {
    let quotient = dividend.checked_div(divisor).ok_or(ArrowError::DivideByZero)?;
    let remainder = (dividend - quotient * divisor).wrapping_abs();
    let is_half_or_more = remainder >= divisor.wrapping_abs() - remainder;
    Ok(if is_half_or_more { quotient + dividend.signum() * divisor.signum() } else { quotient })
}
