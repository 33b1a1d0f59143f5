//! Keeps the log in proportion to its commits.
//!
//! A checkpoint lists every file and label of the table, so all of them together grow with the square
//! of the commits. One is only a short cut, for as long as the commits before it are there. So most
//! can go, and every version is still read. Commits go only if the table's own property says so.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::{Context, ErrorKind, Result};
use crate::job::Job;
use crate::table::log::{self, Erasing, checkpoint};
use crate::table::redaction::Plan;
use crate::table::{Definition, History, Snapshot, Version};
use crate::time::Instant;

/// How far the clocks of two writers may differ.
const CLOCK_SLACK_MICROS: i64 = 600_000_000;

/// A reader may have just chosen the checkpoint before the newest.
const NEWEST_KEPT: usize = 2;

/// Drops the commits that have outlived [`Definition::LOG_RETENTION`], and thins the checkpoints. A dry
/// run only tells which versions would go.
pub async fn thin_log(base: &Arc<Snapshot>, is_dry_run: bool, job: &Job) -> Result<()> {
    let thin = async {
        let Some(latest) = base.refresh_whole().await? else { return Ok(()) };
        match thin_at(&latest, is_dry_run, job).await {
            // An erasure has just rewritten the history, and has seen to the log itself.
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(()),
            thinned => thinned,
        }
    };
    thin.await.context(|| format!("cannot thin the log of {}", base.table))
}

async fn thin_at(latest: &Arc<Snapshot>, is_dry_run: bool, job: &Job) -> Result<()> {
    // Whatever lakesh may not write, it leaves to the tool that may.
    if latest.check_writable().is_err() {
        return Ok(());
    }
    // A redaction is about to put its copies of the old commits in place.
    if latest.unfinished_redaction().await?.is_some() {
        return Ok(());
    }
    if let Some(first) = first_version_to_keep(latest).await? {
        if !is_dry_run {
            let table = &latest.table;
            if !checkpoint::write(table, first, latest.version).await? || Plan::is_any_staged(table).await? {
                return Ok(());
            }
            log::cut_before(&table.folder, first).await?;
        }
        let verb = if is_dry_run { "would be" } else { "are" };
        job.warn(format!(
            "the versions of {} before {first} {verb} dropped, since they have outlived its {}",
            latest.table,
            Definition::LOG_RETENTION
        ));
    }
    if is_dry_run { Ok(()) } else { thin_checkpoints(latest).await.map(drop) }
}

/// `None` if no commit is to be dropped.
async fn first_version_to_keep(latest: &Arc<Snapshot>) -> Result<Option<Version>> {
    let Some(period_start) = retention_start(latest)? else { return Ok(None) };
    let history = History::load(latest).await?;
    // The start of the log is the only sign that an erasure was cut short.
    if history.find_unfinished_erasure().await?.is_some() {
        return Ok(None);
    }
    // The version that was current when the period began can still be read.
    let oldest_kept = history.commits.iter().rfind(|commit| commit.timestamp <= period_start);
    let can_cut_at = |version: &Version| {
        *version > history.earliest() && *version >= latest.definition.first_unprotected_version()
    };
    Ok(oldest_kept.map(|commit| commit.version).filter(can_cut_at))
}

/// The time before which commits may be dropped, if the table allows that.
fn retention_start(latest: &Snapshot) -> Result<Option<Instant>> {
    let retention = latest.definition.duration(Definition::LOG_RETENTION)?;
    Ok(retention.map(|retention| latest.table.clock.now().plus_micros(-retention.micros)))
}

/// Keeps the first checkpoint after each power of two, and the newest. Together they are a few times
/// the size of one, and no version needs more than half of the commits before it. Returns how many went.
pub async fn thin_checkpoints(latest: &Snapshot) -> Result<usize> {
    let folder = &latest.table.folder;
    let listing = folder.list(log::FOLDER).await?;
    let commits: HashSet<Version> = log::commits_in(&listing).collect();
    let mut checkpoints: Vec<Version> = log::checkpoints_in(&listing).collect();
    checkpoints.truncate(checkpoints.len().saturating_sub(NEWEST_KEPT));
    checkpoints.retain(|version| *version >= latest.definition.first_unprotected_version());

    let mut spare = Vec::new();
    let mut last_kept: Option<Version> = None;
    for version in checkpoints {
        let is_spare = last_kept.is_some_and(|kept| {
            let can_be_rebuilt = (kept.0..=version.0).all(|between| commits.contains(&Version(between)));
            can_be_rebuilt && kept.0.checked_ilog2() == version.0.checked_ilog2()
        });
        if is_spare && !may_be_cut_at(latest, version).await? {
            spare.push(version.checkpoint_path());
        } else {
            last_kept = Some(version);
        }
    }
    let count = spare.len();
    folder.delete_all(spare).await.map(|()| count)
}

/// Whether another statement may be about to make the log start at this version, and so needs its
/// checkpoint. An `ERASE` does that at its own commit, and [`thin_log`] at an old one.
async fn may_be_cut_at(latest: &Snapshot, version: Version) -> Result<bool> {
    let actions = log::read_commit(&latest.table, version).await?.unwrap_or_default();
    let is_erasure = actions.is_empty() || Erasing::of(&actions) == Some(Erasing::GivesUpHistory);
    let is_old = retention_start(latest)?.is_some_and(|start| {
        log::recorded_time(&actions).is_none_or(|time| time <= start.plus_micros(CLOCK_SLACK_MICROS))
    });
    Ok(is_erasure || is_old)
}
