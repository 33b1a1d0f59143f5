//! `VARIANT`: a value of any shape, in Parquet's binary encoding.
//!
//! In Arrow it is a struct of two binary fields, `metadata` (its keys) and `value`. A mark on the first
//! tells it from a user's struct of the same shape. A file may hold it *shredded*, with some of its
//! parts in typed columns; it is put together as it is read, and always written whole.

mod json;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use parquet_variant::{EMPTY_VARIANT_METADATA_BYTES, Variant};
use parquet_variant_compute::{VariantArray, VariantArrayBuilder, unshred_variant};

pub use json::write_json;

use crate::error::{Result, damaged};

const MARK: &str = "lakesh.variant";
const METADATA: &str = "metadata";
const VALUE: &str = "value";
const TYPED_VALUE: &str = "typed_value";

/// The `value` of JSON's `null`.
const NULL_VALUE: &[u8] = &[0];

static FIELDS: LazyLock<Fields> = LazyLock::new(|| {
    let marked =
        Field::new(METADATA, DataType::Binary, true).with_metadata([(MARK.into(), "".into())].into());
    vec![marked, Field::new(VALUE, DataType::Binary, true)].into()
});

pub fn variant_type() -> DataType {
    DataType::Struct(FIELDS.clone())
}

pub fn is_variant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(fields) if *fields == *FIELDS)
}

/// Whether a type is `VARIANT`, or has one inside.
pub fn holds_variant(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => {
            is_variant(data_type) || fields.iter().any(|field| holds_variant(field.data_type()))
        }
        DataType::List(inner) | DataType::Map(inner, _) => holds_variant(inner.data_type()),
        _ => false,
    }
}

/// Whether a type is a struct as users know one.
pub fn is_plain_struct(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Struct(_)) && !is_variant(data_type)
}

/// The type of one in a file that lakesh writes, where both fields are required.
pub fn stored_type() -> DataType {
    DataType::Struct([METADATA, VALUE].map(|name| Arc::new(Field::new(name, DataType::Binary, false))).into())
}

/// Whether a struct has the fields of a variant in a file, shredded or not.
pub fn has_stored_shape(data_type: &DataType) -> bool {
    let DataType::Struct(fields) = data_type else { return false };
    fields.len() > 1
        && fields.find(METADATA).is_some_and(|(_, field)| field.data_type().is_binary())
        && fields.iter().all(|field| [METADATA, VALUE, TYPED_VALUE].contains(&field.name().as_str()))
}

/// The variants in an array that has [that shape](has_stored_shape).
pub fn from_stored(stored: &dyn Array) -> Result<ArrayRef> {
    // The crate panics on some malformed values.
    let unshred = AssertUnwindSafe(|| unshred_variant(&VariantArray::try_new(stored)?));
    let whole = catch_unwind(unshred).map_err(|_| damaged!("a shredded variant is malformed"))??;
    finish(&whole)
}

/// The variants that a builder holds.
pub fn built(builder: VariantArrayBuilder) -> Result<ArrayRef> {
    finish(&builder.build())
}

pub fn finish(whole: &VariantArray) -> Result<ArrayRef> {
    let parts = [whole.metadata_column(), whole.value_column()].map(|part| cast(part, &DataType::Binary));
    let parts = parts.into_iter().collect::<Result<_, _>>()?;
    Ok(Arc::new(StructArray::try_new(FIELDS.clone(), parts, whole.nulls().cloned())?))
}

/// The two fields of variants, with no NULL in either.
pub fn required_parts(variants: &StructArray) -> Vec<ArrayRef> {
    let filled = |part: &ArrayRef, blank: &[u8]| match part.null_count() {
        0 => part.clone(),
        _ => Arc::new(BinaryArray::from_iter_values(
            part.as_binary::<i32>().iter().map(|it| it.unwrap_or(blank)),
        )),
    };
    vec![filled(variants.column(0), EMPTY_VARIANT_METADATA_BYTES), filled(variants.column(1), NULL_VALUE)]
}

/// The value in a row that is not NULL. As in the format, one with no bytes is JSON's `null`.
pub fn value_at(variants: &StructArray, row: usize) -> Result<Variant<'_, '_>> {
    let [metadata, value] = [0, 1].map(|part| variants.column(part).as_binary::<i32>());
    if value.is_null(row) {
        return Ok(Variant::Null);
    }
    Variant::try_new(metadata.value(row), value.value(row))
        .map_err(|cause| damaged!("a variant is malformed ({cause})"))
}
