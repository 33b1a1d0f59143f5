//! What the lake remembers of a task or a load.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ingest::Reject;
use crate::table::Version;
use crate::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct RecordId(uuid::Uuid);

impl RecordId {
    pub(super) fn random() -> Self {
        Self(uuid::Uuid::new_v4())
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

impl std::fmt::Display for RecordId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

pub trait Record: Serialize + DeserializeOwned + Send {
    const FOLDER: &str;

    /// The table's name at the time.
    fn table(&self) -> &str;

    /// The parts that may quote rows: its error, and its rejected rows.
    fn quotations(&mut self) -> (&mut Option<String>, &mut Vec<Reject>);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: String,
    pub kind: String,
    pub table: String,
    pub created: Instant,
    pub duration_ms: i64,
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejects: Vec<Reject>,
}

impl Record for TaskRecord {
    const FOLDER: &str = "tasks";

    fn table(&self) -> &str {
        &self.table
    }

    fn quotations(&mut self) -> (&mut Option<String>, &mut Vec<Reject>) {
        (&mut self.error, &mut self.rejects)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadRecord {
    pub table: String,
    pub label: String,
    pub source: String,
    pub created: Instant,
    pub duration_ms: i64,
    /// `None` if nothing was committed.
    pub version: Option<Version>,
    pub loaded: u64,
    pub filtered: u64,
    pub unselected: u64,
    pub bytes: u64,
    pub error: Option<String>,
    pub rejects: Vec<Reject>,
}

impl LoadRecord {
    pub fn new(table: String, label: String, source: String, created: Instant) -> Self {
        Self {
            table,
            label,
            source,
            created,
            duration_ms: 0,
            version: None,
            loaded: 0,
            filtered: 0,
            unselected: 0,
            bytes: 0,
            error: None,
            rejects: Vec::new(),
        }
    }
}

impl Record for LoadRecord {
    const FOLDER: &str = "loads";

    fn table(&self) -> &str {
        &self.table
    }

    fn quotations(&mut self) -> (&mut Option<String>, &mut Vec<Reject>) {
        (&mut self.error, &mut self.rejects)
    }
}
