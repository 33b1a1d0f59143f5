//! Instants, intervals and the grains that cut time into chunks.

mod granularity;
mod instant;
mod interval;
mod pattern;
mod period;
mod unit;

pub use granularity::Granularity;
pub use instant::{
    Clock, Instant, is_local_time, local_time_type, parse_times, parse_times_in, parse_zone, timestamp_type,
};
pub use interval::{Interval, IntervalSet};
pub use pattern::{Pattern, TimeFormat};
pub use period::Period;
pub use unit::Unit;
