//! The options that say how to read a file. They have the names of Doris's Stream Load headers.

use arrow::array::timezone::Tz;
use encoding_rs::Encoding;

use super::Codec;
use super::text::JsonPath;
use crate::error::{Context, Result, bail, did_you_mean, invalid};
use crate::time::{TimeFormat, parse_zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Json,
    Parquet,
}

impl Format {
    /// The format that a suffix or an option names; `None` if it names no format.
    pub fn named(name: &str) -> Result<Option<Self>> {
        Ok(Some(match name.to_ascii_lowercase().as_str() {
            "csv" | "txt" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "json" | "jsonl" | "ndjson" => Self::Json,
            "parquet" | "pq" => Self::Parquet,
            "orc" | "arrow" | "avro" | "feather" | "xlsx" | "xls" | "xml" => {
                bail!("the format {name} is not built; use CSV, TSV, JSON or Parquet")
            }
            _ => return Ok(None),
        }))
    }
}

/// Whether delimited text starts with a header.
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

    pub separator: Option<Vec<u8>>,
    pub line_delimiter: Option<Vec<u8>>,
    /// `Some(None)` turns quoting off.
    pub enclose: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub trim_double_quotes: bool,
    pub skip_lines: usize,
    pub header: Header,
    /// Text that means NULL, besides an empty field and `\N`.
    pub null_value: Option<String>,

    /// Every line but an empty one is a row, and an empty field is the empty string.
    pub is_verbatim: bool,
    pub json_root: Option<JsonPath>,
    pub strip_outer_array: Option<bool>,
    pub read_json_by_line: Option<bool>,
    pub jsonpaths: Option<Vec<JsonPath>>,

    pub decimal_comma: Option<bool>,
    pub date_format: Option<TimeFormat>,
    /// The zone of times that name none. `None` is UTC.
    pub timezone: Option<Tz>,

    /// Names for the fields, by position.
    pub field_names: Option<Vec<String>>,
    /// The columns that the reader hopes to find. They tell a header from a title or from data,
    /// and name the fields if nothing else does.
    pub expected: Vec<String>,
}

impl ReadOptions {
    pub const NAMES: &[&str] = &[
        "format",
        "compress_type",
        "encoding",
        "hive_partitioning",
        "column_separator",
        "line_delimiter",
        "enclose",
        "escape",
        "trim_double_quotes",
        "skip_lines",
        "header",
        "null_value",
        "verbatim",
        "json_root",
        "strip_outer_array",
        "read_json_by_line",
        "jsonpaths",
        "decimal_separator",
        "date_format",
        "timezone",
        "columns",
    ];

    /// Sets an option. `others` are the caller's own options, for the hint after a typo.
    pub fn set(&mut self, name: &str, value: &str, others: &[&str]) -> Result<()> {
        if !Self::NAMES.contains(&name) {
            let hint = did_you_mean(name, Self::NAMES.iter().chain(others));
            return Err(invalid!("there is no option {name}{hint}").about(name));
        }
        self.set_known(name, value).context(|| format!("the option {name}"))
    }

    fn set_known(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            "format" => self.set_format(value)?,
            "compress_type" => {
                self.codec = Some(
                    Codec::named(value)?
                        .ok_or_else(|| invalid!("'{value}' is not a codec; use gz, zstd, bz2 or xz"))?,
                )
            }
            "encoding" => {
                let known = Encoding::for_label_no_replacement(value.as_bytes());
                let encoding = known.ok_or_else(|| {
                    invalid!("'{value}' is not an encoding; use a name such as 'windows-1252' or 'utf-16le'")
                })?;
                self.encoding = Some(encoding).filter(|encoding| *encoding != encoding_rs::UTF_8);
            }
            "hive_partitioning" => self.hive_partitioning = Some(boolean(value)?),
            "column_separator" => self.separator = Some(delimiter(value)?),
            "line_delimiter" => self.line_delimiter = Some(delimiter(value)?),
            "enclose" => self.enclose = Some(one_byte(value)?),
            "escape" => self.escape = one_byte(value)?,
            "trim_double_quotes" => self.trim_double_quotes = boolean(value)?,
            "skip_lines" => {
                self.skip_lines =
                    value.trim().parse().map_err(|_| invalid!("'{value}' is not a number of lines"))?
            }
            "header" => self.header = if boolean(value)? { Header::First } else { Header::Dropped(0) },
            "null_value" => self.null_value = Some(value.to_owned()),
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
            "date_format" => self.date_format = Some(value.parse()?),
            "timezone" => self.timezone = Some(parse_zone(value)?),
            _ => self.name_fields(
                value.split(',').map(|name| name.trim().trim_matches('`').to_owned()).collect(),
            )?,
        }
        Ok(())
    }

    pub fn name_fields(&mut self, names: Vec<String>) -> Result<()> {
        let mut seen = std::collections::HashSet::new();
        if let Some(twice) = names.iter().find(|name| !seen.insert(name.to_lowercase())) {
            bail!("it names {twice} twice");
        }
        self.field_names = Some(names).filter(|names| !names.is_empty());
        Ok(())
    }

    fn set_format(&mut self, value: &str) -> Result<()> {
        let (format, header) = match value.to_ascii_lowercase().as_str() {
            "csv_with_names" => (Some(Format::Csv), Header::Dropped(1)),
            "csv_with_names_and_types" => (Some(Format::Csv), Header::Dropped(2)),
            _ => (Format::named(value)?, self.header),
        };
        self.format =
            Some(format.ok_or_else(|| invalid!("'{value}' is not a format; use csv, tsv, json or parquet"))?);
        self.header = header;
        Ok(())
    }
}

pub fn boolean(value: &str) -> Result<bool> {
    value.trim().to_ascii_lowercase().parse().map_err(|_| invalid!("'{value}' is neither true nor false"))
}

/// Doris's notation: `\t`, `\n` and `\r`, and `\x` before bytes in hex.
fn delimiter(value: &str) -> Result<Vec<u8>> {
    let bytes = match value.strip_prefix("\\x").or_else(|| value.strip_prefix("\\X")) {
        Some(hex) => {
            let digits = hex.replace("\\x", "");
            let byte = |pair: &[u8]| {
                u8::from_str_radix(str::from_utf8(pair).ok().filter(|pair| pair.len() == 2)?, 16).ok()
            };
            digits
                .as_bytes()
                .chunks(2)
                .map(byte)
                .collect::<Option<_>>()
                .ok_or_else(|| invalid!("'{value}' is not bytes in hex, such as \\x01"))?
        }
        None => value.replace("\\t", "\t").replace("\\n", "\n").replace("\\r", "\r").into_bytes(),
    };
    if bytes.is_empty() {
        bail!("it cannot be empty");
    }
    Ok(bytes)
}

fn one_byte(value: &str) -> Result<Option<u8>> {
    match value.as_bytes() {
        [] => Ok(None),
        [byte] => Ok(Some(*byte)),
        _ => bail!("'{value}' is not one ASCII character"),
    }
}
