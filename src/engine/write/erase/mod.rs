//! `ERASE`: takes rows out of every file under a table, and then checks that it did.
//!
//! It does not pick through history. It gives that up, in these steps:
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
//! until step 5 ends the log shows that the work is unfinished.

mod fixed_condition;
mod search;
mod sweep;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use sqlparser::ast::Expr;

use self::search::Search;
use self::sweep::{Matches, Sweep, doom_unneeded};
use super::rows::Subject;
use crate::engine::session::Context;
use crate::error::{Error, ErrorKind, Result, bail, damaged, some_of};
use crate::table::lifecycle::delete_doomed;
use crate::table::upkeep::Inventory;
use crate::table::upkeep::purge::Past;
use crate::table::{Change, Committed, Snapshot, Version, commit};

/// How often steps 3 and 4 are repeated. Other writers of lakesh's wait for them, so two are usual.
const MAX_ROUNDS: usize = 20;

#[derive(Clone, Copy)]
pub struct Outcome {
    pub erased_rows: u64,
    pub rewritten_segments: u64,
    pub searched_files: u64,
    pub deleted_files: u64,
    pub verified_files: u64,
    pub version: Version,
}

/// An erasure that has found its rows, and changed nothing yet.
pub struct Erasure {
    search: Search,
    matches: Matches,
    inventory: Inventory,
    pub outcome: Outcome,
}

impl Erasure {
    pub async fn search(context: &Context, subject: Subject, condition: Expr) -> Result<Self> {
        let search = Search::new(context, subject, condition).await?;
        let base = &search.subject.base;
        let matches = Sweep::new(&search).find(base).await?;
        let inventory = Inventory::of(base).await?;
        if !inventory.foreign.is_empty() {
            context.job.warn(format!(
                "these files are not the table's own, and were not searched: {}",
                some_of(inventory.foreign.iter().map(|file| &file.path))
            ));
        }
        let spare_data_files = inventory.spare.iter().filter(|file| file.path.ends_with(".parquet"));
        let outcome = Outcome {
            erased_rows: matches.visible_rows,
            rewritten_segments: matches.segments.len() as u64,
            searched_files: (base.used_and_unused().await?.count() + spare_data_files.count()) as u64,
            deleted_files: 0,
            verified_files: 0,
            version: base.version,
        };
        Ok(Self { search, matches, inventory, outcome })
    }

    /// Whether it can be shown that no version held a match, so that the history can stay.
    pub async fn is_needless(&self) -> Result<bool> {
        Ok(self.matches.segments.is_empty() && self.search.was_never_there(&self.inventory).await?)
    }

    /// The strings and numbers in the condition.
    pub fn texts(&self) -> &[String] {
        &self.search.texts
    }

    pub fn check_allowed(&self) -> Result<()> {
        let base = &self.search.subject.base;
        base.check_writable()?;
        if base.definition.is_on("delta.appendOnly") && !self.matches.segments.is_empty() {
            bail!(
                "cannot erase rows from {}: it is append-only. Unset its property delta.appendOnly first",
                base.table
            );
        }
        Ok(())
    }

    pub async fn run(mut self) -> Result<Outcome> {
        let context = self.search.context.clone();
        let closed = self.commit_and_close().await.map_err(|error| match context.job.has_committed() {
            true => error.note("The erasure is not finished: run it again"),
            false => error,
        })?;
        // Again, for the rows that loads rejected meanwhile.
        context.catalog().forget_rows(&closed.table, None, &context.job).await?;
        self.outcome.version = closed.version;
        self.outcome.verified_files = self.search.verify(&closed).await? as u64;
        Ok(self.outcome)
    }

    /// Steps 2 to 5. Returns the version at which the log now starts.
    async fn commit_and_close(&mut self) -> Result<Arc<Snapshot>> {
        let base = self.search.subject.base.clone();
        let job = self.search.context.job.clone();
        let table = &base.table;
        // So far these were estimates. From here on they count what is committed.
        self.outcome.erased_rows = 0;
        self.outcome.rewritten_segments = 0;
        let committed = self.commit_stand_ins().await?;
        let mut sweep = self.delete_doomed_files(committed).await?;

        let mut round_started = Instant::now();
        for _ in 0..MAX_ROUNDS {
            job.turn.claim_if_contested(round_started.elapsed()).await;
            round_started = Instant::now();
            let (committed, past) = match self.try_to_close(sweep.clone()).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    job.discard_staged().await;
                    continue;
                }
                tried => tried?,
            };
            if committed.change.doom.is_empty() {
                let closed = table.at(committed.version).await?.ok_or_else(|| dropped(&base))?;
                self.outcome.deleted_files += past.truncate_log(&closed, &job).await?;
                return Ok(closed);
            }
            sweep = self.delete_doomed_files(committed).await?;
        }
        Err(damaged!(
            "another writer keeps adding matching rows to {table}, or rewriting its files; stop that first"
        ))
    }

    /// Step 2.
    async fn commit_stand_ins(&self) -> Result<Committed> {
        let Search { context, subject, .. } = &self.search;
        let (base, job) = (&subject.base, &context.job);
        let mut change = Change { reads: context.reads_of(&base.table), ..Change::new(Change::ERASE) };
        let mut sweep = Sweep::new(&self.search);
        sweep.stage(base, &self.matches, &mut change).await?;
        context.catalog().forget_rows(&base.table, None, job).await?;

        // Listed afresh, because a write that died since the search may have left a copy of a row.
        let own: HashSet<String> = job.staged_paths().into_iter().collect();
        let spare = Inventory::of(base).await?.spare.into_iter().map(|file| file.path);
        doom_unneeded(base, spare.filter(|path| !own.contains(path)).collect(), &mut change)?;
        change.amender = Some(Box::new(sweep));
        commit(&base.table, Some(base), change, job).await
    }

    /// Step 3. Returns the sweep that goes on from this commit.
    async fn delete_doomed_files(&mut self, committed: Committed) -> Result<Sweep> {
        let sweep = Sweep::after(&self.search, &committed, self.outcome.erased_rows).await?;
        let change = &committed.change;
        delete_doomed(&self.search.subject.base.table.folder, &change.doom).await?;
        self.outcome.erased_rows += change.rows.deleted;
        self.outcome.rewritten_segments += change.metrics.get(Sweep::REWRITTEN).unwrap_or(&0);
        self.outcome.deleted_files += change.doom.len() as u64;
        Ok(sweep)
    }

    /// Step 4. The commit is the closing one if it dooms nothing.
    async fn try_to_close(&self, mut sweep: Sweep) -> Result<(Committed, Past)> {
        let base = &self.search.subject.base;
        let latest = base.refresh().await?.ok_or_else(|| dropped(base))?;
        let past = Past::of(&base.table).await?;
        let mut change = Change::new(Change::ERASE);
        sweep.catch_up(&latest, &mut change).await?;
        change.amender = Some(Box::new(sweep));
        let committed = commit(&base.table, Some(&latest), change, &self.search.context.job).await?;
        Ok((committed, past))
    }
}

fn dropped(base: &Snapshot) -> Error {
    damaged!("{} was dropped during the erasure", base.table)
}
