//! The lengths of time in Delta's table properties, such as `interval 4 weeks 2 days`.

use std::fmt;

const UNITS: [(&str, i64); 7] = [
    ("week", 604_800_000_000),
    ("day", 86_400_000_000),
    ("hour", 3_600_000_000),
    ("minute", 60_000_000),
    ("second", 1_000_000),
    ("millisecond", 1000),
    ("microsecond", 1),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duration {
    pub micros: i64,
    /// The position in [`UNITS`] of the smallest unit that it was given in.
    unit: usize,
}

impl Duration {
    /// As in Spark, the word `interval` may be left out, and months and years are refused.
    pub fn parse(text: &str) -> Option<Self> {
        let lower = text.to_lowercase();
        let words: Vec<&str> = lower.trim().trim_start_matches("interval").split_whitespace().collect();
        let mut total = Self { micros: 0, unit: 0 };
        for term in words.chunks(2) {
            let [count, name] = term else { return None };
            let unit = UNITS.iter().position(|(known, _)| *known == name.trim_end_matches('s'))?;
            let micros = i64::try_from(count.parse::<u64>().ok()?).ok()?.checked_mul(UNITS[unit].1)?;
            total = Self { micros: total.micros.checked_add(micros)?, unit: total.unit.max(unit) };
        }
        (!words.is_empty()).then_some(total)
    }

    /// Whether `text` has the one form that the Delta kernel reads rightly. It takes any other for a
    /// shorter time, or for none.
    pub fn is_plain(text: &str) -> bool {
        text.starts_with("interval ") && text.split_whitespace().count() == 3 && text == text.to_lowercase()
    }
}

/// In that one form.
impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, micros) = UNITS[self.unit];
        let count = self.micros / micros;
        write!(f, "interval {count} {name}{}", if count == 1 { "" } else { "s" })
    }
}
