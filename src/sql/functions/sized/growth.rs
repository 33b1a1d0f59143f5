//! Works out the size of a function's result from its arguments.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::compute::cast;
use arrow::compute::kernels::length::length;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use regex::Regex;

use crate::memory::own_bytes;

/// How a function's arguments tell the size of its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Growth {
    /// The first argument, as many times as the second says.
    Repeats,
    /// As many units of this many bytes as the second argument says.
    Fills(u128),
    /// From a start to a stop, by a step.
    Counts,
    /// The first argument, with the third wherever the second is.
    Replaces,
    /// The same, where the second is a regular expression.
    ReplacesMatches,
    /// All the arguments, one after another.
    Concatenates,
    /// The same, with the first between each two of the others.
    SeparatesArguments,
    /// The second argument, once for each element of the first.
    SeparatesElements,
}

impl Growth {
    /// About how many bytes each row's result takes.
    pub fn sizes(self, args: &[ArrayRef]) -> Result<Vec<u128>> {
        Ok(match (self, args) {
            (Growth::Repeats, [value, count, ..]) => {
                bytes_of(value)?.into_iter().zip(counts(count)?).map(|(bytes, count)| bytes * count).collect()
            }
            (Growth::Fills(unit), [_, count, ..]) => {
                counts(count)?.into_iter().map(|count| unit * count).collect()
            }
            (Growth::Counts, [_, ..]) => series_sizes(args)?,
            (Growth::Replaces, [text, from, to]) => replaced_sizes(text, from, to)?,
            (Growth::ReplacesMatches, [text, pattern, to, flags @ ..]) => {
                rewritten_sizes(text, pattern, to, flags.first())?
            }
            (Growth::Concatenates, _) => concatenated_sizes(args.iter())?,
            (Growth::SeparatesArguments, [separator, values @ ..]) => {
                concatenated_sizes(values.iter().flat_map(|value| [separator, value]).skip(1))?
            }
            (Growth::SeparatesElements, [list, separator, ..]) => {
                let elements = element_counts(list);
                elements.into_iter().zip(bytes_of(separator)?).map(|(count, bytes)| count * bytes).collect()
            }
            _ => Vec::new(),
        })
    }

    /// The most bytes that all the results can take together, where that is quicker to tell than each one's size.
    pub fn total_bound(self, call: &ScalarFunctionArgs) -> Option<usize> {
        let bytes = |arg: &ColumnarValue| match arg {
            ColumnarValue::Array(array) => own_bytes(array),
            ColumnarValue::Scalar(value) => value.size().saturating_mul(call.number_rows),
        };
        match (self, call.args.as_slice()) {
            (Growth::Concatenates, args) => args.iter().map(bytes).reduce(usize::saturating_add),
            (Growth::SeparatesArguments, [separator, values @ ..]) => {
                values.iter().flat_map(|value| [separator, value]).map(bytes).reduce(usize::saturating_add)
            }
            (Growth::Replaces | Growth::ReplacesMatches, [text, _, ColumnarValue::Scalar(to), ..]) => {
                Some(bytes(text).saturating_mul(to.try_as_str().flatten().map_or(0, str::len)))
            }
            _ => None,
        }
    }
}

fn concatenated_sizes<'a>(parts: impl Iterator<Item = &'a ArrayRef>) -> Result<Vec<u128>> {
    let parts = parts.map(bytes_of).collect::<Result<Vec<_>>>()?;
    let add = |a: Vec<u128>, b: Vec<u128>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
    Ok(parts.into_iter().reduce(add).unwrap_or_default())
}

/// The number of elements in each list. Of a list of lists, the innermost are counted.
fn element_counts(lists: &ArrayRef) -> Vec<u128> {
    let Some(lists) = lists.as_list_opt::<i32>() else { return Vec::new() };
    if !lists.value_type().is_list() {
        return lists.offsets().lengths().map(|count| count as u128).collect();
    }
    lists.iter().map(|list| list.map_or(0, |inner| element_counts(&inner).into_iter().sum())).collect()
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
    let (text, from, to) = (texts(text)?, texts(from)?, texts(to)?);
    let rows = text.iter().zip(&from).zip(&to);
    let size = |row: ((Option<&str>, Option<&str>), Option<&str>)| match row {
        ((Some(text), Some(from)), Some(to)) if !from.is_empty() && to.len() > from.len() => {
            text.len() + text.matches(from).count() * (to.len() - from.len())
        }
        _ => 0,
    };
    Ok(rows.map(|row| size(row) as u128).collect())
}

/// A pattern that is wrong counts as 0, and is left for the function to refuse.
fn rewritten_sizes(
    text: &ArrayRef,
    pattern: &ArrayRef,
    to: &ArrayRef,
    flags: Option<&ArrayRef>,
) -> Result<Vec<u128>> {
    let (text, pattern, to) = (texts(text)?, texts(pattern)?, texts(to)?);
    let flags = flags.map(texts).transpose()?;
    let mut compiled = HashMap::new();
    let mut size = |row: usize| {
        let flags = flags.as_ref().map_or("", |flags| flags.value(row));
        let compile = || match flags.replace('g', "").as_str() {
            "" => Regex::new(pattern.value(row)).ok(),
            others => Regex::new(&format!("(?{others}){}", pattern.value(row))).ok(),
        };
        let regex = compiled.entry((pattern.value(row), flags)).or_insert_with(compile).as_ref()?;
        let matches = regex.find_iter(text.value(row)).take(if flags.contains('g') { usize::MAX } else { 1 });
        // `\1` and `$1` stand for a group, which is no longer than the match.
        let groups = to.value(row).matches(['\\', '$']).count();
        let replace = |size: u128, matched: usize| {
            size + (to.value(row).len() + groups * matched) as u128 - matched as u128
        };
        Some(matches.map(|found| found.len()).fold(text.value(row).len() as u128, replace))
    };
    Ok((0..text.len()).map(|row| size(row).unwrap_or(0)).collect())
}

fn texts(array: &ArrayRef) -> Result<StringViewArray> {
    Ok(cast(array, &DataType::Utf8View)?.as_string_view().clone())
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
    if array.data_type().is_string() || array.data_type().is_binary() {
        return counts(&length(array)?);
    }
    let average = array.to_data().get_slice_memory_size()?.div_ceil(array.len().max(1));
    Ok(vec![average.max(1) as u128; array.len()])
}
