//! Whole numbers, dates and times, all seen as `i64`.

use arrow::array::{Array, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Date32Type, Int8Type, Int16Type, Int32Type, Int64Type};
use datafusion::common::ScalarValue;

use crate::cpu::vectorized;

pub fn is_integer_like(data_type: &DataType) -> bool {
    data_type.is_signed_integer() || matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
}

/// `None` unless the type [`is_integer_like`]. The value under a NULL can be anything.
pub fn integers(array: &dyn Array) -> Option<ScalarBuffer<i64>> {
    fn widened<T: Copy + Into<i64>>(values: &[T]) -> ScalarBuffer<i64> {
        values.iter().map(|value| (*value).into()).collect::<Vec<i64>>().into()
    }
    Some(match array.data_type() {
        DataType::Int8 => widened(array.as_primitive::<Int8Type>().values()),
        DataType::Int16 => widened(array.as_primitive::<Int16Type>().values()),
        DataType::Int32 => widened(array.as_primitive::<Int32Type>().values()),
        DataType::Date32 => widened(array.as_primitive::<Date32Type>().values()),
        DataType::Int64 => array.as_primitive::<Int64Type>().values().clone(),
        DataType::Timestamp(..) => {
            let data = array.to_data();
            ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
        }
        _ => return None,
    })
}

pub fn integer(value: &ScalarValue) -> Option<i64> {
    integers(&value.to_array().ok()?).filter(|_| !value.is_null()).map(|values| values[0])
}

/// The least and the greatest of the values that are not NULL. `values` are the [`integers`] of `array`.
pub fn extremes(array: &dyn Array, values: &[i64]) -> Option<(i64, i64)> {
    let widen = |(least, greatest): (i64, i64), value: i64| (least.min(value), greatest.max(value));
    let none = (i64::MAX, i64::MIN);
    let (least, greatest) = match array.nulls() {
        Some(nulls) => nulls.valid_indices().map(|row| values[row]).fold(none, widen),
        None => vectorized(
            #[inline(always)]
            || values.iter().copied().fold(none, widen),
        ),
    };
    (least <= greatest).then_some((least, greatest))
}
