//! Dates and times as people write them: `2024-03-04T05:06Z`, `4.3.2024`, `3/4/24 5:06 PM`,
//! `4 Mar 2024`, `Monday, March 4, 2024`.

use arrow::array::timezone::Tz;
use chrono::{Month, Weekday};

use super::spelling::Readings;
use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub instant: Instant,
    /// If not, it is a date, and the instant is its midnight.
    pub has_time: bool,
}

const NEITHER: Readings<Moment> = Readings { first: None, second: None };

/// The moment: first if the month comes before the day, second if the day comes first. `zone`
/// serves text that names none.
pub fn read(text: &str, zone: Option<Tz>) -> Readings<Moment> {
    if let Some(moment) = read_iso(text, zone) {
        return Readings { first: Some(moment), second: Some(moment) };
    }
    let is_worth_trying = (6..64).contains(&text.len())
        && text.ends_with(|c: char| c.is_ascii_digit() || matches!(c, 'M' | 'm' | 'Z' | 'T' | 'C'));
    is_worth_trying.then(|| read_other(text, zone)).flatten().unwrap_or(NEITHER)
}

pub fn read_iso(text: &str, zone: Option<Tz>) -> Option<Moment> {
    let is_iso = text.len() >= 10 && text.as_bytes()[4] == b'-' && text.as_bytes()[7] == b'-';
    let instant = is_iso.then(|| Instant::parse_in(text, zone))?.filter(|instant| instant.is_storable())?;
    Some(Moment { instant, has_time: text.len() > 10 })
}

fn read_other(text: &str, zone: Option<Tz>) -> Option<Readings<Moment>> {
    let is_gap = |c: char| matches!(c, ' ' | ',' | '/' | '-' | '.');
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let mut rest = match text.split_once(is_gap) {
        Some((word, rest)) if word.parse::<Weekday>().is_ok() => rest,
        _ => text,
    };
    let mut parts = [""; 3];
    for part in &mut parts {
        rest = rest.trim_start_matches(is_gap);
        let ends_part =
            |c: char| is_gap(c) || c == ':' || (c == 'T' && rest.starts_with(|c: char| c.is_ascii_digit()));
        (*part, rest) = rest.split_at(rest.find(ends_part).unwrap_or(rest.len()));
    }
    let month_named = |part: &str| {
        part.parse::<Month>()
            .ok()
            .or((part == "Sept").then_some(Month::September))
            .map(|month| month.number_from_month())
    };
    let small = |part: &str| {
        Some(part.trim_end_matches(['s', 't', 'n', 'd', 'r', 'h']))
            .filter(|digits| digits.len() <= 2 && is_digits(digits))?
            .parse::<u32>()
            .ok()
    };
    let [a, b, c] = parts;
    let gap =
        text.chars().find(|c| is_gap(*c)).filter(|_| text.starts_with(|c: char| c.is_ascii_digit())).filter(
            |gap| matches!(gap, '/' | '-' | '.') && text.starts_with(&format!("{a}{gap}{b}{gap}{c}")),
        );
    // A year of two digits needs slashes or a month's name: 1.2.24 is more likely a version.
    let year = |part: &str, may_be_short: bool| match part.len() {
        4 if is_digits(part) => part.parse::<u32>().ok(),
        2 if may_be_short && is_digits(part) => {
            part.parse::<u32>().ok().map(|year| year + if year < 70 { 2000 } else { 1900 })
        }
        _ => None,
    };
    let (first, second) = match (month_named(a), month_named(b), gap) {
        (Some(month), ..) => [(year(c, true)?, month, small(b)?); 2].into(),
        (_, Some(month), _) if a.len() == 4 && is_digits(a) => {
            [(year(a, false)?, month, small(c)?); 2].into()
        }
        (_, Some(month), _) => [(year(c, true)?, month, small(a)?); 2].into(),
        (.., Some(_)) if a.len() == 4 => [(year(a, false)?, small(b)?, small(c)?); 2].into(),
        // Where dates are written with dots, the day comes first.
        (.., Some('.')) => [(year(c, false)?, small(b)?, small(a)?); 2].into(),
        (.., Some(gap)) => {
            ((year(c, gap == '/')?, small(a)?, small(b)?), (year(c, gap == '/')?, small(b)?, small(a)?))
        }
        _ => return None,
    };
    let time = iso_time(rest.trim_start_matches([' ', ',', 'T', ':']))?;
    let moment =
        |(year, month, day): (u32, u32, u32)| read_iso(&format!("{year:04}-{month:02}-{day:02}{time}"), zone);
    Some(Readings { first: moment(first), second: moment(second) })
}

/// The ISO spelling of a time of day, `T` included; empty if there is none.
fn iso_time(text: &str) -> Option<String> {
    if text.is_empty() {
        return Some(String::new());
    }
    let upper = text.to_ascii_uppercase();
    let (hour, rest) = upper.split_once(':')?;
    let hour: u32 = hour.parse().ok()?;
    let half = ["AM", "PM"]
        .into_iter()
        .zip([0, 12])
        .find_map(|(name, offset)| Some((rest.split_once(name)?, offset)));
    Some(match half {
        Some(((minutes, zone), offset)) if (1..=12).contains(&hour) => {
            format!("T{:02}:{}{zone}", hour % 12 + offset, minutes.trim_end())
        }
        Some(_) => return None,
        None => format!("T{hour:02}:{rest}"),
    })
}

/// Whether text is a date or a time, with the month or the day first.
pub fn is_date(text: &str) -> bool {
    let readings = read(text, None);
    readings.first.or(readings.second).is_some()
}
