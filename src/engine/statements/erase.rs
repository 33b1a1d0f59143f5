//! `ERASE`: takes rows out of every file under a table, and then checks that it did.
//!
//! It does not pick through history. It rewrites the used and unused segments that hold a match,
//! hidden by a deletion vector or not, and deletes everything else that could hold a row.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use sqlparser::ast::Expr;

use super::fixed_condition::FixedCondition;
use crate::engine::changes::Subject;
use crate::engine::listing::Listing;
use crate::engine::{Context, Output};
use crate::error::{Result, bail, counted, damaged, some_of};
use crate::scan::{ScanOptions, SegmentTable};
use crate::sql::Erase;
use crate::table::schema::only_adds_to;
use crate::table::upkeep::{Inventory, purge};
use crate::table::{Add, Change, History, LogPath, RowSet, Segment, Snapshot, lifecycle, manifest};

pub async fn run(context: &Context, statement: Erase) -> Result<Output> {
    let search =
        Search::new(context, Subject::open(context, &statement.target).await?, statement.condition).await?;
    let (base, job) = (&search.subject.base, &context.job);
    let unused = &base.manifest().await?.unused;
    let segments: Vec<_> = base.used_and_unused().await?.collect();
    let found = search.in_files(base, segments.iter().map(|segment| &segment.add)).await?;
    let mut erased = 0;
    for (number, rows) in &found.0 {
        erased += rows.difference_len(&*base.table.deleted_rows(segments[*number]).await?);
    }
    let inventory = Inventory::of(base).await?;
    let searched =
        segments.len() + inventory.spare.iter().filter(|file| file.path.ends_with(".parquet")).count();
    if !inventory.foreign.is_empty() {
        job.warn(format!(
            "these files are not the table's own, and were not searched: {}",
            some_of(inventory.foreign.iter().map(|file| &file.path))
        ));
    }
    let answer = |version: u64, deleted: u64, verified: usize| {
        Listing::row()
            .count("num_erased_rows", erased)
            .count("num_rewritten_segments", found.0.len() as u64)
            .count("num_searched_files", searched as u64)
            .count("num_deleted_files", deleted)
            .count("num_verified_files", verified as u64)
            .count("version", version)
            .output()
    };
    if found.0.is_empty() && search.was_never_there(&inventory).await? {
        if !statement.dry_run {
            context.catalog().forget_rows(&base.table, Some(&search.texts)).await?;
        }
        job.warn(format!(
            "no version that {} still has holds a matching row, so it and its history are as they were",
            base.table
        ));
        return answer(base.version.0, 0, searched);
    }
    if statement.dry_run {
        job.warn(format!(
            "this ERASE would give up the history of {}: no earlier version could be read or restored",
            base.table
        ));
        return answer(base.version.0, 0, 0);
    }

    base.check_writable()?;
    if base.definition.is_on("delta.appendOnly") && !found.0.is_empty() {
        bail!(
            "cannot erase rows from {}: it is append-only. Unset its property delta.appendOnly first",
            base.table
        );
    }
    let (rows, table) = (counted(erased, "row"), &base.table);
    job.consent.ask(format!("This erases {rows} from {table}, with every older copy, and gives up all of its earlier versions.")).await?;
    job.progress.rows.expect(found.0.keys().filter_map(|number| segments[*number].rows()).sum());
    let mut change = Change::new(purge::OPERATION);
    change.metrics.insert("numErasedRows", erased);
    let is_untouched = |(at, _): &(usize, _)| !found.0.contains_key(&(base.segments.len() + at));
    change.unused =
        Some(unused.iter().cloned().enumerate().filter(is_untouched).map(|(_, each)| each).collect());
    for (number, rows) in &found.0 {
        let (segment, mark) =
            (segments[*number], number.checked_sub(base.segments.len()).map(|at| unused[at].mark));
        change.remove.extend(mark.is_none().then(|| segment.clone()));
        for mut file in base
            .stand_in(
                segment,
                &base.definition,
                base.rows_without(segment, &base.definition, rows).await?,
                job,
            )
            .await?
        {
            file.mark = mark;
            change.new_files.push(file);
        }
        job.progress.rows.advance(segment.rows().unwrap_or(0));
    }
    context.catalog().forget_rows(&base.table, None).await?;
    let (left, deleted) =
        purge::purge(base, change, inventory, job).await.map_err(|error| match job.has_committed() {
            true => error.note("The erasure is not finished: run it again"),
            false => error,
        })?;
    job.warn(format!(
        "the history of {} is given up: no version before {} can be read or restored",
        base.table, left.version
    ));
    lifecycle::warn_of_versioning(&base.table.folder, job);
    answer(left.version.0, deleted, search.verify(&left).await?)
}

struct Search<'a> {
    context: &'a Context,
    subject: Subject,
    condition: Expr,
    /// What the condition's subqueries read in place of tables, which must not change as rows go.
    kept: Vec<Arc<dyn TableProvider>>,
    /// The strings and numbers in the condition.
    texts: Vec<String>,
}

impl<'a> Search<'a> {
    async fn new(context: &'a Context, subject: Subject, condition: Expr) -> Result<Self> {
        let FixedCondition { condition, kept, texts } =
            FixedCondition::of(context, &subject, condition).await?;
        Ok(Self { context, subject, condition, kept, texts })
    }

    /// Decodes every row of `files`, trusting no index, statistic or deletion vector.
    async fn in_files(&self, snapshot: &Snapshot, files: impl Iterator<Item = &Add>) -> Result<RowSet> {
        let bare = |add: &Add| {
            Arc::new(Segment::of_file(Add { stats: None, tags: None, deletion_vector: None, ..add.clone() }))
        };
        let scan =
            SegmentTable::of(snapshot, ScanOptions::PLAIN, &self.context.job).only(files.map(bare).collect());
        self.subject.find(self.context, scan, self.condition.clone(), &self.kept).await
    }

    /// Whether it can be shown that no version held a match, given that the latest holds none.
    async fn was_never_there(&self, inventory: &Inventory) -> Result<bool> {
        let (base, folder) = (&self.subject.base, &self.subject.base.table.folder);
        let history = History::load(base).await?;
        let definitions = history.definitions(history.earliest(), base.version).await?;
        if purge::is_unfinished(&history, inventory)
            || definitions.windows(2).any(|pair| !only_adds_to(&pair[0].1.fields, &pair[1].1.fields))
        {
            return Ok(false);
        }
        let feed = history.commits.iter().flat_map(|commit| commit.feed_files());
        let mut named: HashMap<String, Add> = history
            .every_file()
            .await?
            .into_iter()
            .map(|file| file.add)
            .chain(feed)
            .map(|add| (folder.relative(add.path.decoded()).to_owned(), add))
            .collect();
        base.used_and_unused().await?.for_each(|segment| drop(named.remove(folder.relative(segment.path()))));
        let mut files = Vec::new();
        for file in inventory.spare.iter().filter(|file| file.path.ends_with(".parquet")) {
            let orphan = || {
                base.definition
                    .layout
                    .partition_columns
                    .is_empty()
                    .then(|| Add { path: LogPath::of_new_file(&file.path), ..Add::default() })
            };
            let Some(add) = named.remove(&file.path).or_else(orphan) else { return Ok(false) };
            files.push(Add { size: file.size as i64, ..add });
        }
        // Deletion vectors and checksums hold no values, and a manifest only what its files do.
        let indexes: HashSet<String> =
            files.iter().map(|add| crate::index::path_for(add.path.decoded())).collect();
        let is_covered = |path: &String| {
            [".parquet", ".bin", ".crc"].iter().any(|suffix| path.ends_with(suffix))
                || indexes.contains(path)
                || path.starts_with(manifest::FOLDER)
        };
        if named.keys().any(|path| folder.holds(path))
            || !inventory.spare.iter().map(|file| &file.path).all(is_covered)
        {
            return Ok(false);
        }
        Ok(self.in_files(base, files.iter()).await.is_ok_and(|found| found.0.is_empty()))
    }

    /// Decodes every data file that is left, and returns how many there are.
    async fn verify(&self, snapshot: &Arc<Snapshot>) -> Result<usize> {
        let mut files: Vec<Add> =
            snapshot.used_and_unused().await?.map(|segment| segment.add.clone()).collect();
        // These can only be the files of a write that is under way.
        let spare = Inventory::of(snapshot).await?.spare.into_iter().filter(|file| {
            file.path.ends_with(".parquet") && snapshot.definition.layout.partition_columns.is_empty()
        });
        files.extend(spare.map(|file| Add {
            path: LogPath::of_new_file(&file.path),
            size: file.size as i64,
            ..Add::default()
        }));
        let found = self.in_files(snapshot, files.iter()).await?;
        if found.len() > 0 {
            let paths = some_of(found.0.keys().map(|number| files[*number].path.decoded()));
            return Err(damaged!(
                "the check after the erasure found {} matching rows, in {paths}. Stop whatever writes them, and run it again",
                found.len()
            ));
        }
        Ok(files.len())
    }
}
