//! Druid's functions of JSON.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};

use crate::error::{Result, bail, excerpt};
use crate::ingest::JsonPath;
use crate::render::write_json_string;
use crate::sql::functions::scalar::Kind::{Any, Text};
use crate::sql::functions::scalar::{Arguments, Function};
use crate::types::Cell;

pub const FUNCTIONS: &[Function] = &[
    Function {
        usage: "json_value(json, path)",
        parameters: &[Any, Text],
        result: Text,
        body: |args| {
            at_path(
                args,
                |cell| if matches!(cell, Cell::Json(_)) { None } else { cell.text().map(str::to_owned) },
            )
        },
    },
    Function {
        usage: "json_query(json, path)",
        parameters: &[Any, Text],
        result: Text,
        body: |args| at_path(args, json_of),
    },
    Function {
        usage: "parse_json(text)",
        parameters: &[Any],
        result: Text,
        body: |args| {
            each_document(args, |json| match Cell::parse(json) {
                Ok(cell) => Ok(json_of(cell)),
                Err(cause) => {
                    bail!("'{}' is not JSON ({cause}); TRY_PARSE_JSON would give NULL", excerpt(json))
                }
            })
        },
    },
    Function {
        usage: "try_parse_json(text)",
        parameters: &[Any],
        result: Text,
        body: |args| each_document(args, |json| Ok(Cell::parse(json).ok().and_then(json_of))),
    },
    Function {
        usage: "to_json_string(json)",
        parameters: &[Any],
        result: Text,
        body: |args| each_document(args, |json| Ok(Some(json.to_owned()))),
    },
];

/// JSON's `null` is SQL's.
fn json_of(cell: Cell<'_>) -> Option<String> {
    let Cell::Text(text) = cell else { return cell.text().map(str::to_owned) };
    let mut json = String::new();
    write_json_string(&text, &mut json);
    Some(json)
}

fn at_path(args: &Arguments, write: impl Fn(Cell<'_>) -> Option<String>) -> Result<ArrayRef> {
    let path = JsonPath::with_wildcards(args.text(1)?)?;
    each_document(args, |json| {
        let Ok(root) = Cell::parse(json) else { return Ok(None) };
        if !path.has_wildcard() {
            return Ok(path.find(root).and_then(&write));
        }
        let found =
            path.find_all(root).into_iter().map(|cell| json_of(cell).unwrap_or_else(|| "null".into()));
        Ok(write(Cell::Json(&format!("[{}]", found.collect::<Vec<_>>().join(",")))))
    })
}

fn each_document(args: &Arguments, map: impl Fn(&str) -> Result<Option<String>>) -> Result<ArrayRef> {
    Ok(Arc::new(StringArray::from(super::each_document(args, |_, json| map(json))?)))
}
