//! The records of tasks, one small file each under the lake's `_lakesh/`.
//!
//! They are not in a table's log because a failed task commits nothing, and may have no table.

use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Catalog, OWN_FOLDER};
use crate::error::{Context, Error, Result};
use crate::time::Instant;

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
