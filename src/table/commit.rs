//! The one function that writes the log.
//!
//! A commit is a compare-and-swap: it creates the next commit file, or finds it taken. Before each
//! try it catches up with the table and checks that the [`Change`] still holds. If it does not,
//! the error is an [`ErrorKind::Conflict`] and the statement runs again from the start.
//!
//! Data is durable before the commit, and the commit before the answer or any deletion.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::draft::Draft;
use super::segment::FileKey;
use super::{Change, Reads, Segment, Snapshot, Table, Version};
use crate::error::{Error, ErrorKind, Result};
use crate::job::{Job, Receipt};
use crate::storage::CacheKey;

pub struct Committed {
    pub version: Version,
    pub change: Change,
}

/// Commits `change`, which was planned on `base`; with no base it creates the table.
pub async fn commit(
    table: &Table,
    base: Option<&Arc<Snapshot>>,
    mut change: Change,
    job: &Job,
) -> Result<Committed> {
    let mut current = base.cloned();
    let turn = queue_of(table).lock_owned().await;
    for lost_races in 0.. {
        current = match &current {
            Some(current) => current.refresh().await?,
            None => table.load().await?,
        };
        revalidate(table, base.map(Arc::as_ref), current.as_deref(), &mut change, job).await?;
        job.begin_commit()?;
        let draft = Draft::new(table, current.as_deref(), &change).await?;
        if draft.publish(job).await? {
            drop(turn);
            if change.operation != Change::DROP_TABLE {
                job.add_receipt(Receipt::new(&table.quoted, draft.version.0, draft.undo(&change)));
                draft.checkpoint_if_due(job).await;
            }
            return Ok(Committed { version: draft.version, change });
        }
        job.abandon_commit();
        back_off(lost_races).await;
    }
    Err(conflict(table, "kept committing first"))
}

/// Lets the writers in one process commit one by one, rather than all race for each version. Nothing
/// but speed depends on it, so it can live in the cache.
fn queue_of(table: &Table) -> Arc<Mutex<()>> {
    let key = CacheKey { file: table.folder.url().as_str().into(), kind: "commit queue", part: (0, 0) };
    table.cache.get(&key).unwrap_or_else(|| table.cache.insert(key, Mutex::new(()), 0))
}

/// Waits a random time that grows with the number of races lost.
pub async fn back_off(lost_races: u32) {
    let ceiling = 2000u64 << lost_races.min(7);
    tokio::time::sleep(Duration::from_micros(uuid::Uuid::new_v4().as_u64_pair().1 % ceiling)).await;
}

fn conflict(table: &Table, what: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("cannot write to {table}: another writer {what}; run the statement again"),
    )
}

/// Checks that what was planned on `base` means the same on `current`.
async fn revalidate(
    table: &Table,
    base: Option<&Snapshot>,
    current: Option<&Snapshot>,
    change: &mut Change,
    job: &Job,
) -> Result<()> {
    if let (Some(current), Some(label)) = (current, &change.label)
        && current.version_of_label(label).await?.is_some()
    {
        return Err(conflict(table, &format!("used the label {label}")));
    }
    if let (Some(current), Some(advance)) = (current, &change.advance)
        && current.offsets(&advance.stream).await? != advance.from
    {
        return Err(conflict(table, &format!("moved its offsets in the topic {}", advance.stream.topic)));
    }
    let (base, current) = match (base, current) {
        (None, None) => return Ok(()),
        (Some(base), Some(current)) if base.definition.table_id() == current.definition.table_id() => {
            (base, current)
        }
        (Some(_), _) => return Err(conflict(table, "dropped it")),
        (None, Some(current)) => {
            let planned = change.definition.as_ref().filter(|_| change.may_join_creator);
            if !planned.is_some_and(|planned| current.definition.has_shape_of(planned)) {
                return Err(conflict(table, "created it first"));
            }
            return check_staged_files(current, job).await;
        }
    };
    if base.version == current.version {
        return Ok(());
    }
    if base.definition != current.definition {
        return Err(conflict(table, "altered it"));
    }
    if base.manifest_path != current.manifest_path {
        if change.touches_manifest() || matches!(change.reads, Reads::Everything) {
            return Err(conflict(table, "changed its unused segments"));
        }
        check_staged_files(current, job).await?;
    }
    let by_key = |snapshot: &Snapshot| -> HashMap<FileKey, Arc<Segment>> {
        snapshot.segments.iter().map(|segment| (segment.key(), segment.clone())).collect()
    };
    let before = by_key(base);
    let now = by_key(current);
    let mut moved = (before.iter().filter(|(key, _)| !now.contains_key(key)))
        .chain(now.iter().filter(|(key, _)| !before.contains_key(key)));
    let read_moved = match &change.reads {
        Reads::Nothing => false,
        Reads::Segments(was_read) => moved.any(|(_, segment)| was_read(segment)),
        Reads::Everything => moved.next().is_some(),
    };
    if read_moved
        || change.remove.iter().any(|segment| !now.contains_key(&segment.key()))
        || change.add.iter().any(|segment| now.contains_key(&segment.key()))
    {
        return Err(conflict(table, &format!("changed the same rows by version {}", current.version)));
    }
    Ok(())
}

/// A `VACUUM` may have taken this writer's files for orphans.
async fn check_staged_files(current: &Snapshot, job: &Job) -> Result<()> {
    if current.manifest_path.is_none() || current.missing_paths(job.staged_paths()).await?.is_empty() {
        return Ok(());
    }
    Err(conflict(&current.table, "vacuumed the files of this write"))
}
