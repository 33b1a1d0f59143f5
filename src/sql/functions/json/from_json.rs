//! Spark's `from_json(text, 'uid INT, email STRING')`. It reads values as a load does.
//!
//! As in Spark, what is malformed or does not fit is NULL, unless the mode is `FAILFAST`.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use delta_kernel::schema::ArrayType;
use serde_json::Value;

use crate::error::{Context, Result, bail};
use crate::sql::parse::{parse_json_shape, parse_stored_type};
use crate::table::schema::{StructField, arrow_column, struct_of};
use crate::types::parse_documents;

const USAGE: &str = "call it as from_json(text, 'name type, …' [, 'FAILFAST'])";

pub fn udf() -> ScalarUDF {
    FromJson(Signature::variadic_any(Volatility::Immutable)).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FromJson(Signature);

fn result_field(args: &ReturnFieldArgs<'_>) -> Result<Field> {
    let text = |at: usize| args.scalar_arguments.get(at).copied()??.try_as_str()?;
    let is_json = |json: &DataType| json.is_string() || json.is_binary() || json.is_null();
    let has_known_mode = match args.arg_fields.len() {
        3 => text(2).is_some_and(|mode| mode.eq_ignore_ascii_case("FAILFAST")),
        count => count == 2,
    };
    let Some(shape) = text(1).filter(|_| has_known_mode && is_json(args.arg_fields[0].data_type())) else {
        bail!("{USAGE}")
    };
    let shape =
        serde_json::from_str(shape).map_or_else(|_| parse_json_shape(shape), |tree| field_like("", &tree));
    arrow_column(&shape.context(|| "the schema of from_json")?, &|_, field| field)
}

/// DuckDB gives a schema as JSON with the name of a type for each value, like `{"tags": ["VARCHAR"]}`.
fn field_like(name: &str, shape: &Value) -> Result<StructField> {
    let data_type = match shape {
        Value::String(declared) => parse_stored_type(declared)?.data_type,
        Value::Array(elements) if let [element] = elements.as_slice() => {
            ArrayType::new(field_like("", element)?.data_type, true).into()
        }
        Value::Object(fields) => {
            struct_of(fields.iter().map(|(name, shape)| field_like(name, shape)).collect::<Result<_>>()?)?
                .into()
        }
        other => bail!("{other} is not a type, an array of one, or an object"),
    };
    Ok(StructField::nullable(name, data_type))
}

impl ScalarUDFImpl for FromJson {
    fn name(&self) -> &str {
        "from_json"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        bail!("{USAGE}")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> DfResult<FieldRef> {
        Ok(Arc::new(result_field(&args)?.with_name(self.name())))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let texts = cast(&args.args[0].to_array(args.number_rows)?, &DataType::Utf8View)?;
        let (array, fault) = parse_documents(texts.as_string_view(), args.return_field.data_type())?;
        match fault.filter(|_| args.args.len() == 3) {
            Some(fault) => Err(fault.context("from_json").into()),
            None => Ok(ColumnarValue::Array(array)),
        }
    }
}
