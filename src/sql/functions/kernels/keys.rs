//! Inner functions that turn values into bytes which sort as the values should, and back.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::compute::{SortOptions, filter, is_not_null, is_null, nullif, take};
use arrow::datatypes::DataType;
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
    body: |args| {
        let keys = args.array(0)?;
        let converter = converter(&arrays_from(args, 1)?)?;
        let present = filter(&keys, &is_not_null(&keys)?)?;
        let values = converter.convert_rows(&converter.from_binary(present.as_binary().clone()))?;
        // Puts the NULLs back between the values.
        let mut positions = 0..;
        let picks: UInt32Array =
            (0..keys.len()).map(|row| if keys.is_valid(row) { positions.next() } else { None }).collect();
        Ok(take(&values[values.len() - 1], &picks, None)?)
    },
};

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
