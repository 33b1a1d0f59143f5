//! The names of types in SQL.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::logical_expr::planner::TypePlanner;
use delta_kernel::schema::{ArrayType, MapType};
use sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType as Sql, ExactNumberInfo};

use crate::error::{Context, Error, Result, bail, invalid};
use crate::table::schema::{self, DataType, StructField};

/// A column of the type that a statement declares.
pub fn field(name: String, declared: &Sql) -> Result<StructField> {
    let mut field =
        StructField::nullable(&name, delta_type(declared).context(|| format!("the column {name}"))?);
    if let Sql::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
    | Sql::Char(Some(CharacterLength::IntegerLength { length, .. })) = declared
    {
        schema::set_max_length(&mut field, *length);
    }
    Ok(field)
}

fn delta_type(declared: &Sql) -> Result<DataType> {
    Ok(match declared {
        Sql::Boolean | Sql::Bool => DataType::BOOLEAN,
        Sql::TinyInt(_) => DataType::BYTE,
        Sql::SmallInt(_) | Sql::Int2(_) => DataType::SHORT,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::INTEGER,
        Sql::BigInt(_) | Sql::Int8(_) | Sql::Int64 => DataType::LONG,
        Sql::HugeInt => decimal(38, 0)?,
        Sql::Float(ExactNumberInfo::Precision(25..))
        | Sql::Double(_)
        | Sql::DoublePrecision
        | Sql::Float8
        | Sql::Float64 => DataType::DOUBLE,
        Sql::Float(_) | Sql::Real | Sql::Float4 => DataType::FLOAT,
        Sql::Decimal(digits) | Sql::Numeric(digits) | Sql::Dec(digits) => match *digits {
            ExactNumberInfo::None => decimal(38, 10)?,
            ExactNumberInfo::Precision(precision) => decimal(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => decimal(precision, scale)?,
        },
        Sql::String(_)
        | Sql::Text
        | Sql::Varchar(_)
        | Sql::Char(_)
        | Sql::Character(_)
        | Sql::CharacterVarying(_)
        | Sql::JSON
        | Sql::Uuid => DataType::STRING,
        Sql::Binary(_) | Sql::Varbinary(_) | Sql::Blob(_) | Sql::Bytea | Sql::Bytes(_) => DataType::BINARY,
        Sql::Date => DataType::DATE,
        Sql::Timestamp(..) | Sql::Datetime(_) => DataType::TIMESTAMP,
        Sql::TimestampNtz(_) => DataType::TIMESTAMP_NTZ,
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(element) | ArrayElemTypeDef::SquareBracket(element, None),
        ) => ArrayType::new(delta_type(element)?, true).into(),
        Sql::Map(key, value, ..) => MapType::new(delta_type(key)?, delta_type(value)?, true).into(),
        Sql::Struct(fields, _) if fields.is_empty() => {
            bail!("a STRUCT lists its fields in angle brackets, as in STRUCT<a INT, b STRING>")
        }
        Sql::Struct(fields, _) => {
            let inner = |inner: &sqlparser::ast::StructField| {
                let name = inner
                    .field_name
                    .as_ref()
                    .ok_or_else(|| invalid!("each field of a struct needs a name"))?;
                Ok(StructField::nullable(&name.value, delta_type(&inner.field_type)?))
            };
            schema::struct_of(fields.iter().map(inner).collect::<Result<_>>()?)?.into()
        }
        other => match other.to_string().to_uppercase().as_str() {
            "LONG" => DataType::LONG,
            "SHORT" => DataType::SHORT,
            "BYTE" => DataType::BYTE,
            "VARIANT" => DataType::unshredded_variant(),
            name => bail!(
                "a table cannot store the type {name}; use STRING, BOOLEAN, INT, BIGINT, DOUBLE, DECIMAL, DATE, TIMESTAMP, BINARY, ARRAY, MAP, STRUCT or VARIANT"
            ),
        },
    })
}

fn decimal(precision: u64, scale: i64) -> Result<DataType> {
    if !(1..=38).contains(&precision) || !(0..=precision as i64).contains(&scale) {
        bail!(
            "DECIMAL({precision}, {scale}) is not a type: the precision must be 1 to 38, and the scale at most that"
        );
    }
    Ok(DataType::decimal(precision as u8, scale as u8)?)
}

/// Makes a type in a query mean what it means in a table. Above all, `TIMESTAMP` is an instant in
/// microseconds, where DataFusion's is zoneless nanoseconds that end in the year 2262.
#[derive(Debug)]
pub struct TableTypes;

impl TypePlanner for TableTypes {
    fn plan_type_field(&self, declared: &Sql) -> datafusion::common::Result<Option<FieldRef>> {
        // What a table cannot store, such as TIME or INTERVAL, is left to DataFusion.
        let Ok(data_type) = delta_type(declared) else { return Ok(None) };
        Ok(Some(Arc::new(schema::arrow_column(&StructField::nullable("", data_type), &|_, field| field)?)))
    }
}

/// The error for a name in `CAST` that is no type.
pub fn unknown(declared: &Sql) -> Error {
    let name = declared.to_string();
    match delta_type(declared) {
        Err(error) if matches!(declared, Sql::Decimal(_) | Sql::Numeric(_) | Sql::Dec(_)) => error,
        _ => invalid!(
            "there is no type {name}; use STRING, BOOLEAN, INT, BIGINT, DOUBLE, DECIMAL, DATE, TIMESTAMP, TIME, INTERVAL, BINARY, ARRAY, MAP, STRUCT or VARIANT"
        )
        .about(&name),
    }
}
