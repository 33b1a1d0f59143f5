//! Names the fields of a delimited file or a sheet: by its header, by the options, or by position.

use std::collections::HashSet;

use super::header;
use super::sniff::{Row, usual_width};
use crate::error::{Result, bail, counted};
use crate::ingest::options::Header;
use crate::ingest::{Input, ReadOptions, hive};
use crate::table::schema::{MAX_COLUMNS, same_name};

#[derive(Default)]
pub struct Naming {
    pub names: Vec<String>,
    /// The positions of the fields that have no name, and may be nothing but a stray separator.
    pub nameless: Vec<usize>,
    /// The position, among the first rows, of the one that gave the names.
    pub header: Option<usize>,
    /// How many of the first rows are not data.
    pub header_rows: usize,
}

/// The columns that a file's Hive partitions give.
pub fn folder_keys(input: &Input, options: &ReadOptions) -> Vec<String> {
    let folders = hive::folders_in(&input.name).into_iter();
    folders.filter(|_| options.hive_partitioning != Some(false)).map(|(key, _)| key).collect()
}

/// The names that a header may have.
pub fn known_names(options: &ReadOptions) -> Vec<&String> {
    options.field_names.iter().flatten().chain(&options.renames).chain(&options.expected).collect()
}

/// `rows` are the first of the file that are not blank.
pub fn name_fields(
    rows: &[Row],
    options: &ReadOptions,
    folder_keys: &[String],
    warn: &dyn Fn(String),
) -> Result<Naming> {
    let known = known_names(options);
    let options = &for_width(options, folder_keys, usual_width(rows).0);
    let Some(first) = rows.first() else {
        return Ok(Naming { names: by_position(options, 0), ..Naming::default() });
    };
    let (header, header_rows) = match options.header {
        Header::First => (Some(0), 1),
        Header::Dropped(0) => (None, 0),
        // With no table to go by, the dropped names are the only ones there are.
        Header::Dropped(count) => (known.is_empty().then_some(0), count.min(rows.len())),
        Header::Find => header::find(rows, &known, options, warn)?.map_or((None, 0), |at| (Some(at), at + 1)),
    };
    let names = match header {
        Some(at) => names_from(&rows[at], options, folder_keys)?,
        None => by_position(options, first.cells.len()),
    };
    let may_be_stray = |at: usize| match header {
        Some(header) => rows[header].cells.get(at).is_some_and(String::is_empty),
        None => at + 1 == first.cells.len(),
    };
    let nameless = (0..names.len()).filter(|at| may_be_stray(*at) && names[*at] == unnamed(*at)).collect();
    Ok(Naming { names, nameless, header, header_rows })
}

/// `options` for a file of `width` fields. Names that stand for folders are left out, and a list of
/// the first few names is filled up.
fn for_width(options: &ReadOptions, folder_keys: &[String], width: usize) -> ReadOptions {
    let mut options = options.clone();
    if !options.renames.is_empty() {
        let rest = if options.renames_all { 0..0 } else { options.renames.len()..width };
        options.field_names = Some(options.renames.iter().cloned().chain(rest.map(unnamed)).collect());
    }
    let is_field = |name: &String| !folder_keys.iter().any(|key| same_name(key, name));
    if let Some(listed) = options.field_names.as_mut().filter(|listed| listed.len() != width) {
        listed.retain(is_field);
    }
    if options.expected.len() != width {
        options.expected.retain(is_field);
    }
    options
}

fn names_from(header: &Row, options: &ReadOptions, folder_keys: &[String]) -> Result<Vec<String>> {
    if let Some(given) = &options.field_names {
        let is_found =
            |name: &String| header.cells.iter().chain(folder_keys).any(|cell| same_name(cell, name));
        if options.renames_all || (options.renames.is_empty() && !given.iter().all(is_found)) {
            return Ok(given.clone());
        }
    }
    if header.cells.len() > MAX_COLUMNS {
        bail!("it has {} columns, and the limit is {MAX_COLUMNS}", header.cells.len());
    }
    if options.renames.len() > header.cells.len() {
        let found = counted(header.cells.len() as u64, "column");
        bail!("it has {found}, and the option names has {}", options.renames.len());
    }
    let name = |(at, cell): (usize, &String)| match options.renames.get(at) {
        Some(name) => name.clone(),
        None if cell.is_empty() => unnamed(at),
        None => cell.clone(),
    };
    let names: Vec<String> = header.cells.iter().enumerate().map(name).collect();
    let mut seen = HashSet::new();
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
