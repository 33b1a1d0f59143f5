//! Druid's functions of JSON. They read JSON text, and see a struct, array or map as its JSON.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};

use super::scalar::Kind::{Any, Text};
use super::scalar::{Arguments, Function};
use crate::error::{Result, bail, excerpt};
use crate::ingest::JsonPath;
use crate::render::{Values, write_json_string};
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
    let path: JsonPath = args.text(1)?.parse()?;
    each_document(args, |json| Ok(Cell::parse(json).ok().and_then(|root| path.find(root)).and_then(&write)))
}

/// Maps the JSON text of each row's first argument.
fn each_document(args: &Arguments, map: impl Fn(&str) -> Result<Option<String>>) -> Result<ArrayRef> {
    let array = args.array(0)?;
    let (values, mut json, mut results) = (Values::new(&array)?, String::new(), StringBuilder::new());
    for row in 0..args.rows() {
        if values.is_null(row) {
            results.append_null();
        } else {
            json.clear();
            values.write_text(row, &mut json)?;
            results.append_option(map(&json)?);
        }
    }
    Ok(Arc::new(results.finish()))
}
