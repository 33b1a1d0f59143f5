//! Keeps the log in proportion to its commits.
//!
//! A checkpoint lists every file and label of the table, so all of them together grow with the square
//! of the commits. One is only a short cut, for as long as the commits before it are there. So most
//! can go, and every version is still read. Commits go only if the table's own property says so.

use std::collections::HashSet;
use std::sync::Arc;

use super::purge;
use crate::error::{Context, Result};
use crate::table::log::{self, kernel};
use crate::table::{Change, Definition, History, Snapshot, Version};

const CHECKPOINT: &str = ".checkpoint.parquet";

/// A reader may have just chosen the checkpoint before the newest.
const NEWEST_KEPT: usize = 2;

/// Drops the commits that have outlived [`Definition::LOG_RETENTION`], and thins the checkpoints.
pub async fn thin_log(base: &Arc<Snapshot>) -> Result<()> {
    let thin = async {
        let Some(latest) = base.refresh().await? else { return Ok(()) };
        // Whatever lakesh may not write, it leaves to the tool that may.
        if latest.check_writable().is_err() {
            return Ok(());
        }
        drop_old_commits(&latest).await?;
        thin_checkpoints(&latest).await.map(drop)
    };
    thin.await.context(|| format!("cannot thin the log of {}", base.table))
}

async fn drop_old_commits(latest: &Arc<Snapshot>) -> Result<()> {
    let retention = latest.definition.property(Definition::LOG_RETENTION);
    let Some(retention) = retention.and_then(Definition::duration_micros) else { return Ok(()) };
    let folder = &latest.table.folder;
    let history = History::load(latest).await?;
    // The start of the log is the only sign that an erasure was cut short.
    if purge::is_unfinished(&history, &folder.list(log::FOLDER).await?) {
        return Ok(());
    }
    // The version that was current when the period began can still be read.
    let period_start = latest.table.clock.now().plus_micros(-retention);
    let oldest_kept = history.commits.iter().rfind(|commit| commit.timestamp <= period_start);
    let Some(oldest_kept) = oldest_kept.filter(|commit| commit.version > history.earliest()) else {
        return Ok(());
    };
    kernel::write_checkpoint(folder, oldest_kept.version).await?;
    log::cut_before(folder, oldest_kept.version).await.map(drop)
}

/// Keeps the first checkpoint after each power of two, and the newest. Together they are a few times
/// the size of one, and no version needs more than half of the commits before it. Returns how many went.
pub async fn thin_checkpoints(latest: &Snapshot) -> Result<usize> {
    let folder = &latest.table.folder;
    let listing = folder.list(log::FOLDER).await?;
    let commits: HashSet<Version> = log::commits_in(&listing).collect();
    let mut checkpoints: Vec<(Version, &String)> = (listing.iter())
        .filter_map(|file| Some((Version::of_log_file(&file.path)?, &file.path)))
        .filter_map(|((version, rest), path)| (rest == CHECKPOINT).then_some((version, path)))
        .collect();
    checkpoints.truncate(checkpoints.len().saturating_sub(NEWEST_KEPT));

    let mut spare = Vec::new();
    let mut last_kept: Option<Version> = None;
    for (version, path) in checkpoints {
        let is_spare = last_kept.is_some_and(|kept| {
            let can_be_rebuilt = (kept.0..=version.0).all(|between| commits.contains(&Version(between)));
            can_be_rebuilt && kept.0.checked_ilog2() == version.0.checked_ilog2()
        });
        if is_spare && !starts_the_log_soon(latest, version).await? {
            spare.push(path.clone());
        } else {
            last_kept = Some(version);
        }
    }
    let count = spare.len();
    folder.delete_all(spare).await.map(|()| count)
}

/// Whether an `ERASE` may be about to cut the log at this version, and so needs its checkpoint.
async fn starts_the_log_soon(latest: &Snapshot, version: Version) -> Result<bool> {
    let actions = log::read_commit(&latest.table, version).await?;
    let info = actions.iter().flatten().find_map(|action| action.commit_info.as_ref());
    Ok(info.is_none_or(|info| info["operation"] == Change::ERASE))
}
