//! Inner functions that turn values into bytes which sort as the values should, and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, cast, is_null, nullif, take};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, SortField};

use super::Kernel;
use crate::error::Result;
use crate::sql::functions::scalar::Arguments;

/// `(value, …)`: sorts by each value in turn, with any NULL inside one as the greatest. It is NULL
/// if the first is.
pub static SORT_KEY: Kernel = Kernel {
    name: "sort_key",
    result: |_| DataType::Binary,
    body: |args| {
        let values = arrays_from(args, 0)?;
        let keys = converter(&values)?.convert_columns(&values)?.try_into_binary()?;
        Ok(nullif(&keys, &is_null(&values[0])?)?)
    },
};

/// `(key, NULL, …)`: the last value in a [`SORT_KEY`]. The NULLs have the types of its values.
pub static VALUE_OF_SORT_KEY: Kernel = Kernel {
    name: "value_of_sort_key",
    result: |types| types[types.len() - 1].clone(),
    body: |args| last_values(&args.array(0)?, &arrays_from(args, 1)?),
};

/// `(keys, NULL)`: the value in each of an array of [`SORT_KEY`]s. The NULL has the type of the values.
pub static VALUES_OF_SORT_KEYS: Kernel = Kernel {
    name: "values_of_sort_keys",
    result: |types| DataType::new_list(types[1].clone(), true),
    body: |args| {
        let (lists, typed_null) = (args.array(0)?, args.array(1)?);
        let lists = lists.as_list::<i32>();
        // A slice of an array of lists still has the elements of all the others.
        let (start, end) = (lists.offsets()[0], lists.offsets()[lists.len()]);
        let keys = lists.values().slice(start as usize, (end - start) as usize);
        let element = Field::new_list_field(typed_null.data_type().clone(), true);
        let values = cast(&last_values(&keys, &[typed_null])?, element.data_type())?;
        let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
        Ok(Arc::new(ListArray::try_new(element.into(), offsets, values, lists.nulls().cloned())?))
    },
};

/// `typed_nulls` has an array of the type of each value in a key.
fn last_values(keys: &ArrayRef, typed_nulls: &[ArrayRef]) -> Result<ArrayRef> {
    let converter = converter(typed_nulls)?;
    let parser = converter.parser();
    let keys = cast(keys, &DataType::BinaryView)?;
    let values =
        converter.convert_rows(keys.as_binary_view().iter().flatten().map(|key| parser.parse(key)))?;
    // Puts the NULLs back between the values.
    let mut positions = 0..;
    let picks: UInt32Array =
        (0..keys.len()).map(|row| if keys.is_valid(row) { positions.next() } else { None }).collect();
    Ok(take(&values[values.len() - 1], &picks, None)?)
}

pub fn has_sort_key(data_type: &DataType) -> bool {
    RowConverter::supports_fields(&[SortField::new(data_type.clone())])
}

fn arrays_from(args: &Arguments, first: usize) -> Result<Vec<ArrayRef>> {
    (first..args.count()).map(|at| args.array(at)).collect()
}

fn converter(values: &[ArrayRef]) -> Result<RowConverter> {
    let order = SortOptions::default().asc().nulls_last();
    let field = |value: &ArrayRef| SortField::new_with_options(value.data_type().clone(), order);
    Ok(RowConverter::new(values.iter().map(field).collect())?)
}
