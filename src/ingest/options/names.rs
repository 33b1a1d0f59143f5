//! The name of every option for reading, and the formats that it applies to.

use crate::error::{Error, did_you_mean, invalid};
use crate::ingest::Format::{self, Arrow, Csv, Json, Parquet, Tsv, Xlsx};

const ANY: &[Format] = &[Csv, Tsv, Json, Parquet, Arrow, Xlsx];
const UNTYPED: &[Format] = &[Csv, Tsv, Json, Xlsx];
const TEXT: &[Format] = &[Csv, Tsv, Json];
const GRID: &[Format] = &[Csv, Tsv, Xlsx];
const DELIMITED: &[Format] = &[Csv, Tsv];

/// An option's spellings, separated by spaces, and its formats.
type Entry = (&'static str, &'static [Format]);

/// Doris's Stream Load headers, and lakesh's own additions to them.
pub const STREAM_LOAD: &[Entry] = &[
    ("format", ANY),
    ("compress_type", ANY),
    ("encoding", TEXT),
    ("hive_partitioning", ANY),
    ("column_separator", DELIMITED),
    ("line_delimiter", TEXT),
    ("enclose", DELIMITED),
    ("escape", DELIMITED),
    ("trim_double_quotes", DELIMITED),
    ("skip_lines", GRID),
    ("header", GRID),
    ("null_value", GRID),
    ("verbatim", DELIMITED),
    ("json_root", &[Json]),
    ("strip_outer_array", &[Json]),
    ("read_json_by_line", &[Json]),
    ("jsonpaths", &[Json]),
    ("decimal_separator", UNTYPED),
    ("date_format", UNTYPED),
    ("timezone", UNTYPED),
    ("columns", UNTYPED),
];

/// DuckDB's options that a load takes too.
pub const DUCKDB: &[Entry] = &[
    ("compression", ANY),
    ("delim sep delimiter", DELIMITED),
    ("new_line", DELIMITED),
    ("quote", DELIMITED),
    ("skip", GRID),
    ("nullstr", GRID),
    ("null_padding", DELIMITED),
    ("dateformat", UNTYPED),
    ("timestampformat timestamp_format", UNTYPED),
    ("all_varchar", UNTYPED),
    ("sheet", &[Xlsx]),
    ("range", &[Xlsx]),
    ("stop_at_empty", &[Xlsx]),
    ("empty_as_varchar", &[Xlsx]),
    ("records", &[Json]),
];

/// DuckDB's options that only a query takes.
pub const QUERY: &[Entry] = &[
    ("names column_names", GRID),
    ("types dtypes column_types", UNTYPED),
    ("auto_detect", TEXT),
    ("sample_size", UNTYPED),
    ("ignore_errors", UNTYPED),
    ("union_by_name", ANY),
    ("filename", ANY),
    ("hive_types", ANY),
];

/// The option that has this spelling: its first spelling, and its formats.
pub fn find(name: &str, entries: &[Entry]) -> Option<Entry> {
    let (spellings, formats) =
        entries.iter().find(|(spellings, _)| spellings.split(' ').any(|it| it == name))?;
    Some((spellings.split(' ').next()?, formats))
}

/// Whether two different names mean one option, of which a second value would replace the first.
pub fn are_synonyms(a: &str, b: &str) -> bool {
    const GROUPS: [&[&str]; 6] = [
        &["column_separator", "delim", "sep", "delimiter"],
        &["line_delimiter", "new_line"],
        &["enclose", "quote"],
        &["skip_lines", "skip"],
        &["compress_type", "compression"],
        &["timestampformat", "timestamp_format"],
    ];
    a != b && GROUPS.iter().any(|group| group.contains(&a) && group.contains(&b))
}

/// The spellings of the options that apply to `format`, or to any if that is `None`.
pub fn spellings(entries: &[Entry], format: Option<Format>) -> impl Iterator<Item = &'static str> {
    let applies = move |(_, formats): &&Entry| format.is_none_or(|format| formats.contains(&format));
    entries.iter().filter(applies).flat_map(|(spellings, _)| spellings.split(' '))
}

/// The error for an option that is not among the `valid` ones.
pub fn unknown(name: &str, mut valid: Vec<&str>) -> Error {
    valid.sort_unstable();
    valid.dedup();
    invalid!("there is no option {name}{}", did_you_mean(name, &valid))
        .note(format_args!("The options are {}", valid.join(", ")))
        .about(name)
}
