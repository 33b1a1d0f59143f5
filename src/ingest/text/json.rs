//! Parses JSON records into rows of cells.

use serde_json::value::RawValue;

use super::cells::NOT_UTF8;
use super::json_frames::structure;
use super::{Rows, unnamed};
use crate::error::{Result, bail};
use crate::ingest::ReadOptions;
use crate::types::{Cell, entries, flat_json};

pub const MAX_NESTING: usize = 100;

/// The column for a key that is empty, since a column must have a name.
const EMPTY_KEY: &str = "column0";

/// `in_array` says that the records are already the elements of the outer array.
pub fn decode<'a>(
    records: impl Iterator<Item = (u64, &'a [u8])>,
    in_array: bool,
    options: &ReadOptions,
    rows: &mut Rows<'a>,
) -> Result<()> {
    rows.expected_len = records.size_hint().0;
    name_paths(options, rows)?;
    records
        .into_iter()
        .try_for_each(|(line, record)| decode_record(record.trim_ascii(), line, in_array, options, rows))
}

/// Starts a column for each of the `jsonpaths`.
pub fn name_paths(options: &ReadOptions, rows: &mut Rows<'_>) -> Result<()> {
    let expected = Some(&options.expected).filter(|names| !names.is_empty());
    for (at, path) in options.jsonpaths.iter().flatten().enumerate() {
        let name = match options.field_names.as_ref().or(expected) {
            Some(names) => names.get(at).cloned(),
            None => path.last_key().map(str::to_owned),
        };
        if rows.position(&name.unwrap_or_else(|| unnamed(at)), usize::MAX)? != at {
            bail!("two of the jsonpaths would have the same name; name them with the option columns");
        }
    }
    Ok(())
}

/// Adds the rows of one record, which has no space around it.
pub fn decode_record<'a>(
    record: &'a [u8],
    line: u64,
    in_array: bool,
    options: &ReadOptions,
    rows: &mut Rows<'a>,
) -> Result<()> {
    let is_one_row = |json: &str| {
        in_array
            || (options.json_root.is_none()
                && options.strip_outer_array != Some(true)
                && !json.starts_with('['))
    };
    match simdutf8::basic::from_utf8(record) {
        Ok("") => {}
        Err(_) => rows.reject_record(line, record, NOT_UTF8),
        Ok(json) if is_one_row(json) && add_flat_row(json, line, options, rows) => {}
        Ok(_) if is_too_deep(record) => {
            let place = if line > 0 { format!(" at line {line}") } else { String::new() };
            bail!("the JSON{place} is nested deeper than the limit of {MAX_NESTING} levels")
        }
        Ok(json) if is_one_row(json) => add_row(json, line, options, rows)?,
        Ok(json) => match rows_in(json, options) {
            Ok(found) => {
                let (mut line, mut counted) = (line, 0);
                for row in found {
                    let start = row.as_ptr() as usize - json.as_ptr() as usize;
                    line += memchr::memchr_iter(b'\n', &record[counted..start]).count() as u64;
                    counted = start;
                    if !add_flat_row(row, line, options, rows) {
                        add_row(row, line, options, rows)?;
                    }
                }
            }
            Err(reason) => rows.reject_record(line, record, reason),
        },
    }
    Ok(())
}

fn is_too_deep(json: &[u8]) -> bool {
    let mut depth = 0usize;
    memchr::memchr2_iter(b'{', b'[', json).nth(MAX_NESTING).is_some()
        && structure(json).any(|(_, byte)| {
            depth = (depth + usize::from(matches!(byte, b'{' | b'[')))
                .saturating_sub(matches!(byte, b'}' | b']').into());
            depth > MAX_NESTING
        })
}

fn malformed(cause: &serde_json::Error) -> String {
    if cause.is_data() {
        "the row is not a JSON object".into()
    } else {
        format!("the JSON is malformed: {}", cause.to_string().replace(" line 1 column", " column"))
    }
}

/// The texts of the rows in a document, by `json_root` and `strip_outer_array`.
fn rows_in<'a>(document: &'a str, options: &ReadOptions) -> Result<Vec<&'a str>, String> {
    let mut node = Cell::parse(document).map_err(|cause| malformed(&cause))?;
    if let Some(root) = &options.json_root {
        node = root.find(node).ok_or_else(|| format!("the json_root {root} is not in the document"))?;
    }
    let Cell::Json(json) = node else { return Err("the row is not a JSON object".into()) };
    match (json.starts_with('['), options.strip_outer_array) {
        (true, Some(false)) => Err("the JSON is an array, and strip_outer_array is false".into()),
        (false, Some(true)) => Err("the JSON is not an array, and strip_outer_array is true".into()),
        (false, _) => Ok(vec![json]),
        (true, _) => Ok(serde_json::from_str::<Vec<&RawValue>>(json)
            .map_err(|cause| malformed(&cause))?
            .into_iter()
            .map(RawValue::get)
            .collect()),
    }
}

/// The quick way to add a row: one of plain values, for columns that are known. It returns false, with nothing
/// added, for any other row.
fn add_flat_row<'a>(json: &'a str, line: u64, options: &ReadOptions, rows: &mut Rows<'a>) -> bool {
    if options.jsonpaths.is_some() {
        return false;
    }
    let mut guess = 0;
    let add = |key: &str, cell| {
        let at = rows.known_position(key, guess)?;
        guess = at + 1;
        rows.set(at, cell).then_some(())
    };
    let is_added = flat_json::read(json, add).is_some();
    if is_added {
        rows.origins.push((line, json.as_bytes()));
    } else {
        rows.abandon_row();
    }
    is_added
}

fn add_row<'a>(json: &'a str, line: u64, options: &ReadOptions, rows: &mut Rows<'a>) -> Result<()> {
    let entries = match entries(json) {
        Ok(entries) => entries,
        Err(cause) => {
            rows.reject_record(line, json.as_bytes(), malformed(&cause));
            return Ok(());
        }
    };
    if let Some(paths) = &options.jsonpaths {
        let row = rows.len() as u32;
        for (column, path) in rows.columns.iter_mut().zip(paths) {
            column.extend(path.find(Cell::Json(json)).map(|cell| (row, cell)));
        }
    } else {
        let mut guess = 0;
        for (key, cell) in entries {
            let at = match rows.known_position(&key, guess) {
                Some(at) => at,
                None => rows
                    .position(Some(key.trim()).filter(|name| !name.is_empty()).unwrap_or(EMPTY_KEY), guess)?,
            };
            if !rows.set(at, cell) {
                rows.abandon_row();
                rows.reject_record(
                    line,
                    json.as_bytes(),
                    format_args!("the key {key} comes twice, counting letter case as the same"),
                );
                return Ok(());
            }
            guess = at + 1;
        }
    }
    rows.origins.push((line, json.as_bytes()));
    Ok(())
}
