//! Functions of JSON. They read JSON text, and see a struct, array or map as its JSON.

mod build;
mod druid;
pub mod from_json;
mod read;

use datafusion::logical_expr::Expr;

use super::scalar::{Arguments, Function};
use crate::error::Result;
use crate::render::Values;

pub const FUNCTIONS: [&[Function]; 3] = [build::FUNCTIONS, druid::FUNCTIONS, read::FUNCTIONS];

/// Whether a text is known to be JSON. lakesh has no type for that, so only the function that made it can tell.
pub fn is_json(expr: &Expr) -> bool {
    const MAKERS: &[&str] = &[
        "json_query",
        "parse_json",
        "try_parse_json",
        "json_merge_patch",
        "_json_extract",
        "_json_object",
        "_json_array",
        "_to_json",
        "_as_json",
    ];
    matches!(expr, Expr::ScalarFunction(call) if MAKERS.contains(&call.name()))
}

/// Maps the JSON text of each row's first argument, given with the row.
fn each_document<T>(
    args: &Arguments,
    mut map: impl FnMut(usize, &str) -> Result<Option<T>>,
) -> Result<Vec<Option<T>>> {
    let array = args.array(0)?;
    let values = Values::new(&array)?;
    let mut json = String::new();
    let results = (0..args.rows()).map(|row| {
        if values.is_null(row) {
            return Ok(None);
        }
        json.clear();
        values.write_text(row, &mut json)?;
        map(row, &json)
    });
    results.collect()
}
