//! Inner functions that let `array_agg` collect plain bytes, whatever its values and its `ORDER BY`.
//!
//! An entry has three parts: the row's sort keys, its value, and the length of the first part.
//! The first two are in Arrow's row format, where bytes sort as the values do.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryBuilder, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field};
use arrow::row::{RowConverter, Rows, SortField};

use super::Kernel;
use crate::error::Result;
use crate::sql::functions::scalar::Arguments;

const LENGTH_BYTES: usize = size_of::<u32>();

/// `(value, key, is_descending, has_nulls_first, …)`, with the last three for each key.
pub static ENTRY: Kernel = Kernel {
    name: "entry",
    result: |_| DataType::LargeBinary,
    body: |args| {
        let value = args.array(0)?;
        let values = converter(value.data_type())?.convert_columns(&[value])?;
        let keys = sort_keys(args)?;
        let mut entries = LargeBinaryBuilder::new();
        let mut entry = Vec::new();
        for (row, value) in values.iter().enumerate() {
            let key = keys.as_ref().map_or(&[][..], |keys| keys.row(row).data());
            entry.clear();
            entry.extend_from_slice(key);
            entry.extend_from_slice(value.data());
            entry.extend_from_slice(&(key.len() as u32).to_le_bytes());
            entries.append_value(&entry);
        }
        Ok(Arc::new(entries.finish()))
    },
};

/// `(entries, NULL)`: the values in an array of [`ENTRY`]s, by their keys. The NULL has the type of the values.
pub static VALUES_IN_ORDER: Kernel = Kernel {
    name: "values_in_order",
    result: |types| DataType::new_list(types[1].clone(), true),
    body: |args| {
        let lists = args.array(0)?;
        let lists = lists.as_list::<i32>();
        let entries = lists.values().as_binary::<i64>();
        let element = Field::new_list_field(args.array(1)?.data_type().clone(), true);
        let converter = converter(element.data_type())?;
        let parser = converter.parser();

        let mut parts = Vec::new();
        let mut lengths = Vec::new();
        for (row, bounds) in lists.offsets().windows(2).enumerate() {
            let start = parts.len();
            if lists.is_valid(row) {
                parts.extend((bounds[0]..bounds[1]).map(|at| key_and_value(entries.value(at as usize))));
            }
            parts[start..].sort_by_key(|(key, _)| *key);
            lengths.push(parts.len() - start);
        }
        let values = converter.convert_rows(parts.into_iter().map(|(_, value)| parser.parse(value)))?;
        // The row format forgets that a column had a dictionary.
        let values = cast(&values[0], element.data_type())?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(Arc::new(ListArray::try_new(element.into(), offsets, values, lists.nulls().cloned())?))
    },
};

/// `None` if there are no keys, or no rows.
fn sort_keys(args: &Arguments) -> Result<Option<Rows>> {
    if args.count() == 1 || args.rows() == 0 {
        return Ok(None);
    }
    let mut keys: Vec<ArrayRef> = Vec::new();
    let mut fields = Vec::new();
    for at in (1..args.count()).step_by(3) {
        let key = args.array(at)?;
        let descending = args.array(at + 1)?.as_boolean().value(0);
        let nulls_first = args.array(at + 2)?.as_boolean().value(0);
        fields.push(SortField::new_with_options(
            key.data_type().clone(),
            SortOptions { descending, nulls_first },
        ));
        keys.push(key);
    }
    Ok(Some(RowConverter::new(fields)?.convert_columns(&keys)?))
}

fn key_and_value(entry: &[u8]) -> (&[u8], &[u8]) {
    let (parts, length) = entry.split_last_chunk::<LENGTH_BYTES>().unwrap_or((&[], &[0; LENGTH_BYTES]));
    parts.split_at(u32::from_le_bytes(*length) as usize)
}

fn converter(value_type: &DataType) -> Result<RowConverter> {
    Ok(RowConverter::new(vec![SortField::new(value_type.clone())])?)
}
