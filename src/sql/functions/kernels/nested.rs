//! Kernels for structs, arrays and maps.
//!
//! In Arrow, a nested value that is NULL may still have fields or elements beneath its mark, and
//! many functions read those as if they counted.

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, take};

use super::Kernel;
use crate::error::Result;
use crate::types::parse_documents;

/// `(value, NULL)`: the value, with the names that the fields have in the type of the NULL.
pub static RENAME_FIELDS: Kernel = Kernel {
    name: "rename_fields",
    result: |types| types[1].clone(),
    // Unlike DataFusion's cast, Arrow's pairs fields by position if their names differ.
    body: |args| Ok(cast(&args.array(0)?, args.array(1)?.data_type())?),
};

/// `(struct, position, NULL)`: the field at that position, whose type the NULL has. That of a NULL struct is NULL.
pub static FIELD: Kernel = Kernel {
    name: "field",
    result: |types| types[2].clone(),
    body: |args| {
        let structs = args.array(0)?;
        let Some(position) = args.integers(1)?.iter().flatten().next() else { return args.array(2) };
        let field = structs.as_struct().column(position as usize);
        match structs.nulls() {
            Some(nulls) if !field.nulls().is_some_and(|own| own.contains(nulls)) => with_nulls(field, nulls),
            _ => Ok(field.clone()),
        }
    },
};

/// `(value)`: the same, with nothing beneath its NULLs.
pub static EMPTY_NULLS: Kernel = Kernel {
    name: "empty_nulls",
    result: |types| types[0].clone(),
    body: |args| {
        let values = args.array(0)?;
        match values.nulls() {
            Some(nulls) if nulls.null_count() > 0 => with_nulls(&values, nulls),
            _ => Ok(values),
        }
    },
};

/// `(json, NULL, is_lenient)`: the value that the text spells, in the type of the NULL.
pub static JSON_TO_NESTED: Kernel = Kernel {
    name: "json_to_nested",
    result: |types| types[1].clone(),
    body: |args| {
        let (values, fault) = parse_documents(args.array(0)?.as_string_view(), &args.data_type(1))?;
        let is_lenient = args.array(2)?.as_boolean().has_true();
        fault.filter(|_| !is_lenient).map_or(Ok(values), Err)
    },
};

/// A copy that is NULL, at every level, in the rows that `nulls` marks.
fn with_nulls(values: &ArrayRef, nulls: &NullBuffer) -> Result<ArrayRef> {
    let rows = UInt64Array::new((0..values.len() as u64).collect(), Some(nulls.clone()));
    Ok(take(values, &rows, None)?)
}
