//! Finds the header of a delimited file or a sheet: its first row, a row below a title, or none at all.
//!
//! A row is compared with the rows below it. A word above a column of numbers is a name, and a
//! number above them is data. Whatever is skipped, and whatever could be read the other way, brings
//! a warning that names the option to settle it.

use std::collections::HashSet;

use super::sniff::{Row, TITLE_ROWS, usual_width};
use crate::error::{Result, bail, counted, excerpt};
use crate::ingest::ReadOptions;
use crate::types::date::is_date;
use crate::types::is_plainly_data;
use crate::types::number::is_number;

/// What exports write for a missing value. Such a cell says nothing about its column.
const MISSING: [&str; 7] = ["", "\\N", "NA", "N/A", "NULL", "NaN", "-"];

/// The position of the header, or `None` if the first row is already data.
/// `known` are the names that it may have.
pub fn find(
    rows: &[Row],
    known: &[&String],
    options: &ReadOptions,
    warn: &dyn Fn(String),
) -> Result<Option<usize>> {
    let (width, _) = usual_width(rows);
    let named = by_names(rows, known, width);
    let at = named.unwrap_or_else(|| after_title(rows, width));
    let title = &rows[..at];
    let header = &rows[at];
    if title.is_empty() && named.is_some() {
        return Ok(Some(at));
    }
    if !title.is_empty() {
        let lines = counted(header.lines_before as u64, "line");
        if !holds_data(title, &rows[at + 1..], width) {
            warn(format!(
                "skipped {lines} above the header ({}) as a title, starting with '{}'; give the option skip_lines = {} to confirm that, or header = true if the first row is the header",
                shown(header),
                excerpt(rows[0].cells.join(" ").trim()),
                header.lines_before
            ));
            return Ok(Some(at));
        }
        if title.iter().any(|row| row.cells.len() != width) {
            bail!(
                "it has data in the {lines} above what looks like its header ({}); give the option skip_lines = {} to drop them, or else header and column_separator",
                shown(header),
                header.lines_before
            );
        }
    }
    Ok(is_first_row_header(rows, options, warn)?.then_some(0))
}

fn shown(row: &Row) -> String {
    excerpt(&row.cells.join(", "))
}

/// The early row that has the most `known` names, if any has one.
fn by_names(rows: &[Row], known: &[&String], width: usize) -> Option<usize> {
    let early = &rows[..rows.len().min(TITLE_ROWS)];
    // A row of data may hold a column's name by chance, so only a title may come before a header.
    let may_be_title = |row: &Row| row.cells.len() != width || row.filled() * 2 <= width;
    let could_start = |at: &usize| {
        early[..*at].iter().all(may_be_title)
            || (early[*at].follows_blank && !early[..*at].iter().any(Row::has_data))
    };
    let at = (0..early.len()).rev().filter(could_start).max_by_key(|at| early[*at].matches(known))?;
    let matches = rows[at].matches(known);
    let is_chance =
        || matches == 1 && at + 1 < rows.len() && Comparison::of(&rows[at], &rows[at + 1..]).is_data();
    (matches > 0 && !is_chance()).then_some(at)
}

/// Where the header is by the look of the rows alone: the first full row of names, if what
/// comes before it looks like a title.
fn after_title(rows: &[Row], width: usize) -> usize {
    let is_header = |at: &usize| {
        let row = &rows[*at];
        let is_full = row.cells.len() == width && row.filled() * 2 > width;
        is_full && (!row.has_data() || Comparison::of(row, &rows[at + 1..]).is_pivot_header())
    };
    let mut candidates = (0..rows.len().min(TITLE_ROWS)).filter(is_header);
    let Some(at) = candidates.next() else { return 0 };
    // A title may be as wide as the table. Then a blank row and a second row of words give it away.
    let second = &rows[at + 1..];
    if at == 0
        && second.len() > 1
        && second[0].follows_blank
        && is_header(&1)
        && second[1..].iter().all(Row::has_data)
    {
        return 1;
    }
    let is_title = |row: &Row| row.filled() == 1 || row.filled() + 2 <= width || rows[at].follows_blank;
    if rows[..at].iter().all(is_title) { at } else { 0 }
}

/// Whether the rows that would be skipped as a title are plainly data. One alone may be a year, or
/// a note such as `Exported,2024-03-01`, unless it is a full row that starts with a value.
fn holds_data(title: &[Row], body: &[Row], width: usize) -> bool {
    let fits_body = |row: &Row| row.cells.len() == width && Comparison::of(row, body).is_data();
    let is_record = |row: &Row| fits_body(row) && row.filled() > 1 && is_plainly_data(&row.cells[0]);
    title.iter().any(is_record) || title.iter().filter(|row| fits_body(row) || row.is_all_data()).count() > 1
}

fn is_first_row_header(rows: &[Row], options: &ReadOptions, warn: &dyn Fn(String)) -> Result<bool> {
    let first = &rows[0];
    let comparison = Comparison::of(first, &rows[1..]);
    let wanted = options.field_names.as_ref().unwrap_or(&options.expected);
    if wanted.len() == first.cells.len()
        && (comparison.is_data() || first.has_data())
        && !comparison.is_pivot_header()
    {
        if options.field_names.is_none() {
            warn("its first row is data, not a header, so fields go to columns by position".into());
        }
        return Ok(false);
    }
    if comparison.is_data() && wanted.is_empty() {
        warn(format!(
            "its first row ({}) is data, so its columns are called column1 and so on; name them with the option columns, or give header = true if that row is the header",
            shown(first)
        ));
        return Ok(false);
    }
    if comparison.is_data() || first.is_all_data() {
        bail!(
            "its first row ({}) looks like data, not a header; give the option header = false and name the fields with columns, or give header = true if it is the header",
            shown(first)
        );
    }
    let is_doubtful = match comparison.conflicts {
        0 => first.has_data() || options.field_names.is_some() || resembles_text_below(first, &rows[1..]),
        _ => comparison.agreements > 0 && !comparison.has_labels,
    };
    if is_doubtful {
        warn(format!(
            "took its first row ({}) for the header; give the option header = false if it is data",
            shown(first)
        ));
    }
    Ok(true)
}

/// Whether a row of text has a cell that comes again in its column, or is a code or an address
/// like those below it.
fn resembles_text_below(row: &Row, below: &[Row]) -> bool {
    let is_code = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit()) || cell.contains('@');
    row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()).any(|(column, cell)| {
        let mut cells = below.iter().filter_map(|other| other.cells.get(column));
        cells.any(|other| other == cell || (is_code(cell) && is_code(other)))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ValueKind {
    Number,
    Date,
    Boolean,
    Word,
}

impl ValueKind {
    /// `None` for a missing value.
    fn of(cell: &str) -> Option<Self> {
        let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
        Some(match cell {
            _ if is_any(&MISSING) => return None,
            _ if is_any(&["true", "false"]) => Self::Boolean,
            _ if is_number(cell) => Self::Number,
            _ if is_date(cell) => Self::Date,
            _ => Self::Word,
        })
    }

    /// The kind of most of a column's values, unless they are words.
    fn of_column<'a>(cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let kinds: Vec<Self> = cells.filter_map(Self::of).collect();
        let is_usual = |kind: &Self| kinds.iter().filter(|other| *other == kind).count() * 2 > kinds.len();
        [Self::Number, Self::Date, Self::Boolean].into_iter().find(is_usual)
    }
}

/// How a row compares with those below it, in the columns that hold numbers, dates or booleans.
struct Comparison {
    /// The cells that are of their column's kind.
    agreements: usize,
    /// The cells that are of another kind, as a name is.
    conflicts: usize,
    /// Whether the cells that agree look like the labels of a pivot table: `2023,2024` or `1,2,3`.
    has_labels: bool,
    /// Whether the first cell is one that agrees.
    starts_with_value: bool,
}

impl Comparison {
    fn of(row: &Row, below: &[Row]) -> Self {
        let is_alone = below.is_empty();
        let below: Vec<&Row> = below.iter().filter(|other| other.cells.len() == row.cells.len()).collect();
        let mut agreeing = Vec::new();
        let mut conflicts = 0;
        for (column, cell) in row.cells.iter().enumerate() {
            let Some(own) = ValueKind::of(cell) else { continue };
            match ValueKind::of_column(below.iter().map(|other| other.cells[column].as_str())) {
                Some(usual) if usual == own => agreeing.push(column),
                Some(_) => conflicts += 1,
                None if is_alone && own != ValueKind::Word => agreeing.push(column),
                None => {}
            }
        }
        // Labels stand out: most of the rows below do not look the same way.
        let stands_out = |test: fn(&[i64]) -> bool| {
            let passes = |row: &Row| integers(row, &agreeing).is_some_and(|numbers| test(&numbers));
            passes(row) && below.iter().filter(|other| passes(other)).count() * 2 < below.len().max(1)
        };
        let starts_with_value = agreeing.first() == Some(&0);
        let has_labels = stands_out(are_years) || (!starts_with_value && stands_out(are_evenly_spaced));
        Self { agreements: agreeing.len(), conflicts, has_labels, starts_with_value }
    }

    fn is_data(&self) -> bool {
        // A header starts with a name, so after a value a few conflicts are only bad cells.
        let allowed_conflicts = if self.starts_with_value { self.agreements - 1 } else { 0 };
        self.agreements > 0 && self.conflicts <= allowed_conflicts && !self.has_labels
    }

    /// Whether it has both a name and labels above values, as `id,2023,2024` has.
    fn is_pivot_header(&self) -> bool {
        self.has_labels && self.conflicts > 0
    }
}

/// The cells in `columns`, if all are whole numbers.
fn integers(row: &Row, columns: &[usize]) -> Option<Vec<i64>> {
    columns.iter().map(|column| row.cells[*column].parse().ok()).collect()
}

fn are_years(numbers: &[i64]) -> bool {
    let mut seen = HashSet::new();
    !numbers.is_empty() && numbers.iter().all(|number| (1900..=2100).contains(number) && seen.insert(number))
}

fn are_evenly_spaced(numbers: &[i64]) -> bool {
    let steps: Vec<i64> = numbers.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).collect();
    steps.len() > 1 && steps.iter().all(|step| *step > 0 && *step == steps[0])
}
