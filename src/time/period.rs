//! ISO 8601 periods such as `PT6H` and `P1M`.

use std::fmt;
use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::{Duration, Months};

use super::Instant;
use crate::error::{Error, Result, invalid};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;

/// A length of time. Months and days follow the calendar; the rest is fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Period {
    months: i64,
    weeks: i64,
    days: i64,
    micros: i64,
}

impl Period {
    pub const WEEK: Self = Self { months: 0, weeks: 1, days: 0, micros: 0 };

    pub fn new(months: i64, days: i64, micros: i64) -> Self {
        Self { months, weeks: 0, days, micros }
    }

    pub fn from_millis(millis: i64) -> Self {
        Self { micros: millis.saturating_mul(1000), ..Self::default() }
    }

    /// The length in microseconds, if the calendar of `zone` (UTC if none) cannot change it.
    pub fn fixed_micros(self, zone: Option<Tz>) -> Option<i64> {
        let calendar_days = zone.is_some() && self.all_days() != 0;
        (self.months == 0 && !calendar_days).then(|| self.mean_micros())
    }

    pub fn mean_micros(self) -> i64 {
        let months = self.months.saturating_mul(2_629_746 * SECOND);
        months.saturating_add(self.all_days().saturating_mul(DAY)).saturating_add(self.micros)
    }

    /// `start` plus this period `times` over, or `None` beyond the calendar's range.
    pub fn shift(self, start: Instant, times: i64, zone: Option<Tz>) -> Option<Instant> {
        let mut shifted = start;
        if self.months != 0 || self.all_days() != 0 {
            let utc = start.to_utc()?;
            let local = zone.map_or(utc.naive_utc(), |zone| utc.with_timezone(&zone).naive_local());
            let months = self.months.checked_mul(times)?;
            let distance = Months::new(months.unsigned_abs().try_into().ok()?);
            let local = match months < 0 {
                true => local.checked_sub_months(distance)?,
                false => local.checked_add_months(distance)?,
            };
            let days = Duration::try_days(self.all_days().checked_mul(times)?)?;
            let local = local.checked_add_signed(days)?;
            shifted = match zone {
                Some(zone) => Instant::from_local(local, zone)?,
                None => Instant::from_micros(local.and_utc().timestamp_micros()),
            };
        }
        let micros = shifted.micros().checked_add(self.micros.checked_mul(times)?)?;
        Some(Instant::from_micros(micros))
    }

    fn all_days(self) -> i64 {
        self.weeks * 7 + self.days
    }

    fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_uppercase();
        let (mut rest, mut in_time) = (text.strip_prefix('P')?, false);
        let mut period = Self::default();
        loop {
            if let Some(time) = rest.strip_prefix('T').filter(|_| !in_time) {
                (rest, in_time) = (time, true);
            }
            let (number, tail) = rest.split_at(rest.find(|c: char| c.is_ascii_alphabetic())?);
            let whole = || number.parse::<u32>().ok().map(i64::from);
            let (total, amount) = match (in_time, tail.as_bytes()[0]) {
                (false, b'Y') => (&mut period.months, whole()? * 12),
                (false, b'M') => (&mut period.months, whole()?),
                (false, b'W') => (&mut period.weeks, whole()?),
                (false, b'D') => (&mut period.days, whole()?),
                (true, b'H') => (&mut period.micros, whole()?.checked_mul(3600 * SECOND)?),
                (true, b'M') => (&mut period.micros, whole()? * 60 * SECOND),
                (true, b'S') => {
                    let seconds = number.parse::<f64>().ok().filter(|s| (0.0..1e10).contains(s))?;
                    (&mut period.micros, (seconds * 1e6).round() as i64)
                }
                _ => return None,
            };
            *total = total.checked_add(amount)?;
            rest = &tail[1..];
            if rest.is_empty() {
                return Some(period);
            }
        }
    }
}

impl FromStr for Period {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| invalid!("'{text}' is not a period; write one like PT6H, P1D or P3M"))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = |parts: &[(i64, char)]| -> String {
            let present = parts.iter().filter(|(amount, _)| *amount != 0);
            present.map(|(amount, unit)| format!("{amount}{unit}")).collect()
        };
        let (years, months) = (self.months / 12, self.months % 12);
        let date = parts(&[(years, 'Y'), (months, 'M'), (self.weeks, 'W'), (self.days, 'D')]);
        let (minutes, micros) = (self.micros / (60 * SECOND), self.micros % (60 * SECOND));
        let mut time = parts(&[(minutes / 60, 'H'), (minutes % 60, 'M')]);
        if micros != 0 || (date.is_empty() && time.is_empty()) {
            time += &format!("{}S", micros as f64 / 1e6);
        }
        write!(f, "P{date}{}{time}", if time.is_empty() { "" } else { "T" })
    }
}
