//! The records of tasks, one small file each under the lake's `_lakesh/`.
//!
//! They are not in a table's log because a failed task commits nothing, and may have no table.

use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Catalog, OWN_FOLDER};
use crate::error::{Context, Error, Result};
use crate::table::Table;
use crate::time::Instant;

const ERASED: &str = "(removed by ERASE)";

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

impl Catalog {
    pub async fn record<R: Record>(&self, record: &R) -> Result<()> {
        let path = format!("{}/{}.json", R::FOLDER, uuid::Uuid::new_v4());
        self.lake.child(OWN_FOLDER)?.put(&path, serde_json::to_vec(record)?).await
    }

    /// Removes from a table's records the texts that could quote its rows: all of them, or only
    /// those that hold one of `mentioning`.
    pub async fn forget_rows(&self, table: &Table, mentioning: Option<&[String]>) -> Result<()> {
        let is_suspect = |text: &str| {
            mentioning.is_none_or(|words| {
                words.iter().any(|word| text.to_lowercase().contains(&word.to_lowercase()))
            })
        };
        for (path, mut task) in self.records::<TaskRecord>().await? {
            if task.table == *table.name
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
