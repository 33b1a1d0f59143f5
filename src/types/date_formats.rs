//! DuckDB's options `dateformat` and `timestampformat`: one pattern for dates, and another for times.

use arrow::array::timezone::Tz;

use super::date::{self, Moment};
use super::spelling::Readings;
use crate::error::{Result, bail};
use crate::time::TimeFormat;

#[derive(Clone, Debug, Default)]
pub struct DateFormats {
    date: Option<TimeFormat>,
    timestamp: Option<TimeFormat>,
    /// Whether a number in a column of dates or times is a spreadsheet's serial.
    pub reads_serials: bool,
}

impl DateFormats {
    /// `pattern` is strftime's, Joda's, or `excel`. `has_time` says which of the two options it is.
    pub fn set(&mut self, pattern: &str, has_time: bool) -> Result<()> {
        if pattern.eq_ignore_ascii_case("excel") {
            self.reads_serials = true;
            return Ok(());
        }
        let format = if pattern.contains('%') { joda_of(pattern)?.parse()? } else { pattern.parse()? };
        *(if has_time { &mut self.timestamp } else { &mut self.date }) = Some(format);
        Ok(())
    }

    /// The moment, if the text follows one of the patterns.
    pub fn parse(&self, text: &str, zone: Option<Tz>) -> Option<Moment> {
        let by = |format: &Option<TimeFormat>, has_time| {
            Some(Moment { instant: format.as_ref()?.parse(text, zone)?, has_time })
        };
        let date = by(&self.date, text.contains(':'));
        date.or_else(|| by(&self.timestamp, true))
    }

    /// As [`date::read`]. But a date or a time that has a pattern must follow that, or else be ISO.
    pub fn read(&self, text: &str, zone: Option<Tz>) -> Readings<Moment> {
        if self.date.is_none() && self.timestamp.is_none() {
            return date::read(text, zone);
        }
        if let Some(moment) = self.parse(text, zone).or_else(|| date::read_iso(text, zone)) {
            return Readings { first: Some(moment), second: Some(moment) };
        }
        let is_free = |moment: &Moment| if moment.has_time { &self.timestamp } else { &self.date }.is_none();
        let Readings { first, second } = date::read(text, zone);
        Readings { first: first.filter(is_free), second: second.filter(is_free) }
    }
}

/// The Joda pattern that reads what a strftime pattern does.
fn joda_of(pattern: &str) -> Result<String> {
    let mut joda = String::new();
    let mut chars = pattern.chars().peekable();
    while let Some(next) = chars.next() {
        match next {
            '%' => {
                // The dash turns padding off, which matters only in writing.
                chars.next_if_eq(&'-');
                let code = chars.next().unwrap_or(' ');
                let Some(letters) = joda_letters(code) else {
                    bail!("the pattern '{pattern}' has %{code}, which is not supported")
                };
                joda.push_str(letters);
            }
            '\'' => joda.push_str("''"),
            letter if letter.is_ascii_alphabetic() => {
                joda.extend(['\'', letter]);
                joda.extend(std::iter::from_fn(|| chars.next_if(char::is_ascii_alphabetic)));
                joda.push('\'');
            }
            other => joda.push(other),
        }
    }
    Ok(joda)
}

fn joda_letters(code: char) -> Option<&'static str> {
    Some(match code {
        'Y' => "yyyy",
        'y' => "yy",
        'm' => "MM",
        'b' | 'h' => "MMM",
        'B' => "MMMM",
        'd' | 'e' => "dd",
        'j' => "DDD",
        'a' => "EEE",
        'A' => "EEEE",
        'H' => "HH",
        'I' => "hh",
        'p' => "a",
        'M' => "mm",
        'S' => "ss",
        'g' => "SSS",
        'f' => "SSSSSS",
        'n' => "SSSSSSSSS",
        'z' => "Z",
        'Z' => "z",
        'F' | 'x' => "yyyy-MM-dd",
        'T' | 'X' => "HH:mm:ss",
        'c' => "yyyy-MM-dd HH:mm:ss",
        '%' => "%",
        _ => return None,
    })
}
