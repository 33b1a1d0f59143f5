//! The functions of times and intervals that the catalog's definitions are built on.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray, TimestampMicrosecondArray};
use arrow::datatypes::{IntervalMonthDayNano, IntervalMonthDayNanoType};
use chrono::{Datelike, Months, NaiveDateTime};

use super::kernels::micros_in;
use super::scalar::Kind::{Interval, Text, Time};
use super::scalar::{Arguments, Function};
use super::time::{format_with, parse_with};
use crate::error::{Result, bail, invalid};
use crate::time::{Instant, Pattern, timestamp_type};

pub const FUNCTIONS: &[Function] = &[
    Function { usage: "_age(later, earlier)", parameters: &[Time, Time], result: Interval, body: ages },
    Function {
        usage: "_time_bucket(width, time, origin)",
        parameters: &[Interval, Time, Time],
        result: Time,
        body: time_buckets,
    },
    Function {
        usage: "_strftime(time, pattern, zone)",
        parameters: &[Time, Text, Text],
        result: Text,
        body: |args| format_with(args, Pattern::strftime(args.text(1)?)?),
    },
    Function {
        usage: "_strptime(text, pattern, zone)",
        parameters: &[Text, Text, Text],
        result: Time,
        body: |args| parse_with(args, Some(Pattern::strptime(args.text(1)?)?)),
    },
];

fn on_clock(micros: i64) -> Option<NaiveDateTime> {
    Some(Instant::from_micros(micros).to_utc()?.naive_utc())
}

fn months_between(earlier: NaiveDateTime, later: NaiveDateTime) -> i32 {
    (later.year() - earlier.year()) * 12 + later.month() as i32 - earlier.month() as i32
}

fn ages(args: &Arguments) -> Result<ArrayRef> {
    let (ends, starts) = (args.times(0)?, args.times(1)?);
    let spans = ends.iter().zip(&starts).map(|(end, start)| {
        let (end, start) = (on_clock(end?)?, on_clock(start?)?);
        if start <= end { age(start, end) } else { age(end, start).map(|span| span.wrapping_neg()) }
    });
    Ok(Arc::new(spans.collect::<IntervalMonthDayNanoArray>()))
}

/// Subtracts field by field. As in PostgreSQL, a borrowed month has the days of the earlier time's month.
fn age(earlier: NaiveDateTime, later: NaiveDateTime) -> Option<IntervalMonthDayNano> {
    let mut months = months_between(earlier, later);
    let mut days = later.day() as i32 - earlier.day() as i32;
    let mut time = later.time() - earlier.time();
    if time < chrono::Duration::zero() {
        time += chrono::Duration::days(1);
        days -= 1;
    }
    if days < 0 {
        days += i32::from(earlier.num_days_in_month());
        months -= 1;
    }
    Some(IntervalMonthDayNano::new(months, days, time.num_nanoseconds()?))
}

fn time_buckets(args: &Arguments) -> Result<ArrayRef> {
    let widths = args.array(0)?;
    let (times, origins) = (args.times(1)?, args.times(2)?);
    let rows = widths.as_primitive::<IntervalMonthDayNanoType>().iter().zip(&times).zip(&origins);
    let starts = rows.map(|row| match row {
        ((Some(width), Some(time)), Some(origin)) => bucket_start(width, time, origin).map(Some),
        _ => Ok(None),
    });
    Ok(Arc::new(starts.collect::<Result<TimestampMicrosecondArray>>()?.with_data_type(timestamp_type())))
}

fn bucket_start(width: IntervalMonthDayNano, time: i64, origin: i64) -> Result<i64> {
    let start = match width {
        _ if micros_in(width) <= 0 => bail!("the width of a bucket must be positive"),
        IntervalMonthDayNano { months: 0, .. } => {
            time.checked_sub(origin).and_then(|since| time.checked_sub(since.rem_euclid(micros_in(width))))
        }
        IntervalMonthDayNano { months, days: 0, nanoseconds: 0 } => month_bucket_start(months, time, origin),
        _ => bail!("the width of a bucket is in months, or in days and less, but not in both"),
    };
    start.ok_or_else(|| invalid!("the result is outside the years 1 to 9999"))
}

/// Buckets start on the first of a month, whatever the day of `origin`.
fn month_bucket_start(months: i32, time: i64, origin: i64) -> Option<i64> {
    let time = on_clock(time)?;
    let months_into_bucket = months_between(on_clock(origin)?, time).rem_euclid(months);
    let start = time.date().with_day(1)?.checked_sub_months(Months::new(months_into_bucket as u32))?;
    Some(start.and_hms_opt(0, 0, 0)?.and_utc().timestamp_micros())
}
