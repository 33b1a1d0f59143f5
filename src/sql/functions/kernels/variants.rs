//! Kernels for variants. The JSON functions need none: they see a variant as its JSON.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use parquet_variant::Variant;
use parquet_variant_compute::VariantArrayBuilder;

use super::Kernel;
use crate::error::{Result, bail, excerpt};
use crate::render::write_json_string;
use crate::sql::functions::scalar::Arguments;
use crate::types::variants;
use crate::variant::{self, variant_type};

/// `(value)`: the same value, of the same type, in a variant.
pub static TO_VARIANT: Kernel = Kernel {
    name: "to_variant",
    result: |_| variant_type(),
    body: |args| variants::of_values(&args.array(0)?),
};

/// `(json, is_lenient)`: the value that the text spells.
pub static JSON_TO_VARIANT: Kernel = Kernel {
    name: "json_to_variant",
    result: |_| variant_type(),
    body: |args| {
        let (values, misfits) = variants::of_json(&args.array(0)?)?;
        if let Some(row) =
            misfits.first().filter(|_| !args.array(1).is_ok_and(|it| it.as_boolean().has_true()))
        {
            bail!(
                "'{}' does not fit VARIANT: it is not JSON, or is too deep",
                excerpt(args.texts(0)?.value(*row))
            );
        }
        Ok(values)
    },
};

/// `(variant)`: its JSON.
pub static VARIANT_TO_JSON: Kernel = Kernel {
    name: "variant_to_json",
    result: |_| DataType::Utf8,
    body: |args| each_json(args, |json| Ok(Some(json))),
};

/// `(variant)`: its JSON, but a string loses its quotes, and JSON's `null` is SQL's.
pub static VARIANT_TO_TEXT: Kernel = Kernel {
    name: "variant_to_text",
    result: |_| DataType::Utf8,
    body: |args| {
        each_json(args, |json| {
            Ok(if json.starts_with('"') || json == "null" {
                serde_json::from_str(&json)?
            } else {
                Some(json)
            })
        })
    },
};

/// `(variant, key)`: what an object has under the key. NULL if it has nothing, or is no object.
pub static VARIANT_FIELD: Kernel = Kernel {
    name: "variant_field",
    result: |_| variant_type(),
    body: |args| {
        let values = args.array(0)?;
        let key = args.text(1)?;
        let mut builder = VariantArrayBuilder::new(values.len());
        for row in 0..values.len() {
            match values.is_valid(row).then(|| variant::value_at(values.as_struct(), row)).transpose()? {
                Some(Variant::Object(object)) => builder.extend([object.get(key)]),
                _ => builder.append_null(),
            }
        }
        variant::built(builder)
    },
};

/// `(variant, position)`: an array's element, counted from 1, or from the end if negative. NULL if it has none there.
pub static VARIANT_ELEMENT: Kernel = Kernel {
    name: "variant_element",
    result: |_| variant_type(),
    body: |args| {
        let values = args.array(0)?;
        let mut builder = VariantArrayBuilder::new(values.len());
        for (row, position) in args.integers(1)?.iter().enumerate() {
            let value =
                values.is_valid(row).then(|| variant::value_at(values.as_struct(), row)).transpose()?;
            let (Some(Variant::List(list)), Some(position)) = (value, position) else {
                builder.append_null();
                continue;
            };
            let index = if position < 0 { list.len() as i64 + position } else { position - 1 };
            builder.extend([usize::try_from(index).ok().and_then(|index| list.get(index))]);
        }
        variant::built(builder)
    },
};

fn each_json(args: &Arguments, map: impl Fn(String) -> Result<Option<String>>) -> Result<ArrayRef> {
    let values = args.array(0)?;
    let text = |row: usize| {
        if values.is_null(row) {
            return Ok(None);
        }
        let mut json = String::new();
        variant::write_json(&variant::value_at(values.as_struct(), row)?, write_json_string, &mut json)?;
        map(json)
    };
    Ok(Arc::new((0..values.len()).map(text).collect::<Result<StringArray>>()?))
}
