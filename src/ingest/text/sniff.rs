//! Works out, from the start of a delimited file, what its options leave unsaid: the separator, the
//! line ending, and which row is the header.

use std::collections::HashMap;

use super::cells::NOT_UTF8;
use super::csv::Dialect;
use super::{Frame, header};
use crate::error::{Result, bail};
use crate::ingest::options::Header;
use crate::ingest::{Format, ReadOptions};
use crate::table::schema::{MAX_COLUMNS, same_name};
use crate::types::is_plainly_data;

const SAMPLE_ROWS: usize = 100;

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
    let mut dialect = Dialect {
        separator: if format == Format::Tsv { b"\t" } else { b"," }.to_vec(),
        line_end: options
            .line_delimiter
            .clone()
            .unwrap_or_else(|| if is_old_mac { b"\r" } else { b"\n" }.to_vec()),
        quote: options.enclose.unwrap_or(Some(b'"')),
        escape: options.escape,
        skips_spaces: false,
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

    let known: Vec<&String> = options.field_names.iter().flatten().chain(&options.expected).collect();
    dialect.separator = separator.unwrap_or_else(|| best_separator(&dialect, head, start, at_end, &known));
    let rows = sample(&dialect, head, start, at_end);
    let options = &without_folder_keys(options, folder_keys, usual_width(&rows).0);
    let Some(first) = rows.first() else {
        dialect.names = by_position(options, 0);
        return Ok((dialect, start));
    };
    let (header, data_start) = match options.header {
        Header::First => (Some(first), first.end),
        Header::Dropped(0) => (None, start),
        // With no table to go by, the dropped names are the only ones there are.
        Header::Dropped(count) => {
            (Some(first).filter(|_| known.is_empty()), rows[count.min(rows.len()) - 1].end)
        }
        Header::Find => header::find(&rows, &known, options, warn)?
            .map_or((None, start), |header| (Some(header), header.end)),
    };
    dialect.names = match header {
        Some(header) if str::from_utf8(&head[header.start..header.end]).is_err() => {
            bail!("in its header, {NOT_UTF8}")
        }
        Some(header) => names_from(header, options, folder_keys)?,
        None => by_position(options, first.cells.len()),
    };
    let may_be_stray = |at: usize| match header {
        Some(header) => header.cells.get(at).is_some_and(String::is_empty),
        None => at + 1 == first.cells.len(),
    };
    dialect.nameless = (0..dialect.names.len())
        .filter(|at| may_be_stray(*at) && dialect.names[*at] == unnamed(*at))
        .collect();
    dialect.skips_spaces =
        header.is_some() && rows.iter().filter(|row| row.end >= data_start).all(|row| row.is_spaced);
    Ok((dialect, data_start))
}

/// `options`, less the names that stand for folders and not for any of the file's `width` fields.
fn without_folder_keys(options: &ReadOptions, folder_keys: &[String], width: usize) -> ReadOptions {
    let mut options = options.clone();
    let is_field = |name: &String| !folder_keys.iter().any(|key| same_name(key, name));
    if let Some(listed) = options.field_names.as_mut().filter(|listed| listed.len() != width) {
        listed.retain(is_field);
    }
    if options.expected.len() != width {
        options.expected.retain(is_field);
    }
    options
}

/// The first rows that are not blank.
fn sample(dialect: &Dialect, head: &[u8], mut start: usize, at_end: bool) -> Vec<Row> {
    let (mut rows, mut fields, mut follows_blank) = (Vec::new(), Vec::new(), false);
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
        let row = Row {
            cells: texts.iter().map(|text| text.trim().to_owned()).collect(),
            start,
            end: start + taken,
            lines_before,
            follows_blank,
            is_spaced,
        };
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

fn names_from(header: &Row, options: &ReadOptions, folder_keys: &[String]) -> Result<Vec<String>> {
    if let Some(given) = &options.field_names {
        let is_found =
            |name: &String| header.cells.iter().chain(folder_keys).any(|cell| same_name(cell, name));
        if !given.iter().all(is_found) {
            return Ok(given.clone());
        }
    }
    if header.cells.len() > MAX_COLUMNS {
        bail!("it has {} columns, and the limit is {MAX_COLUMNS}", header.cells.len());
    }
    let name = |(at, cell): (usize, &String)| if cell.is_empty() { unnamed(at) } else { cell.clone() };
    let names: Vec<String> = header.cells.iter().enumerate().map(name).collect();
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = names.iter().find(|name| !seen.insert(name.to_lowercase())) {
        bail!("its header has the name {twice} twice; name the fields with the option columns");
    }
    Ok(names)
}

fn by_position(options: &ReadOptions, width: usize) -> Vec<String> {
    let expected = Some(&options.expected).filter(|names| !names.is_empty());
    options
        .field_names
        .as_ref()
        .or(expected)
        .cloned()
        .unwrap_or_else(|| (0..width.min(MAX_COLUMNS)).map(unnamed).collect())
}

/// The name of a field that has none.
pub fn unnamed(position: usize) -> String {
    format!("column{}", position + 1)
}
