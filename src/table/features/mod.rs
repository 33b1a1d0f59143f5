//! Delta's table features: those that a table needs, and those that lakesh can honour.
//!
//! Each feature that asks more of a writer than a line has a module here.

pub mod clustering;
pub mod collations;
pub mod column_rules;
pub mod commit_times;
pub mod mapping;
mod protocol;
pub mod row_tracking;
pub mod widening;

pub use protocol::Protocol;

use super::definition::{Properties, is_on};
use super::schema::{DataType, StructField, nested_fields};
use super::{Definition, feed};
use crate::error::{Error, Result, bail, invalid};

/// Asks that the partition columns be stored in the data files too.
pub const MATERIALIZED_PARTITIONS: &str = "materializePartitionColumns";

/// The features that a write by lakesh keeps intact, besides those of the old protocol versions.
const HONOURED: &[&str] = &[
    "allowColumnDefaults",
    "checkpointProtection",
    clustering::FEATURE,
    collations::FEATURE,
    "collations-preview",
    "deletionVectors",
    "domainMetadata",
    "inCommitTimestamp",
    MATERIALIZED_PARTITIONS,
    row_tracking::FEATURE,
    "timestampNtz",
    widening::FEATURE,
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];

/// Lists the other table formats whose metadata each commit must bring up to date.
const UNIFORM: &str = "delta.universalFormat.enabledFormats";

/// The features that a table with these columns and properties must list. Spark refuses to open one that does not.
pub fn needed_by(fields: &[StructField], properties: &Properties) -> Vec<&'static str> {
    let all_fields: Vec<&StructField> = fields.iter().flat_map(nested_fields).collect();
    let any_field = |test: &dyn Fn(&StructField) -> bool| all_fields.iter().any(|field| test(field));
    let has_metadata = |key: &str| any_field(&|field| field.metadata.contains_key(key));
    let has_type = |wanted: DataType| any_field(&|field| holds(&field.data_type, &wanted));
    let has_constraint = properties.keys().any(|key| key.starts_with(Definition::CONSTRAINT_PREFIX));
    let tracks_rows = is_on(properties, row_tracking::PROPERTY);
    let features = [
        ("appendOnly", is_on(properties, Definition::APPEND_ONLY)),
        ("invariants", has_metadata(column_rules::INVARIANT) || any_field(&|field| !field.nullable)),
        ("checkConstraints", has_constraint),
        ("changeDataFeed", is_on(properties, feed::PROPERTY)),
        ("generatedColumns", has_metadata(column_rules::GENERATION)),
        (mapping::FEATURE, mapping::Mode::of(properties).is_some()),
        ("identityColumns", any_field(&|field| column_rules::Identity::of(field).is_some())),
        ("allowColumnDefaults", has_metadata(column_rules::DEFAULT)),
        ("deletionVectors", is_on(properties, "delta.enableDeletionVectors")),
        ("inCommitTimestamp", is_on(properties, commit_times::PROPERTY)),
        (row_tracking::FEATURE, tracks_rows),
        ("domainMetadata", tracks_rows),
        ("timestampNtz", has_type(DataType::TIMESTAMP_NTZ)),
        (widening::FEATURE, is_on(properties, widening::PROPERTY)),
        ("variantType", has_type(DataType::unshredded_variant())),
    ];
    features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(feature, _)| feature).collect()
}

/// Whether a type is `wanted`, or an array or map of it.
fn holds(data_type: &DataType, wanted: &DataType) -> bool {
    match data_type {
        DataType::Array(array) => holds(&array.element_type, wanted),
        DataType::Map(map) => holds(&map.key_type, wanted) || holds(&map.value_type, wanted),
        other => other == wanted,
    }
}

/// Refuses, by the feature's name, a table that a write by lakesh could break.
pub fn check_writable(table: &str, definition: &Definition) -> Result<()> {
    let protocol = &definition.protocol;
    let is_unknown = |name: &String| !HONOURED.contains(&name.as_str()) && !protocol::is_legacy(name);
    let describe = |name: String| match name.starts_with("iceberg") {
        true => format!("{name} (UniForm)"),
        false => name,
    };
    let mut refused: Vec<String> = protocol.features().into_iter().filter(is_unknown).map(describe).collect();
    if let Some(formats) = definition.property(UNIFORM).filter(|formats| !formats.is_empty()) {
        refused.push(format!("UniForm for {formats}"));
    }
    if protocol.min_writer_version > 7 {
        refused.push(format!("writer version {}", protocol.min_writer_version));
    }
    if !refused.is_empty() {
        bail!(
            "cannot write to {table}: it uses the Delta feature {}, which lakesh reads but does not \
             write. Copy it with CREATE TABLE … AS SELECT, or write with the tool that made it",
            refused.join(", ")
        );
    }
    Ok(())
}

/// Puts the kernel's refusal to read a table in lakesh's words. It tells its reason only as text.
pub fn reworded(refusal: Error) -> Error {
    let text = refusal.to_string();
    let mentions = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if mentions(&["max_catalog_version", "'catalogManaged'", "'catalogOwned-preview'"]) {
        return invalid!(
            "it is a catalog-managed table (the Delta feature catalogManaged), whose latest commits only its \
             catalog knows. lakesh cannot open one; read it through that catalog"
        );
    }
    if mentions(&["'geospatial'", "geometry(", "geography(", "'geometry'", "'geography'"]) {
        return invalid!(
            "it has a GEOMETRY or GEOGRAPHY column (the Delta feature geospatial), which lakesh cannot read. \
             With the tool that made it, copy it to a table that holds those values as text or bytes"
        );
    }
    refusal
}
