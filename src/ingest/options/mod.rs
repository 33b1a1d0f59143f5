//! The options that say how to read a file. They go by the names of Doris's Stream Load headers, and by DuckDB's.

mod names;
mod query;
mod values;

use std::collections::HashSet;

use arrow::array::timezone::Tz;
use arrow::datatypes::Fields;
use encoding_rs::Encoding;

pub use names::unknown as unknown_option;
pub use query::{OptionValue, QueryOptions};
pub use values::{boolean, flag};

use self::values::{delimiter, one_byte};
use super::text::{CellRange, JsonPath};
use super::{Codec, Format};
use crate::error::{Context, Result, bail, invalid};
use crate::time::{TimeFormat, parse_zone};
use crate::types::DateFormats;

/// Whether delimited text, or a sheet, starts with a header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Header {
    /// It does, unless its first row is plainly data. A title above it is skipped.
    #[default]
    Find,
    /// The first row is the header.
    First,
    /// This many rows are dropped, and fields go by position.
    Dropped(usize),
}

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub codec: Option<Codec>,
    /// `None` is UTF-8.
    pub encoding: Option<&'static Encoding>,
    /// Whether `key=value` folders are columns. With `None` they are, but `*` leaves them out.
    pub hive_partitioning: Option<bool>,
    /// Types for the folders' columns, in place of those that would be inferred.
    pub hive_types: Fields,
    /// The name of a column for the path of each row's file.
    pub file_column: Option<String>,
    /// Whether the statement asks for that path as `_file`.
    pub names_file: bool,
    /// Whether a field that is always null gets the type of NULL, and not of text.
    pub leaves_nulls_untyped: bool,

    pub separator: Option<Vec<u8>>,
    pub line_delimiter: Option<Vec<u8>>,
    /// `Some(None)` turns quoting off.
    pub enclose: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub trim_double_quotes: bool,
    pub skip_lines: usize,
    pub header: Header,
    /// Texts that mean NULL, besides an empty field and `\N`.
    pub null_texts: Vec<String>,
    /// Whether an empty field and `\N` are text after all, as with DuckDB's `nullstr`.
    pub has_only_null_texts: bool,
    /// Whether the fields that a short row lacks are NULL.
    pub pads_short_rows: bool,

    pub sheet: Option<String>,
    pub range: CellRange,
    pub stops_at_empty_row: bool,

    /// Every line but an empty one is a row, and an empty field is the empty string.
    pub is_verbatim: bool,
    pub json_root: Option<JsonPath>,
    pub strip_outer_array: Option<bool>,
    pub read_json_by_line: Option<bool>,
    pub jsonpaths: Option<Vec<JsonPath>>,

    pub decimal_comma: Option<bool>,
    pub date_format: Option<TimeFormat>,
    pub formats: DateFormats,
    /// Whether every column is read as text.
    pub is_all_text: bool,
    /// The zone of times that name none. `None` is UTC.
    pub timezone: Option<Tz>,

    /// Names for the fields, by position.
    pub field_names: Option<Vec<String>>,
    /// The columns that the reader hopes to find. They tell a header from a title or from data,
    /// and name the fields if nothing else does.
    pub expected: Vec<String>,
    /// Names for the first fields, whatever the header calls them.
    pub renames: Vec<String>,
    /// Whether `renames` has a name for every field.
    pub renames_all: bool,

    /// The options that were given and that only some formats take, with those formats.
    pub restricted: Vec<(String, &'static [Format])>,
    /// The names of all the options that were given.
    pub given: Vec<String>,
}

impl ReadOptions {
    /// Whether a Stream Load request may have a header of this name.
    pub fn is_header(name: &str) -> bool {
        names::find(name, names::STREAM_LOAD).is_some()
    }

    /// Sets an option. `others` are the caller's own options, for the message after a typo.
    pub fn set(&mut self, name: &str, value: &str, others: &[&str]) -> Result<()> {
        let option = match names::find(name, names::DUCKDB) {
            Some((option, formats)) => {
                self.restricted.push((name.to_owned(), formats));
                option
            }
            None if Self::is_header(name) => name,
            None => {
                let own = [names::STREAM_LOAD, names::DUCKDB].map(|table| names::spellings(table, None));
                let mut valid: Vec<&str> = own.into_iter().flatten().collect();
                valid.extend(others);
                return Err(names::unknown(name, valid));
            }
        };
        self.note_given(name)?;
        self.set_known(option, value).context(|| format!("the option {name}"))
    }

    /// Refuses an option that would have no effect on `format`.
    pub fn check_for(&self, format: Format) -> Result<()> {
        match self.restricted.iter().find(|(_, formats)| !formats.contains(&format)) {
            Some((name, _)) => bail!("the option {name} does not apply to {format}; leave it out"),
            None => Ok(()),
        }
    }

    pub fn is_null_text(&self, text: &[u8]) -> bool {
        self.null_texts.iter().any(|null| null.as_bytes() == text)
    }

    fn set_null_texts(&mut self, texts: Vec<String>) {
        self.null_texts.extend(texts);
        self.has_only_null_texts = true;
    }

    /// Refuses an option that comes under two of its names, as in `delim = ',', sep = ';'`.
    fn note_given(&mut self, name: &str) -> Result<()> {
        if let Some(earlier) = self.given.iter().find(|earlier| names::are_synonyms(earlier, name)) {
            bail!("{earlier} and {name} are the same option; keep one");
        }
        self.given.push(name.to_owned());
        Ok(())
    }

    /// `name` is the first spelling of an option.
    fn set_known(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "format" => self.set_format(value)?,
            "compression" if ["auto", "auto_detect"].contains(&value.to_lowercase().as_str()) => {}
            "compress_type" | "compression" => {
                self.codec = Some(
                    Codec::named(value)?
                        .ok_or_else(|| invalid!("'{value}' is not a codec; use gz, zstd, bz2 or xz"))?,
                )
            }
            "encoding" => {
                let known = Encoding::for_label_no_replacement(
                    value.to_lowercase().replace("latin-", "latin").as_bytes(),
                );
                let encoding = known.ok_or_else(|| {
                    invalid!("'{value}' is not an encoding; use a name such as 'windows-1252' or 'utf-16le'")
                })?;
                self.encoding = Some(encoding).filter(|encoding| *encoding != encoding_rs::UTF_8);
            }
            "hive_partitioning" => self.hive_partitioning = Some(flag(value)?),
            "column_separator" | "delim" => self.separator = Some(delimiter(value)?),
            "line_delimiter" => self.line_delimiter = Some(delimiter(value)?),
            // Lines that end in CRLF are split at the LF, and lose the CR.
            "new_line" if delimiter(value)? == b"\r\n" => self.line_delimiter = Some(b"\n".to_vec()),
            "new_line" => self.line_delimiter = Some(delimiter(value)?),
            "enclose" | "quote" => self.enclose = Some(one_byte(value)?),
            "escape" => self.escape = one_byte(value)?,
            "trim_double_quotes" => self.trim_double_quotes = boolean(value)?,
            "skip_lines" | "skip" => {
                self.skip_lines =
                    value.trim().parse().map_err(|_| invalid!("'{value}' is not a number of lines"))?
            }
            "header" => self.header = if flag(value)? { Header::First } else { Header::Dropped(0) },
            "null_value" => self.null_texts.push(value.to_owned()),
            "nullstr" => self.set_null_texts(vec![value.to_owned()]),
            "null_padding" => self.pads_short_rows = flag(value)?,
            "sheet" => self.sheet = Some(value.to_owned()),
            "range" => self.range = value.parse()?,
            "stop_at_empty" => self.stops_at_empty_row = flag(value)?,
            "verbatim" => self.is_verbatim = boolean(value)?,
            "json_root" => self.json_root = Some(value.parse()?),
            "strip_outer_array" => self.strip_outer_array = Some(boolean(value)?),
            "read_json_by_line" => self.read_json_by_line = Some(boolean(value)?),
            "jsonpaths" => {
                let paths: Vec<String> = serde_json::from_str(value).map_err(|_| {
                    invalid!(r#"'{value}' is not a JSON list of paths, such as ["$.id", "$.a.b[0]"]"#)
                })?;
                self.jsonpaths = Some(paths.iter().map(|path| path.parse()).collect::<Result<_>>()?);
            }
            "decimal_separator" if value == "," || value == "." => self.decimal_comma = Some(value == ","),
            "decimal_separator" => bail!("'{value}' is neither '.' nor ','"),
            "empty_as_varchar" if flag(value)? => {}
            "empty_as_varchar" => bail!("a column with no values is always text; leave it out"),
            "records" if value.eq_ignore_ascii_case("auto") || flag(value)? => {}
            "records" => bail!("the keys of each object are always columns; leave it out"),
            "all_varchar" => self.is_all_text = flag(value)?,
            "dateformat" => self.formats.set(value, false)?,
            "timestampformat" => self.formats.set(value, true)?,
            "date_format" if value.contains('%') || value.eq_ignore_ascii_case("excel") => {
                self.formats.set(value, false)?
            }
            "date_format" => self.date_format = Some(value.parse()?),
            "timezone" => self.timezone = Some(parse_zone(value)?),
            _ => self.name_fields(
                value.split(',').map(|name| name.trim().trim_matches('`').to_owned()).collect(),
            )?,
        }
        Ok(())
    }

    pub fn name_fields(&mut self, names: Vec<String>) -> Result<()> {
        check_distinct(&names)?;
        self.field_names = Some(names).filter(|names| !names.is_empty());
        Ok(())
    }

    fn set_format(&mut self, value: &str) -> Result<()> {
        let name = value.to_ascii_lowercase();
        match (name.as_str(), self.format) {
            ("csv_with_names", _) => (self.format, self.header) = (Some(Format::Csv), Header::Dropped(1)),
            ("csv_with_names_and_types", _) => {
                (self.format, self.header) = (Some(Format::Csv), Header::Dropped(2))
            }
            ("auto", _) => {}
            // DuckDB's names for the forms of JSON.
            ("array" | "newline_delimited" | "nd" | "unstructured", None | Some(Format::Json)) => {
                self.format = Some(Format::Json);
                self.strip_outer_array = (name == "array").then_some(true);
                self.read_json_by_line = (name != "array").then_some(name != "unstructured");
            }
            _ => {
                let unknown = || {
                    invalid!(
                        "'{value}' is not a format; use {}, or for JSON auto, array, newline_delimited or unstructured",
                        Format::NAMES
                    )
                };
                self.format = Some(Format::named(value)?.ok_or_else(unknown)?);
            }
        }
        Ok(())
    }
}

fn check_distinct(names: &[String]) -> Result<()> {
    let mut seen = HashSet::new();
    if let Some(twice) = names.iter().find(|name| !seen.insert(name.to_lowercase())) {
        bail!("it names {twice} twice");
    }
    Ok(())
}
