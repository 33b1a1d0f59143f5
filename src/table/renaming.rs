//! `RENAME TO` in a bucket, where a folder cannot be moved in one step.
//!
//! 1. A commit *freezes* the table: it names the new folder, and no write is taken after it.
//! 2. In the new folder, a placeholder stands in for that commit. It [marks the table there as
//!    dropped](super::dropping), so that nothing reads it or creates another. Every other file is copied,
//!    and then the commit takes its place. So a second run that lags behind only writes the same bytes again.
//! 3. The old table is dropped.
//! 4. A commit thaws the new one.
//!
//! So one of the two names always has all the rows, at most one takes writes, and the same statement
//! finishes a rename that was cut short.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::log::{self, Action};
use super::{Change, Definition, Snapshot, Table, Version, commit, dropping};
use crate::error::{Result, bail, invalid};
use crate::job::{Job, Turn};

const PROPERTY: &str = Definition::RENAMING;

fn statement(from: &Table, to: &Table) -> String {
    format!("ALTER TABLE {} RENAME TO {}", from.quoted, to.quoted)
}

/// Whether this very rename has frozen `latest`, which may be the old table or its copy.
pub fn is_under_way(latest: &Snapshot, from: &Table, to: &Table) -> bool {
    latest.definition.property(PROPERTY) == Some(&statement(from, to))
}

/// Steps 1 and 2.
pub async fn copy(base: &Arc<Snapshot>, to: &Table, job: &Job) -> Result<()> {
    let from = &base.table;
    if !is_under_way(base, from, to) {
        set_frozen(base, Some(statement(from, to)), job).await?;
    }
    let overtaken = || invalid!("another statement has dropped or renamed {from} meanwhile");
    let frozen = from.load().await?.filter(|latest| is_under_way(latest, from, to)).ok_or_else(overtaken)?;
    let mut metadata = frozen.definition.metadata.clone();
    metadata.configuration.insert(dropping::PROPERTY.into(), "true".into());
    let placeholder = frozen.version.commit_path();
    let bytes = log::encode(vec![Action::of_metadata(metadata)])?;
    let other_commits = to.folder.list(log::FOLDER).await?;
    let is_own = to.folder.get(&placeholder).await?.as_ref() == Some(&bytes);
    if !is_own && (!other_commits.is_empty() || !to.folder.put_new(&placeholder, bytes).await?) {
        // Another run of the same statement may have made the copy.
        if to.load().await?.is_some_and(|copy| copy.definition.table_id() == frozen.definition.table_id()) {
            return Ok(());
        }
        thaw(&frozen, job).await?;
        bail!("another table is in {}; drop {to}, or choose another name", to.folder);
    }
    let mut paths = Vec::from_iter(from.folder.list("").await?.into_iter().map(|file| file.path));
    let version_of = |path: &str| Version::of_log_file(path).map(|(version, _)| version);
    paths.retain(|path| {
        !Turn::is_claim(path) && *path != placeholder && version_of(path) <= Some(frozen.version)
    });
    // A checkpoint of the frozen version would let a reader pass over the placeholder.
    let is_checkpoint =
        |path: &String| version_of(path) == Some(frozen.version) || path.ends_with("/_last_checkpoint");
    let (checkpoints, others) = paths.into_iter().partition(is_checkpoint);
    copy_all(others, from, to).await?;
    let Some(freezing_commit) = from.folder.get(&placeholder).await? else { return Err(overtaken()) };
    to.folder.put(&placeholder, freezing_commit).await?;
    copy_all(checkpoints, from, to).await
}

async fn copy_all(paths: Vec<String>, from: &Table, to: &Table) -> Result<()> {
    let copy = |path: String| async move { from.folder.copy_into(&path, &to.folder).await };
    futures::stream::iter(paths).map(copy).buffer_unordered(16).try_collect().await
}

/// Step 4, or the way back from step 1.
pub async fn thaw(frozen: &Arc<Snapshot>, job: &Job) -> Result<()> {
    set_frozen(frozen, None, job).await
}

async fn set_frozen(base: &Arc<Snapshot>, statement: Option<String>, job: &Job) -> Result<()> {
    let mut definition = Definition::clone(&base.definition);
    definition.metadata.configuration.remove(PROPERTY);
    definition.metadata.configuration.extend(statement.map(|text| (PROPERTY.to_owned(), text)));
    let change = Change { definition: Some(Arc::new(definition)), ..Change::new(Change::RENAME) };
    commit(&base.table, Some(base), change, job).await.map(drop)
}
