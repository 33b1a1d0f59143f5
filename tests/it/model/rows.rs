//! The model: plain lists of rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use super::HOUR_MICROS;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    /// Copies of a row share it, so it must never be seen twice.
    pub id: i64,
    /// Since 1970.
    pub hour: i64,
    pub who: i64,
    pub amount: i64,
    pub extra: Option<i64>,
}

impl Row {
    /// From one of [`delta_rs::lines`].
    pub fn parse(line: &str) -> Self {
        let cells: BTreeMap<&str, &str> = line.split(' ').filter_map(|cell| cell.split_once('=')).collect();
        let number = |name| cells.get(name).and_then(|text| text.trim_start_matches('p').parse::<i64>().ok());
        Self {
            id: number("id").unwrap(),
            hour: number("__time").unwrap() / HOUR_MICROS,
            who: number("who").unwrap(),
            amount: number("n").or(number("m")).unwrap(),
            extra: number("extra"),
        }
    }
}

pub fn time(hour: i64) -> String {
    format!("1970-01-{:02}T{:02}:00:00.000Z", hour / 24 + 1, hour % 24)
}

pub fn time_test(hours: &Range<i64>) -> String {
    format!("__time >= '{}' AND __time < '{}'", time(hours.start), time(hours.end))
}

pub fn take(rows: &mut Vec<Row>, is_taken: impl Fn(&Row) -> bool) -> Vec<Row> {
    rows.extract_if(.., |row| is_taken(row)).collect()
}

pub fn sorted(rows: &[Row]) -> Vec<Row> {
    let mut rows = rows.to_vec();
    rows.sort();
    rows
}

/// Takes one copy of each of `rows` out of `from`.
#[track_caller]
pub fn subtract(from: &mut Vec<Row>, rows: &[Row]) {
    for row in rows {
        let at = from.iter().position(|other| other == row);
        from.swap_remove(at.unwrap_or_else(|| panic!("{row:?} is not among {from:?}")));
    }
}

/// What one version of the table holds.
#[derive(Clone, Default)]
pub struct Model {
    pub used: Vec<Row>,
    pub marked: Vec<Row>,
    pub replaced: Vec<Row>,
    pub is_renamed: bool,
    pub is_wide: bool,
    pub has_extra: bool,
}

impl Model {
    pub fn amount(&self) -> &'static str {
        if self.is_renamed { "m" } else { "n" }
    }

    pub fn columns(&self) -> [bool; 3] {
        [self.is_renamed, self.is_wide, self.has_extra]
    }

    pub fn lines(&self) -> Vec<String> {
        let line = |row: &Row| {
            let extra = row.extra.map(|extra| extra.to_string()).unwrap_or_default();
            let extra = if self.has_extra { format!("extra={extra} ") } else { String::new() };
            let (time, amount) = (row.hour * HOUR_MICROS, self.amount());
            format!("{extra}id={} __time={time} who=p{} {amount}={}", row.id, row.who, row.amount)
        };
        let mut lines: Vec<String> = self.used.iter().map(line).collect();
        lines.sort();
        lines
    }

    /// A query that gives `rows`, in the table's columns.
    pub fn query(&self, rows: &[Row]) -> String {
        let tuple = |row: &Row| {
            let extra = row.extra.map_or("NULL".into(), |extra| extra.to_string());
            format!("({extra}, {}, TIMESTAMP '{}', 'p{}', {})", row.id, time(row.hour), row.who, row.amount)
        };
        let tuples = rows.iter().map(tuple).collect::<Vec<_>>().join(", ");
        let (extra, amount) = (if self.has_extra { "extra, " } else { "" }, self.amount());
        format!(
            "SELECT {extra}id, __time, who, {amount} FROM (VALUES {tuples}) v(extra, id, __time, who, {amount})"
        )
    }

    pub fn every_list(&mut self) -> [&mut Vec<Row>; 3] {
        [&mut self.used, &mut self.marked, &mut self.replaced]
    }
}

/// A row of `sys.segments`.
#[derive(Clone, Default)]
pub struct Segment {
    pub id: String,
    pub times: Range<String>,
    pub version: String,
    /// `NULL` if it is used.
    pub reason: String,
    pub path: PathBuf,
    /// Only if it is unused.
    pub rows: Vec<Row>,
}

impl Segment {
    pub fn is_rival_of(&self, other: &Self) -> bool {
        self.version != other.version
            && self.times.start < other.times.end
            && other.times.start < self.times.end
    }
}
