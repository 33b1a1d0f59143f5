//! One name in the lake: its entry, if it has one, and the dropping of its table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::names::OWN_FOLDER;
use crate::error::{Context, Error, Result, invalid};
use crate::job::Job;
use crate::sql::Name;
use crate::storage::Folder;
use crate::table::{Snapshot, Table, dropping};

const TRASH: &str = "_lakesh/trash";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    /// The text of its query.
    View(String),
    /// The address of its folder.
    Location(String),
}

/// A name as the lake spells it, and the folder of its schema.
#[derive(Clone, Debug)]
pub struct ResolvedName {
    pub name: Name,
    pub(super) folder: Folder,
}

impl ResolvedName {
    fn entry_path(&self) -> String {
        format!("catalog/{}.json", self.name.name)
    }

    /// Returns false if there is one already and `replace` is not set.
    pub async fn write_entry(&self, entry: &Entry, replace: bool) -> Result<bool> {
        let folder = self.folder.child(OWN_FOLDER)?;
        let bytes = serde_json::to_vec(entry)?.into();
        if replace {
            folder.set(&self.entry_path(), Some(bytes)).await.map(|()| true)
        } else {
            folder.put_new(&self.entry_path(), bytes).await
        }
    }

    pub(super) async fn read_entry(&self) -> Result<Option<Entry>> {
        let Some(bytes) = self.folder.child(OWN_FOLDER)?.get(&self.entry_path()).await? else {
            return Ok(None);
        };
        let broken =
            || format!("the catalog entry {}/{OWN_FOLDER}/{} is damaged", self.folder, self.entry_path());
        serde_json::from_slice(&bytes).map(Some).context(broken)
    }

    pub async fn delete_entry(&self) -> Result<()> {
        self.folder.child(OWN_FOLDER)?.set(&self.entry_path(), None).await
    }

    /// Gives the entry of a view, or of a table with a `LOCATION`, another name. If that `is_taken`, it must
    /// be by the same entry, which a rename that was cut short has left.
    pub async fn move_entry(&self, to: &Self, is_taken: bool, job: &Job) -> Result<()> {
        let Some(entry) = self.read_entry().await?.filter(|_| self.name != to.name) else {
            return Err(to.taken());
        };
        job.begin_commit()?;
        if !is_taken {
            to.forget_lost_location().await?;
            to.write_entry(&entry, false).await?;
        }
        if to.read_entry().await? != Some(entry) {
            return Err(to.taken());
        }
        job.finish_commit();
        self.delete_entry().await
    }

    pub fn taken(&self) -> Error {
        invalid!("the name {} is taken; drop what has it, or choose another", self.name)
    }

    /// Deletes the entry of a name that was found to stand for nothing.
    pub async fn forget_lost_location(&self) -> Result<()> {
        match self.read_entry().await? {
            Some(Entry::Location(_)) => self.delete_entry().await,
            _ => Ok(()),
        }
    }

    /// Deletes the table in the lake's own folder, so that a crash leaves it whole or gone.
    pub async fn drop_table(&self, base: &Arc<Snapshot>, job: &Job) -> Result<()> {
        if self.folder.is_remote() {
            dropping::begin(base, job).await?;
            let unfinished =
                |error: Error| error.note("The table is gone; run the statement again to delete its files");
            return dropping::finish(&base.table).await.map(drop).map_err(unfinished);
        }
        discard(&self.folder, &self.name.name, job).await
    }

    /// Deletes what a drop that was cut short has left. Returns whether it is known to be `table`'s.
    pub async fn finish_drop(&self, table: &Table) -> Result<bool> {
        if self.folder.is_remote() {
            dropping::finish(table).await
        } else {
            self.folder.remove_moved(TRASH).await.map(|()| false)
        }
    }
}

/// Removes a folder on disk in one step, and then clears the trash, of earlier crashes too.
pub(super) async fn discard(parent: &Folder, name: &str, job: &Job) -> Result<()> {
    job.begin_commit()?;
    parent.move_child(name, TRASH).await?;
    job.finish_commit();
    parent.remove_moved(TRASH).await
}
