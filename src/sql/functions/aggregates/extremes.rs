//! `_least(value, n)` and `_greatest(value, n)`: the `n` most extreme values, in order. They hold no more than those.

use std::collections::BinaryHeap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::{Aggregate, constant};
use crate::error::bail;

pub static LEAST: Aggregate = Aggregate {
    name: "_least",
    result: list_of,
    state: list_of,
    accumulator: |args| Extremes::start(args, SortOptions::default().asc().nulls_last()),
    groups_accumulator: None,
};

pub static GREATEST: Aggregate = Aggregate {
    name: "_greatest",
    result: list_of,
    state: list_of,
    accumulator: |args| Extremes::start(args, SortOptions::default().desc().nulls_first()),
    groups_accumulator: None,
};

fn list_of(value_type: &DataType) -> DataType {
    DataType::new_list(value_type.clone(), true)
}

#[derive(Debug)]
struct Extremes {
    value_type: DataType,
    converter: RowConverter,
    wanted: usize,
    /// In Arrow's row format, where the most extreme has the least bytes. So the top is the next to go.
    kept: BinaryHeap<Box<[u8]>>,
    bytes: usize,
}

impl Extremes {
    fn start(args: &AccumulatorArgs, order: SortOptions) -> Result<Box<dyn Accumulator>> {
        let Some(&ScalarValue::Int64(Some(wanted @ 1..))) = constant(args, 1) else {
            bail!("the number of values to keep must be a constant, and at least 1")
        };
        let value_type = args.expr_fields[0].data_type().clone();
        let converter = RowConverter::new(vec![SortField::new_with_options(value_type.clone(), order)])?;
        Ok(Box::new(Self {
            value_type,
            converter,
            wanted: wanted as usize,
            kept: BinaryHeap::new(),
            bytes: 0,
        }))
    }
}

impl Accumulator for Extremes {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let nulls = values[0].logical_nulls();
        let rows = self.converter.convert_columns(&values[..1])?;
        for at in (0..rows.num_rows()).filter(|at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at))) {
            let value = rows.row(at).data();
            if self.kept.len() == self.wanted {
                if self.kept.peek().is_some_and(|last| **last <= *value) {
                    continue;
                }
                self.bytes -= self.kept.pop().map_or(0, |last| last.len());
            }
            self.bytes += value.len();
            self.kept.push(value.into());
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.kept.is_empty() {
            return ScalarValue::try_new_null(&list_of(&self.value_type));
        }
        let mut sorted: Vec<&[u8]> = self.kept.iter().map(AsRef::as_ref).collect();
        sorted.sort_unstable();
        let parser = self.converter.parser();
        let values = self.converter.convert_rows(sorted.into_iter().map(|value| parser.parse(value)))?;
        Ok(SingleRowListArrayBuilder::new(cast(&values[0], &self.value_type)?).build_list_scalar())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.converter.size() + self.kept.capacity() * size_of::<Box<[u8]>>() + self.bytes
    }
}
