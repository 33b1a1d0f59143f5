//! Finishes a redaction that has committed: deletes the old files, and moves the clean copies into the log.
//!
//! | Step | What readers find |
//! |---|---|
//! | Delete the doomed files | An old version that held a match has lost a file |
//! | Checkpoint the redaction's own version | It and later ones no longer need any older commit |
//! | Put the [barrier] over the first commit that changes, and delete the checkpoints from there on | No version from there to the redaction's can be read |
//! | Move the other copies into place | The same |
//! | Move the first commit's copy over the barrier | Every version is clean |
//!
//! The log never has a gap, so a stale writer finds no free version number in it.
//!
//! Several processes may do this at once, and one may stall for any time. So a commit is only ever
//! replaced by [moving](Folder::replace) a staged file over it. A run that others have overtaken
//! finds nothing left to move, and cannot bring back what a later erasure took out.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::plan::{Plan, Step};
use crate::error::{Context, ErrorKind, Result, damaged};
use crate::job::Job;
use crate::storage::{FileInfo, Folder};
use crate::table::log::kernel::encode_checkpoint;
use crate::table::log::{self, Remove, barrier, checkpoint};
use crate::table::manifest::Marker;
use crate::table::{Snapshot, Table, Version, back_off, commit};

/// Only a change of the manifest makes the closing commit start again.
const MAX_CLOSING_TRIES: u32 = 100;

/// Finishes the redaction that is unfinished in `latest`, if there is one. Returns the version in which it no longer is.
pub async fn finish(latest: &Arc<Snapshot>, job: &Job) -> Result<Arc<Snapshot>> {
    let Some(marker) = latest.unfinished_redaction().await? else { return Ok(latest.clone()) };
    let finisher = Finisher { seen: latest, table: &latest.table, folder: &latest.table.folder, marker, job };
    let closed = finisher.run().await;
    latest.table.forget_cached();
    closed.context(|| {
        format!(
            "cannot finish the {} in version {} of {}",
            marker.purpose.operation(),
            marker.version,
            latest.table
        )
    })
}

struct Finisher<'a> {
    /// A version that has the marker.
    seen: &'a Arc<Snapshot>,
    table: &'a Table,
    folder: &'a Folder,
    marker: Marker,
    job: &'a Job,
}

impl Finisher<'_> {
    async fn run(&self) -> Result<Arc<Snapshot>> {
        let mut outcome = self.carry_out_plan().await;
        // Another run that is at work may have upset the first try.
        if outcome.is_err() {
            outcome = self.carry_out_plan().await;
        }
        let latest = self.latest().await?;
        if self.is_unfinished_in(&latest).await? {
            outcome?;
            return self.close(latest).await;
        }
        // A failure does not matter once another run has finished.
        self.withdraw_strays().await?;
        Ok(latest)
    }

    async fn latest(&self) -> Result<Arc<Snapshot>> {
        self.seen.refresh_whole().await?.ok_or_else(|| damaged!("the table was dropped"))
    }

    async fn is_unfinished(&self) -> Result<bool> {
        self.is_unfinished_in(&*self.latest().await?).await
    }

    async fn is_unfinished_in(&self, latest: &Snapshot) -> Result<bool> {
        Ok(latest.unfinished_redaction().await? == Some(self.marker))
    }

    async fn carry_out_plan(&self) -> Result<()> {
        let id = self.marker.id;
        let Some(plan) = Plan::read(self.table, id).await? else { return Ok(()) };
        self.folder.delete_all(plan.doomed.clone()).await?;
        self.checkpoint_own_version(&plan).await?;

        // Checked after the listing, which therefore holds no file that a later erasure relies on.
        let listing = self.folder.list(log::FOLDER).await?;
        if !self.is_unfinished().await? {
            return Ok(());
        }
        if plan.fits(&listing) {
            self.replace_commits(&plan, &listing).await?;
        } else {
            self.give_up_history(&listing).await?;
        }
        self.folder.replace(&id.own_commit_path(), &self.marker.version.commit_path()).await?;

        let staged = self.folder.list(&id.folder()).await?.into_iter().map(|file| file.path);
        self.folder.delete_all(staged.filter(|path| *path != id.plan_path()).collect()).await?;
        self.folder.delete(&id.plan_path()).await.map(drop)
    }

    /// The checkpoint leaves out the tombstones of files that are gone, since a path can hold a value.
    async fn checkpoint_own_version(&self, plan: &Plan) -> Result<()> {
        let version = self.marker.version;
        let state = checkpoint::state_at(self.table, version).await;
        // A run that has begun to move files has written the checkpoint, and this replay may have mixed
        // old commits with new.
        if self.folder.head(&plan.first_to_move(self.marker.id)).await?.is_none() {
            return Ok(());
        }
        let existing: HashSet<String> =
            self.folder.list("").await?.into_iter().map(|file| file.path).collect();
        let exists = |remove: &Remove| existing.contains(self.folder.relative(remove.path.decoded()));
        let state = state?.into_iter().filter(|action| action.remove.as_deref().is_none_or(exists));
        let bytes = encode_checkpoint(state.collect(), version).await?;
        if !self.is_unfinished().await? {
            return Ok(());
        }
        checkpoint::put(self.folder, version, bytes).await?;
        // Once another run has finished, the checkpoint is only a short cut, and may be out of date.
        if !self.is_unfinished().await? {
            checkpoint::withdraw_if_overtaken(self.table, version, version).await?;
        }
        Ok(())
    }

    async fn replace_commits(&self, plan: &Plan, listing: &[FileInfo]) -> Result<()> {
        let id = self.marker.id;
        if let Some(first) = plan.barrier {
            let checksums =
                [crc32fast::hash(&barrier::bytes(id)), plan.commits.get(&first).copied().unwrap_or(0)];
            self.put_in_place(&id.barrier_path(), &first.commit_path(), &checksums).await?;
        }
        if let Some((root, checksum)) = plan.root.zip(plan.root_copy) {
            self.put_in_place(&id.root_path(), &root.checkpoint_path(), &[checksum]).await?;
        }
        self.delete_outdated(plan, listing).await?;

        let put_commit = |(version, checksum): (Version, u32)| async move {
            self.put_in_place(&id.commit_path(version), &version.commit_path(), &[checksum]).await
        };
        let (first, others): (Vec<_>, Vec<_>) =
            plan.commits.clone().into_iter().partition(|(version, _)| Some(*version) == plan.barrier);
        for commits in [others, first] {
            futures::stream::iter(commits).map(put_commit).buffer_unordered(16).try_collect::<()>().await?;
        }
        for version in &plan.checkpoints {
            if let Err(cause) = checkpoint::write_again(self.table, *version, self.marker.version).await {
                self.job
                    .warn(format!("the checkpoint of version {version} of {} failed: {cause}", self.table));
            }
        }
        Ok(())
    }

    /// Moves a staged file into the log. If it is gone, another run must have moved it, and the file in
    /// the log then has one of `checksums`.
    async fn put_in_place(&self, staged: &str, path: &str, checksums: &[u32]) -> Result<()> {
        if self.folder.replace(staged, path).await? {
            return Ok(());
        }
        match self.folder.get(path).await? {
            Some(bytes) if checksums.contains(&crc32fast::hash(&bytes)) => Ok(()),
            _ => {
                Err(damaged!("its staged file {}/{staged} is missing; restore it from a backup", self.folder))
            }
        }
    }

    /// MinIO lets a write that requires an ETag create a file that is gone. So a move that stalled while
    /// others finished and then cut the log may have put its file back, in front of a gap.
    async fn withdraw_strays(&self) -> Result<()> {
        let commits: Vec<Version> = log::commits_in(&self.folder.list(log::FOLDER).await?).collect();
        let last_run = commits.chunk_by(|a, b| a.next() == *b).next_back();
        let Some(gap) = last_run.and_then(|run| run[0].0.checked_sub(1)).map(Version) else { return Ok(()) };
        // A listing can miss a commit that lands meanwhile.
        let is_cut = self.folder.head(&gap.commit_path()).await?.is_none();
        let is_same_table = self.latest().await?.definition.table_id() == self.seen.definition.table_id();
        if is_cut && is_same_table {
            // The log may rest on a checkpoint of `gap` itself.
            log::cut_before(self.folder, gap.min(self.marker.version.next())).await?;
        }
        Ok(())
    }

    /// Oldest first, so that the log has no gap, and sidecars after the checkpoints that use them.
    async fn delete_outdated(&self, plan: &Plan, listing: &[FileInfo]) -> Result<()> {
        // Once it is finished, files of these names are new ones.
        if !self.is_unfinished().await? {
            return Ok(());
        }
        let has_sidecars = log::has_sidecars(listing);
        for file in listing.iter().filter(|file| self.is_outdated(plan, &file.path, has_sidecars)) {
            self.folder.delete(&file.path).await?;
        }
        Ok(())
    }

    /// Whether a file of the log was made from commits that change, or belongs to no version that stays.
    fn is_outdated(&self, plan: &Plan, path: &str, has_sidecars: bool) -> bool {
        let Some((version, suffix)) = Version::of_log_file(path) else {
            // Sidecars and Hadoop's checksums go. A temporary file is a commit that is being written.
            return path != checkpoint::HINT && !path.ends_with(".tmp");
        };
        if plan.root.is_some_and(|root| version < root) {
            return true;
        }
        let is_root = Some(version) == plan.root;
        let is_replaced_root = is_root && plan.root_copy.is_some();
        let has_changed = is_replaced_root || version >= plan.barrier.unwrap_or(self.marker.version);
        match suffix {
            ".json" => false,
            // The redaction wrote these itself.
            ".checkpoint.parquet" if is_replaced_root || version == self.marker.version => false,
            // Any checkpoint may use the sidecars.
            _ if suffix.starts_with(".checkpoint") => has_changed || (has_sidecars && !is_root),
            // It spans later versions too.
            _ if suffix.ends_with(".compacted.json") => true,
            // A version's checksum.
            _ => has_changed,
        }
    }

    /// The log's front was cleaned after the copies were made, so they no longer fit onto it.
    async fn give_up_history(&self, listing: &[FileInfo]) -> Result<()> {
        let version = self.marker.version;
        self.job.warn(format!(
            "the front of the log of {} was cleaned during the erasure, so the versions before {version} are given up",
            self.table
        ));
        self.delete_outdated(&Plan::starting_at(version), listing).await
    }

    /// Commits the marker away, unless another run has.
    async fn close(&self, mut latest: Arc<Snapshot>) -> Result<Arc<Snapshot>> {
        let Marker { id, purpose, .. } = self.marker;
        let mut lost_races = 0;
        while self.is_unfinished_in(&latest).await? {
            match commit(self.table, Some(&latest), Step::Finish(id, purpose).change(), self.job).await {
                Err(error) if error.kind() == ErrorKind::Conflict && lost_races < MAX_CLOSING_TRIES => {
                    back_off(lost_races).await;
                    lost_races += 1;
                }
                Err(error) => return Err(error),
                Ok(_) => {}
            }
            latest = self.latest().await?;
        }
        Ok(latest)
    }
}
