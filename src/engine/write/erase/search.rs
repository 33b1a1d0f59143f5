//! Looks for the rows of an `ERASE` by decoding files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use sqlparser::ast::Expr;

use super::fixed_condition::FixedCondition;
use crate::engine::session::Context;
use crate::engine::write::rows::Subject;
use crate::error::{Result, damaged, some_of};
use crate::scan::{ScanOptions, SegmentTable};
use crate::table::schema::only_adds_to;
use crate::table::upkeep::{Inventory, purge};
use crate::table::{Add, History, LogPath, RowSet, Segment, Snapshot, manifest};

#[derive(Clone)]
pub struct Search {
    pub context: Context,
    pub subject: Subject,
    condition: Expr,
    /// What the condition's subqueries read in place of tables, which must not change as rows go.
    kept: Vec<Arc<dyn TableProvider>>,
    /// The strings and numbers in the condition.
    pub texts: Vec<String>,
}

impl Search {
    pub async fn new(context: &Context, subject: Subject, condition: Expr) -> Result<Self> {
        let FixedCondition { condition, kept, texts } =
            FixedCondition::of(context, &subject, condition).await?;
        Ok(Self { context: context.clone(), subject, condition, kept, texts })
    }

    /// Decodes every row of `files`, trusting no index, statistic or deletion vector.
    pub async fn in_files(&self, snapshot: &Snapshot, files: impl Iterator<Item = &Add>) -> Result<RowSet> {
        let bare = |add: &Add| {
            Arc::new(Segment::of_file(Add { stats: None, tags: None, deletion_vector: None, ..add.clone() }))
        };
        let scan =
            SegmentTable::of(snapshot, ScanOptions::PLAIN, &self.context.job).only(files.map(bare).collect());
        self.subject.find(&self.context, scan, self.condition.clone(), &self.kept).await
    }

    /// Whether it can be shown that no version held a match, given that the latest holds none.
    pub async fn was_never_there(&self, inventory: &Inventory) -> Result<bool> {
        let base = &self.subject.base;
        let folder = &self.subject.base.table.folder;
        let history = History::load(base).await?;
        let definitions = history.definitions(history.earliest(), base.version).await?;
        if purge::is_unfinished(&history, &inventory.log)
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

    /// Decodes every data file of the version that the erasure left, and returns how many there are.
    pub async fn verify(&self, closed: &Arc<Snapshot>) -> Result<usize> {
        let files: Vec<&Add> = closed.used_and_unused().await?.map(|segment| &segment.add).collect();
        let found = self.in_files(closed, files.iter().copied()).await?;
        if found.len() > 0 {
            let paths = some_of(found.0.keys().map(|number| files[*number].path.decoded()));
            return Err(damaged!(
                "the check after the erasure found {} matching rows, in {paths}; run it again",
                found.len()
            ));
        }
        Ok(files.len() + self.warn_of_later_files(closed).await?)
    }

    /// Searches the files of writes that commit after the erasure, or never, and returns how many there are.
    async fn warn_of_later_files(&self, closed: &Arc<Snapshot>) -> Result<usize> {
        // The values of partition columns are not in the files.
        if !closed.definition.layout.partition_columns.is_empty() {
            return Ok(0);
        }
        let spare = Inventory::of(closed).await?.spare;
        let files: Vec<Add> = (spare.iter().filter(|file| file.path.ends_with(".parquet")))
            .map(|file| Add {
                path: LogPath::of_new_file(&file.path),
                size: file.size as i64,
                ..Add::default()
            })
            .collect();
        let has_match =
            async |files: &[Add]| self.in_files(closed, files.iter()).await.map(|found| found.len() > 0);
        let mut is_found = false;
        match has_match(&files).await {
            Ok(found) => is_found = found,
            // A write that is under way may take a file back at any moment. The others still count.
            Err(_) => {
                for file in files.chunks(1) {
                    is_found |= has_match(file).await.unwrap_or(false);
                }
            }
        }
        if is_found {
            self.context.job.warn(format!(
                "matching rows are in the files of a write to {} that had not committed by version {}. Stop whatever writes them, and run the statement again",
                closed.table, closed.version
            ));
        }
        Ok(files.len())
    }
}
