//! Spans of time, and sets of them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Instant, Period};
use crate::error::{Error, Result, invalid};

/// A non-empty span of time; `start` is inside it, `end` is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Interval {
    start: Instant,
    end: Instant,
}

impl Interval {
    /// The one chunk of a table with no grain.
    pub const ALL: Self = Self { start: Instant::MIN, end: Instant::MAX };

    pub fn new(start: Instant, end: Instant) -> Option<Self> {
        (start < end).then_some(Self { start, end })
    }

    pub fn start(self) -> Instant {
        self.start
    }

    pub fn end(self) -> Instant {
        self.end
    }

    pub fn contains(self, time: Instant) -> bool {
        self.start <= time && time < self.end
    }

    pub fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// The shortest interval that covers both.
    pub fn span(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

impl Interval {
    /// A short spelling that still parses, such as `2025-03-14T02/PT1H`.
    pub fn brief(self) -> String {
        if self == Self::ALL {
            return "all time".into();
        }
        let short = |time: Instant| {
            let zeros = ["Z", ".000", ":00", ":00", "T00"];
            zeros
                .iter()
                .try_fold(time.to_string(), |text, end| text.strip_suffix(end).map(str::to_owned).ok_or(text))
                .unwrap_or_else(|text| text)
        };
        let is_length = |text: &&str| {
            text.parse::<Period>().is_ok_and(|period| period.shift(self.start, 1, None) == Some(self.end))
        };
        let length = ["P1D", "PT1H", "P1M", "P1Y", "P1W", "P3M", "PT6H", "PT1M"].into_iter().find(is_length);
        format!("{}/{}", short(self.start), length.map_or_else(|| short(self.end), str::to_owned))
    }
}

impl FromStr for Interval {
    type Err = Error;

    /// Reads `start/end`, `start/period` or `period/end`.
    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            invalid!(
                "'{text}' is not an interval; write start/end or start/period, as in \
                 '2015-09-12/2015-09-13' or '2015-09-12T18/PT2H'"
            )
        };
        let (from, to) = text.split_once('/').ok_or_else(malformed)?;
        let shift = |period: &str, time, times| period.parse::<Period>().ok()?.shift(time, times, None);
        let ends = match (Instant::parse(from), Instant::parse(to)) {
            (Some(start), Some(end)) => Some((start, end)),
            (Some(start), None) => shift(to, start, 1).map(|end| (start, end)),
            (None, Some(end)) => shift(from, end, -1).map(|start| (start, end)),
            (None, None) => None,
        };
        let (start, end) = ends.ok_or_else(malformed)?;
        Self::new(start, end).ok_or_else(|| {
            invalid!("the interval '{text}' is backward or empty: its end must be after its start")
        })
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.start, self.end)
    }
}

/// Any set of instants, as sorted intervals that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IntervalSet(Vec<Interval>);

impl IntervalSet {
    pub fn is_all(&self) -> bool {
        self.0 == [Interval::ALL]
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Interval> {
        self.0.iter().copied()
    }

    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).copied().collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.complement().union(&other.complement()).complement()
    }

    pub fn complement(&self) -> Self {
        let starts = std::iter::once(Instant::MIN).chain(self.0.iter().map(|each| each.end));
        let ends = self.0.iter().map(|each| each.start).chain([Instant::MAX]);
        Self(starts.zip(ends).filter_map(|(start, end)| Interval::new(start, end)).collect())
    }

    pub fn contains(&self, time: Instant) -> bool {
        self.first_ending_after(time).is_some_and(|each| each.contains(time))
    }

    pub fn covers(&self, interval: Interval) -> bool {
        self.first_ending_after(interval.start).is_some_and(|each| each.covers(interval))
    }

    pub fn overlaps(&self, interval: Interval) -> bool {
        self.first_ending_after(interval.start).is_some_and(|each| each.overlaps(interval))
    }

    fn first_ending_after(&self, time: Instant) -> Option<&Interval> {
        self.0.get(self.0.partition_point(|each| each.end <= time))
    }
}

impl FromIterator<Interval> for IntervalSet {
    fn from_iter<I: IntoIterator<Item = Interval>>(intervals: I) -> Self {
        let mut sorted: Vec<Interval> = intervals.into_iter().collect();
        sorted.sort();
        sorted.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                *kept = kept.span(*next);
            }
            touches
        });
        Self(sorted)
    }
}

impl fmt::Display for IntervalSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::error::some_of(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval(text: &str) -> Interval {
        text.parse().unwrap()
    }

    #[test]
    fn either_end_may_be_a_period() {
        assert_eq!(interval("2015-09-12T18/PT2H"), interval("2015-09-12T18/2015-09-12T20"));
        assert_eq!(interval("P1d/2011-04-02"), interval("2011-04-01/2011-04-02"));
        assert_eq!(interval("2024-01-31/P1M"), interval("2024-01-31/2024-02-29"));
        assert_eq!(interval(&Interval::ALL.to_string()), Interval::ALL);
    }

    #[test]
    fn backward_and_malformed_intervals_are_refused() {
        for text in ["2016/2015", "2015/2015", "P1D/P1D", "2015", "2015/P", "2015/P9999999999Y"] {
            assert!(text.parse::<Interval>().is_err(), "{text}");
        }
    }

    #[test]
    fn sets_merge_intervals_that_touch() {
        let set: IntervalSet = ["2001/2002", "2005/2006", "2000/2001"].map(interval).into_iter().collect();
        assert!(set.covers(interval("2000-06/2001-06")));
        assert!(!set.overlaps(interval("2002/2005")));
        assert!(set.complement().covers(interval("2002/2005")));
        assert_eq!(set.intersection(&set.complement()), IntervalSet::default());
    }
}
