//! Makes room on a full disk for the commit that lets a `VACUUM` or a `KILL` delete its files.

use std::collections::HashSet;
use std::sync::Arc;

use super::thinning::thin_checkpoints;
use crate::error::Result;
use crate::index;
use crate::table::Snapshot;
use crate::table::manifest::Doomed;
use crate::table::segment::all_paths;

/// A generous size for an entry of the manifest or the log, and the size of a disk's block.
const ENTRY_BYTES: u64 = 2048;
const BLOCK_BYTES: u64 = 4096;

/// Deletes what needs no commit, because no row depends on it: files that are doomed already, the
/// indexes of files that are about to be, and spare checkpoints. Returns whether there was any.
pub async fn make_room(base: &Arc<Snapshot>, to_doom: &[Doomed]) -> Result<bool> {
    let folder = &base.table.folder;
    let latest = base.refresh().await?.unwrap_or(base.clone());
    let used: HashSet<String> =
        latest.segments.iter().flat_map(|segment| all_paths(folder, segment)).collect();
    let indexes =
        to_doom.iter().filter(|file| file.path.starts_with(index::FOLDER) && !used.contains(&file.path));
    let mut has_freed = thin_checkpoints(&latest).await? > 0;
    for file in indexes.chain(&latest.manifest().await?.doomed) {
        has_freed |= folder.head(&file.path).await?.is_some() && folder.delete(&file.path).await?;
    }
    Ok(has_freed)
}

/// About how many bytes the commit and its manifest take.
pub async fn room_for_commit(base: &Snapshot, to_doom: &[Doomed]) -> Result<u64> {
    let unused = base.manifest().await?.unused.len() as u64;
    let paths: u64 = to_doom.iter().map(|file| 2 * file.path.len() as u64).sum();
    Ok(unused * ENTRY_BYTES + paths + 4 * BLOCK_BYTES)
}
