//! The lines of a commit file, as the Delta protocol spells them.

use std::collections::{BTreeMap, HashMap};

use deltalake_core::kernel::{DeletionVectorDescriptor, Transaction};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::LogPath;
use crate::table::protocol::Protocol;

/// One line. Exactly one field is set, or none for an action that lakesh has no use for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Box<Metadata>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Transaction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<Box<Remove>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<Box<Add>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cdc: Option<Box<Cdc>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain_metadata: Option<Value>,
}

/// Makes a data file, with one deletion vector, part of the table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    pub path: LogPath,
    pub partition_values: HashMap<String, Option<String>>,
    pub size: i64,
    pub modification_time: i64,
    pub data_change: bool,
    pub stats: Option<String>,
    pub tags: Option<HashMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVectorDescriptor>,
    pub base_row_id: Option<i64>,
    pub default_row_commit_version: Option<i64>,
    pub clustering_provider: Option<String>,
}

/// A tombstone: it cancels the [`Add`] that has the same path and deletion vector.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    pub path: LogPath,
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_values: Option<HashMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<HashMap<String, Option<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVectorDescriptor>,
}

impl Remove {
    /// `deleted` is in milliseconds since 1970.
    pub fn of(add: Add, data_change: bool, deleted: Option<i64>) -> Self {
        Self {
            path: add.path,
            data_change,
            deletion_timestamp: deleted,
            extended_file_metadata: Some(true),
            partition_values: Some(add.partition_values),
            size: Some(add.size),
            tags: add.tags,
            deletion_vector: add.deletion_vector,
        }
    }

    /// As much of the cancelled action as a tombstone tells.
    pub fn as_add(&self) -> Add {
        Add {
            path: self.path.clone(),
            partition_values: self.partition_values.clone().unwrap_or_default(),
            size: self.size.unwrap_or_default(),
            tags: self.tags.clone(),
            deletion_vector: self.deletion_vector.clone(),
            ..Add::default()
        }
    }
}

/// Names a file of the change data feed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cdc {
    pub path: LogPath,
    pub size: i64,
    pub partition_values: HashMap<String, Option<String>>,
    pub data_change: bool,
}

impl Cdc {
    pub fn of(add: Add) -> Self {
        Self { path: add.path, size: add.size, partition_values: add.partition_values, data_change: false }
    }

    /// The file in the form that a scan takes.
    pub fn as_add(&self) -> Add {
        Add {
            path: self.path.clone(),
            size: self.size,
            partition_values: self.partition_values.clone(),
            ..Add::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub format: Value,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    #[serde(default)]
    pub configuration: BTreeMap<String, String>,
    #[serde(default)]
    pub created_time: Option<i64>,
}
