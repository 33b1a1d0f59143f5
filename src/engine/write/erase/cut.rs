//! A plain `ERASE`, which does not pick through history. It gives that up, in these steps:
//!
//! 1. **Search** every used and unused segment by decoding it, rows hidden by a deletion vector too.
//! 2. **Commit** stand-ins for the segments that hold a match. The same commit dooms their files, and
//!    every other file that the table no longer needs. Segments that arrive before it are searched too.
//! 3. **Delete** the doomed files.
//! 4. **Close** with a commit that names no file, since a path can hold a partition value. If more
//!    matches have arrived by then, that commit erases them instead, and steps 3 and 4 are repeated.
//! 5. **Cut the log** at the closing commit, from a checkpoint that has no tombstones.
//! 6. **Verify**, by decoding every file that is left.
//!
//! So no row that was committed before the closing version matches. Every step can be repeated, and
//! until step 5 ends the log shows that the work is unfinished. If another statement takes a file
//! that a step needs, or cuts the log first, the steps start again from the latest version.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::condition::Condition;
use super::outcome::Outcome;
use super::sweep::{Matches, Search, Sweep, doom_unneeded};
use super::uncommitted;
use super::unfinished::latest;
use crate::engine::session::Context;
use crate::error::{Error, ErrorKind, Result, damaged, some_of};
use crate::table::lifecycle::{check_erasable, delete_doomed};
use crate::table::redaction::{self, ErasureId, Totals};
use crate::table::removals::{Cause, Removal};
use crate::table::upkeep::Inventory;
use crate::table::upkeep::purge::Past;
use crate::table::{Add, Change, Committed, Snapshot, back_off, commit};
use crate::time::IntervalSet;

/// How often steps are repeated in all. Other writers of lakesh's wait for them, so two rounds are usual.
const MAX_ROUNDS: u32 = 50;

/// A plain erasure that has searched the latest version.
pub struct Cut {
    id: ErasureId,
    search: Search,
    matches: Matches,
    /// What has been committed.
    done: Outcome,
    rounds: u32,
}

impl Cut {
    /// Step 1.
    pub async fn search(
        id: ErasureId,
        context: &Context,
        base: &Arc<Snapshot>,
        condition: &Condition,
    ) -> Result<Self> {
        let search = Search { context: context.clone(), base: base.clone(), condition: condition.clone() };
        let mut cut = Self {
            id,
            search,
            matches: Matches::default(),
            done: Outcome::untouched(base.version),
            rounds: 0,
        };
        cut.find_matches().await?;
        Ok(cut)
    }

    async fn find_matches(&mut self) -> Result<()> {
        let base = &self.search.base;
        self.matches = self.sweep().find(base).await?;
        let segments = self.matches.segments.iter();
        check_erasable(&base.table, segments.map(|(segment, ..)| base.table.folder.relative(segment.path())))
    }

    fn sweep(&self) -> Sweep {
        Sweep::new(&self.search, self.done.erased_rows)
    }

    pub fn totals(&self) -> Totals {
        let segments = self.matches.segments.len() as u64;
        Totals { rows: self.matches.visible_rows, segments, files: segments }
    }

    /// Steps 2 to 6.
    pub async fn run(mut self, expected: Outcome) -> Result<Outcome> {
        self.done = Outcome { erased_rows: 0, rewritten_segments: 0, ..expected };
        let mut started = Instant::now();
        let mut tried = self.try_steps().await;
        while let Err(error) = &tried
            && self.rounds < MAX_ROUNDS
            && self.was_overtaken(error).await
        {
            let took = started.elapsed();
            started = Instant::now();
            tried = self.start_again(took).await;
        }
        tried.map(|()| self.done)
    }

    async fn try_steps(&mut self) -> Result<()> {
        let closed = self.commit_and_close().await?;
        self.done.verified_files = self.verify(&closed).await? as u64;
        Ok(())
    }

    /// Whether another writer may have caused `error`, after this had committed. An earlier failure is
    /// left to the caller, which can run the whole statement again.
    async fn was_overtaken(&self, error: &Error) -> bool {
        self.search.context.job.has_committed()
            && matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Storage)
            && latest(&self.search.base).await.is_ok_and(|latest| latest.version != self.done.version)
    }

    /// Steps 1 to 6, while other writers wait for about as long as the last try `took`.
    async fn start_again(&mut self, took: Duration) -> Result<()> {
        let job = self.search.context.job.clone();
        job.discard_staged().await;
        job.turn.release().await;
        back_off(self.rounds).await;
        self.rounds += 1;
        job.turn.claim(&self.search.base.table.folder, took).await;
        self.search.base = redaction::finish(&latest(&self.search.base).await?, &job).await?;
        self.find_matches().await?;
        self.try_steps().await
    }

    fn change(&self) -> Change {
        // It rewrites no earlier version, so a materialized view can tell the chunks for itself.
        let removal = Some(Removal { cause: Cause::Erasure, times: IntervalSet::default() });
        Change { removal, ..Change::new(Change::ERASE) }.parameter(ErasureId::PARAMETER, self.id)
    }

    /// Steps 2 to 5. Returns the version at which the log now starts.
    async fn commit_and_close(&mut self) -> Result<Arc<Snapshot>> {
        let base = self.search.base.clone();
        let job = self.search.context.job.clone();
        let table = &base.table;
        let committed = self.commit_stand_ins().await?;
        self.count(&committed);
        let mut sweep = self.delete_doomed_files(committed).await?;

        let mut round_started = Instant::now();
        while self.rounds < MAX_ROUNDS {
            self.rounds += 1;
            job.turn.claim_if_contested(round_started.elapsed()).await;
            round_started = Instant::now();
            let (committed, past) = match self.try_to_close(sweep.clone()).await {
                // A log that was cut no longer tells which files came and went, so then all steps start again.
                Err(error) if error.kind() == ErrorKind::Conflict && base.is_in_log().await? => {
                    job.discard_staged().await;
                    continue;
                }
                tried => tried?,
            };
            self.count(&committed);
            if committed.change.doom.is_empty() {
                let closed = table.at(committed.version).await?;
                let closed = closed.ok_or_else(|| damaged!("{table} was dropped during the erasure"))?;
                self.done.deleted_files += past.truncate_log(&closed, &job).await?;
                // A redaction may have cleaned the checkpoint just before this wrote over it. Then it must go too.
                if !closed.is_rewritten().await? {
                    return Ok(closed);
                }
            }
            sweep = self.delete_doomed_files(committed).await?;
        }
        Err(damaged!(
            "another writer keeps adding matching rows to {table}, or rewriting its files; stop that first"
        ))
    }

    /// Step 2.
    async fn commit_stand_ins(&self) -> Result<Committed> {
        let Search { context, base, .. } = &self.search;
        let job = &context.job;
        let mut change = Change { reads: context.reads_of(&base.table), ..self.change() };
        let mut sweep = self.sweep();
        sweep.stage(base, &self.matches, &mut change).await?;

        // Listed afresh, because a write that died since the search may have left a copy of a row.
        let own: HashSet<String> = job.staged_paths().into_iter().collect();
        let spare = Inventory::of(base).await?.spare.into_iter().map(|file| file.path);
        doom_unneeded(base, spare.filter(|path| !own.contains(path)).collect(), &mut change).await?;
        change.amender = Some(Box::new(sweep));
        commit(&base.table, Some(base), change, job).await
    }

    fn count(&mut self, Committed { version, change, .. }: &Committed) {
        self.done.version = *version;
        self.done.erased_rows += change.rows.deleted;
        self.done.rewritten_segments += change.metrics.get(Sweep::REWRITTEN).unwrap_or(&0);
        self.done.deleted_files += change.doom.len() as u64;
    }

    /// Step 3. Returns the sweep that goes on from this commit.
    async fn delete_doomed_files(&self, committed: Committed) -> Result<Sweep> {
        delete_doomed(&self.search.base.table.folder, &committed.change.doom).await?;
        Sweep::after(&self.search, &committed, self.done.erased_rows).await
    }

    /// Step 4. The commit is the closing one if it dooms nothing.
    async fn try_to_close(&self, mut sweep: Sweep) -> Result<(Committed, Past)> {
        let base = &self.search.base;
        let latest = redaction::finish(&latest(base).await?, &self.search.context.job).await?;
        let past = Past::of(&base.table).await?;
        let mut change = self.change();
        sweep.catch_up(&latest, &mut change).await?;
        change.amender = Some(Box::new(sweep));
        let committed = commit(&base.table, Some(&latest), change, &self.search.context.job).await?;
        Ok((committed, past))
    }

    /// Decodes every data file of the version that the erasure left, and returns how many there are.
    async fn verify(&self, closed: &Arc<Snapshot>) -> Result<usize> {
        let files: Vec<&Add> = closed.used_and_unused().await?.map(|segment| &segment.add).collect();
        let found = self.search.in_files(closed, files.clone()).await?;
        if found.len() > 0 {
            let paths = some_of(found.0.keys().map(|number| files[*number].path.decoded()));
            return Err(damaged!(
                "the check after the erasure found {} matching rows, in {paths}",
                found.len()
            ));
        }
        let Search { context, condition, .. } = &self.search;
        Ok(files.len() + uncommitted::warn_of_matches(context, condition, closed, |_| false).await?)
    }
}
