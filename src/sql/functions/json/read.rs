//! DuckDB's functions that read JSON. Unlike Druid's, they take text that is not JSON for an error.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, BooleanArray, StringArray};
use regex::Regex;
use serde_json::Value;

use super::each_document;
use crate::error::{Result, bail, excerpt, invalid};
use crate::ingest::JsonPath;
use crate::render::write_json_string;
use crate::sql::functions::scalar::Kind::{Any, Boolean, Text, Texts};
use crate::sql::functions::scalar::{Arguments, Function, text_lists};
use crate::types::{Cell, elements, entries};

pub const FUNCTIONS: &[Function] = &[
    Function {
        usage: "_json_extract(json, path)",
        parameters: &[Any, Any],
        result: Text,
        body: |args| one_at_path(args, |cell| Some(json_of(cell))),
    },
    Function {
        usage: "_json_extract_string(json, path)",
        parameters: &[Any, Any],
        result: Text,
        body: |args| one_at_path(args, text_of),
    },
    Function {
        usage: "_json_type(json, path)",
        parameters: &[Any, Any],
        result: Text,
        body: |args| one_at_path(args, |cell| Some(type_of(cell).to_owned())),
    },
    Function {
        usage: "_json_extract_all(json, path)",
        parameters: &[Any, Text],
        result: Texts,
        body: |args| all_at_path(args, |cell| Some(json_of(cell))),
    },
    Function {
        usage: "_json_extract_all_strings(json, path)",
        parameters: &[Any, Text],
        result: Texts,
        body: |args| all_at_path(args, text_of),
    },
    Function { usage: "_json_keys(json)", parameters: &[Any], result: Texts, body: keys },
    Function {
        usage: "json_valid(json)",
        parameters: &[Any],
        result: Boolean,
        body: |args| {
            let verdicts = each_document(args, |_, json| Ok(Some(Cell::parse(json).is_ok())))?;
            Ok(Arc::new(BooleanArray::from(verdicts)))
        },
    },
    Function {
        usage: "json_contains(json, part)",
        parameters: &[Text, Text],
        result: Boolean,
        body: |args| {
            args.each_pair::<BooleanArray, _>(|json, part| Ok(Some(contains(&tree(json)?, &tree(part)?))))
        },
    },
];

fn malformed(json: &str, cause: serde_json::Error) -> crate::Error {
    invalid!("'{}' is not JSON ({cause}); test it with json_valid, or use try_parse_json", excerpt(json))
}

fn root(json: &str) -> Result<Cell<'_>> {
    Cell::parse(json).map_err(|cause| malformed(json, cause))
}

/// A tree holds a number in 64 bits, so one with more digits is refused rather than rounded.
pub fn tree(json: &str) -> Result<Value> {
    static TEXT_OR_NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9.]{18,}"#).expect("it is a constant"));
    let is_too_long = |token: &&str| {
        let digits = token.trim_matches(['-', '0', '.']).replace('.', "");
        !token.starts_with('"')
            && digits.len() > 17
            && token.parse::<i64>().is_err()
            && token.parse::<u64>().is_err()
    };
    if let Some(number) = TEXT_OR_NUMBER.find_iter(json).map(|found| found.as_str()).find(is_too_long) {
        bail!(
            "the number {} in this JSON has more digits than this function keeps; put it in quotes",
            excerpt(number)
        );
    }
    serde_json::from_str(json).map_err(|cause| malformed(json, cause))
}

/// The path is a position if it is a number. Most rows have the path of the row before.
fn one_at_path(args: &Arguments, write: impl Fn(&Cell<'_>) -> Option<String>) -> Result<ArrayRef> {
    let is_position = args.data_type(1).is_integer();
    let paths = arrow::compute::cast(&args.array(1)?, &arrow::datatypes::DataType::Utf8)?;
    let paths: &StringArray = arrow::array::AsArray::as_string(&paths);
    let mut last = ("$", JsonPath::pattern("$")?);
    let found = each_document(args, |row, json| {
        if paths.is_null(row) {
            return Ok(None);
        }
        let text = paths.value(row);
        if text != last.0 {
            last = (text, if is_position { format!("$[{text}]").parse()? } else { JsonPath::pattern(text)? });
            if last.1.has_wildcard() {
                bail!("the path '{text}' has a wildcard, so it must be a constant of json_extract or ->");
            }
        }
        Ok(last.1.find(root(json)?).as_ref().and_then(&write))
    });
    Ok(Arc::new(StringArray::from(found?)))
}

fn all_at_path(args: &Arguments, write: impl Fn(&Cell<'_>) -> Option<String>) -> Result<ArrayRef> {
    let path = JsonPath::pattern(args.text(1)?)?;
    let found = each_document(args, |_, json| {
        Ok(Some(path.find_all(root(json)?).iter().map(&write).collect::<Vec<_>>()))
    });
    text_lists(found?.into_iter().map(Ok))
}

/// Those of an array are its positions, and a plain value has none.
fn keys(args: &Arguments) -> Result<ArrayRef> {
    let keys = each_document(args, |_, json| {
        let keys: Vec<String> = match (root(json)?, entries(json)) {
            (_, Ok(entries)) => entries.into_iter().map(|(key, _)| key.into_owned()).collect(),
            (Cell::Json(array), _) => (0..elements(array)?.len()).map(|at| at.to_string()).collect(),
            _ => Vec::new(),
        };
        Ok(Some(keys.into_iter().map(Some)))
    });
    text_lists(keys?.into_iter().map(Ok))
}

fn json_of(cell: &Cell<'_>) -> String {
    let mut json = String::new();
    match cell {
        Cell::Text(text) => write_json_string(text, &mut json),
        Cell::Json(nested) => json = without_spaces(nested),
        other => json.push_str(other.text().unwrap_or("null")),
    }
    json
}

/// A string loses its quotes, and JSON's `null` is SQL's.
fn text_of(cell: &Cell<'_>) -> Option<String> {
    if let Cell::Json(nested) = cell { Some(without_spaces(nested)) } else { cell.text().map(str::to_owned) }
}

/// Unlike writing it anew, this keeps every digit of its numbers.
fn without_spaces(json: &str) -> String {
    let mut is_in_string = false;
    let mut is_escaped = false;
    let is_kept = |c: &char| {
        is_in_string ^= *c == '"' && !is_escaped;
        is_escaped = *c == '\\' && !is_escaped;
        is_in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(is_kept).collect()
}

fn type_of(cell: &Cell<'_>) -> &'static str {
    match cell {
        Cell::Null => "NULL",
        Cell::Field(_) | Cell::Text(_) => "VARCHAR",
        Cell::Bool(_) => "BOOLEAN",
        Cell::Number(digits) if digits.parse::<u64>().is_ok() => "UBIGINT",
        Cell::Number(digits) if digits.parse::<i64>().is_ok() => "BIGINT",
        Cell::Number(_) => "DOUBLE",
        Cell::Json(json) if json.starts_with('[') => "ARRAY",
        Cell::Json(_) => "OBJECT",
    }
}

/// Whether `json`, or a value at any depth in it, covers `part`.
fn contains(json: &Value, part: &Value) -> bool {
    covers(json, part)
        || match json {
            Value::Array(elements) => elements.iter().any(|element| contains(element, part)),
            Value::Object(entries) => entries.values().any(|value| contains(value, part)),
            _ => false,
        }
}

/// Whether `json` is `part`, but for further keys and elements.
fn covers(json: &Value, part: &Value) -> bool {
    match (json, part) {
        (Value::Array(own), Value::Array(wanted)) => {
            wanted.iter().all(|wanted| own.iter().any(|own| covers(own, wanted)))
        }
        (Value::Object(own), Value::Object(wanted)) => {
            wanted.iter().all(|(key, wanted)| own.get(key).is_some_and(|own| covers(own, wanted)))
        }
        _ => json == part,
    }
}
