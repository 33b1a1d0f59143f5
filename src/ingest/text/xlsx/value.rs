//! A sheet's cell as the text that the converter reads: numbers with every digit, and dates in ISO.

use calamine::{DataRef, ExcelDateTime, Style};

use crate::types::serial;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Text, or a date or time.
    Text,
    Number,
    Boolean,
    /// Such as `#DIV/0!`.
    Error,
}

/// `None` for a cell with no value.
pub fn text_of(value: &DataRef<'_>, style: Option<&Style>, is_1904: bool) -> Option<(Kind, String)> {
    let (kind, text) = match value {
        DataRef::Empty => return None,
        DataRef::Int(number) => (Kind::Number, number.to_string()),
        DataRef::Float(number) => number_text(*number),
        DataRef::Bool(value) => (Kind::Boolean, value.to_string()),
        DataRef::SharedString(text) => (Kind::Text, (*text).to_owned()),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            (Kind::Text, text.clone())
        }
        DataRef::DateTime(time) => match time_text(time, style, is_1904) {
            Some(text) => (Kind::Text, text),
            None => number_text(time.as_f64()),
        },
        DataRef::Error(error) => (Kind::Error, error.to_string()),
    };
    (!text.is_empty()).then_some((kind, text))
}

/// A whole number has no point, so that a column of them is a `BIGINT`.
fn number_text(number: f64) -> (Kind, String) {
    match number {
        _ if !number.is_finite() => (Kind::Text, number.to_string()),
        _ if number.fract() == 0.0 && number.abs() < 9e18 => (Kind::Number, number.to_string()),
        _ => (Kind::Number, format!("{number:?}")),
    }
}

/// A number that is formatted as a date, a time of day or a duration. `None` if it is out of range.
fn time_text(time: &ExcelDateTime, style: Option<&Style>, is_1904: bool) -> Option<String> {
    let days = time.as_f64();
    let letters = style.and_then(|style| style.number_format.as_ref()).map(|it| letters_of(&it.format_code));
    let shows = |any: &[char]| letters.as_ref().is_some_and(|letters| letters.contains(any));
    // Only in the 1904 system is the day 0 a date.
    let is_time_of_day = (0.0..1.0).contains(&days) && !(is_1904 && shows(&['y', 'd']));
    if time.is_duration() || is_time_of_day {
        return Some(clock_text(days));
    }
    let instant = serial::to_instant(if is_1904 { days + serial::DAYS_TO_1904 } else { days })?;
    let local = instant.to_utc()?.naive_utc();
    let has_time = shows(&['h', 's']) || local.time() != chrono::NaiveTime::MIN;
    Some(if has_time { local.to_string() } else { local.date().to_string() })
}

/// The letters of a number format that stand for parts of a date, without its quoted and bracketed text.
fn letters_of(format: &str) -> String {
    let mut letters = String::new();
    let mut chars = format.chars();
    while let Some(next) = chars.next() {
        match next {
            '"' => drop(chars.find(|c| *c == '"')),
            '[' => drop(chars.find(|c| *c == ']')),
            '\\' => drop(chars.next()),
            other => letters.push(other.to_ascii_lowercase()),
        }
    }
    letters
}

/// `10:30:00`, or `36:00:00.250`.
fn clock_text(days: f64) -> String {
    let sign = if days < 0.0 { "-" } else { "" };
    let millis = (days.abs() * 86_400_000.0).round() as u64;
    let seconds = millis / 1000;
    let clock = format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if millis.is_multiple_of(1000) { clock } else { format!("{clock}.{:03}", millis % 1000) }
}
