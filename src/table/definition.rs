//! Everything about a table except its rows: columns, layout, properties and protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use delta_kernel::schema::StructType;
use serde_json::json;

use super::log::Metadata;
use super::protocol::Protocol;
use super::schema::{self, StructField};
use super::{Columns, Layout, manifest};
use crate::error::{Context, Result};
use crate::time::Instant;

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub struct Definition {
    /// Without the property that names the manifest, which belongs to the snapshot.
    pub(super) metadata: Metadata,
    pub protocol: Protocol,
    pub fields: Vec<StructField>,
    pub layout: Layout,
    pub columns: Arc<Columns>,
}

impl Definition {
    pub const CONSTRAINT_PREFIX: &str = "delta.constraints.";
    /// The metrics that Druid specs have given the table: a JSON object of their types by name.
    pub const METRICS: &str = "lakesh.metrics";
    /// The columns that identify a row, and the one that says which of two is newer.
    pub const KEY: &str = "compaction.key";
    pub const ORDER: &str = "compaction.order";
    /// Set on a table that a stream created before any record had shown it the columns.
    pub const AWAITS_COLUMNS: &str = "lakesh.awaits.columns";
    pub const LOG_RETENTION: &str = "lakesh.logRetentionDuration";
    pub const INDEX_COLUMNS: &str = "lakesh.index.columns";

    /// The definition of a new table.
    pub fn new(
        fields: Vec<StructField>,
        layout: Layout,
        properties: Properties,
        now: Instant,
    ) -> Result<Self> {
        let metadata = Metadata {
            id: uuid::Uuid::new_v4().to_string(),
            name: None,
            description: None,
            format: json!({"provider": "parquet", "options": {}}),
            schema_string: String::new(),
            partition_columns: Vec::new(),
            configuration: Properties::new(),
            created_time: Some(now.millis()),
        };
        Self::build(metadata, Protocol::default(), fields, layout, properties)
    }

    /// The same table with other columns, layout or properties.
    pub fn altered(&self, fields: Vec<StructField>, layout: Layout, properties: Properties) -> Result<Self> {
        Self::build(self.metadata.clone(), self.protocol.clone(), fields, layout, properties)
    }

    pub fn with_fields(&self, fields: Vec<StructField>) -> Result<Self> {
        self.altered(fields, self.layout.clone(), self.properties().clone())
    }

    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        self.altered(self.fields.clone(), layout, self.properties().clone())
    }

    fn build(
        mut metadata: Metadata,
        protocol: Protocol,
        fields: Vec<StructField>,
        layout: Layout,
        mut properties: Properties,
    ) -> Result<Self> {
        metadata.schema_string = serde_json::to_string(&schema::struct_of(fields.clone())?)?;
        let layout = layout.bound_to(&fields)?;
        layout.write(&mut properties);
        metadata.partition_columns = layout.partition_columns;
        metadata.configuration = properties;
        let mut definition = Self::from_log(metadata, protocol.clone())?;
        definition.protocol = protocol.raised_for(&definition);
        Ok(definition)
    }

    pub(super) fn from_log(mut metadata: Metadata, protocol: Protocol) -> Result<Self> {
        metadata.configuration.remove(manifest::PROPERTY);
        let parsed: StructType =
            serde_json::from_str(&metadata.schema_string).context(|| "its schema is malformed")?;
        let fields: Vec<StructField> = parsed.fields().cloned().collect();
        let layout = Layout::read(&metadata.configuration, &metadata.partition_columns, &fields);
        let columns = Arc::new(Columns::of_table(&fields, &layout, mapping_mode(&metadata.configuration))?);
        Ok(Self { metadata, protocol, fields, layout, columns })
    }

    /// The id that tells this table from an earlier one of the same name.
    pub fn table_id(&self) -> &str {
        &self.metadata.id
    }

    pub fn created(&self) -> Option<Instant> {
        self.metadata.created_time.map(Instant::from_millis)
    }

    /// The columns as queries see them.
    pub fn schema(&self) -> &SchemaRef {
        &self.columns.schema
    }

    pub fn properties(&self) -> &Properties {
        &self.metadata.configuration
    }

    /// The properties, less those that lakesh keeps for itself.
    pub fn user_properties(&self) -> impl Iterator<Item = (&String, &String)> {
        let is_users = |key: &str| {
            !key.starts_with("lakesh.") || [Self::INDEX_COLUMNS, Self::LOG_RETENTION].contains(&key)
        };
        self.properties().iter().filter(move |(key, _)| is_users(key))
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties().get(key).map(String::as_str)
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.property(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Reads one of Delta's durations, such as `interval 7 days`.
    pub fn duration_micros(text: &str) -> Option<i64> {
        let lower = text.to_lowercase();
        let (count, unit) = lower.trim().trim_start_matches("interval").trim().split_once(' ')?;
        let micros = match unit.trim().trim_end_matches('s') {
            "microsecond" => 1,
            "millisecond" => 1000,
            "second" => 1_000_000,
            "minute" => 60_000_000,
            "hour" => 3_600_000_000,
            "day" => 86_400_000_000,
            "week" => 604_800_000_000,
            _ => return None,
        };
        i64::from(count.parse::<u32>().ok()?).checked_mul(micros)
    }

    /// A property that lists columns, separated by commas.
    pub fn column_list(&self, key: &str) -> Option<Vec<&str>> {
        Some(Self::split_columns(self.property(key)?).collect())
    }

    pub fn split_columns(list: &str) -> impl Iterator<Item = &str> {
        list.split(',').map(|name| name.trim().trim_matches(['"', '`'])).filter(|name| !name.is_empty())
    }

    /// The type of each of Druid's metrics, by column.
    pub fn metrics(&self) -> BTreeMap<String, String> {
        self.property(Self::METRICS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The property that holds a `CHECK` constraint.
    pub fn constraint_key(name: &str) -> String {
        format!("{}{}", Self::CONSTRAINT_PREFIX, name.to_lowercase())
    }

    /// The name and the SQL text of each `CHECK` constraint.
    pub fn constraints(&self) -> impl Iterator<Item = (&str, &str)> {
        self.properties()
            .iter()
            .filter_map(|(key, text)| Some((key.strip_prefix(Self::CONSTRAINT_PREFIX)?, text.as_str())))
    }

    pub(super) fn maps_columns(&self) -> bool {
        mapping_mode(self.properties()).is_some()
    }

    /// Whether rows staged for `other` would be just as valid here, although it is another table.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.fields == other.fields && self.layout == other.layout && self.properties() == other.properties()
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.metadata == other.metadata && self.protocol == other.protocol
    }
}

fn mapping_mode(properties: &Properties) -> Option<&str> {
    properties
        .get("delta.columnMapping.mode")
        .map(String::as_str)
        .filter(|mode| !mode.eq_ignore_ascii_case("none"))
}
