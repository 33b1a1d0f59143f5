//! Tells whether a column's old values can be searched under a later type.

use arrow::datatypes::{DataType, FieldRef, Fields};

use crate::table::schema::find_field;

/// Whether some struct in a type has both lost a field and gained one, as it does in a rename.
pub fn swaps_fields(old: &DataType, new: &DataType) -> bool {
    use DataType::*;
    let exceeds =
        |these: &Fields, those: &Fields| these.iter().any(|it| find_field(those, it.name()).is_none());
    match (old, new) {
        (List(old), List(new)) | (Map(old, _), Map(new, _)) => swaps_fields(old.data_type(), new.data_type()),
        (Struct(old), Struct(new)) => {
            let swaps_inside = |field: &FieldRef| {
                find_field(new, field.name())
                    .is_some_and(|at| swaps_fields(field.data_type(), new[at].data_type()))
            };
            (exceeds(old, new) && exceeds(new, old)) || old.iter().any(swaps_inside)
        }
        _ => false,
    }
}

/// Whether a plain cast gives the values that a change of type gave, so that a match is still one.
pub fn converts(old: &DataType, new: &DataType) -> bool {
    use DataType::*;
    match (old, new) {
        _ if old == new => true,
        _ if swaps_fields(old, new) => false,
        (Null, _) | (Float32, Float64) | (Date32, Timestamp(..) | Utf8View) | (Boolean, Utf8View) => true,
        (Utf8View, new) => new.is_integer(),
        (old, new) if old.is_integer() => new.is_numeric() || *new == Utf8View,
        (Decimal128(_, old_scale), Decimal128(_, new_scale)) => old_scale <= new_scale,
        (List(old), List(new)) => converts(old.data_type(), new.data_type()),
        (Map(old, _), Map(new, _)) => converts(old.data_type(), new.data_type()),
        (Struct(old), Struct(new)) => {
            let keeps_values = |field: &FieldRef| {
                find_field(new, field.name())
                    .is_none_or(|at| converts(field.data_type(), new[at].data_type()))
            };
            old.iter().all(keeps_values)
        }
        _ => false,
    }
}
