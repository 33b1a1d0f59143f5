//! The fields of structs: how one is taken, and how they are paired where two structs meet, also
//! inside arrays and maps.
//!
//! Fields pair by name, in any case. Those of a row such as `(1, 2)` have no names, and pair by position.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use super::Typed;
use super::time::is_instant;
use crate::error::Result;
use crate::sql::functions::kernels;
use crate::table::schema::find_field;

/// The field at `position` of a struct that has `fields`.
pub fn field(value: Typed, fields: &Fields, position: usize) -> Result<Typed> {
    let operands = vec![value, Typed::literal(position as i64), Typed::null(fields[position].data_type())?];
    Ok(Typed::of_kernel(&kernels::FIELD, operands))
}

/// For the result of `CASE` or `nullif`, which only mark a value as NULL and leave its contents to be read.
pub fn with_empty_nulls(value: Typed) -> Typed {
    if value.data_type.is_nested() { Typed::of_kernel(&kernels::EMPTY_NULLS, vec![value]) } else { value }
}

/// A struct with the fields of both, so that neither loses one. `wider` gives the type of a pair.
pub fn common_struct(
    a: &Fields,
    b: &Fields,
    wider: impl Fn(&DataType, &DataType) -> Option<DataType>,
) -> Option<DataType> {
    if (is_row(a) || is_row(b)) && a.len() != b.len() {
        return None;
    }
    let (first, second) = if is_row(a) { (b, a) } else { (a, b) };
    let mut fields: Vec<Field> = first.iter().map(|it| Field::clone(it).with_nullable(true)).collect();
    for (at, field) in second.iter().enumerate() {
        match partner(second, at, first) {
            Some(known) => {
                let common = wider(fields[known].data_type(), field.data_type())?;
                fields[known].set_data_type(common);
            }
            None => fields.push(Field::clone(field).with_nullable(true)),
        }
    }
    Some(DataType::Struct(fields.into()))
}

/// A map for the keys and values of both, which are given as their entries.
pub fn common_map(
    a: &Field,
    b: &Field,
    wider: impl Fn(&DataType, &DataType) -> Option<DataType>,
) -> Option<DataType> {
    let (DataType::Struct(ours), DataType::Struct(theirs)) = (a.data_type(), b.data_type()) else {
        return None;
    };
    let common = |at: usize| {
        Some(Field::clone(&ours[at]).with_data_type(wider(ours[at].data_type(), theirs[at].data_type())?))
    };
    let entries = DataType::Struct(vec![common(0)?, common(1)?.with_nullable(true)].into());
    Some(DataType::Map(Arc::new(a.clone().with_data_type(entries)), false))
}

/// `from`, with each field under the name of its partner in `to`. DataFusion's cast pairs only equal names.
pub fn named_like(from: &DataType, to: &DataType) -> DataType {
    let inner = |from: &FieldRef, to: &FieldRef| {
        Field::clone(from).with_data_type(named_like(from.data_type(), to.data_type()))
    };
    match (from, to) {
        (DataType::Struct(from), DataType::Struct(to)) => {
            let rename = |(at, field): (usize, &FieldRef)| match partner(from, at, to) {
                Some(other) => inner(field, &to[other]).with_name(to[other].name()),
                None => Field::clone(field),
            };
            DataType::Struct(from.iter().enumerate().map(rename).collect())
        }
        (DataType::List(from), DataType::List(to)) => DataType::List(Arc::new(inner(from, to))),
        (DataType::Map(from, is_sorted), DataType::Map(to, _)) => {
            DataType::Map(Arc::new(inner(from, to)), *is_sorted)
        }
        _ => from.clone(),
    }
}

/// The position in `others` of the field that pairs with `fields[at]`.
fn partner(fields: &Fields, at: usize, others: &Fields) -> Option<usize> {
    let by_name = |field: &FieldRef| find_field(others, field.name());
    // A struct may be called `c0, c1` in earnest, and meet one that has `c1, c0`.
    let has_same_names = fields.iter().all(|field| by_name(field).is_some());
    if (is_row(fields) || is_row(others)) && fields.len() == others.len() && !has_same_names {
        return Some(at);
    }
    // Of two names that differ only in case, just one can have the partner.
    by_name(&fields[at]).filter(|found| find_field(fields, others[*found].name()) == Some(at))
}

/// DataFusion calls the fields of a row `c0`, `c1` and so on.
fn is_row(fields: &Fields) -> bool {
    fields.iter().enumerate().all(|(at, field)| *field.name() == format!("c{at}"))
}

/// The type with `zone` in place of UTC on each instant in it.
pub fn marked(data_type: &DataType, zone: &Arc<str>) -> DataType {
    let inner =
        |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(marked(field.data_type(), zone)));
    match data_type {
        DataType::Timestamp(unit, _) if is_instant(data_type) => {
            DataType::Timestamp(*unit, Some(zone.clone()))
        }
        DataType::List(element) => DataType::List(inner(element)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(inner).collect()),
        DataType::Map(entry, is_sorted) => DataType::Map(inner(entry), *is_sorted),
        other => other.clone(),
    }
}
