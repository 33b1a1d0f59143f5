//! Patterns for times: Joda-Time's, such as `yyyy-MM-dd HH:mm:ss.SSS`, and strftime's, such as `%Y-%m-%d`.

use std::fmt::Write;
use std::str::FromStr;

use arrow::array::timezone::Tz;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{NaiveTime, Offset};

use super::{Instant, parse_zone};
use crate::error::{Error, Result, bail, invalid};

#[derive(Clone, Debug)]
enum Part {
    /// What chrono reads and writes as Joda does.
    Chrono(Vec<Item<'static>>),
    /// This many digits of a second.
    Fraction(usize),
    /// A zone's name.
    Zone,
    /// `+0900`, or with a colon.
    Offset { colon: bool },
    /// All of an ISO time.
    Iso,
}

#[derive(Clone, Debug)]
pub struct Pattern(Vec<Part>);

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(pattern: &str) -> Result<Self> {
        let (mut parts, mut chars) = (Vec::new(), pattern.chars().peekable());
        let literal = |text: String| Part::Chrono(vec![Item::OwnedLiteral(text.into())]);
        while let Some(letter) = chars.next() {
            if letter == '\'' {
                let mut text = String::new();
                loop {
                    match chars.next() {
                        Some('\'') if text.is_empty() || chars.next_if_eq(&'\'').is_none() => break,
                        Some(next) => text.push(next),
                        None => bail!("the time pattern '{pattern}' has a quote that is never closed"),
                    }
                }
                parts.push(literal(if text.is_empty() { "'".into() } else { text }));
            } else if letter.is_ascii_alphabetic() {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                parts.push(Part::of(letter, count).ok_or_else(|| {
                    invalid!("the time pattern '{pattern}' has the letter {letter}, which is not supported; put plain text in quotes")
                })?);
            } else {
                parts.push(literal(letter.into()));
            }
        }
        Ok(Self(parts))
    }
}

impl Part {
    fn of(letter: char, count: usize) -> Option<Self> {
        let number = |code: char| format!("%{}{code}", if count == 1 { "-" } else { "" });
        let format = match (letter, count) {
            ('S', _) => return Some(Self::Fraction(count)),
            ('z', _) | ('Z', 3..) => return Some(Self::Zone),
            ('Z' | 'X', _) => {
                return Some(Self::Offset { colon: count == if letter == 'Z' { 2 } else { 3 } });
            }
            ('y' | 'Y', 2) => "%y".into(),
            ('y' | 'Y', _) => "%Y".into(),
            ('x', _) => "%G".into(),
            ('M', 3) => "%b".into(),
            ('M', 4..) => "%B".into(),
            ('E', ..=3) => "%a".into(),
            ('E', _) => "%A".into(),
            ('e', _) => "%u".into(),
            ('a', _) => "%p".into(),
            ('M', _) => number('m'),
            ('d', _) => number('d'),
            ('D', _) => number('j'),
            ('w', _) => number('V'),
            ('H', _) => number('H'),
            ('h', _) => number('I'),
            ('m', _) => number('M'),
            ('s', _) => number('S'),
            _ => return None,
        };
        StrftimeItems::new(&format).parse_to_owned().ok().map(Self::Chrono)
    }
}

impl Pattern {
    /// Writes ISO times with milliseconds.
    pub fn iso() -> Self {
        Self(vec![Part::Iso])
    }

    /// A pattern with `%`, as DuckDB has them: `%f`, `%g` and `%n` are six, three and nine digits of a second.
    pub fn strftime(pattern: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut rest = pattern;
        while !rest.is_empty() {
            let length = match rest.strip_prefix('%') {
                Some(code) => code.find(|c: char| c.is_ascii_alphabetic() || c == '%').map(|end| end + 2),
                None => rest.find('%'),
            };
            let piece;
            (piece, rest) = rest.split_at(length.unwrap_or(rest.len()));
            let chrono = |format| match StrftimeItems::new(format).parse_to_owned() {
                Ok(items) => Ok(Part::Chrono(items)),
                Err(_) => Err(invalid!("{piece} stands for nothing in the time pattern '{pattern}'")),
            };
            parts.push(match piece {
                "%g" => Part::Fraction(3),
                "%f" => Part::Fraction(6),
                "%n" => Part::Fraction(9),
                "%z" => Part::Offset { colon: false },
                "%:z" => Part::Offset { colon: true },
                "%Z" => Part::Zone,
                "%c" => chrono("%F %T")?,
                "%x" => chrono("%F")?,
                other => chrono(other)?,
            });
        }
        Ok(Self(parts))
    }

    /// The same for reading, which takes only the codes for a time's fields.
    pub fn strptime(pattern: &str) -> Result<Self> {
        let unreadable = ["%s", "%+", "%.", "%3", "%6", "%9", "%#", "%::"];
        match unreadable.iter().find(|code| pattern.replace("%%", "").contains(*code)) {
            Some(code) => bail!(
                "the time pattern '{pattern}' has {code}, which cannot be read; use %f, %z or to_timestamp"
            ),
            None => Self::strftime(pattern),
        }
    }

    /// Reads a time. `zone`, or else UTC, serves text that names none. Missing fields are those of
    /// the start of 1970.
    pub fn parse(&self, mut text: &str, mut zone: Option<Tz>) -> Option<Instant> {
        let (mut parsed, mut micros) = (Parsed::new(), 0);
        for part in &self.0 {
            let mut take = |most: usize, fits: fn(char) -> bool| {
                let taken;
                (taken, text) = text.split_at(text.chars().take(most).take_while(|c| fits(*c)).count());
                Some(taken).filter(|taken| !taken.is_empty())
            };
            match part {
                Part::Fraction(digits) => {
                    micros = format!("{:0<6.6}", take(*digits, |c| c.is_ascii_digit())?).parse().ok()?
                }
                Part::Zone => {
                    zone = Some(
                        parse_zone(take(64, |c| c.is_ascii_alphanumeric() || "/_+-:".contains(c))?).ok()?,
                    )
                }
                Part::Offset { .. } => {
                    zone = Some(parse_zone(take(6, |c| c.is_ascii_digit() || "Z+-:".contains(c))?).ok()?)
                }
                Part::Iso => return Instant::parse_in(text, zone),
                Part::Chrono(items) => {
                    text = chrono::format::parse_and_remainder(&mut parsed, text, items.iter()).ok()?
                }
            }
        }
        // Each of these fails harmlessly if the text has set the field to something else.
        if parsed.isoyear().is_some() {
            parsed.set_weekday(chrono::Weekday::Mon).ok();
        } else {
            if parsed.year_mod_100().is_none() {
                parsed.set_year(1970).ok();
            }
            if parsed.ordinal().is_none() {
                parsed.set_month(1).ok();
                parsed.set_day(1).ok();
            }
        }
        let hour = parsed.hour_div_12().unwrap_or(0) * 12 + parsed.hour_mod_12().unwrap_or(0);
        let time = NaiveTime::from_hms_micro_opt(
            hour,
            parsed.minute().unwrap_or(0),
            parsed.second().unwrap_or(0),
            micros,
        )?;
        let local = parsed.to_naive_date().ok().filter(|_| text.is_empty())?.and_time(time);
        zone.map_or(Some(Instant::from_micros(local.and_utc().timestamp_micros())), |zone| {
            Instant::from_local(local, zone)
        })
    }

    /// Writes a time as the clocks of `zone`, which is called `zone_name`, show it.
    pub fn format(&self, time: Instant, zone: Tz, zone_name: &str) -> Option<String> {
        let (local, mut text) = (time.to_utc()?.with_timezone(&zone), String::new());
        for part in &self.0 {
            match part {
                Part::Chrono(items) => write!(text, "{}", local.format_with_items(items.iter())),
                Part::Fraction(digits) => {
                    write!(text, "{:0<digits$.digits$}", format!("{:06}", local.timestamp_subsec_micros()))
                }
                Part::Iso => text.write_str(&local.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)),
                Part::Zone => text.write_str(zone_name),
                Part::Offset { colon: true } => write!(text, "{}", local.offset().fix()),
                Part::Offset { colon: false } => write!(text, "{}", local.format("%z")),
            }
            .ok()?;
        }
        Some(text)
    }
}

/// How a column spells its times: one of Druid's named formats, or a pattern.
#[derive(Clone, Debug)]
pub enum TimeFormat {
    /// ISO, or a whole number of milliseconds.
    Iso,
    /// As `Iso`, and a zone's name may follow, which is ignored.
    Auto,
    /// A number of units, each this many nanoseconds long.
    Epoch(i128),
    Pattern(Pattern),
}

impl FromStr for TimeFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "iso" => Self::Iso,
            "auto" => Self::Auto,
            "posix" | "ruby" => Self::Epoch(1_000_000_000),
            "millis" => Self::Epoch(1_000_000),
            "micro" => Self::Epoch(1000),
            "nano" => Self::Epoch(1),
            _ => Self::Pattern(name.parse()?),
        })
    }
}

impl TimeFormat {
    pub fn parse(&self, text: &str, zone: Option<Tz>) -> Option<Instant> {
        let text = text.trim();
        let time = match self {
            Self::Pattern(pattern) => pattern.parse(text, zone),
            Self::Epoch(unit) => from_epoch(text, *unit),
            Self::Iso => {
                Instant::parse_in(text, zone).or_else(|| text.parse().ok().map(Instant::from_millis))
            }
            Self::Auto => {
                from_epoch(text, 1_000_000).or_else(|| Instant::parse_in(text, zone)).or_else(|| {
                    let (time, name) = text.rsplit_once(' ')?;
                    let is_zone = name.bytes().all(|byte| byte.is_ascii_alphabetic()) && name.len() > 2;
                    Instant::parse_in(time, zone).filter(|_| is_zone)
                })
            }
        };
        time.filter(|time| time.is_storable())
    }
}

fn from_epoch(text: &str, unit_nanos: i128) -> Option<Instant> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let billionths: i128 = format!("{fraction:0<9.9}")
        .parse::<u32>()
        .ok()
        .filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?
        .into();
    let signed = if whole.starts_with('-') { -billionths } else { billionths };
    let nanos = i128::from(whole.parse::<i64>().ok()?) * unit_nanos + signed * unit_nanos / 1_000_000_000;
    nanos.div_euclid(1000).try_into().ok().map(Instant::from_micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn druids_formats_and_joda_patterns_read_times() {
        for (format, text, time) in [
            ("auto", "20150912", "1970-01-01T05:35:50.912Z"),
            ("auto", "2015-09-12 01:02:03 PST", "2015-09-12T01:02:03.000Z"),
            ("iso", "1442019723000", "2015-09-12T01:02:03.000Z"),
            ("ruby", "1442019723.25", "2015-09-12T01:02:03.250Z"),
            ("nano", "1442019723000001999", "2015-09-12T01:02:03.000001Z"),
            ("yyyyMMdd", "20150912", "2015-09-12T00:00:00.000Z"),
            ("yyyy-MM-dd'T'HH:mm:ss.SSSZ", "2015-09-12T01:02:03.5+0900", "2015-09-11T16:02:03.500Z"),
            ("dd/MMM/yy h:mm a", "12/Sep/15 1:02 PM", "2015-09-12T13:02:00.000Z"),
            ("yyyy-MM ZZZ", "2015-09 Asia/Seoul", "2015-08-31T15:00:00.000Z"),
        ] {
            let parsed = format.parse::<TimeFormat>().unwrap().parse(text, None);
            assert_eq!(parsed.unwrap().to_string(), time, "{format}");
        }
    }

    #[test]
    fn text_that_does_not_match_is_no_time() {
        for (format, text) in
            [("yyyy-MM-dd", "2015-02-30"), ("yyyy", "2015 AD"), ("posix", "1e99"), ("millis", "1.é")]
        {
            assert_eq!(format.parse::<TimeFormat>().unwrap().parse(text, None), None, "{text}");
        }
    }
}
