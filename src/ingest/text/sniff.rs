//! Works out, from the start of a delimited file, what its options leave unsaid: the separator, the
//! line ending, and which row is the header.

use std::collections::HashMap;

use super::cells::NOT_UTF8;
use super::csv::Dialect;
use super::{Frame, naming};
use crate::error::{Result, bail};
use crate::ingest::options::Header;
use crate::ingest::{Format, ReadOptions};
use crate::table::schema::same_name;
use crate::types::is_plainly_data;

pub const SAMPLE_ROWS: usize = 100;

/// The header is looked for in this many rows.
pub const TITLE_ROWS: usize = 20;

/// One of the first records of a file, with its cells trimmed.
pub struct Row {
    pub cells: Vec<String>,
    /// Where the record starts and where the next one does.
    start: usize,
    end: usize,
    /// Counted from the start of the file, blank ones included.
    pub lines_before: usize,
    pub follows_blank: bool,
    is_spaced: bool,
}

impl Row {
    pub fn of_sheet(cells: Vec<String>, lines_before: usize, follows_blank: bool) -> Self {
        Self { cells, start: 0, end: 0, lines_before, follows_blank, is_spaced: false }
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub fn has_data(&self) -> bool {
        self.cells.iter().any(|cell| is_plainly_data(cell))
    }

    /// How much of it is numbers and dates.
    fn data_bytes(&self) -> usize {
        self.cells.iter().filter(|cell| is_plainly_data(cell)).map(String::len).sum()
    }

    pub fn is_all_data(&self) -> bool {
        self.cells.iter().all(|cell| cell.is_empty() || is_plainly_data(cell))
    }

    /// How many of its cells are among the `known` names.
    pub fn matches(&self, known: &[&String]) -> usize {
        self.cells.iter().filter(|cell| known.iter().any(|name| same_name(name, cell))).count()
    }
}

/// The dialect of the file that starts with `head`, and where its data starts. `folder_keys` are
/// the columns that its Hive partitions give.
pub fn sniff(
    head: &[u8],
    at_end: bool,
    format: Format,
    options: &ReadOptions,
    folder_keys: &[String],
    warn: &dyn Fn(String),
) -> Result<(Dialect, usize)> {
    let is_old_mac = !head.contains(&b'\n') && head.contains(&b'\r');
    let quote = options.enclose.unwrap_or(Some(b'"'));
    let mut dialect = Dialect {
        separator: if format == Format::Tsv { b"\t" } else { b"," }.to_vec(),
        line_end: options
            .line_delimiter
            .clone()
            .unwrap_or_else(|| if is_old_mac { b"\r" } else { b"\n" }.to_vec()),
        quote,
        // A doubled quote needs no option.
        escape: options.escape.filter(|escape| Some(*escape) != quote),
        skips_spaces: false,
        pads_short_rows: options.pads_short_rows,
        names: Vec::new(),
        nameless: Vec::new(),
    };
    let after_line = |at: usize| {
        memchr::memmem::find(&head[at..], &dialect.line_end).map(|found| at + found + dialect.line_end.len())
    };
    let skipped = if matches!(options.header, Header::Dropped(1..)) { 0 } else { options.skip_lines };
    let mut start = match (0..skipped).try_fold(0, |at, _| after_line(at)) {
        Some(start) => start,
        None if at_end => head.len(),
        None => bail!("skip_lines may skip at most the first megabyte"),
    };
    let mut separator = options.separator.clone();
    // Excel writes and obeys a first line such as `sep=;`.
    if let Some(end) = after_line(start)
        .filter(|end| !options.is_verbatim && head[start..].starts_with(b"sep=") && end - start <= 7)
    {
        (separator, start) = (separator.or(Some(vec![head[start + 4]])), end);
    }

    let known = naming::known_names(options);
    dialect.separator = separator.unwrap_or_else(|| best_separator(&dialect, head, start, at_end, &known));
    let rows = sample(&dialect, head, start, at_end);
    let naming = naming::name_fields(&rows, options, folder_keys, warn)?;
    let header = naming.header.map(|at| &rows[at]);
    if header.is_some_and(|header| str::from_utf8(&head[header.start..header.end]).is_err()) {
        bail!("in its header, {NOT_UTF8}");
    }
    let data_start = rows[..naming.header_rows].last().map_or(start, |row| row.end);
    dialect.names = naming.names;
    dialect.nameless = naming.nameless;
    dialect.skips_spaces =
        header.is_some() && rows.iter().filter(|row| row.end >= data_start).all(|row| row.is_spaced);
    Ok((dialect, data_start))
}

/// The first rows that are not blank.
fn sample(dialect: &Dialect, head: &[u8], mut start: usize, at_end: bool) -> Vec<Row> {
    let (mut rows, mut fields, mut follows_blank) = (Vec::<Row>::new(), Vec::new(), false);
    let count_lines = |bytes: &[u8]| memchr::memmem::find_iter(bytes, &dialect.line_end).count();
    let mut lines_before = count_lines(&head[..start]);
    while rows.len() < SAMPLE_ROWS
        && start < head.len()
        && let Ok(Frame::Record(range, taken)) = dialect.frame(&head[start..], at_end)
    {
        let record = String::from_utf8_lossy(&head[start..][range]);
        dialect.split(record.as_bytes(), &mut fields);
        let texts: Vec<_> =
            fields.iter().map(|field| dialect.text(&record, field).unwrap_or_default()).collect();
        let is_spaced = fields.len() > 1
            && fields[1..].iter().all(|field| field.is_blank_or_follows_space(record.as_bytes()));
        let mut row = Row {
            cells: texts.iter().map(|text| text.trim().to_owned()).collect(),
            start,
            end: start + taken,
            lines_before,
            follows_blank,
            is_spaced,
        };
        if let Some(first) = rows.first().filter(|_| dialect.pads_short_rows) {
            row.cells.resize(row.cells.len().max(first.cells.len()), String::new());
        }
        follows_blank = row.filled() == 0;
        rows.extend((!follows_blank).then_some(row));
        lines_before += count_lines(&head[start..start + taken]);
        start += taken;
    }
    rows
}

/// The commonest number of fields, and how many rows have it.
pub fn usual_width(rows: &[Row]) -> (usize, usize) {
    let mut counts: HashMap<usize, usize> = HashMap::new();
    rows.iter().for_each(|row| *counts.entry(row.cells.len()).or_default() += 1);
    counts.into_iter().max_by_key(|(width, count)| (*count, *width)).unwrap_or_default()
}

/// The separator that finds the most known names, then the one that splits the most rows evenly,
/// then the one that finds the most numbers and dates.
fn best_separator(dialect: &Dialect, head: &[u8], start: usize, at_end: bool, known: &[&String]) -> Vec<u8> {
    let score = |separator: &&[u8]| {
        let rows = sample(&Dialect { separator: separator.to_vec(), ..dialect.clone() }, head, start, at_end);
        let names = rows.iter().take(TITLE_ROWS).map(|row| row.matches(known)).max().unwrap_or(0);
        let (width, count) = usual_width(&rows);
        let splits_header =
            rows.iter().take(TITLE_ROWS).any(|row| row.cells.len() == width && !row.has_data());
        // With no header, `mug;1,5` splits evenly both ways.
        let is_headerless = rows.iter().all(Row::has_data);
        let values = rows.first().filter(|_| is_headerless).map_or(0, Row::data_bytes);
        let is_even = width > 1 && (splits_header || rows[0].cells.len() == width);
        (
            names,
            if is_even { (count, values) } else { (0, 0) },
            *separator == dialect.separator && rows.first().is_some_and(|row| row.cells.len() > 1),
            is_even.then_some(width),
        )
    };
    // A lone column of numbers with decimal commas is split by none of these.
    let lone = sample(dialect, head, start, at_end);
    let is_lone_column = lone.first().is_some_and(|header| header.cells.len() == 1)
        && lone[1..].iter().all(|row| row.cells.len() <= 2 && is_plainly_data(&row.cells.join(",")));
    let candidates: [&[u8]; 5] = [b"|", b",", b"\t", b";", &dialect.separator];
    let best = candidates.into_iter().max_by_key(score).unwrap_or(&dialect.separator);
    if is_lone_column && best == b"," { b";".to_vec() } else { best.to_vec() }
}
