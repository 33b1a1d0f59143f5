//! Column mapping: files, statistics and partition values know a column by a *physical name* and an id
//! that never change. So renaming or dropping it changes only the log.

use std::collections::BTreeSet;

use delta_kernel::schema::MetadataValue;
use sha1::{Digest, Sha1};

use crate::error::Result;
use crate::table::Properties;
use crate::table::schema::{StructField, edit_nested_fields, metadata_number, metadata_text, nested_fields};

pub const FEATURE: &str = "columnMapping";
pub const PROPERTY: &str = "delta.columnMapping.mode";
/// The highest id that a column has ever had.
pub const MAX_ID: &str = "delta.columnMapping.maxColumnId";

const ID: &str = "delta.columnMapping.id";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

/// How a reader finds a column in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Name,
    Id,
}

impl Mode {
    /// `None` if the table does not map its columns.
    pub fn of(properties: &Properties) -> Option<Self> {
        match properties.get(PROPERTY)?.to_lowercase().as_str() {
            "name" => Some(Self::Name),
            "id" => Some(Self::Id),
            _ => None,
        }
    }
}

/// The name that a field has in files, given whether its table maps columns.
pub fn stored_name(field: &StructField, mode: Option<Mode>) -> String {
    mode.and(metadata_text(field, PHYSICAL_NAME)).unwrap_or_else(|| field.name.clone())
}

pub fn id_of(field: &StructField) -> Option<i64> {
    metadata_number(field, ID)
}

/// Prepares the columns of a table that has files for mapping: each keeps the name that it has in those.
pub fn adopt(fields: &mut [StructField]) -> Result<()> {
    edit_nested_fields(fields, &mut |field| {
        field.metadata.remove(ID);
        field.metadata.insert(PHYSICAL_NAME.into(), MetadataValue::String(field.name.clone()));
    })
}

/// Gives an id and a physical name to each field that lacks them.
///
/// The name follows from the table, the id and the field's name. So a write that plans the same new
/// column twice, as when it is amended, gives all its files the same name for it.
pub fn assign(fields: &mut [StructField], properties: &mut Properties, table_id: &str) -> Result<()> {
    let mut last_id = highest_id(fields, properties);
    edit_nested_fields(fields, &mut |field| {
        if id_of(field).is_some() {
            return;
        }
        last_id += 1;
        let digest: [u8; 20] = Sha1::digest(format!("{table_id}/{last_id}/{}", field.name)).into();
        let uuid = uuid::Builder::from_sha1_bytes(std::array::from_fn(|at| digest[at])).into_uuid();
        field.metadata.insert(ID.into(), MetadataValue::Number(last_id));
        field.metadata.entry(PHYSICAL_NAME.into()).or_insert(MetadataValue::String(format!("col-{uuid}")));
    })?;
    properties.insert(MAX_ID.into(), last_id.to_string());
    Ok(())
}

/// Whether an id has been given out that none of `fields` has, so that files may hold a column which is not among them.
pub fn has_ids_beyond<'a>(
    fields: impl IntoIterator<Item = &'a StructField>,
    properties: &Properties,
) -> bool {
    let ids: BTreeSet<i64> = fields.into_iter().flat_map(nested_fields).filter_map(id_of).collect();
    highest_id(&[], properties).max(ids.last().copied().unwrap_or(0)) > ids.len() as i64
}

fn highest_id(fields: &[StructField], properties: &Properties) -> i64 {
    let recorded = properties.get(MAX_ID).and_then(|id| id.parse().ok());
    fields.iter().flat_map(nested_fields).filter_map(id_of).chain(recorded).max().unwrap_or(0)
}

/// Takes the ids and physical names off `fields`, for another table to give them its own.
pub fn forget(fields: &mut [StructField]) -> Result<()> {
    edit_nested_fields(fields, &mut |field| {
        field.metadata.retain(|key, _| !key.starts_with("delta.columnMapping."))
    })
}
