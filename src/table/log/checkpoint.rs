//! Writes checkpoints, and takes back one that an erasure has overtaken.

use std::collections::HashSet;

use bytes::Bytes;
use parquet::file::metadata::ParquetMetaDataReader;

use super::{Action, Version, is_rewritten_since, kernel};
use crate::error::{Result, damaged};
use crate::storage::Folder;
use crate::table::Table;
use crate::table::segment::file_key;

/// Names the newest checkpoint, so that readers need not list the whole log.
pub const HINT: &str = "_delta_log/_last_checkpoint";

/// Checkpoints `version`. `seen` is the latest version that the caller knows. Returns false if an
/// erasure came between, and there is no checkpoint.
pub async fn write(table: &Table, version: Version, seen: Version) -> Result<bool> {
    let written = kernel::write_checkpoint(&table.folder, version).await;
    if withdraw_if_overtaken(table, version, seen).await? { Ok(false) } else { written.map(|()| true) }
}

/// As [`write`], for a version whose checkpoint a redaction deleted. The hint stays on a later one.
pub async fn write_again(table: &Table, version: Version, seen: Version) -> Result<()> {
    let bytes = kernel::encode_checkpoint(state_at(table, version).await?, version).await?;
    table.folder.put(&version.checkpoint_path(), bytes).await?;
    withdraw_if_overtaken(table, version, seen).await.map(drop)
}

/// Stores a checkpoint that the caller has made, and points the hint at it.
pub async fn put(folder: &Folder, version: Version, bytes: Bytes) -> Result<()> {
    let size = ParquetMetaDataReader::new().parse_and_finish(&bytes)?.file_metadata().num_rows();
    folder.put(&version.checkpoint_path(), bytes).await?;
    folder.put(HINT, serde_json::json!({"version": version, "size": size}).to_string()).await
}

/// An erasure may have cut or rewritten the log while the checkpoint of `version` was being written,
/// and the checkpoint would keep what that removed. Returns whether it was deleted for that reason.
pub async fn withdraw_if_overtaken(table: &Table, version: Version, seen: Version) -> Result<bool> {
    let folder = &table.folder;
    if folder.head(&version.commit_path()).await?.is_some() && !is_rewritten_since(table, seen).await? {
        return Ok(false);
    }
    let hint =
        folder.get(HINT).await?.and_then(|hint| serde_json::from_slice::<serde_json::Value>(&hint).ok());
    if hint.is_some_and(|hint| hint["version"] == version.0) {
        folder.delete(HINT).await?;
    }
    folder.delete(&version.checkpoint_path()).await.map(|_| true)
}

/// The actions that a checkpoint of `version` would hold, expired tombstones too.
pub async fn state_at(table: &Table, version: Version) -> Result<Vec<Action>> {
    let replayed = kernel::replay(&table.folder, Some(version)).await?;
    let replayed = replayed.ok_or_else(|| damaged!("{table} was dropped"))?;
    let mut files: HashSet<_> =
        replayed.files.iter().map(|add| file_key(&add.path, &add.deletion_vector)).collect();
    let mut applications = HashSet::new();
    let mut domains = HashSet::new();
    // The newest action on each thing comes first, and is the one that counts.
    let is_newest = |action: &Action| match action {
        Action { remove: Some(remove), .. } => files.insert(file_key(&remove.path, &remove.deletion_vector)),
        Action { txn: Some(txn), .. } => applications.insert(txn.app_id.clone()),
        Action { domain_metadata: Some(domain), .. } => domains.insert(domain.domain.clone()),
        _ => false,
    };
    let others = kernel::actions_of(&table.folder, version, &["remove", "txn", "domainMetadata"]).await?;

    let mut state = vec![
        Action { protocol: Some(replayed.protocol), ..Action::default() },
        Action::of_metadata(replayed.metadata),
    ];
    state.extend(others.into_iter().filter(is_newest));
    state.extend(replayed.files.into_iter().map(Action::of_add));
    Ok(state)
}
