//! `KILL`: deletes unused segments for good.
//!
//! The files are first committed as doomed, and only then deleted. So nothing can revive one that
//! is about to go, and a kill that was cut short is finished by running it again.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Scope, warnings};
use crate::error::{Result, damaged, some_of};
use crate::job::Job;
use crate::storage::Folder;
use crate::table::manifest::Doomed;
use crate::table::segment::all_paths;
use crate::table::{Change, History, Reads, Segment, Snapshot, Table, Unused};
use crate::time::IntervalSet;

/// The plan of a `KILL`.
pub struct Kill {
    /// Empty if all that is left to do is to finish an earlier kill.
    pub change: Change,
    /// Every file to delete, those left over from an earlier kill included.
    pub files: Vec<Doomed>,
    /// The segments that this kill dooms.
    pub victims: Vec<Arc<Segment>>,
    /// With those left over from an earlier kill.
    pub segments: u64,
    pub bytes: u64,
}

impl Kill {
    /// `spare` may keep some of the unused segments in scope alive.
    pub async fn plan(
        base: &Arc<Snapshot>,
        scope: &Scope,
        spare: impl FnOnce(&mut Vec<&Unused>),
        job: &Job,
    ) -> Result<Self> {
        let manifest = base.manifest().await?;
        let folder = &base.table.folder;
        let killed_before: Vec<&str> =
            manifest.doomed.iter().filter_map(|file| file.segment.as_deref()).collect();
        scope.check_ids(base, &killed_before).await?;
        if let Scope::Ids(ids) = scope {
            let used: Vec<String> = base
                .segments
                .iter()
                .map(|segment| base.id_of(segment))
                .filter(|id| ids.contains(id))
                .collect();
            if !used.is_empty() {
                job.warn(format!(
                    "KILL takes only unused segments, and so leaves {}. Mark them unused first",
                    some_of(used)
                ));
            }
        }
        let mut victims = scope.select(base, &manifest.unused, |each| &each.segment, job);
        spare(&mut victims);

        let killed: HashSet<&str> = victims.iter().map(|each| each.segment.path()).collect();
        let survivors: Vec<Unused> =
            manifest.unused.iter().filter(|each| !killed.contains(each.segment.path())).cloned().collect();
        let kept = base.segments.iter().chain(survivors.iter().map(|each| &each.segment));
        // Grows as files are chosen, so that none is listed twice.
        let mut taken: HashSet<String> = kept.flat_map(|segment| all_paths(folder, segment)).collect();

        let mut candidates: Vec<Doomed> = Vec::new();
        let mut change = Change::new("KILL").parameter("segments", scope);
        if !victims.is_empty() {
            for Unused { segment, .. } in &victims {
                let id = |path: &str| (path == folder.relative(segment.path())).then(|| base.id_of(segment));
                candidates.extend(all_paths(folder, segment).map(|path| Doomed { segment: id(&path), path }));
            }
            let outside = victims
                .iter()
                .map(|each| each.segment.path())
                .filter(|path| !folder.can_delete(folder.relative(path)));
            if outside.clone().next().is_some() {
                job.warn(format!(
                    "these files are outside {}, and are not deleted: {}",
                    base.table,
                    some_of(outside)
                ));
            }
            let history = History::load(base).await?;
            let chunks: IntervalSet = victims.iter().map(|each| each.segment.id.interval).collect();
            let superseded =
                history.every_file().await?.into_iter().filter(|file| chunks.overlaps(file.id.interval));
            candidates.extend(
                superseded
                    .flat_map(|file| all_paths(folder, &file))
                    .map(|path| Doomed { path, segment: None }),
            );
            warnings::of_kill(base, &history, &chunks, job).await?;
            change.unused = Some(survivors);
        }
        let fresh = candidates.len();
        candidates.extend(manifest.doomed.iter().cloned());

        let mut plan = Self {
            change,
            files: Vec::new(),
            victims: victims.iter().map(|each| each.segment.clone()).collect(),
            segments: victims.len() as u64,
            bytes: 0,
        };
        for (at, file) in candidates.into_iter().enumerate() {
            if folder.can_delete(&file.path)
                && taken.insert(file.path.clone())
                && let Some(info) = folder.head(&file.path).await?
            {
                plan.bytes += info.size;
                plan.segments += u64::from(at >= fresh && file.segment.is_some());
                plan.change.doom.extend((at < fresh).then(|| file.clone()));
                plan.files.push(file);
            }
        }
        // Another tool's `RESTORE` may bring back one of the superseded files.
        let paths: HashSet<String> = plan.files.iter().map(|file| file.path.clone()).collect();
        plan.change.reads = Reads::Segments(Arc::new(move |segment| paths.contains(segment.path())));
        plan.change.metrics.extend([("numKilledSegments", victims.len() as u64), ("bytesFreed", plan.bytes)]);
        Ok(plan)
    }
}

/// Deletes files that a commit has doomed.
pub async fn delete_doomed(folder: &Folder, files: &[Doomed]) -> Result<()> {
    let deleted = folder.delete_all(files.iter().map(|file| file.path.clone()).collect()).await;
    deleted.map_err(|error| {
        error.note("No version uses the files that are left; run the statement again to delete them")
    })
}

/// Refuses an erasure whose rows are in one of `paths` that cannot be deleted.
pub fn check_erasable<'a>(table: &Table, mut paths: impl Iterator<Item = &'a str>) -> Result<()> {
    match paths.find(|path| !table.folder.can_delete(path)) {
        Some(outside) => Err(damaged!(
            "matching rows are in {outside}, which is outside {table} and cannot be deleted from here; erase them in the table that owns that file"
        )),
        None => Ok(()),
    }
}

/// Says what a deletion for good cannot reach.
pub fn warn_of_versioning(folder: &Folder, job: &Job) {
    if folder.is_remote() {
        job.warn(format!("a bucket's own versioning, soft delete, replication and backups are beyond lakesh's reach; if {folder} has any, they still hold the deleted files"));
    }
}
