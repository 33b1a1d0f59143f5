//! What `MARK USED` and `KILL` cannot put right, and so must tell.

use std::collections::HashMap;

use crate::error::{Result, some_of};
use crate::job::Job;
use crate::table::log::Commit;
use crate::table::segment::file_key;
use crate::table::{Change, History, Segment, Snapshot, Unused, Version, feed};
use crate::time::{Instant, Interval, IntervalSet};

/// The metrics by which an operation admits to deleting rows, and to updating them.
const DELETED: [&str; 4] =
    ["numDeletedRows", "numTargetRowsDeleted", "num_deleted_rows", "num_target_rows_deleted"];
const UPDATED: [&str; 4] =
    ["numUpdatedRows", "numTargetRowsUpdated", "num_updated_rows", "num_target_rows_updated"];

/// The operations whose new files hold no new rows.
const ONLY_COPY: [&str; 9] = [
    "DELETE",
    "MARK USED",
    "RESTORE",
    "ERASE",
    "CLEAN",
    "OPTIMIZE",
    "DROP COLUMNS",
    "RENAME COLUMN",
    "CHANGE COLUMN",
];

fn has_counted(commit: &Commit, metrics: &[&str]) -> bool {
    let mut counts = metrics.iter().filter_map(|name| commit.info("operationMetrics")?.get(name));
    counts.any(|count| count != "0" && count != 0)
}

/// Unused segments are frozen. So they may bring back rows that were since deleted, or written again.
pub async fn of_revival(base: &Snapshot, revived: &[&Unused], job: &Job) -> Result<()> {
    let Some(hidden_after) = revived.iter().map(|each| each.mark.after).min() else { return Ok(()) };
    let shares_chunk = |a: &Segment, b: &Segment| {
        a.id.interval.overlaps(b.id.interval) && a.add.partition_values == b.add.partition_values
    };
    let has_neighbour = |each: &&&Unused| base.segments.iter().any(|used| shares_chunk(used, &each.segment));
    let crowded: Vec<&Unused> = revived.iter().filter(has_neighbour).copied().collect();

    let mut last_deletion = None;
    let mut last_write = None;
    for version in (hidden_after.next().0..=base.version.0).rev().map(Version) {
        let Some(commit) = Commit::read(&base.table, version).await? else {
            // The log no longer tells, but a segment knows when it was written.
            let is_newer = |used: &Segment, each: &Unused| {
                Instant::from_millis(used.add.modification_time) > each.mark.since
            };
            let mut pairs =
                crowded.iter().flat_map(|each| base.segments.iter().map(move |used| (used, each)));
            let was_written =
                pairs.any(|(used, each)| shares_chunk(used, &each.segment) && is_newer(used, each));
            last_write = last_write.or(was_written.then(|| format!("before version {}", version.next())));
            break;
        };
        if version > hidden_after.next() && (has_counted(&commit, &DELETED) || has_counted(&commit, &UPDATED))
        {
            last_deletion = last_deletion.or(Some(version));
        }
        let adds =
            commit.actions.iter().filter_map(|action| action.add.as_deref()).filter(|add| add.data_change);
        let mut written = adds.map(|add| Segment::new(add.clone(), &base.definition));
        // Another tool's `RESTORE` leaves the unused segments as they are, and may bring back their originals.
        let operation = commit.operation().unwrap_or_default();
        let only_copies =
            ONLY_COPY.contains(&operation) && (operation != "RESTORE" || commit.is_by("lakesh"));
        if last_write.is_none()
            && !only_copies
            && written.any(|new| {
                crowded.iter().any(|each| each.mark.after < version && shares_chunk(&new, &each.segment))
            })
        {
            last_write = Some(format!("in version {version}"));
        }
        if last_deletion.is_some() && (last_write.is_some() || crowded.is_empty()) {
            break;
        }
    }

    let table = &base.table;
    if let Some(version) = last_deletion {
        job.warn(format!(
            "rows of {table} were deleted or updated in version {version}, while these segments were unused; that did not reach them"
        ));
    }
    if let Some(when) = last_write {
        job.warn(format!(
            "rows were written to these chunks of {table} {when}, while the segments were unused; a key that was merged or loaded again may now be there twice"
        ));
    }
    Ok(())
}

/// A kill takes the files of some `chunks`, and copies of their rows may be elsewhere.
pub async fn of_kill(base: &Snapshot, history: &History, chunks: &IntervalSet, job: &Job) -> Result<()> {
    let table = &base.table;
    if !table.folder.list(feed::FOLDER).await?.is_empty() {
        job.warn(format!(
            "the change feed of {table} may still hold rows of the killed segments; VACUUM or ERASE removes them"
        ));
    }

    let files: HashMap<_, Segment> =
        history.every_file().await?.into_iter().map(|file| (file.key(), file)).collect();
    let mut versions = Vec::new();
    for commit in history.commits.iter().filter(|commit| has_counted(commit, &UPDATED)) {
        let adds = commit.actions.iter().filter_map(|action| action.add.as_deref());
        let added: Vec<&Segment> =
            adds.filter_map(|add| files.get(&file_key(&add.path, &add.deletion_vector))).collect();
        let removes = commit.actions.iter().filter_map(|action| action.remove.as_deref());
        let removed: Vec<&Segment> =
            removes.filter_map(|it| files.get(&file_key(&it.path, &it.deletion_vector))).collect();
        if !added.iter().any(|file| chunks.overlaps(file.id.interval))
            || !may_have_moved_rows(commit, &added, &removed)
        {
            continue;
        }
        let elsewhere = removed.iter().filter(|file| !chunks.overlaps(file.id.interval));
        let paths: Vec<String> =
            elsewhere.map(|file| table.folder.relative(file.path()).to_owned()).collect();
        if base.missing_paths(paths.clone()).await?.len() < paths.len() {
            versions.push(commit.version);
        }
    }
    if !versions.is_empty() {
        job.warn(format!(
            "rows of the killed segments may have been moved from other chunks of {table}, in version {}, and earlier versions still hold their older copies; VACUUM {} RETAIN 0 HOURS deletes those",
            some_of(versions),
            table.quoted
        ));
    }
    Ok(())
}

/// A commit of lakesh's may say so. Any other shows it by a chunk that has fewer rows than before.
fn may_have_moved_rows(commit: &Commit, added: &[&Segment], removed: &[&Segment]) -> bool {
    let mut gains: HashMap<Interval, i64> = HashMap::new();
    for (files, sign) in [(added, 1), (removed, -1)] {
        for file in files {
            *gains.entry(file.id.interval).or_default() += sign * file.rows().unwrap_or(0) as i64;
        }
    }
    let changes_times = commit
        .info("operationParameters")
        .is_some_and(|parameters| parameters[Change::CHANGES_TIMES] == "true");
    changes_times || gains.values().any(|gain| *gain < 0)
}
