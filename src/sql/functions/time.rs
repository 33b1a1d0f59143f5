//! Druid's functions of time.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, Int64Array, StringArray, TimestampMicrosecondArray};

use super::scalar::Kind::{Integer, Text, Time};
use super::scalar::{Arguments, Function};
use crate::error::{Result, bail, invalid};
use crate::table::Bounds;
use crate::time::{Granularity, Instant, Interval, Pattern, Period, Unit, parse_zone, timestamp_type};

pub const FUNCTIONS: &[Function] = &[
    Function {
        usage: "time_floor(time, period [, origin [, zone]])",
        parameters: &[Time, Text, Time, Text],
        result: Time,
        body: |args| by_bucket(args, |bucket, _| bucket.start()),
    },
    Function {
        usage: "time_ceil(time, period [, origin [, zone]])",
        parameters: &[Time, Text, Time, Text],
        result: Time,
        body: |args| by_bucket(args, |bucket, time| if time == bucket.start() { time } else { bucket.end() }),
    },
    Function {
        usage: "time_shift(time, period, steps [, zone])",
        parameters: &[Time, Text, Integer, Text],
        result: Time,
        body: |args| shift(&args.times(0)?, args.text(1)?.parse()?, &args.integers(2)?, zone(args, 3)?),
    },
    Function {
        usage: "timestampadd(unit, count, time)",
        parameters: &[Text, Integer, Time],
        result: Time,
        body: |args| shift(&args.times(2)?, period_of(args.text(0)?)?, &args.integers(1)?, None),
    },
    Function {
        usage: "timestampdiff(unit, from, to)",
        parameters: &[Text, Time, Time],
        result: Integer,
        body: difference,
    },
    Function {
        usage: "time_parse(text [, pattern [, zone]])",
        parameters: &[Text, Text, Text],
        result: Time,
        body: |args| parse_with(args, args.optional_text(1)?.map(str::parse).transpose()?),
    },
    Function {
        usage: "time_format(time [, pattern [, zone]])",
        parameters: &[Time, Text, Text],
        result: Text,
        body: |args| {
            format_with(args, args.optional_text(1)?.map_or_else(|| Ok(Pattern::iso()), str::parse)?)
        },
    },
    Function {
        usage: "time_extract(time, unit [, zone])",
        parameters: &[Time, Text, Text],
        result: Integer,
        body: |args| {
            let (unit, zone) = (args.text(1)?.parse::<Unit>()?, zone(args, 2)?);
            let fields: Int64Array =
                args.times(0)?.unary_opt(|micros| unit.of(Instant::from_micros(micros), zone));
            Ok(Arc::new(fields))
        },
    },
    Function {
        usage: "millis_to_timestamp(milliseconds)",
        parameters: &[Integer],
        result: Time,
        body: |args| {
            Ok(timestamps(args.integers(0)?.try_unary(|millis| stored(Some(Instant::from_millis(millis))))?))
        },
    },
    Function {
        usage: "timestamp_to_millis(time)",
        parameters: &[Time],
        result: Integer,
        body: |args| {
            let millis: Int64Array = args.times(0)?.unary(|micros| Instant::from_micros(micros).millis());
            Ok(Arc::new(millis))
        },
    },
];

const UNITS: &[(&str, &str)] = &[
    ("MICROSECOND", "PT0.000001S"),
    ("MILLISECOND", "PT0.001S"),
    ("SECOND", "PT1S"),
    ("MINUTE", "PT1M"),
    ("HOUR", "PT1H"),
    ("DAY", "P1D"),
    ("WEEK", "P1W"),
    ("MONTH", "P1M"),
    ("QUARTER", "P3M"),
    ("YEAR", "P1Y"),
    ("DECADE", "P10Y"),
    ("CENTURY", "P100Y"),
];

/// The length of a unit such as `DAY`.
fn period_of(unit: &str) -> Result<Period> {
    match UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)) {
        Some((_, period)) => period.parse(),
        None => {
            bail!("{unit} is not a unit of time; use SECOND, MINUTE, HOUR, DAY, WEEK, MONTH, QUARTER or YEAR")
        }
    }
}

fn zone(args: &Arguments, at: usize) -> Result<Option<Tz>> {
    args.optional_text(at)?.map(parse_zone).transpose()
}

fn stored(time: Option<Instant>) -> Result<i64> {
    let time = time.filter(|time| time.is_storable());
    time.map(Instant::micros).ok_or_else(|| invalid!("the result is outside the years 1 to 9999"))
}

fn timestamps(micros: TimestampMicrosecondArray) -> ArrayRef {
    Arc::new(micros.with_data_type(timestamp_type()))
}

fn by_bucket(args: &Arguments, pick: impl Fn(Interval, Instant) -> Instant) -> Result<ArrayRef> {
    let period = args.text(1)?.parse::<Granularity>()?.period();
    let granularity =
        Granularity::new(period, args.constant(2)?.and_then(Bounds::instant), args.optional_text(3)?)?;
    let bucket_of = granularity.bucket_finder();
    Ok(timestamps(args.times(0)?.unary(|micros| {
        let time = Instant::from_micros(micros);
        pick(bucket_of(time), time).micros()
    })))
}

fn shift(
    times: &TimestampMicrosecondArray,
    period: Period,
    steps: &Int64Array,
    zone: Option<Tz>,
) -> Result<ArrayRef> {
    let shifted = times.iter().zip(steps).map(|(micros, steps)| {
        micros
            .zip(steps)
            .map(|(micros, steps)| stored(period.shift(Instant::from_micros(micros), steps, zone)))
            .transpose()
    });
    Ok(timestamps(shifted.collect::<Result<_>>()?))
}

fn difference(args: &Arguments) -> Result<ArrayRef> {
    let (period, from, to) = (period_of(args.text(0)?)?, args.times(1)?, args.times(2)?);
    let counts = from.iter().zip(&to).map(|(from, to)| {
        let (from, to) = (Instant::from_micros(from?), Instant::from_micros(to?));
        if from <= to { whole_periods(period, from, to) } else { whole_periods(period, to, from).map(|n| -n) }
    });
    Ok(Arc::new(counts.collect::<Int64Array>()))
}

/// How often `period` can be added to `from` without passing `to`, which is not before it.
fn whole_periods(period: Period, from: Instant, to: Instant) -> Option<i64> {
    let estimate = to.micros().checked_sub(from.micros())? / period.mean_micros();
    if period.fixed_micros(None).is_some() {
        return Some(estimate);
    }
    (0..=estimate + 1).rfind(|count| period.shift(from, *count, None).is_some_and(|end| end <= to))
}

/// `args` are the text, the pattern as it was written, and any zone.
pub fn parse_with(args: &Arguments, pattern: Option<Pattern>) -> Result<ArrayRef> {
    let zone = zone(args, 2)?;
    let read = |text: &str| match &pattern {
        Some(pattern) => pattern.parse(text, zone),
        None => Instant::parse_in(text, zone),
    };
    let micros = |text: Option<&str>| read(text?).filter(|time| time.is_storable()).map(Instant::micros);
    Ok(timestamps(args.texts(0)?.iter().map(micros).collect()))
}

/// `args` are the time, the pattern as it was written, and any zone.
pub fn format_with(args: &Arguments, pattern: Pattern) -> Result<ArrayRef> {
    let zone_name = args.optional_text(2)?.unwrap_or("UTC");
    let zone = parse_zone(zone_name)?;
    let write = |micros: Option<i64>| pattern.format(Instant::from_micros(micros?), zone, zone_name);
    Ok(Arc::new(args.times(0)?.iter().map(write).collect::<StringArray>()))
}
