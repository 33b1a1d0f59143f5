//! A `sum` that fails on integer overflow, where DataFusion's wraps.
//!
//! Integers are added in 128 bits and only the total is checked, so the outcome does not depend on
//! the order of the rows or on how they were shared among threads. Other types go to DataFusion.

use std::sync::Arc;

use ahash::AHashMap;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type,
};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
    Volatility,
};

use crate::cpu::vectorized;
use crate::sql::functions::checked::overflow;
use crate::sql::functions::windows::sliding::FloatSum;

/// The type of a total on its way between threads.
const WIDE: DataType = DataType::Decimal128(38, 0);

pub fn udaf() -> AggregateUDF {
    AggregateUDF::new_from_impl(CheckedSum(Sum::new()))
}

/// The two steps of a sum of `BIGINT`s: one whose result cannot overflow, and one that adds up such
/// results, or counts, and checks the total.
pub fn in_two_steps() -> (AggregateUDF, AggregateUDF) {
    let step = |result| {
        AggregateUDF::new_from_impl(Step { result, signature: Signature::any(1, Volatility::Immutable) })
    };
    (step(WIDE), step(DataType::Int64))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Step {
    result: DataType,
    signature: Signature,
}

impl AggregateUDFImpl for Step {
    fn name(&self) -> &str {
        "sum"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "sum"), WIDE, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Total { result: self.result.clone(), sum: 0, count: 0, copies: None }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals { result: self.result.clone(), sums: Vec::new() }))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedSum(Sum);

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if !args.return_type().is_integer() {
            return self.0.state_fields(args);
        }
        let state = if args.is_distinct { DataType::new_list(WIDE, true) } else { WIDE };
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "sum"), state, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if !args.return_type().is_integer() {
            return self.0.accumulator(args);
        }
        let copies = args.is_distinct.then(AHashMap::new);
        Ok(Box::new(Total { result: args.return_type().clone(), sum: 0, count: 0, copies }))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.return_type().is_integer() {
            self.accumulator(args)
        } else if args.return_type().is_floating() && !args.is_distinct {
            Ok(Box::<FloatSum>::default())
        } else {
            self.0.create_sliding_accumulator(args)
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if !args.return_type().is_integer() {
            return self.0.create_groups_accumulator(args);
        }
        Ok(Box::new(Totals { result: args.return_type().clone(), sums: Vec::new() }))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.0.order_sensitivity()
    }
}

/// Visits the row and value of each input or partial total that is not NULL and passes `filter`.
fn each_value(array: &dyn Array, filter: Option<&BooleanArray>, visit: impl FnMut(usize, i128)) {
    fn each<T: Copy + Into<i128>>(
        values: &[T],
        wanted: Option<NullBuffer>,
        mut visit: impl FnMut(usize, i128),
    ) {
        match wanted.filter(|wanted| wanted.null_count() > 0) {
            Some(wanted) => wanted.valid_indices().for_each(|row| visit(row, values[row].into())),
            None => values.iter().enumerate().for_each(|(row, value)| visit(row, (*value).into())),
        }
    }
    let passing = filter.and_then(|it| NullBuffer::union(Some(&it.values().clone().into()), it.nulls()));
    let wanted = NullBuffer::union(array.nulls(), passing.as_ref());
    match array.data_type() {
        DataType::Int64 => each(array.as_primitive::<Int64Type>().values(), wanted, visit),
        DataType::UInt64 => each(array.as_primitive::<UInt64Type>().values(), wanted, visit),
        _ => each(array.as_primitive::<Decimal128Type>().values(), wanted, visit),
    }
}

/// Adds the upper and the lower halves of the numbers apart, in 64 bits, which vector instructions can do.
fn total_of(numbers: &[i64]) -> i128 {
    let halves =
        |(upper, lower): (i64, i64), number: &i64| (upper + (number >> 32), lower + (number & 0xFFFF_FFFF));
    let of_chunk = |chunk: &[i64]| {
        let (upper, lower) = vectorized(
            #[inline(always)]
            || chunk.iter().fold((0, 0), halves),
        );
        (i128::from(upper) << 32) + i128::from(lower)
    };
    numbers.chunks(1 << 30).map(of_chunk).sum()
}

fn wide(sums: impl IntoIterator<Item = Option<i128>>) -> ArrayRef {
    Arc::new(sums.into_iter().collect::<Decimal128Array>().with_data_type(WIDE))
}

fn narrow(sums: impl IntoIterator<Item = Option<i128>>, result: &DataType) -> Result<ArrayRef> {
    fn to<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(
        sums: impl Iterator<Item = Option<i128>>,
    ) -> Result<ArrayRef> {
        let fit =
            |sum| T::Native::try_from(sum).map_err(|_| overflow(&format!("the sum {sum}"), &T::DATA_TYPE));
        Ok(Arc::new(sums.map(|sum| sum.map(fit).transpose()).collect::<Result<PrimitiveArray<T>, _>>()?))
    }
    match result {
        DataType::Decimal128(..) => Ok(wide(sums)),
        DataType::UInt64 => to::<UInt64Type>(sums.into_iter()),
        _ => to::<Int64Type>(sums.into_iter()),
    }
}

/// The sum of one group, or of a window's frame.
#[derive(Debug)]
struct Total {
    result: DataType,
    sum: i128,
    count: i64,
    /// For `DISTINCT`, how often each value is present.
    copies: Option<AHashMap<i128, u64>>,
}

impl Total {
    fn value(&self) -> Option<i128> {
        (self.count > 0).then_some(self.sum)
    }

    fn add(&mut self, values: &dyn Array) {
        let (mut sum, mut count) = (self.sum, self.count);
        match &mut self.copies {
            None if let Some(numbers) = values.as_primitive_opt::<Int64Type>()
                && numbers.null_count() == 0 =>
            {
                sum += total_of(numbers.values());
                count += numbers.len() as i64;
            }
            None => each_value(values, None, |_, value| (sum, count) = (sum + value, count + 1)),
            Some(copies) => each_value(values, None, |_, value| {
                let present = copies.entry(value).or_default();
                *present += 1;
                if *present == 1 {
                    (sum, count) = (sum + value, count + 1);
                }
            }),
        }
        (self.sum, self.count) = (sum, count);
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0]);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match states[0].as_list_opt::<i32>() {
            Some(lists) => lists.iter().flatten().for_each(|values| self.add(&values)),
            None => self.add(&states[0]),
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        each_value(&values[0], None, |_, value| {
            if let Some(copies) = &mut self.copies
                && let Some(present @ 2..) = copies.remove(&value)
            {
                copies.insert(value, present - 1);
            } else {
                (self.sum, self.count) = (self.sum - value, self.count - 1);
            }
        });
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![match &self.copies {
            Some(copies) => {
                SingleRowListArrayBuilder::new(wide(copies.keys().copied().map(Some))).build_list_scalar()
            }
            None => ScalarValue::Decimal128(self.value(), 38, 0),
        }])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&narrow([self.value()], &self.result)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.copies.as_ref().map_or(0, |it| it.capacity() * size_of::<(i128, u64)>())
    }
}

/// The sums of all groups.
struct Totals {
    result: DataType,
    sums: Vec<i128>,
}

impl Totals {
    /// The sum of no values. No real one comes near it.
    const EMPTY: i128 = i128::MIN;

    fn take(&mut self, emit_to: EmitTo) -> impl Iterator<Item = Option<i128>> + use<> {
        emit_to.take_needed(&mut self.sums).into_iter().map(|sum| (sum != Self::EMPTY).then_some(sum))
    }
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.resize(group_count, Self::EMPTY);
        let sums = self.sums.as_mut_slice();
        each_value(&values[0], filter, |row, value| {
            let sum = &mut sums[groups[row]];
            *sum = if *sum == Self::EMPTY { value } else { *sum + value };
        });
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut sums = vec![None; values[0].len()];
        each_value(&values[0], filter, |row, value| sums[row] = Some(value));
        Ok(vec![wide(sums)])
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![wide(self.take(emit_to))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        narrow(self.take(emit_to), &self.result)
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>()
    }
}
