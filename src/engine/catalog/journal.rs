//! Keeps the records of tasks and loads, one small file each under the lake's `_lakesh/`.
//!
//! They are not in a table's log because a failed one commits nothing, and may have no table. Each
//! table has a folder of its own, `loads/<hash of its name>.<its id>/`, so that its records are found
//! without reading any others. Format 1 put them straight into `loads/`; those are read for every table.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt};

use super::lookup::Catalog;
use super::names::OWN_FOLDER;
use super::record::{LoadRecord, Quoting, Record, RecordId, TaskRecord};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::sql::{self, TableRef};
use crate::storage::Folder;
use crate::table::Table;

/// The table that a record is filed under.
pub struct Owner {
    name: String,
    /// `None` if there is no such table, as when its first load failed.
    id: Option<String>,
    /// The lake keeps no record of a temporary table.
    is_temporary: bool,
}

impl Owner {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), id: None, is_temporary: false }
    }

    fn folder_name(&self) -> String {
        let hash = hash_of(&self.name);
        self.id.as_ref().map_or(hash.clone(), |id| format!("{hash}.{id}"))
    }
}

fn hash_of(name: &str) -> String {
    format!("{:08x}", crc32fast::hash(name.to_lowercase().as_bytes()))
}

/// Another tool may have put anything in a table's id.
pub(super) fn as_file_name(table_id: &str) -> String {
    table_id.parse::<uuid::Uuid>().map_or_else(|_| hash_of(table_id), |id| id.to_string())
}

pub struct DamagedRecord {
    pub path: String,
    pub problem: String,
}

/// The file of a record.
pub(super) struct Stored<R> {
    pub folder: Folder,
    pub path: String,
    /// Whether it is filed under the id of the table that was asked about.
    has_same_id: bool,
    pub record: Result<R, DamagedRecord>,
}

impl Catalog {
    pub async fn owner(&self, table: &Table) -> Owner {
        let latest = self.latest(table).await.ok().flatten();
        let id = latest.map(|latest| as_file_name(latest.definition.table_id()));
        let is_temporary = self.temporary_tables.lock().holds(&table.folder);
        Owner { name: table.folder.name().to_owned(), id, is_temporary }
    }

    pub async fn record<R: Record>(&self, owner: &Owner, record: &R) -> Result<RecordId> {
        let id = RecordId::random();
        if owner.is_temporary {
            return Ok(id);
        }
        let path = format!("{}/{id}.json", owner.folder_name());
        self.folder_of::<R>()?.put(&path, serde_json::to_vec(record)?).await.map(|()| id)
    }

    pub async fn load_record(&self, id: RecordId) -> Result<Option<LoadRecord>> {
        let folder = self.folder_of::<LoadRecord>()?;
        let (owners, _) = folder.children().await?;
        let paths = owners.iter().map(|owner| format!("{owner}/{id}.json")).chain([format!("{id}.json")]);
        for path in paths.collect::<Vec<_>>() {
            if let Some(bytes) = folder.get(&path).await? {
                return Ok(Some(serde_json::from_slice(&bytes)?));
            }
        }
        Ok(None)
    }

    /// The latest run of a task.
    pub async fn task(&self, id: &str) -> Result<Option<TaskRecord>> {
        let runs = self.read_all::<TaskRecord>().await?.into_iter().filter_map(|stored| stored.record.ok());
        Ok(runs.filter(|run| run.id == id).max_by_key(|run| run.created))
    }

    /// Every record of one kind. A damaged one is left out, with a warning.
    pub async fn records<R: Record>(&self, job: &Job) -> Result<Vec<R>> {
        let mut records = Vec::new();
        for stored in self.read_all().await? {
            match stored.record {
                Ok(record) => records.push(record),
                Err(DamagedRecord { path, .. }) => {
                    job.warn(format!("the record {path} is damaged, and is left out; delete it"))
                }
            }
        }
        Ok(records)
    }

    pub async fn damaged_records_of(&self, table: &Table) -> Result<Vec<DamagedRecord>> {
        let owner = self.owner(table).await;
        let loads = self.read_own::<LoadRecord>(table, &owner).await?;
        let tasks = self.read_own::<TaskRecord>(table, &owner).await?;
        let of_loads = loads.into_iter().filter_map(|stored| stored.record.err());
        Ok(of_loads.chain(tasks.into_iter().filter_map(|stored| stored.record.err())).collect())
    }

    /// Deletes the records of a dropped table's loads, and its tasks' rejected rows and warnings. `owner`
    /// is from before the drop.
    pub async fn forget_table(&self, table: &Table, owner: &Owner) -> Result<()> {
        for stored in self.read_own::<LoadRecord>(table, owner).await? {
            if stored.has_same_id || stored.record.is_ok_and(|load| load.table == *table.name) {
                stored.folder.delete(&stored.path).await?;
            }
        }
        for stored in self.read_own::<TaskRecord>(table, owner).await? {
            if let Ok(task) = stored.record
                && !(task.rejects.is_empty() && task.warnings.is_empty())
                && (stored.has_same_id || task.table == *table.name)
            {
                let task = TaskRecord { rejects: Vec::new(), warnings: Vec::new(), ..task };
                stored.folder.put(&stored.path, serde_json::to_vec(&task)?).await?;
            }
        }
        Ok(())
    }

    /// Files the records of loads and tasks under the new name of a table that has been renamed.
    pub async fn move_records(&self, from: &Table, to: &Table) -> Result<()> {
        self.move_records_of::<LoadRecord>(from, to).await?;
        self.move_records_of::<TaskRecord>(from, to).await
    }

    async fn move_records_of<R: Quoting>(&self, from: &Table, to: &Table) -> Result<()> {
        let owner = self.owner(to).await;
        let as_before = Owner { id: owner.id.clone(), ..Owner::named(from.folder.name()) };
        for Stored { folder, path, has_same_id, record } in self.read_own::<R>(from, &as_before).await? {
            let Some(mut record) = record.ok().filter(|it: &R| has_same_id || it.table() == &*from.name)
            else {
                continue;
            };
            record.set_table(to.to_string());
            let new_path = format!("{}/{}", owner.folder_name(), path.rsplit('/').next().unwrap_or(&path));
            folder.put(&new_path, serde_json::to_vec(&record)?).await?;
            if new_path != path {
                folder.delete(&path).await?;
            }
        }
        Ok(())
    }

    pub(super) fn folder_of<R: Record>(&self) -> Result<Folder> {
        self.lake.child(OWN_FOLDER)?.child(R::FOLDER)
    }

    pub(super) async fn read_all<R: Record>(&self) -> Result<Vec<Stored<R>>> {
        let folder = self.folder_of::<R>()?;
        let paths = folder.list("").await?.into_iter().map(|file| (file.path, false)).collect();
        read(&folder, paths, |_| true).await
    }

    /// The records that may be about `table`: those under its id, and those that give its name.
    pub(super) async fn read_own<R: Record>(&self, table: &Table, owner: &Owner) -> Result<Vec<Stored<R>>> {
        let folder = self.folder_of::<R>()?;
        let (owners, of_format_1) = folder.children().await?;
        let mut paths: Vec<(String, bool)> = of_format_1.into_iter().map(|path| (path, false)).collect();
        let own_hashes = [hash_of(&owner.name), hash_of(&table.name)];
        for name in owners {
            let (hash, id) = name.split_once('.').unwrap_or((&name, ""));
            let has_same_id = owner.id.as_deref() == Some(id);
            if has_same_id || own_hashes.iter().any(|own| own == hash) {
                paths.extend(folder.list(&name).await?.into_iter().map(|file| (file.path, has_same_id)));
            }
        }
        read(&folder, paths, |recorded| may_concern(recorded, table)).await
    }

    /// The records of format 1 that give `table` another name. They have no id, so that is any name
    /// which now means this table, or none: it may have been moved.
    pub(super) async fn read_under_other_names<R: Record>(
        &self,
        table: &Table,
        owner: &Owner,
    ) -> Result<Vec<Stored<R>>> {
        let folder = self.folder_of::<R>()?;
        let (_, of_format_1) = folder.children().await?;
        let paths = of_format_1.into_iter().map(|path| (path, false)).collect();
        let mut records: Vec<Stored<R>> =
            read(&folder, paths, |recorded| !may_concern(recorded, table)).await?;
        let name_in =
            |stored: &Stored<R>| stored.record.as_ref().ok().map(|record| record.table().to_owned());
        let mut own_names = HashSet::new();
        for name in records.iter().filter_map(name_in).collect::<HashSet<_>>() {
            let named = sql::parse_table(&name).unwrap_or_else(|_| TableRef::top_level(&name));
            let id = match self.locate(&named).await {
                Ok(other) => self.owner(&other).await.id,
                Err(_) => None,
            };
            if id.is_none() || id == owner.id {
                own_names.insert(name);
            }
        }
        records.retain(|stored| name_in(stored).is_some_and(|name| own_names.contains(&name)));
        Ok(records)
    }
}

/// Whether a record may be about `table`. One that is named by its path goes by its folder's name.
fn may_concern(recorded: &str, table: &Table) -> bool {
    recorded == &*table.name
        || recorded == table.folder.name()
        || recorded.ends_with(&format!(".{}", table.name))
}

/// Reads the files that are known to have the same id, and of the others those whose table `is_wanted`.
async fn read<R: Record>(
    folder: &Folder,
    mut paths: Vec<(String, bool)>,
    is_wanted: impl Fn(&str) -> bool + Sync,
) -> Result<Vec<Stored<R>>> {
    paths.retain(|(path, _)| path.ends_with(".json"));
    let is_wanted = &is_wanted;
    let reads = futures::stream::iter(paths).map(|(path, has_same_id)| async move {
        let Some(bytes) = folder.get(&path).await? else { return Ok::<_, Error>(None) };
        let record = serde_json::from_slice::<R>(&bytes);
        let table =
            record.as_ref().map_or_else(|_| table_in_damaged(&bytes), |it| Some(it.table().to_owned()));
        if !has_same_id && table.is_some_and(|table| !is_wanted(&table)) {
            return Ok(None);
        }
        let record = record.map_err(|cause| DamagedRecord {
            path: format!("{folder}/{path}"),
            problem: format!("it is {}", if cause.is_eof() { "cut short" } else { "malformed" }),
        });
        Ok(Some(Stored { folder: folder.clone(), path, has_same_id, record }))
    });
    Ok(reads.buffered(16).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// A record names its table near its start, which a cut leaves whole.
fn table_in_damaged(bytes: &[u8]) -> Option<String> {
    const KEY: &[u8] = br#""table":"#;
    let value = &bytes[memchr::memmem::find(bytes, KEY)? + KEY.len()..];
    serde_json::Deserializer::from_slice(value).into_iter().next()?.ok()
}
