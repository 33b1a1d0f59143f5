//! Durations as a person reads them, such as `2 days 05:10:00`. The spelling is PostgreSQL's and DuckDB's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Field, Fields, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};

use crate::error::Result;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// The batch with text in place of each duration and interval, also inside lists and structs.
pub fn with_readable_durations(batch: &RecordBatch) -> Result<RecordBatch> {
    if batch.num_columns() == 0 {
        return Ok(batch.clone());
    }
    let rows: ArrayRef = Arc::new(StructArray::from(batch.clone()));
    Ok(readable(&rows)?.as_struct().into())
}

fn readable(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Duration(unit) => {
            let nanos_per_unit = match unit {
                TimeUnit::Second => NANOS_PER_SECOND,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1000,
                TimeUnit::Nanosecond => 1,
            };
            let counts = cast(array, &DataType::Int64)?;
            let texts = counts.as_primitive::<Int64Type>().iter().map(|count| {
                let nanos = i128::from(count?) * nanos_per_unit;
                Some(spell(0, nanos / NANOS_PER_DAY, nanos % NANOS_PER_DAY))
            });
            Arc::new(StringArray::from_iter(texts))
        }
        DataType::Interval(_) => {
            let intervals = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let texts = intervals.as_primitive::<IntervalMonthDayNanoType>().iter().map(|interval| {
                interval.map(|it| spell(it.months.into(), it.days.into(), it.nanoseconds.into()))
            });
            Arc::new(StringArray::from_iter(texts))
        }
        DataType::List(_) => {
            let (element, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = readable(&values)?;
            Arc::new(ListArray::try_new(Arc::new(retyped(&element, &values)), offsets, values, nulls)?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(readable).collect::<Result<Vec<_>>>()?;
            let fields: Fields =
                fields.iter().zip(&columns).map(|(field, values)| retyped(field, values)).collect();
            Arc::new(StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), array.len())?)
        }
        _ => array.clone(),
    })
}

fn retyped(field: &Field, values: &ArrayRef) -> Field {
    Field::new(field.name(), values.data_type().clone(), true)
}

/// Each part has its own sign, and one that is zero is left out.
fn spell(months: i128, days: i128, nanos: i128) -> String {
    let mut parts = Vec::new();
    for (count, unit) in [(months / 12, "year"), (months % 12, "month"), (days, "day")] {
        if count != 0 {
            parts.push(format!("{count} {unit}{}", if count.abs() == 1 { "" } else { "s" }));
        }
    }
    if nanos != 0 || parts.is_empty() {
        let sign = if nanos < 0 { "-" } else { "" };
        let seconds = nanos.abs() / NANOS_PER_SECOND;
        let fraction = format!(".{:09}", nanos.abs() % NANOS_PER_SECOND);
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        parts.push(format!(
            "{sign}{:02}:{:02}:{:02}{fraction}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    parts.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parts_that_are_there_are_spelt() {
        assert_eq!(spell(0, 0, 0), "00:00:00");
        assert_eq!(spell(0, 1, 0), "1 day");
        assert_eq!(spell(14, 3, 1_500_000_000), "1 year 2 months 3 days 00:00:01.5");
        assert_eq!(spell(0, -2, -18_600 * NANOS_PER_SECOND), "-2 days -05:10:00");
        assert_eq!(spell(0, 0, 36 * 3600 * NANOS_PER_SECOND + 1000), "36:00:00.000001");
    }
}
