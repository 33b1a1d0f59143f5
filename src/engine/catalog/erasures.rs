//! The evidence of erasures: one small file for each table of each, in `_lakesh/erasures/<table id>/`.
//!
//! A record holds no condition, value or message, so nothing ever needs to delete it.

use serde::{Deserialize, Serialize};

use super::journal::as_file_name;
use super::lookup::Catalog;
use super::record::Record;
use crate::error::Result;
use crate::table::redaction::ErasureId;
use crate::table::{Snapshot, Table};
use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErasureStatus {
    Erased,
    NoMatch,
    /// The table lacks a column of the condition.
    Skipped,
    /// It changed nothing.
    Failed,
    /// It is under way, or was cut short.
    Unfinished,
}

impl ErasureStatus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Erased => "erased",
            Self::NoMatch => "no match",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::Unfinished => "unfinished",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ErasureRecord {
    pub id: ErasureId,
    pub request: Option<String>,
    pub table: String,
    pub time: Instant,
    pub status: ErasureStatus,
    pub erased_rows: u64,
    /// `None` if the erasure did not get as far as its check.
    pub verified_files: Option<u64>,
    pub kept_history: bool,
}

impl ErasureRecord {
    /// A record of no rows.
    pub fn new(id: ErasureId, request: Option<&str>, table: &Table, status: ErasureStatus) -> Self {
        Self {
            id,
            request: request.map(str::to_owned),
            table: table.to_string(),
            time: table.clock.now(),
            status,
            erased_rows: 0,
            verified_files: None,
            kept_history: true,
        }
    }
}

impl Record for ErasureRecord {
    const FOLDER: &str = "erasures";

    fn table(&self) -> &str {
        &self.table
    }
}

fn folder_name(table: &Snapshot) -> String {
    as_file_name(table.definition.table_id())
}

fn path(table: &Snapshot, id: ErasureId) -> String {
    format!("{}/{id}.json", folder_name(table))
}

impl Catalog {
    /// Writes a record, over any with its id. The lake keeps none of a temporary table.
    pub async fn record_erasure(&self, table: &Snapshot, record: &ErasureRecord) -> Result<()> {
        if self.temporary_tables.lock().holds(&table.table.folder) {
            return Ok(());
        }
        self.folder_of::<ErasureRecord>()?.put(&path(table, record.id), serde_json::to_vec(record)?).await
    }

    /// The same for a table that could not be opened, and so has no id.
    pub async fn record_unopened(&self, record: &ErasureRecord) -> Result<()> {
        self.folder_of::<ErasureRecord>()?
            .put(&format!("{}.json", record.id), serde_json::to_vec(record)?)
            .await
    }

    /// Takes back the record of a try that changed nothing, unless that has since come to an end.
    pub async fn withdraw_erasure(&self, table: &Snapshot, id: ErasureId) -> Result<()> {
        let path = path(table, id);
        if self.unfinished_at(&path).await?.is_some() {
            self.folder_of::<ErasureRecord>()?.delete(&path).await?;
        }
        Ok(())
    }

    /// Records that another statement has finished an erasure which was cut short.
    pub async fn settle_erasure(&self, table: &Snapshot, id: ErasureId) -> Result<()> {
        let Some(record) = self.unfinished_at(&path(table, id)).await? else { return Ok(()) };
        self.record_erasure(
            table,
            &ErasureRecord { status: ErasureStatus::Erased, time: self.clock.now(), ..record },
        )
        .await
    }

    pub async fn unfinished_erasures(&self, table: &Snapshot) -> Result<Vec<ErasureRecord>> {
        let mut records = Vec::new();
        for file in self.folder_of::<ErasureRecord>()?.list(&folder_name(table)).await? {
            records.extend(self.unfinished_at(&file.path).await?);
        }
        Ok(records)
    }

    /// A damaged record is passed over here, and `sys.erasures` warns of it.
    async fn unfinished_at(&self, path: &str) -> Result<Option<ErasureRecord>> {
        let bytes = self.folder_of::<ErasureRecord>()?.get(path).await?;
        let record = bytes.and_then(|bytes| serde_json::from_slice::<ErasureRecord>(&bytes).ok());
        Ok(record.filter(|record| record.status == ErasureStatus::Unfinished))
    }
}
