//! Delta's types, their Arrow counterparts, and their names in SQL.
//!
//! In Arrow every field is nullable and carries no metadata, so that two types of the same shape
//! are equal. `NOT NULL` and comments stay on the Delta side. Only a [variant](crate::variant) has a mark.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field, FieldRef, Fields, TimeUnit};
use delta_kernel::schema::{ArrayType, MapType, MetadataValue, PrimitiveType, StructType};
pub use delta_kernel::schema::{DataType, StructField};

use crate::error::{Context, Result, bail, did_you_mean, invalid};
use crate::time::{is_local_time, timestamp_type};
use crate::variant::{is_variant, variant_type};

pub const MAX_COLUMNS: usize = 4096;

/// Names ignore case and keep it.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

/// The position of `wanted` among `names`. An exact match beats one in another case.
pub fn position_of<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let exact = names.clone().position(|name| name == wanted);
    exact.or_else(|| names.into_iter().position(|name| same_name(name, wanted)))
}

pub fn find_field(fields: &Fields, wanted: &str) -> Option<usize> {
    position_of(fields.iter().map(|field| field.name().as_str()), wanted)
}

/// The position of a column that must exist.
pub fn column_position(fields: &[StructField], wanted: &str) -> Result<usize> {
    let names = || fields.iter().map(|field| field.name.as_str());
    position_of(names(), wanted)
        .ok_or_else(|| invalid!("there is no column {wanted}{}", did_you_mean(wanted, names())).about(wanted))
}

/// A field, and every field inside it.
pub fn nested_fields(field: &StructField) -> Vec<&StructField> {
    fn inside(data_type: &DataType) -> Vec<&StructField> {
        match data_type {
            DataType::Struct(fields) => fields.fields().flat_map(nested_fields).collect(),
            DataType::Array(array) => inside(&array.element_type),
            DataType::Map(map) => [inside(&map.key_type), inside(&map.value_type)].concat(),
            _ => Vec::new(),
        }
    }
    [vec![field], inside(&field.data_type)].concat()
}

/// The fields of a struct, or of the struct that the elements of an array or the values of a map are.
pub fn inner_fields(data_type: &DataType) -> Vec<StructField> {
    match data_type {
        DataType::Struct(fields) => fields.fields().cloned().collect(),
        DataType::Array(array) => inner_fields(&array.element_type),
        DataType::Map(map) => inner_fields(&map.value_type),
        _ => Vec::new(),
    }
}

/// Edits the fields of the outermost structs in a type.
pub fn edit_inner_fields(
    data_type: &mut DataType,
    edit: &mut dyn FnMut(&mut [StructField]) -> Result<()>,
) -> Result<()> {
    match data_type {
        DataType::Struct(own) => {
            let mut fields: Vec<StructField> = own.fields().cloned().collect();
            edit(&mut fields)?;
            **own = StructType::try_new(fields)?;
            Ok(())
        }
        DataType::Array(array) => edit_inner_fields(&mut array.element_type, edit),
        DataType::Map(map) => {
            edit_inner_fields(&mut map.key_type, edit)?;
            edit_inner_fields(&mut map.value_type, edit)
        }
        _ => Ok(()),
    }
}

/// Edits each of `fields`, and every field inside them.
pub fn edit_nested_fields(fields: &mut [StructField], edit: &mut dyn FnMut(&mut StructField)) -> Result<()> {
    fields.iter_mut().try_for_each(|field| {
        edit(field);
        edit_inner_fields(&mut field.data_type, &mut |inner| edit_nested_fields(inner, edit))
    })
}

pub fn metadata_text(field: &StructField, key: &str) -> Option<String> {
    match field.metadata.get(key)? {
        MetadataValue::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

pub fn metadata_number(field: &StructField, key: &str) -> Option<i64> {
    metadata_text(field, key)?.parse().ok()
}

pub fn set_metadata(field: &mut StructField, key: &str, text: &str) {
    field.metadata.insert(key.into(), MetadataValue::String(text.into()));
}

pub fn set_comment(field: &mut StructField, comment: &str) {
    set_metadata(field, "comment", comment);
}

/// Spark's way to record `VARCHAR(n)` on a string column.
const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

pub fn set_max_length(field: &mut StructField, characters: u64) {
    field.metadata.insert(DECLARED_TYPE.into(), MetadataValue::String(format!("varchar({characters})")));
}

/// Gives a column the type of another, with its length.
pub fn set_type(field: &mut StructField, mut typed: StructField) {
    field.data_type = typed.data_type;
    field.metadata.remove(DECLARED_TYPE);
    field.metadata.extend(typed.metadata.remove_entry(DECLARED_TYPE));
}

pub fn max_length(field: &StructField) -> Option<usize> {
    let declared = metadata_text(field, DECLARED_TYPE).filter(|_| field.data_type == DataType::STRING)?;
    declared.split_once('(')?.1.strip_suffix(')')?.parse().ok()
}

/// A struct of `fields`, whose names must differ in more than case.
pub fn struct_of(fields: Vec<StructField>) -> Result<StructType> {
    let mut seen = std::collections::HashSet::new();
    if let Some(twice) = fields.iter().find(|field| !seen.insert(field.name.to_lowercase())) {
        bail!("the name {} is used twice; give one of the columns another name", twice.name);
    }
    if fields.is_empty() || fields.len() > MAX_COLUMNS || seen.contains("") {
        bail!(
            "a table or struct must have 1 to {MAX_COLUMNS} columns, each with a name; this one has {}",
            fields.len()
        );
    }
    Ok(StructType::try_new(fields)?)
}

pub fn list_of(element: Arrow) -> Arrow {
    Arrow::new_list(element, true)
}

pub fn map_entries(key: Arrow, value: Arrow) -> FieldRef {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    Arc::new(Field::new_struct("entries", pair, false))
}

/// The Arrow field of a column as queries see it. `decorate` may add metadata at every level.
pub fn arrow_column(field: &StructField, decorate: &impl Fn(&StructField, Field) -> Field) -> Result<Field> {
    let data_type =
        match arrow_type(&field.data_type, decorate).context(|| format!("the column {}", field.name))? {
            Arrow::Utf8 => Arrow::Utf8View,
            other => other,
        };
    Ok(decorate(field, Field::new(&field.name, data_type, true)))
}

fn arrow_type(data_type: &DataType, decorate: &impl Fn(&StructField, Field) -> Field) -> Result<Arrow> {
    let convert = |inner| arrow_type(inner, decorate);
    Ok(match data_type {
        DataType::Variant(_) => variant_type(),
        DataType::Struct(fields) => {
            let field = |field: &StructField| {
                Ok(decorate(field, Field::new(&field.name, arrow_type(&field.data_type, decorate)?, true)))
            };
            Arrow::Struct(fields.fields().map(field).collect::<Result<_>>()?)
        }
        DataType::Array(array) => list_of(convert(&array.element_type)?),
        DataType::Map(map) => {
            Arrow::Map(map_entries(convert(&map.key_type)?, convert(&map.value_type)?), false)
        }
        DataType::Primitive(primitive) => match primitive {
            PrimitiveType::String => Arrow::Utf8,
            PrimitiveType::Long => Arrow::Int64,
            PrimitiveType::Integer => Arrow::Int32,
            PrimitiveType::Short => Arrow::Int16,
            PrimitiveType::Byte => Arrow::Int8,
            PrimitiveType::Float => Arrow::Float32,
            PrimitiveType::Double => Arrow::Float64,
            PrimitiveType::Boolean => Arrow::Boolean,
            PrimitiveType::Binary => Arrow::Binary,
            PrimitiveType::Date => Arrow::Date32,
            PrimitiveType::Timestamp => timestamp_type(),
            PrimitiveType::TimestampNtz => Arrow::Timestamp(TimeUnit::Microsecond, None),
            PrimitiveType::Decimal(decimal) => Arrow::Decimal128(decimal.precision(), decimal.scale() as i8),
            PrimitiveType::Void => Arrow::Null,
            other => bail!("lakesh cannot read the Delta type {other}"),
        },
    })
}

/// The column that stores an Arrow field. Every timestamp becomes an instant.
pub fn delta_field(field: &Field) -> Result<StructField> {
    let data_type = delta_type(field.data_type()).context(|| format!("the column {}", field.name()))?;
    Ok(StructField::nullable(field.name(), data_type))
}

pub fn delta_type(data_type: &Arrow) -> Result<DataType> {
    Ok(match data_type {
        Arrow::Utf8 | Arrow::Utf8View | Arrow::LargeUtf8 | Arrow::Null => DataType::STRING,
        Arrow::Int64 | Arrow::UInt64 | Arrow::UInt32 => DataType::LONG,
        Arrow::Int32 | Arrow::UInt16 => DataType::INTEGER,
        Arrow::Int16 | Arrow::UInt8 => DataType::SHORT,
        Arrow::Int8 => DataType::BYTE,
        Arrow::Float32 | Arrow::Float16 => DataType::FLOAT,
        Arrow::Float64 => DataType::DOUBLE,
        Arrow::Boolean => DataType::BOOLEAN,
        Arrow::Binary | Arrow::BinaryView | Arrow::LargeBinary | Arrow::FixedSizeBinary(_) => {
            DataType::BINARY
        }
        Arrow::Date32 | Arrow::Date64 => DataType::DATE,
        local if is_local_time(local) => DataType::TIMESTAMP_NTZ,
        Arrow::Timestamp(..) => DataType::TIMESTAMP,
        Arrow::Decimal32(precision, scale @ 0..)
        | Arrow::Decimal64(precision, scale @ 0..)
        | Arrow::Decimal128(precision, scale @ 0..)
        | Arrow::Decimal256(precision, scale @ 0..=38) => {
            DataType::decimal(*precision.min(&38), *scale as u8)?
        }
        Arrow::Dictionary(_, values) => delta_type(values)?,
        Arrow::List(element) | Arrow::LargeList(element) | Arrow::FixedSizeList(element, _) => {
            ArrayType::new(delta_type(element.data_type())?, true).into()
        }
        variant if is_variant(variant) => DataType::unshredded_variant(),
        Arrow::Struct(fields) => {
            struct_of(fields.iter().map(|field| delta_field(field)).collect::<Result<_>>()?)?.into()
        }
        Arrow::Map(entries, _) => match entries.data_type() {
            Arrow::Struct(pair) if pair.len() == 2 => {
                MapType::new(delta_type(pair[0].data_type())?, delta_type(pair[1].data_type())?, true).into()
            }
            _ => bail!("a map must have keys and values"),
        },
        Arrow::Duration(_) | Arrow::Interval(_) => {
            bail!("a Delta table cannot store INTERVAL; write epoch(…) for its seconds, or cast it to STRING")
        }
        other => bail!("a Delta table cannot store {}; cast it to STRING or a number", sql_type(other)),
    })
}

/// A type as `CREATE TABLE` would spell it.
pub fn sql_type(data_type: &Arrow) -> String {
    let name = match data_type {
        Arrow::Utf8 | Arrow::Utf8View | Arrow::LargeUtf8 => "STRING",
        Arrow::Int64 => "BIGINT",
        Arrow::Int32 => "INT",
        Arrow::Int16 => "SMALLINT",
        Arrow::Int8 => "TINYINT",
        Arrow::UInt64 => "BIGINT UNSIGNED",
        Arrow::UInt32 => "INT UNSIGNED",
        Arrow::UInt16 => "SMALLINT UNSIGNED",
        Arrow::UInt8 => "TINYINT UNSIGNED",
        Arrow::Float32 | Arrow::Float16 => "FLOAT",
        Arrow::Float64 => "DOUBLE",
        Arrow::Binary | Arrow::BinaryView | Arrow::LargeBinary | Arrow::FixedSizeBinary(_) => "BINARY",
        Arrow::Date32 | Arrow::Date64 => "DATE",
        local if is_local_time(local) => "TIMESTAMP_NTZ",
        Arrow::Timestamp(_, Some(_)) => "TIMESTAMP",
        Arrow::Timestamp(_, None) => "TIMESTAMP_NTZ",
        Arrow::Time32(_) | Arrow::Time64(_) => "TIME",
        Arrow::Interval(_) | Arrow::Duration(_) => "INTERVAL",
        Arrow::Decimal128(precision, scale) | Arrow::Decimal256(precision, scale) => {
            &format!("DECIMAL({precision}, {scale})")
        }
        Arrow::Dictionary(_, values) => &sql_type(values),
        Arrow::List(element) | Arrow::LargeList(element) | Arrow::FixedSizeList(element, _) => {
            &format!("ARRAY<{}>", sql_type(element.data_type()))
        }
        variant if is_variant(variant) => "VARIANT",
        Arrow::Struct(fields) => {
            let field =
                |field: &FieldRef| format!("{} {}", quote_name(field.name()), sql_type(field.data_type()));
            &format!("STRUCT<{}>", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        Arrow::Map(entries, _) => match entries.data_type() {
            Arrow::Struct(pair) if pair.len() == 2 => {
                &format!("MAP<{}, {}>", sql_type(pair[0].data_type()), sql_type(pair[1].data_type()))
            }
            _ => "MAP",
        },
        other => &other.to_string().to_uppercase(),
    };
    name.to_owned()
}

/// A name as a statement must spell it: in quotes, unless it is a plain word that SQL leaves free.
pub fn quote_name(name: &str) -> String {
    use sqlparser::keywords::{
        ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
    };
    const ALSO_RESERVED: &[&str] = &[
        "CHECK",
        "CONSTRAINT",
        "PRIMARY",
        "UNIQUE",
        "FOREIGN",
        "NOT",
        "NULL",
        "TRUE",
        "FALSE",
        "CASE",
        "AS",
        "AND",
        "OR",
        "IF",
    ];
    let upper = name.to_ascii_uppercase();
    let keyword = ALL_KEYWORDS.binary_search(&upper.as_str()).ok().map(|at| ALL_KEYWORDS_INDEX[at]);
    let reserved = keyword.is_some_and(|word| {
        RESERVED_FOR_COLUMN_ALIAS.contains(&word) || RESERVED_FOR_TABLE_ALIAS.contains(&word)
    });
    let plain = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphabetic() || c.is_ascii_digit() || c == '_');
    if plain && !reserved && !ALSO_RESERVED.contains(&upper.as_str()) {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}
