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

use std::sync::Arc;
use std::time::Instant;

use sqlparser::ast::Expr;

use self::search::Search;
use self::sweep::{Matches, Sweep};
use super::rows::Subject;
use crate::engine::session::Context;
use crate::error::{ErrorKind, Result, bail, damaged, some_of};
use crate::table::lifecycle::delete_doomed;
use crate::table::upkeep::Inventory;
use crate::table::upkeep::purge::Past;
use crate::table::{Change, Committed, Snapshot, Version, commit};

/// How often steps 3 and 4 are repeated. Other writers of lakesh's wait for them, so only another
/// tool can use these up.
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
        let context = self.search.context.clone();
        let (table, job) = (&base.table, &context.job);
        let dropped = || damaged!("{table} was dropped during the erasure");

        let mut sweep = Sweep::new(&self.search);
        let mut change = Change::new(Change::ERASE);
        let spare = self.inventory.spare.iter().map(|file| file.path.clone()).collect();
        sweep.stage(&base, &self.matches, spare, &mut change).await?;
        context.catalog().forget_rows(table, None, job).await?;
        change.amender = Some(Box::new(sweep));
        self.outcome.erased_rows = 0;
        self.outcome.rewritten_segments = 0;
        let mut sweep = self.settle(commit(table, Some(&base), change, job).await?).await?;

        let mut last_round = Instant::now();
        for _ in 0..MAX_ROUNDS {
            job.turn.claim_if_contested(std::mem::replace(&mut last_round, Instant::now()).elapsed()).await;
            let latest = base.refresh().await?.ok_or_else(dropped)?;
            let past = Past::of(table).await?;
            let mut closing = Change::new(Change::ERASE);
            let mut caught_up = sweep.clone();
            caught_up.catch_up(&latest, &mut closing).await?;
            closing.amender = Some(Box::new(caught_up));
            let committed = match commit(table, Some(&latest), closing, job).await {
                Err(error) if error.kind() == ErrorKind::Conflict => {
                    job.discard_staged().await;
                    continue;
                }
                committed => committed?,
            };
            if committed.change.doom.is_empty() {
                let closed = table.at(committed.version).await?.ok_or_else(dropped)?;
                self.outcome.deleted_files += past.give_up(&closed, job).await?;
                return Ok(closed);
            }
            sweep = self.settle(committed).await?;
        }
        Err(damaged!(
            "another tool keeps writing matching rows to {table}, or rewriting its files; stop that first"
        ))
    }

    /// Step 3. Returns the sweep that goes on from this commit.
    async fn settle(&mut self, committed: Committed) -> Result<Sweep> {
        let sweep = Sweep::after(&self.search, &committed, self.outcome.erased_rows).await?;
        let change = &committed.change;
        delete_doomed(&self.search.subject.base.table.folder, &change.doom).await?;
        self.outcome.erased_rows += change.rows.deleted;
        self.outcome.rewritten_segments += change.metrics.get(Sweep::REWRITTEN).unwrap_or(&0);
        self.outcome.deleted_files += change.doom.len() as u64;
        Ok(sweep)
    }
}
