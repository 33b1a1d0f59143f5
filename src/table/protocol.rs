//! Delta's table features: those that a table needs, and those that lakesh can honour.
//!
//! A table gets the lowest protocol that serves it, so that old readers can open it.

use std::collections::BTreeSet;

use delta_kernel::schema::{DataType, StructField};
use serde::{Deserialize, Serialize};

use super::Definition;
use super::schema::nested_fields;
use crate::error::{Result, bail};

/// The features that came before feature lists, each with the writer version that implies it.
const LEGACY: &[(&str, i32)] = &[
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];

/// Features that a write by lakesh keeps intact, beyond the legacy ones.
const HONOURED: &[&str] = &[
    "deletionVectors",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    "typeWidening-preview",
    "domainMetadata",
    "inCommitTimestamp",
];

/// Column metadata that puts a feature to work which lakesh does not honour.
const UNHONOURED_METADATA: &[(&str, &str)] = &[
    ("delta.invariants", "invariants"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.start", "identityColumns"),
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reader_features: Option<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    writer_features: Option<BTreeSet<String>>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None }
    }
}

impl Protocol {
    pub fn features(&self) -> BTreeSet<String> {
        let implied = LEGACY.iter().filter(|(_, since)| *since <= self.min_writer_version);
        self.writer_features.clone().unwrap_or_else(|| implied.map(|(name, _)| name.to_string()).collect())
    }

    pub fn supports(&self, feature: &str) -> bool {
        self.features().contains(feature)
    }

    /// Raises the protocol as far as `definition` needs. It is never lowered.
    pub fn raised_for(mut self, definition: &Definition) -> Self {
        let has_ntz = definition.fields.iter().any(|field| holds_ntz(&field.data_type));
        for (feature, needed) in [
            ("appendOnly", definition.is_on("delta.appendOnly")),
            ("checkConstraints", definition.constraints().next().is_some()),
            ("changeDataFeed", definition.is_on("delta.enableChangeDataFeed")),
            ("deletionVectors", definition.is_on("delta.enableDeletionVectors")),
            ("timestampNtz", has_ntz),
        ] {
            if needed && !self.supports(feature) {
                self.add(feature);
            }
        }
        self
    }

    fn add(&mut self, feature: &str) {
        match (LEGACY.iter().find(|(name, _)| *name == feature), &mut self.writer_features) {
            (Some((_, since)), None) => self.min_writer_version = *since,
            (Some(_), Some(features)) => drop(features.insert(feature.into())),
            (None, _) => {
                let mut writers = self.features();
                let mapping = (self.min_reader_version == 2).then(|| "columnMapping".to_owned());
                let mut readers =
                    self.reader_features.take().unwrap_or_else(|| mapping.into_iter().collect());
                writers.insert(feature.into());
                readers.insert(feature.into());
                *self = Self {
                    min_reader_version: 3,
                    min_writer_version: 7,
                    reader_features: Some(readers),
                    writer_features: Some(writers),
                };
            }
        }
    }
}

fn holds_ntz(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.fields().any(|field| holds_ntz(&field.data_type)),
        DataType::Array(array) => holds_ntz(&array.element_type),
        DataType::Map(map) => holds_ntz(&map.key_type) || holds_ntz(&map.value_type),
        other => *other == DataType::TIMESTAMP_NTZ,
    }
}

/// Refuses, by the feature's name, a table that a write by lakesh could break.
pub fn check_writable(table: &str, definition: &Definition) -> Result<()> {
    let protocol = &definition.protocol;
    let is_known = |name: &str| HONOURED.contains(&name) || LEGACY.iter().any(|legacy| legacy.0 == name);
    let fields: Vec<&StructField> = definition.fields.iter().flat_map(nested_fields).collect();
    let in_use = UNHONOURED_METADATA
        .iter()
        .filter(|(key, _)| fields.iter().any(|field| field.metadata.contains_key(*key)));
    let mut refused: Vec<String> = protocol.features().into_iter().filter(|name| !is_known(name)).collect();
    refused.extend(in_use.map(|(_, feature)| feature.to_string()));
    if definition.maps_columns() {
        refused.push("columnMapping".into());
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
