//! The lines of a commit file, as the Delta protocol spells them.

use std::collections::BTreeMap;

use deltalake_core::kernel::{Add, AddCDCFile, Remove, Transaction};
use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    pub cdc: Option<Box<AddCDCFile>>,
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
