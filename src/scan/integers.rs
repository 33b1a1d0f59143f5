//! Whole numbers, dates and times, all seen as `i64`.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{DataType, Date32Type, Int8Type, Int16Type, Int32Type, Int64Type};
use datafusion::common::ScalarValue;

use crate::cpu::min_max;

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

/// The least and the greatest of the [`integers`] in some arrays, less their NULLs.
pub fn extremes(arrays: &[ArrayRef]) -> Option<(i64, i64)> {
    let of_each = arrays.iter().filter_map(|array| min_max(&integers(array)?, array.nulls()));
    of_each.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}
