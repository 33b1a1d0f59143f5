//! Makes `VARIANT`s of JSON and of typed values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use parquet_variant::{
    ObjectFieldBuilder, Variant, VariantBuilderExt, VariantDecimal4, VariantDecimal8, VariantDecimal16,
};
use parquet_variant_compute::{VariantArrayBuilder, cast_to_variant};
use parquet_variant_json::VariantToJson;

use super::cell::{Cell, elements, entries};
use crate::error::{Result, bail};
use crate::table::schema::sql_type;
use crate::variant::{self, holds_variant, is_variant};

/// As deep as a JSON row may be.
const MAX_DEPTH: usize = 100;

/// Appends a cell, or else NULL and returns false. A CSV field is JSON if it can be, and otherwise a string.
pub fn append_cell(cell: &Cell<'_>, builder: &mut VariantArrayBuilder) -> bool {
    let parsed = if let Cell::Field(text) = cell { Cell::parse(text).ok() } else { None };
    let fits = append(parsed.as_ref().unwrap_or(cell), builder, 0).is_some();
    if !fits {
        builder.append_null();
    }
    fits
}

/// A builder that is dropped unfinished takes back what it has appended.
fn append(cell: &Cell<'_>, builder: &mut impl VariantBuilderExt, depth: usize) -> Option<()> {
    match cell {
        Cell::Null => builder.append_value(Variant::Null),
        Cell::Bool(value) => builder.append_value(*value),
        Cell::Field(text) | Cell::Text(text) => builder.append_value(text.as_ref()),
        Cell::Number(digits) => builder.append_value(number(digits)?),
        Cell::Json(_) if depth == MAX_DEPTH => return None,
        Cell::Json(json) if json.starts_with('[') => {
            let mut list = builder.try_new_list().ok()?;
            elements(json).ok()?.iter().try_for_each(|element| append(element, &mut list, depth + 1))?;
            list.finish();
        }
        Cell::Json(json) => {
            let mut object = builder.try_new_object().ok()?;
            for (key, value) in entries(json).ok()? {
                append(&value, &mut ObjectFieldBuilder::new(&key, &mut object), depth + 1)?;
            }
            object.finish();
        }
    }
    Some(())
}

/// As in Spark, a number is exact unless it has an exponent or more than 38 digits.
fn number(digits: &str) -> Option<Variant<'static, 'static>> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exact = || {
        let unscaled: i128 = [whole, fraction].concat().parse().ok()?;
        let scale = u8::try_from(fraction.len()).ok()?;
        let integer = i64::try_from(unscaled).ok().filter(|_| scale == 0).map(narrowest);
        integer
            .or_else(|| Some(VariantDecimal4::try_new(unscaled.try_into().ok()?, scale).ok()?.into()))
            .or_else(|| Some(VariantDecimal8::try_new(unscaled.try_into().ok()?, scale).ok()?.into()))
            .or_else(|| Some(VariantDecimal16::try_new(unscaled, scale).ok()?.into()))
    };
    exact().or_else(|| digits.parse::<f64>().ok().filter(|number| number.is_finite()).map(Variant::Double))
}

fn narrowest(number: i64) -> Variant<'static, 'static> {
    (i8::try_from(number).map(Variant::Int8))
        .or(i16::try_from(number).map(Variant::Int16))
        .or(i32::try_from(number).map(Variant::Int32))
        .unwrap_or(Variant::Int64(number))
}

/// The variants that JSON texts spell, and the rows of those that are not JSON, which are NULL.
pub fn of_json(texts: &ArrayRef) -> Result<(ArrayRef, Vec<usize>)> {
    let texts = cast(texts, &DataType::Utf8View)?;
    let mut builder = VariantArrayBuilder::new(texts.len());
    let mut misfits = Vec::new();
    for (row, text) in texts.as_string_view().iter().enumerate() {
        let fits = match text.map(Cell::parse) {
            Some(Ok(cell)) => append_cell(&cell, &mut builder),
            malformed => {
                builder.append_null();
                malformed.is_none()
            }
        };
        misfits.extend((!fits).then_some(row));
    }
    Ok((variant::built(builder)?, misfits))
}

/// Each value as a variant of its own type. A struct or a map becomes an object, and a text a string.
pub fn of_values(values: &ArrayRef) -> Result<ArrayRef> {
    match values.data_type() {
        own if is_variant(own) => Ok(values.clone()),
        stored if variant::has_stored_shape(stored) => variant::from_stored(values),
        other if holds_variant(other) => {
            bail!("a value of type {} cannot become VARIANT; write parse_json(to_json(…))", sql_type(other))
        }
        _ => variant::finish(&cast_to_variant(values)?),
    }
}

/// The variants in the one encoding that all their equals get: keys in order, and each number in its narrowest type.
pub fn canonical(values: &ArrayRef) -> Result<ArrayRef> {
    let mut builder = VariantArrayBuilder::new(values.len());
    for row in 0..values.len() {
        match values.is_valid(row) {
            true => append_canonical(variant::value_at(values.as_struct(), row)?, &mut builder)?,
            false => builder.append_null(),
        }
    }
    variant::built(builder)
}

fn append_canonical(value: Variant<'_, '_>, builder: &mut impl VariantBuilderExt) -> Result<()> {
    let by_digits = |digits: String| {
        number(&digits).unwrap_or_else(|| Variant::Double(digits.parse().unwrap_or(f64::NAN)))
    };
    match value {
        Variant::Object(entries) => {
            let mut object = builder.try_new_object()?;
            for (key, value) in entries.iter() {
                append_canonical(value, &mut ObjectFieldBuilder::new(key, &mut object))?;
            }
            object.finish();
        }
        Variant::List(elements) => {
            let mut list = builder.try_new_list()?;
            elements.iter().try_for_each(|element| append_canonical(element, &mut list))?;
            list.finish();
        }
        Variant::String(text) => builder.append_value(text),
        Variant::Float(float) => builder.append_value(by_digits(float.to_string())),
        Variant::Double(double) => builder.append_value(by_digits(double.to_string())),
        Variant::Int16(_)
        | Variant::Int32(_)
        | Variant::Int64(_)
        | Variant::Decimal4(_)
        | Variant::Decimal8(_)
        | Variant::Decimal16(_) => {
            builder.append_value(by_digits(value.to_json_string()?));
        }
        other => builder.append_value(other),
    }
    Ok(())
}
