//! Collations: a column's metadata says how its texts compare. They are stored as any others are, and a
//! writer need only keep that metadata. lakesh compares all text by its bytes.

use crate::table::schema::{StructField, nested_fields};

pub const FEATURE: &str = "collations";

/// Its value has a collation for each path, and each path starts with the field's name.
const KEY: &str = "__COLLATIONS";

/// Whether a field, or one inside it, has a collation.
pub fn is_collated(field: &StructField) -> bool {
    nested_fields(field).into_iter().any(|field| field.metadata.contains_key(KEY))
}
