//! `_counts(value)`: each different value with its count, in the order in which they first came.
//! `histogram`, `mode` and `entropy` are defined by it.

use std::sync::Arc;

use ahash::AHashMap;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Int64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::Aggregate;

pub static COUNTS: Aggregate = Aggregate {
    name: "_counts",
    result: list_of_entries,
    state: list_of_entries,
    accumulator: |args| {
        let value_type = args.expr_fields[0].data_type().clone();
        let converter = RowConverter::new(vec![SortField::new(value_type.clone())])?;
        Ok(Box::new(Counts {
            value_type,
            converter,
            positions: AHashMap::new(),
            counts: Vec::new(),
            bytes: 0,
        }))
    },
    groups_accumulator: None,
};

fn entry_fields(value_type: &DataType) -> Fields {
    vec![Field::new("value", value_type.clone(), true), Field::new("count", DataType::Int64, true)].into()
}

fn list_of_entries(value_type: &DataType) -> DataType {
    DataType::new_list(DataType::Struct(entry_fields(value_type)), true)
}

#[derive(Debug)]
struct Counts {
    value_type: DataType,
    converter: RowConverter,
    /// Where in `counts` each value is, by its bytes in Arrow's row format.
    positions: AHashMap<Box<[u8]>, usize>,
    counts: Vec<i64>,
    bytes: usize,
}

impl Counts {
    fn add(&mut self, values: &ArrayRef, count_of: impl Fn(usize) -> i64) -> Result<()> {
        let nulls = values.logical_nulls();
        let rows = self.converter.convert_columns(std::slice::from_ref(values))?;
        for at in (0..values.len()).filter(|at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at))) {
            let value = rows.row(at).data();
            if let Some(position) = self.positions.get(value) {
                self.counts[*position] += count_of(at);
            } else {
                self.positions.insert(value.into(), self.counts.len());
                self.counts.push(count_of(at));
                self.bytes += value.len();
            }
        }
        Ok(())
    }
}

impl Accumulator for Counts {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], |_| 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for entries in states[0].as_list::<i32>().iter().flatten() {
            let counts = entries.as_struct().column(1).as_primitive::<Int64Type>();
            self.add(entries.as_struct().column(0), |at| counts.value(at))?;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.counts.is_empty() {
            return ScalarValue::try_new_null(&list_of_entries(&self.value_type));
        }
        let mut values: Vec<&[u8]> = vec![&[]; self.counts.len()];
        self.positions.iter().for_each(|(value, position)| values[*position] = value);
        let parser = self.converter.parser();
        let values = self.converter.convert_rows(values.into_iter().map(|value| parser.parse(value)))?;
        let columns =
            vec![cast(&values[0], &self.value_type)?, Arc::new(Int64Array::from(self.counts.clone()))];
        let entries = StructArray::try_new(entry_fields(&self.value_type), columns, None)?;
        Ok(SingleRowListArrayBuilder::new(Arc::new(entries)).build_list_scalar())
    }

    fn size(&self) -> usize {
        let slots = self.positions.capacity() * size_of::<(Box<[u8]>, usize)>();
        size_of::<Self>()
            + self.converter.size()
            + slots
            + self.counts.capacity() * size_of::<i64>()
            + self.bytes
    }
}
