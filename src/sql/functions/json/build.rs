//! Functions that make JSON.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use super::read::tree;
use crate::error::{Result, bail};
use crate::render::{Values, write_json_string};
use crate::sql::functions::scalar::Kind::{Any, Text};
use crate::sql::functions::scalar::{Arguments, Function};

pub const FUNCTIONS: &[Function] = &[
    Function { usage: "_to_json(value)", parameters: &[Any], result: Text, body: to_json },
    // Changes nothing, but marks the text as JSON.
    Function { usage: "_as_json(text)", parameters: &[Text], result: Text, body: |args| args.array(0) },
    Function {
        usage: "_json_array([json, …])",
        parameters: &[Text],
        result: Text,
        body: |args| each_row(args, |values| Ok(format!("[{}]", values.join(",")))),
    },
    Function {
        usage: "_json_object([json, …])",
        parameters: &[Text],
        result: Text,
        body: |args| each_row(args, object),
    },
    Function {
        usage: "json_merge_patch(json, patch)",
        parameters: &[Text, Text],
        result: Text,
        body: |args| {
            args.each_pair::<StringArray, _>(|json, patch| {
                Ok(Some(patched(tree(json)?, tree(patch)?).to_string()))
            })
        },
    },
    Function {
        usage: "json_pretty(json)",
        parameters: &[Text],
        result: Text,
        body: |args| args.each_text::<StringArray, _>(|json| pretty(&tree(json)?).map(Some)),
    },
];

fn to_json(args: &Arguments) -> Result<ArrayRef> {
    let array = args.array(0)?;
    let values = Values::new(&array)?;
    let texts = (0..args.rows()).map(|row| {
        let mut json = String::new();
        values.write_json(row, &mut json)?;
        Ok((!values.is_null(row)).then_some(json))
    });
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}

/// Joins the arguments of each row, which are JSON texts.
fn each_row(args: &Arguments, join: impl Fn(&[&str]) -> Result<String>) -> Result<ArrayRef> {
    let columns = (0..args.count()).map(|at| args.texts(at)).collect::<Result<Vec<_>>>()?;
    let texts = (0..args.rows()).map(|row| {
        let values =
            columns.iter().map(|column| if column.is_null(row) { "null" } else { column.value(row) });
        join(&values.collect::<Vec<_>>()).map(Some)
    });
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}

fn object(keys_and_values: &[&str]) -> Result<String> {
    let mut entries = Vec::new();
    for pair in keys_and_values.chunks(2) {
        let mut entry = String::new();
        match pair {
            [_] => bail!("each key needs a value after it"),
            ["null", _] => bail!("a key cannot be NULL"),
            [key, _] if key.starts_with('"') => entry.push_str(key),
            _ => write_json_string(pair[0], &mut entry),
        }
        entries.push(entry + ":" + pair[1]);
    }
    Ok(format!("{{{}}}", entries.join(",")))
}

/// As RFC 7386 has it: `null` takes a key out, and anything but an object replaces.
fn patched(json: Value, patch: Value) -> Value {
    let Value::Object(changes) = patch else { return patch };
    let mut entries = if let Value::Object(entries) = json { entries } else { Default::default() };
    for (key, change) in changes {
        let old = entries.shift_remove(&key).unwrap_or_default();
        if !change.is_null() {
            entries.insert(key, patched(old, change));
        }
    }
    Value::Object(entries)
}

fn pretty(json: &Value) -> Result<String> {
    let mut text = Vec::new();
    json.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b"    ")))?;
    Ok(String::from_utf8_lossy(&text).into_owned())
}
