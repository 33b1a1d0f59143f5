//! `MERGE`: joins a source to the table, and gives each row the first clause that applies.
//!
//! The source is evaluated once, and kept. What becomes of a row of the table depends only on that row
//! and the source, so segments that arrive meanwhile are merged on their own. An insert depends on the
//! whole table, and is withdrawn if a row that matches it arrives.

mod clauses;
mod join;
mod source;

use std::collections::HashSet;

use async_trait::async_trait;
use roaring::RoaringTreemap;
use sqlparser::ast::Expr;

pub use source::MergeSource;

use self::join::{Join, Unmatched};
use super::plan::Plan;
use super::repeatable::is_repeatable;
use super::staging::{Staged, stage};
use super::subject::Subject;
use crate::engine::session::Context;
use crate::error::{Result, bail};
use crate::sql::{Clause, Side};
use crate::table::schema::same_name;
use crate::table::{Amend, Change, Reads, RowCounts, SnapshotDiff};

pub async fn merge(
    context: &Context,
    subject: &Subject,
    source: MergeSource,
    on: Expr,
    clauses: Vec<Clause>,
    evolves: bool,
) -> Result<Change> {
    if same_name(&source.called.name, &subject.called.name) {
        bail!("the source and the target are both called {}; give one of them an alias", source.called.name);
    }
    let has = |side| clauses.iter().any(|clause| clause.side == side);
    let unmatched = Unmatched { source: has(Side::SourceOnly), target: has(Side::TargetOnly) };
    let (rules, choice) = clauses::rules(context, subject, &source, clauses, evolves)?;
    let plan = Plan {
        rules,
        choice: Some(choice),
        keys: Some(on.clone()),
        source_row: Some(source.row_number()),
        evolves,
        ..Plan::on(subject)
    };
    let join = Join::new(context, source, on.clone());
    let query = join.prepare(&plan, unmatched).await?;
    let Staged { mut change, inserted } = stage(&join.context, &plan, &query).await?;
    change.operation = "MERGE";
    measure(&mut change);
    if is_repeatable(&query)? && !plan.needs_one_pass(context) {
        let only_inserts = change.remove.is_empty();
        let insert_files = only_inserts.then(|| staged_paths(&change));
        let alters_table = change.definition.is_some();
        change.amender =
            Some(Box::new(Remerge { join, plan, unmatched, inserted, insert_files, alters_table }));
    } else {
        change.reads = Reads::Everything;
    }
    Ok(change.parameter("predicate", &on))
}

struct Remerge {
    join: Join,
    plan: Plan,
    unmatched: Unmatched,
    /// The numbers of the source rows that are inserted.
    inserted: RoaringTreemap,
    /// The files that hold them, unless those hold other rows too.
    insert_files: Option<HashSet<String>>,
    /// Whether its clauses add columns.
    alters_table: bool,
}

#[async_trait]
impl Amend for Remerge {
    fn is_needed(&self, diff: &SnapshotDiff) -> bool {
        !diff.added.is_empty() || (self.unmatched.source && !diff.removed.is_empty())
    }

    async fn amend(&mut self, change: &mut Change, diff: &SnapshotDiff) -> Result<()> {
        let SnapshotDiff { now, added, removed, .. } = diff;
        let among = |segments| self.plan.subject.among(now, segments);
        let mut to_merge = among(added);
        let mut withdrawn = RoaringTreemap::new();
        if self.unmatched.source {
            let newly_matched = self.join.source_rows_matching(&to_merge).await?;
            if !self.join.source_rows_matching(&among(removed)).await?.is_subset(&newly_matched) {
                return Err(diff.conflict("deleted rows that this MERGE had matched"));
            }
            withdrawn = newly_matched & &self.inserted;
        }
        if !withdrawn.is_empty() {
            // At first the inserts share their files with updated and copied rows. Those files are all
            // given up, so every segment is merged once more.
            if self.insert_files.is_none() {
                to_merge = among(&now.segments);
            }
            self.inserted -= withdrawn;
            self.withdraw_inserts(change).await;
            self.stage_inserts(change, self.plan.subject.among(now, &[])).await?;
        }
        let unmatched = Unmatched { source: false, ..self.unmatched };
        change.absorb(self.stage(&self.join, to_merge, unmatched).await?);
        // A write of no rows does not alter the table.
        if self.alters_table && change.new_files.is_empty() && change.remove.is_empty() {
            change.definition = None;
        }
        measure(change);
        Ok(())
    }
}

impl Remerge {
    async fn stage(&self, join: &Join, subject: Subject, unmatched: Unmatched) -> Result<Change> {
        let plan = Plan { subject, ..self.plan.clone() };
        let query = join.prepare(&plan, unmatched).await?;
        Ok(stage(&join.context, &plan, &query).await?.change)
    }

    /// Takes the inserts out of `change`, and all else too if they have no files of their own.
    async fn withdraw_inserts(&self, change: &mut Change) {
        let job = &self.join.context.job;
        let Some(files) = &self.insert_files else {
            job.discard_staged().await;
            change.remove.clear();
            change.add.clear();
            change.new_files.clear();
            change.feed_files.clear();
            change.rows = RowCounts::default();
            return;
        };
        job.withdraw(|path| files.contains(path)).await;
        change.new_files.retain(|file| !files.contains(file.path()));
        change.feed_files.retain(|file| !files.contains(file.path()));
        change.rows.inserted = 0;
    }

    /// Stages the inserts in files of their own. `empty` is the table with none of its segments.
    async fn stage_inserts(&mut self, change: &mut Change, empty: Subject) -> Result<()> {
        let join = self.join.of_source_rows(&self.inserted).await?;
        let inserts = self.stage(&join, empty, Unmatched { source: true, target: false }).await?;
        self.insert_files = Some(staged_paths(&inserts));
        change.absorb(inserts);
        Ok(())
    }
}

/// The new files of a change, with their indexes.
fn staged_paths(change: &Change) -> HashSet<String> {
    let files = change.new_files.iter().chain(&change.feed_files);
    files.flat_map(|file| [file.path().to_owned(), crate::index::path_for(file.path())]).collect()
}

/// Gives the change Delta's metrics.
fn measure(change: &mut Change) {
    let counts = change.rows;
    change.metrics.extend([
        ("numTargetRowsInserted", counts.inserted),
        ("numTargetRowsUpdated", counts.updated),
        ("numTargetRowsDeleted", counts.deleted),
        ("numTargetRowsCopied", counts.copied),
        ("numTargetFilesAdded", change.new_files.len() as u64),
        ("numTargetFilesRemoved", (change.remove.len() - change.add.len()) as u64),
        ("numTargetDeletionVectorsAdded", change.add.len() as u64),
    ]);
}
