//! Refuses a value that is too large before it is made.
//!
//! A few functions make a value of any size from small arguments, and nothing can spill one value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use crate::memory::ValueLimits;

/// How a function's arguments tell the size of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Growth {
    /// The first argument, as many times as the second says.
    Repeats,
    /// As many units of this many bytes as the second argument says.
    Fills(u128),
    /// From a start to a stop, by a step.
    Counts,
    /// The first argument, with the third wherever the second is.
    Replaces,
}

const GROWING: &[(&str, Growth)] = &[
    ("repeat", Growth::Repeats),
    ("array_repeat", Growth::Repeats),
    ("lpad", Growth::Fills(1)),
    ("rpad", Growth::Fills(1)),
    ("array_resize", Growth::Fills(8)),
    ("replace", Growth::Replaces),
    ("range", Growth::Counts),
    ("generate_series", Growth::Counts),
];

pub fn register(state: &mut SessionState, memory_limit: usize) -> Result<()> {
    for (name, growth) in GROWING {
        let sized = SizeChecked {
            function: state.udf(name)?,
            growth: *growth,
            limits: ValueLimits::under(memory_limit),
        };
        state.register_udf(Arc::new(ScalarUDF::new_from_impl(sized)))?;
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SizeChecked {
    function: Arc<ScalarUDF>,
    growth: Growth,
    limits: ValueLimits,
}

impl SizeChecked {
    /// About how many bytes each row's result takes.
    fn sizes(&self, args: &[ArrayRef]) -> Result<Vec<u128>> {
        Ok(match (self.growth, args) {
            (Growth::Repeats, [value, count, ..]) => {
                bytes_of(value)?.into_iter().zip(counts(count)?).map(|(bytes, count)| bytes * count).collect()
            }
            (Growth::Fills(unit), [_, count, ..]) => {
                counts(count)?.into_iter().map(|count| unit * count).collect()
            }
            (Growth::Counts, [_, ..]) => series_sizes(args)?,
            (Growth::Replaces, [text, from, to]) => replaced_sizes(text, from, to)?,
            _ => Vec::new(),
        })
    }

    fn check(&self, call: &ScalarFunctionArgs) -> Result<()> {
        let args = ColumnarValue::values_to_arrays(&call.args)?;
        let sizes = self.sizes(&args)?;
        let largest = sizes.iter().copied().max().unwrap_or(0);
        self.limits.check_value(self.name(), largest)?;
        // Constant arguments give one value, which is then copied to every row.
        let total = if sizes.len() == 1 { largest * call.number_rows as u128 } else { sizes.iter().sum() };
        Ok(self.limits.check_batch(self.name(), total, call.number_rows)?)
    }
}

fn series_sizes(args: &[ArrayRef]) -> Result<Vec<u128>> {
    let columns = args.iter().map(numbers).collect::<Result<Vec<_>>>()?;
    let size = |row: usize| {
        let bounds: Option<Vec<i128>> = columns.iter().map(|column| column[row]).collect();
        let count = match bounds.as_deref() {
            Some([stop]) => *stop,
            Some([start, stop]) => stop - start,
            Some([start, stop, step]) => (stop - start).checked_div(*step).unwrap_or(0),
            _ => 0,
        };
        8 * count.max(0) as u128
    };
    Ok((0..args[0].len()).map(size).collect())
}

fn replaced_sizes(text: &ArrayRef, from: &ArrayRef, to: &ArrayRef) -> Result<Vec<u128>> {
    let [text, from, to] = [text, from, to].map(|array| cast(array, &DataType::Utf8View));
    let (text, from, to) = (text?, from?, to?);
    let rows = text.as_string_view().iter().zip(from.as_string_view()).zip(to.as_string_view());
    let size = |row: ((Option<&str>, Option<&str>), Option<&str>)| match row {
        ((Some(text), Some(from)), Some(to)) if !from.is_empty() && to.len() > from.len() => {
            text.len() + text.matches(from).count() * (to.len() - from.len())
        }
        _ => 0,
    };
    Ok(rows.map(|row| size(row) as u128).collect())
}

/// NULL and negative numbers count as 0.
fn counts(array: &ArrayRef) -> Result<Vec<u128>> {
    Ok(numbers(array)?.into_iter().map(|count| count.unwrap_or(0).max(0) as u128).collect())
}

/// Whole numbers as they are, and times and intervals in nanoseconds.
fn numbers(array: &ArrayRef) -> Result<Vec<Option<i128>>> {
    const DAY: i128 = 86_400_000_000_000;
    if array.data_type().is_integer() {
        let array = cast(array, &DataType::Int64)?;
        return Ok(array.as_primitive::<Int64Type>().iter().map(|number| number.map(i128::from)).collect());
    }
    let number = |row| {
        Ok(match ScalarValue::try_from_array(array, row)? {
            ScalarValue::Date32(days) => days.map(|days| i128::from(days) * DAY),
            ScalarValue::TimestampMicrosecond(micros, _) => micros.map(|micros| i128::from(micros) * 1000),
            ScalarValue::TimestampNanosecond(nanos, _) => nanos.map(i128::from),
            ScalarValue::IntervalMonthDayNano(step) => step.map(|it| {
                (i128::from(it.months) * 30 + i128::from(it.days)) * DAY + i128::from(it.nanoseconds)
            }),
            _ => None,
        })
    };
    (0..array.len()).map(number).collect()
}

/// The length of each text. Any other value is taken to be of the column's average size.
fn bytes_of(array: &ArrayRef) -> Result<Vec<u128>> {
    if array.data_type().is_string() {
        return counts(&arrow::compute::kernels::length::length(array)?);
    }
    let average = array.to_data().get_slice_memory_size()?.div_ceil(array.len().max(1));
    Ok(vec![average.max(1) as u128; array.len()])
}

impl ScalarUDFImpl for SizeChecked {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.function.return_field_from_args(args)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.function.documentation()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.check(&call)?;
        self.function.invoke_with_args(call)
    }
}
