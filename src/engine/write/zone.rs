//! Storing a value in a session that has a time zone. It is converted as `CAST` would convert it there.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};

use crate::error::Result;
use crate::time::{Instant, is_local_time, parse_times_in, timestamp_type};

const CLOCK_TIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// `values`, on their way into a column of type `wanted`, with the step done that depends on the zone.
/// If one of them does not convert they stay as they are, for the converter to report.
pub fn in_zone(values: &ArrayRef, wanted: &DataType, zone: Option<Tz>) -> Result<ArrayRef> {
    let Some(zone) = zone else { return Ok(values.clone()) };
    let moved = |step: &dyn Fn(Instant) -> Option<i64>| -> Result<TimestampMicrosecondArray> {
        let times = cast(values, &timestamp_type())?;
        Ok(times
            .as_primitive::<TimestampMicrosecondType>()
            .unary_opt(|micros| step(Instant::from_micros(micros))))
    };
    let converted = match (values.data_type(), wanted) {
        (text, DataType::Timestamp(_, Some(_))) if text.is_string() => parse_times_in(values, Some(zone))?,
        (DataType::Date32 | DataType::Timestamp(_, None), DataType::Timestamp(_, Some(_))) => {
            moved(&|time| Instant::from_local(time.to_utc()?.naive_utc(), zone).map(Instant::micros))?
                .with_data_type(timestamp_type())
        }
        (found @ DataType::Timestamp(_, Some(_)), DataType::Date32 | &CLOCK_TIME)
            if !is_local_time(found) =>
        {
            moved(&|time| {
                Some(time.to_utc()?.with_timezone(&zone).naive_local().and_utc().timestamp_micros())
            })?
        }
        _ => return Ok(values.clone()),
    };
    Ok(if converted.null_count() > values.null_count() { values.clone() } else { Arc::new(converted) })
}
