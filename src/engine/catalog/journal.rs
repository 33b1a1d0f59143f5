//! The records of tasks and loads, one small file each under the lake's `_lakesh/`.
//!
//! They are not in a table's log because a failed one commits nothing, and may have no table.

use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::lookup::Catalog;
use super::names::OWN_FOLDER;
use crate::error::{Context, Error, Result};
use crate::ingest::Reject;
use crate::table::{Table, Version};
use crate::time::Instant;

const ERASED: &str = "(removed by ERASE)";

#[derive(Clone, Copy, Debug)]
pub struct RecordId(uuid::Uuid);

impl RecordId {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

impl std::fmt::Display for RecordId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

pub trait Record: Serialize + DeserializeOwned {
    const FOLDER: &str;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskRecord {
    pub id: String,
    pub kind: String,
    pub table: String,
    pub created: Instant,
    pub duration_ms: i64,
    pub error: Option<String>,
}

impl Record for TaskRecord {
    const FOLDER: &str = "tasks";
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
}

/// Whether a record may be about `table`. One that is named by its path goes by its folder's name.
fn may_concern(recorded: &str, table: &Table) -> bool {
    recorded == &*table.name
        || recorded == table.folder.name()
        || recorded.ends_with(&format!(".{}", table.name))
}

impl Catalog {
    /// Deletes the records of a dropped table's loads.
    pub async fn forget_loads(&self, table: &Table) -> Result<()> {
        for (path, _) in
            self.records::<LoadRecord>().await?.iter().filter(|(_, load)| load.table == *table.name)
        {
            self.lake.child(OWN_FOLDER)?.delete(path).await?;
        }
        Ok(())
    }

    pub async fn record<R: Record>(&self, record: &R) -> Result<RecordId> {
        let id = RecordId(uuid::Uuid::new_v4());
        self.lake
            .child(OWN_FOLDER)?
            .put(&format!("{}/{id}.json", R::FOLDER), serde_json::to_vec(record)?)
            .await
            .map(|()| id)
    }

    pub async fn load_record(&self, id: RecordId) -> Result<Option<LoadRecord>> {
        let bytes = self.lake.child(OWN_FOLDER)?.get(&format!("{}/{id}.json", LoadRecord::FOLDER)).await?;
        Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
    }

    /// The latest run of a task.
    pub async fn task(&self, id: &str) -> Result<Option<TaskRecord>> {
        let runs = self.records::<TaskRecord>().await?.into_iter().map(|(_, run)| run);
        Ok(runs.filter(|run| run.id == id).max_by_key(|run| run.created))
    }

    /// Removes from a table's records the texts that could quote its rows: all of them, or only
    /// those that hold one of `mentioning`.
    pub async fn forget_rows(&self, table: &Table, mentioning: Option<&[String]>) -> Result<()> {
        let is_suspect = |text: &str| {
            mentioning.is_none_or(|words| {
                words.iter().any(|word| text.to_lowercase().contains(&word.to_lowercase()))
            })
        };
        for (path, mut load) in self
            .records::<LoadRecord>()
            .await?
            .into_iter()
            .filter(|(_, load)| may_concern(&load.table, table))
        {
            let before = (load.rejects.len(), load.error.clone());
            load.rejects.retain(|reject| !is_suspect(&reject.text) && !is_suspect(&reject.reason));
            load.error = load.error.map(|error| if is_suspect(&error) { ERASED.into() } else { error });
            if before != (load.rejects.len(), load.error.clone()) {
                self.lake.child(OWN_FOLDER)?.put(&path, serde_json::to_vec(&load)?).await?;
            }
        }
        for (path, mut task) in self.records::<TaskRecord>().await? {
            if may_concern(&task.table, table)
                && task.error.as_deref().is_some_and(|error| error != ERASED && is_suspect(error))
            {
                task.error = Some(ERASED.into());
                self.lake.child(OWN_FOLDER)?.put(&path, serde_json::to_vec(&task)?).await?;
            }
        }
        Ok(())
    }

    /// Every record of one kind, with its path.
    pub async fn records<R: Record>(&self) -> Result<Vec<(String, R)>> {
        let folder = &self.lake.child(OWN_FOLDER)?;
        let paths = folder
            .list(R::FOLDER)
            .await?
            .into_iter()
            .map(|file| file.path)
            .filter(|path| path.ends_with(".json"));
        let reads = futures::stream::iter(paths.collect::<Vec<_>>()).map(|path| async move {
            let Some(bytes) = folder.get(&path).await? else { return Ok::<_, Error>(None) };
            let record = serde_json::from_slice(&bytes)
                .context(|| format!("the record {folder}/{path} is damaged; delete it"))?;
            Ok(Some((path, record)))
        });
        Ok(reads.buffered(16).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}
