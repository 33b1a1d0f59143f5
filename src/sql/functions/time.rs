//! Druid's functions of time.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};

use super::scalar::Kind::{Text, Time};
use super::scalar::{Arguments, Function};
use crate::error::Result;
use crate::table::Bounds;
use crate::time::{Granularity, Instant, Interval, timestamp_type};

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
];

fn timestamps(micros: TimestampMicrosecondArray) -> ArrayRef {
    Arc::new(micros.with_data_type(timestamp_type()))
}

fn by_bucket(args: &Arguments, pick: impl Fn(Interval, Instant) -> Instant) -> Result<ArrayRef> {
    let period = args.text(1)?.parse::<Granularity>()?.period();
    let granularity =
        Granularity::new(period, args.constant(2)?.and_then(Bounds::instant), args.optional_text(3)?)?;
    // Rows mostly come in time order, so the last bucket is nearly always the next one too.
    let last = std::cell::Cell::new(granularity.bucket(Instant::FIRST));
    Ok(timestamps(args.times(0)?.unary(|micros| {
        let time = Instant::from_micros(micros);
        if !last.get().contains(time) || last.get() == Interval::ALL {
            last.set(granularity.bucket(time));
        }
        pick(last.get(), time).micros()
    })))
}
