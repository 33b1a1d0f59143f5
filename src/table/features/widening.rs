//! Type widening: a column gets a wider type in the log alone, and readers convert the old files' values.

use delta_kernel::schema::{MetadataValue, PrimitiveType};
use serde_json::{Value, json};

use crate::error::Result;
use crate::table::schema::{
    DataType, StructField, column_position, edit_inner_fields, inner_fields, nested_fields,
};

pub const FEATURE: &str = "typeWidening";
pub const PROPERTY: &str = "delta.enableTypeWidening";
/// The key of a field's metadata that lists the types which it has had.
const CHANGES: &str = "delta.typeChanges";

/// Whether the protocol allows the change.
pub fn can_widen(from: &DataType, to: &DataType) -> bool {
    use PrimitiveType::*;
    let (DataType::Primitive(from), DataType::Primitive(to)) = (from, to) else { return false };
    match (from, to) {
        (Byte, Short) | (Byte | Short, Integer) | (Byte | Short | Integer, Long) => true,
        (Byte | Short | Integer | Float, Double) | (Date, TimestampNtz) => true,
        (_, Decimal(wide)) => decimal_digits(from)
            .is_some_and(|(whole, scale)| scale <= wide.scale() && whole <= wide.precision() - wide.scale()),
        _ => false,
    }
}

/// The digits before and after the point that a `DECIMAL` needs to take the place of this type.
pub fn decimal_digits(number: &PrimitiveType) -> Option<(u8, u8)> {
    match number {
        PrimitiveType::Byte | PrimitiveType::Short | PrimitiveType::Integer => Some((10, 0)),
        PrimitiveType::Long => Some((20, 0)),
        PrimitiveType::Decimal(decimal) => Some((decimal.precision() - decimal.scale(), decimal.scale())),
        _ => None,
    }
}

/// A change of one type: a field's own, or that at `path` inside its arrays and maps.
struct TypeChange<'a> {
    path: Vec<&'static str>,
    from: &'a DataType,
    to: &'a DataType,
}

/// The changes from one type of a field to another. The fields of structs have their own.
fn changes<'a>(from: &'a DataType, to: &'a DataType, path: &[&'static str]) -> Vec<TypeChange<'a>> {
    let inside = |from, to, step| changes(from, to, &[path, &[step]].concat());
    match (from, to) {
        (DataType::Struct(_), DataType::Struct(_)) => Vec::new(),
        (DataType::Array(from), DataType::Array(to)) => {
            inside(&from.element_type, &to.element_type, "element")
        }
        (DataType::Map(from), DataType::Map(to)) => {
            let keys = inside(&from.key_type, &to.key_type, "key");
            keys.into_iter().chain(inside(&from.value_type, &to.value_type, "value")).collect()
        }
        _ if from == to => Vec::new(),
        _ => vec![TypeChange { path: path.to_vec(), from, to }],
    }
}

/// Each type that differs between the fields of one name in `old` and in `new`, at any depth.
pub fn retyped(old: &[StructField], new: &[StructField]) -> Vec<(DataType, DataType)> {
    let mut found = Vec::new();
    for field in new {
        let Ok(at) = column_position(old, &field.name) else { continue };
        let own = changes(&old[at].data_type, &field.data_type, &[]);
        found.extend(own.into_iter().map(|change| (change.from.clone(), change.to.clone())));
        found.extend(retyped(&inner_fields(&old[at].data_type), &inner_fields(&field.data_type)));
    }
    found
}

/// Notes in each of the `new` fields how its type differs from that of the `old` field of its name.
pub fn record(old: &[StructField], new: &mut [StructField]) -> Result<()> {
    for field in new {
        let Ok(at) = column_position(old, &field.name) else { continue };
        let entry = |change: TypeChange<'_>| {
            let mut entry = json!({"fromType": change.from, "toType": change.to});
            if !change.path.is_empty() {
                entry["fieldPath"] = change.path.join(".").into();
            }
            entry
        };
        let entries =
            Vec::from_iter(changes(&old[at].data_type, &field.data_type, &[]).into_iter().map(entry));
        if !entries.is_empty() {
            let all = [recorded(field), &entries].concat();
            field.metadata.insert(CHANGES.into(), MetadataValue::Other(all.into()));
        }
        edit_inner_fields(&mut field.data_type, &mut |inner| {
            record(&inner_fields(&old[at].data_type), inner)
        })?;
    }
    Ok(())
}

/// For a field whose files have all been written again.
pub fn forget(field: &mut StructField) {
    field.metadata.remove(CHANGES);
}

/// Whether it, or a field in it, got a type in the log alone.
pub fn was_widened(field: &StructField) -> bool {
    nested_fields(field).into_iter().any(|field| !recorded(field).is_empty())
}

/// A `FLOAT`'s statistics are its shortest digits, which as a `DOUBLE` may lie on either side of its value.
pub fn was_float(field: &StructField) -> bool {
    recorded(field).iter().any(|change| change["fromType"] == "float")
}

fn recorded(field: &StructField) -> &[Value] {
    match field.metadata.get(CHANGES) {
        Some(MetadataValue::Other(Value::Array(changes))) => changes,
        _ => &[],
    }
}
