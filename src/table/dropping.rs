//! `DROP TABLE` in a bucket, where a folder cannot be moved away in one step.
//!
//! A last commit marks the table as dropped, and from then on it counts as absent. Its files are
//! then deleted, that commit last. So a crash leaves the table whole or gone.

use std::sync::Arc;

use super::log::{self, read_commit};
use super::{Change, Snapshot, Table, commit};
use crate::error::Result;
use crate::job::Job;
use crate::storage::FileInfo;

pub(super) const PROPERTY: &str = "lakesh.dropped";

pub async fn begin(base: &Arc<Snapshot>, job: &Job) -> Result<()> {
    let mut definition = super::Definition::clone(&base.definition);
    definition.metadata.configuration.insert(PROPERTY.into(), "true".into());
    let change = Change { definition: Some(Arc::new(definition)), ..Change::new(Change::DROP_TABLE) };
    commit(&base.table, Some(base), change, job).await.map(drop)
}

/// The path of the commit that dropped the table, if that is the last one in `listing`.
pub async fn mark_in(table: &Table, listing: &[FileInfo]) -> Result<Option<String>> {
    let Some(last) = log::commits_in(listing).next_back() else { return Ok(None) };
    let actions = read_commit(table, last).await?.unwrap_or_default();
    let mut metadata = actions.iter().filter_map(|action| action.meta_data.as_deref());
    Ok(metadata.any(|metadata| metadata.configuration.contains_key(PROPERTY)).then(|| last.commit_path()))
}

/// Deletes what a drop has left, and returns whether there was one.
pub async fn finish(table: &Table) -> Result<bool> {
    let folder = &table.folder;
    let files = table.folder.list("").await?;
    let Some(mark) = mark_in(table, &files).await? else { return Ok(false) };
    let marked = folder.head(&mark).await?;
    let others: Vec<String> = files.into_iter().map(|file| file.path).filter(|path| *path != mark).collect();
    for paths in others.chunks(64).chain([&[mark.clone()][..]]) {
        // Once another process has finished, these names may be those of a new table.
        if marked.is_none() || folder.head(&mark).await? != marked {
            break;
        }
        folder.delete_all(paths.to_vec()).await?;
    }
    Ok(true)
}
