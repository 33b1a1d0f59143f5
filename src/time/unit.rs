//! The fields of a time, as Druid's `TIME_EXTRACT` names them.

use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDateTime, Timelike};

use super::Instant;
use crate::error::{Error, Result, invalid};

#[derive(Clone, Copy, Debug)]
pub struct Unit(fn(NaiveDateTime, Instant) -> i64);

impl FromStr for Unit {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(Self(match name.to_uppercase().as_str() {
            "EPOCH" => |_, time| time.micros().div_euclid(1_000_000),
            "MICROSECOND" => |local, _| (local.nanosecond() / 1000).into(),
            "MILLISECOND" => |local, _| (local.nanosecond() / 1_000_000).into(),
            "SECOND" => |local, _| local.second().into(),
            "MINUTE" => |local, _| local.minute().into(),
            "HOUR" => |local, _| local.hour().into(),
            "DAY" => |local, _| local.day().into(),
            "DOW" | "ISODOW" => |local, _| local.weekday().number_from_monday().into(),
            "DOY" => |local, _| local.ordinal().into(),
            "WEEK" => |local, _| local.iso_week().week().into(),
            "MONTH" => |local, _| local.month().into(),
            "QUARTER" => |local, _| local.quarter().into(),
            "YEAR" => |local, _| local.year().into(),
            "ISOYEAR" => |local, _| local.iso_week().year().into(),
            "DECADE" => |local, _| (local.year() / 10).into(),
            "CENTURY" => |local, _| ((local.year() + 99) / 100).into(),
            "MILLENNIUM" => |local, _| ((local.year() + 999) / 1000).into(),
            _ => {
                return Err(invalid!(
                    "'{name}' is not a unit of time; use one such as 'HOUR', 'DOW' or 'YEAR'"
                ));
            }
        }))
    }
}

/// The other spellings of each unit.
const SPELLINGS: &[(&str, &str)] = &[
    ("microsecond", "microseconds us usec usecs"),
    ("millisecond", "milliseconds ms msec msecs"),
    ("second", "seconds s sec secs"),
    ("minute", "minutes m min mins"),
    ("hour", "hours h hr hrs"),
    ("day", "days d dd dayofmonth"),
    ("week", "weeks w weekofyear"),
    ("month", "months mon mons mm"),
    ("quarter", "quarters"),
    ("year", "years y yr yrs yy yyyy"),
    ("decade", "decades"),
    ("century", "centuries"),
    ("dow", "dayofweek weekday"),
    ("doy", "dayofyear"),
];

impl Unit {
    /// The usual name of a unit, such as `hour` for `HRS`.
    pub fn usual_name(spelling: &str) -> Option<&'static str> {
        let is_it = |name: &str| name.eq_ignore_ascii_case(spelling);
        let found = SPELLINGS.iter().find(|(name, others)| is_it(name) || others.split(' ').any(is_it));
        found.map(|(name, _)| *name)
    }

    /// This field of `time`, on the clocks of `zone` or else of UTC.
    pub fn of(self, time: Instant, zone: Option<Tz>) -> Option<i64> {
        let utc = time.to_utc()?;
        Some((self.0)(zone.map_or(utc.naive_utc(), |zone| utc.with_timezone(&zone).naive_local()), time))
    }
}
