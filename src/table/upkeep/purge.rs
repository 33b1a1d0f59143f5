//! The second half of `ERASE`: gives up a table's past, so that only its latest version is left.
//!
//! The erasing commit names the files that it removes, and a path can hold a partition value. So it
//! is followed by one that names nothing, and the log is cut there. Every step can be repeated.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::Inventory;
use crate::error::{ErrorKind, Result, damaged};
use crate::job::Job;

use crate::table::lifecycle::delete_doomed;
use crate::table::log::{self, kernel};
use crate::table::manifest::{self, Doomed, KEPT_UNTIL};
use crate::table::segment::all_paths;
use crate::table::{Change, History, Reads, Snapshot, Version, commit};

/// Whether an earlier erasure was cut short: the log still holds something from before it.
pub fn is_unfinished(history: &History, inventory: &Inventory) -> bool {
    let oldest = inventory
        .log
        .iter()
        .filter_map(|file| Version::of_log_file(&file.path))
        .map(|(version, _)| version)
        .min();
    history
        .commits
        .iter()
        .any(|commit| commit.operation() == Some(Change::ERASE) && oldest < Some(commit.version))
}

/// Commits `change`, which takes the rows out of `base`, and then deletes all that the table no
/// longer needs. Returns the version that is left, and how many files went.
pub async fn purge(
    base: &Arc<Snapshot>,
    mut change: Change,
    inventory: Inventory,
    job: &Job,
) -> Result<(Arc<Snapshot>, u64)> {
    let table = &base.table;
    let folder = &base.table.folder;
    let still_unused: HashSet<&str> =
        change.unused.iter().flatten().map(|each| each.segment.path()).collect();
    let was_unused = base
        .manifest()
        .await?
        .unused
        .iter()
        .map(|each| &each.segment)
        .filter(|segment| !still_unused.contains(segment.path()));
    let removed: HashSet<_> = change.remove.iter().map(|segment| segment.key()).collect();
    let kept = base.segments.iter().filter(|segment| !removed.contains(&segment.key()));
    let shared: HashSet<String> = kept.flat_map(|segment| all_paths(folder, segment)).collect();
    let rewritten = change.remove.iter().chain(was_unused).flat_map(|segment| all_paths(folder, segment));
    let paths: HashSet<String> = rewritten
        .filter(|path| !shared.contains(path))
        .chain(inventory.spare.into_iter().map(|file| file.path))
        .collect();
    if let Some(outside) = paths.iter().find(|path| !folder.can_delete(path)) {
        return Err(damaged!(
            "matching rows are in {outside}, which is outside {table} and cannot be deleted from here; erase them in the table that owns that file"
        ));
    }
    let doomed: Vec<Doomed> = paths.into_iter().map(|path| Doomed { path, segment: None }).collect();
    let metrics = change.metrics.clone();
    (change.doom, change.reads) = (doomed.clone(), Reads::Everything);
    commit(table, Some(base), change, job).await?;
    delete_doomed(folder, &doomed).await?;

    let dropped = || damaged!("{table} was dropped during the erasure");
    let (closed, past) = loop {
        let latest = base.refresh().await?.ok_or_else(dropped)?;
        let past = [folder.list(manifest::FOLDER).await?, folder.list(log::FOLDER).await?].concat();
        // A manifest is rewritten without the doomed files that are gone.
        let closing = Change {
            unused: Some(latest.manifest().await?.unused.clone()),
            metrics: metrics.clone(),
            ..Change::new(Change::ERASE)
        };
        match commit(table, Some(&latest), closing, job).await {
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            closed => break (closed?.version, past),
        }
    };
    let closed = table.at(closed).await?.ok_or_else(dropped)?;
    checkpoint_without_tombstones(&closed).await?;
    let is_versioned = |path: &String| Version::of_log_file(path).is_some();
    let others = past
        .into_iter()
        .map(|file| file.path)
        .filter(|path| !is_versioned(path) && !path.ends_with("_last_checkpoint"));
    let is_earlier =
        |path: &String| Version::of_log_file(path).is_some_and(|(version, _)| version < closed.version);
    // Last and in order, so that a log which still has a past shows that the work is unfinished.
    let earlier = folder.list(log::FOLDER).await?.into_iter().map(|file| file.path).filter(is_earlier);
    let mut count = doomed.len() as u64;
    for path in others.chain(earlier).collect::<Vec<_>>() {
        count += u64::from(folder.delete(&path).await?);
    }
    Ok((closed, count))
}

/// A checkpoint keeps recent tombstones, each with its path and partition values. Only those that
/// protect unused segments may stay.
async fn checkpoint_without_tombstones(snapshot: &Snapshot) -> Result<()> {
    let folder = &snapshot.table.folder;
    let version = snapshot.version;
    kernel::write_checkpoint(folder, version).await?;
    let path = format!("{}/{:020}.checkpoint.parquet", log::FOLDER, version.0);
    let written =
        folder.get(&path).await?.ok_or_else(|| damaged!("the checkpoint {folder}/{path} is missing"))?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(written)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), reader.schema().clone(), None)?;
    let mut size = 0;
    for batch in reader.build()? {
        let batch = batch?;
        let removes = batch.column_by_name("remove").and_then(|removes| removes.as_struct_opt());
        let times = removes.and_then(|removes| {
            removes.column_by_name("deletionTimestamp")?.as_primitive_opt::<arrow::datatypes::Int64Type>()
        });
        let stays = |row| {
            removes.is_none_or(|removes| removes.is_null(row))
                || times.is_some_and(|times| times.value(row) == KEPT_UNTIL.millis())
        };
        let kept = filter_record_batch(
            &batch,
            &BooleanArray::from((0..batch.num_rows()).map(stays).collect::<Vec<_>>()),
        )?;
        size += kept.num_rows();
        writer.write(&kept)?;
    }
    folder.put(&path, writer.into_inner()?).await?;
    folder
        .put(
            &format!("{}/_last_checkpoint", log::FOLDER),
            serde_json::json!({"version": version, "size": size}).to_string(),
        )
        .await
}
