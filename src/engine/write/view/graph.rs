//! The lake's materialized views, and the order in which they depend on each other.

use std::sync::Arc;

use super::query::ViewQuery;
use super::refresh::{Refreshed, is_erased_since, refresh, state_of, warn_of_kept_buckets};
use super::traces::{has_unsearchable_versions, may_show};
use crate::engine::session::Context;
use crate::engine::write::erase::{Clues, finish_first};
use crate::error::{Error, ErrorKind, Result};
use crate::table::view::ViewSource;
use crate::table::{Definition, Snapshot, Table};

/// A view that could not be refreshed. It does not stop the others.
pub struct Failure {
    pub view: Arc<str>,
    pub error: Error,
}

pub struct ViewGraph {
    context: Context,
    /// Every table of the lake, as it was when they were listed.
    tables: Vec<Arc<Snapshot>>,
    /// Those that could not be opened, and so may be views.
    pub unopened: Vec<Failure>,
    pub failures: Vec<Failure>,
}

impl ViewGraph {
    pub async fn of_lake(context: &Context) -> Result<Self> {
        let context = context.apart_from_session();
        let mut tables: Vec<Arc<Snapshot>> = Vec::new();
        let mut unopened = Vec::new();
        for place in context.catalog().every_table().await? {
            match context.catalog().latest(&place.table).await {
                Ok(latest) => tables.extend(latest),
                Err(error) => unopened.push(Failure { view: place.table.name, error }),
            }
        }
        Ok(Self { context, tables, unopened, failures: Vec::new() })
    }

    fn views(&self) -> Vec<Arc<Snapshot>> {
        self.tables.iter().filter(|table| table.definition.view_query().is_some()).cloned().collect()
    }

    /// The views that read `table`, or have read it or another of its name.
    pub fn readers_of(&self, table: &Snapshot) -> Vec<Arc<Snapshot>> {
        let is_it = |source: &ViewSource| source.is(table) || *source.name == *table.table.quoted;
        let reads_it =
            |view: &Arc<Snapshot>| state_of(view).is_ok_and(|state| state.all_sources().any(is_it));
        self.views().into_iter().filter(reads_it).collect()
    }

    /// The same, with the views on those, and so on.
    pub fn dependents_of(&self, table: &Snapshot) -> Vec<Arc<Snapshot>> {
        let mut dependents = self.readers_of(table);
        let mut next = 0;
        while let Some(view) = dependents.get(next) {
            let mut readers = self.readers_of(view);
            readers.retain(|reader| dependents.iter().all(|known| !Arc::ptr_eq(known, reader)));
            dependents.extend(readers);
            next += 1;
        }
        dependents
    }

    /// Refreshes each view after those that it reads.
    pub async fn refresh_all(&mut self) -> Result<Vec<Refreshed>> {
        let mut waiting = Vec::new();
        for view in self.views() {
            let text = view.definition.view_query().unwrap_or_default();
            // A query that cannot be planned fails when its turn comes.
            let query = ViewQuery::plan(&self.context, &view.table, text).await;
            let sources = query.iter().flat_map(|query| &query.sources).map(|source| ViewSource::of(source));
            waiting.push((view, sources.collect::<Vec<_>>()));
        }
        let mut refreshed = Vec::new();
        while !waiting.is_empty() {
            let is_waiting = |source: &ViewSource| waiting.iter().any(|(view, _)| source.is(view));
            let ready = waiting.iter().position(|(_, sources)| !sources.iter().any(is_waiting));
            let (view, _) = waiting.remove(ready.unwrap_or(0));
            let forgets = self.owes_erasure(&view.table).await;
            refreshed.extend(self.refresh(&view.table, forgets.map(|owes| owes == Owes::Refresh)).await?);
        }
        Ok(refreshed)
    }

    /// Takes every erasure so far through the views on its table, and through the views on those.
    pub async fn finish_erasures(&mut self) -> Result<()> {
        let mut has_refreshed = true;
        while std::mem::take(&mut has_refreshed) {
            for view in self.views() {
                if self.failures.iter().any(|failure| failure.view == view.table.name) {
                    continue;
                }
                let owes = self.owes_erasure(&view.table).await;
                if !matches!(owes, Ok(Owes::Nothing)) {
                    let forgets = owes.map(|owes| owes == Owes::Refresh);
                    has_refreshed |= self.refresh(&view.table, forgets).await?.is_some();
                }
            }
        }
        Ok(())
    }

    /// For an erasure that found no row in `source`. The rows may have left it by `VACUUM` or retention,
    /// and still show in a view.
    pub async fn follow_traces(&mut self, source: &Arc<Snapshot>, clues: &Clues) -> Result<()> {
        let dependents = self.dependents_of(source);
        let Some(source) = source.refresh().await?.filter(|_| !dependents.is_empty()) else { return Ok(()) };
        let has_lost_rows = has_unsearchable_versions(&source).await?;
        for view in dependents {
            let Some(view) = view.refresh().await? else { continue };
            let state = state_of(&view)?;
            let has_read_another =
                state.all_sources().any(|it| *it.name == *source.table.quoted && !it.is(&source));
            if (has_lost_rows || has_read_another) && may_show(&view, clues, &self.context.job).await? {
                self.refresh(&view.table, Ok(true)).await?;
            }
            warn_of_kept_buckets(&self.context, &view.table, &state.expired);
        }
        Ok(())
    }

    /// For an erasure in all tables. A view may still show the rows of a source that has been dropped.
    pub async fn follow_dropped_sources(&mut self, clues: &Clues) -> Result<()> {
        for view in self.views() {
            let Some(view) = view.refresh().await? else { continue };
            let mut has_lost_source = false;
            for reflected in state_of(&view)?.all_sources() {
                let named = self.context.catalog().source_of_view(reflected).await?;
                has_lost_source |= !self.tables.iter().chain(&named).any(|table| reflected.is(table));
            }
            let has_failed = self.failures.iter().any(|failure| failure.view == view.table.name);
            if has_lost_source && !has_failed && may_show(&view, clues, &self.context.job).await? {
                self.refresh(&view.table, Ok(true)).await?;
            }
        }
        Ok(())
    }

    /// For the last moment at which the rows that are about to expire from `source` can still be counted.
    pub async fn refresh_keepers_of(&self, source: &Snapshot) -> Result<()> {
        for Failure { view, error } in &self.unopened {
            self.context.job.warn(format!(
                "if {view} is a view that keeps expired buckets, it is not refreshed first: {error}"
            ));
        }
        for view in self.readers_of(source).iter().filter(|it| it.definition.is_on(Definition::KEEP_EXPIRED))
        {
            let refreshed = refresh(&self.context, &view.table, false).await.map_err(|error| {
                error.note("It keeps expired buckets, so no row expires until it is mended or dropped")
            })?;
            self.context.job.end_step();
            if refreshed.chunks > 0 {
                self.context
                    .job
                    .warn(format!("{} is refreshed first, since it keeps expired buckets", view.table));
            }
        }
        Ok(())
    }

    /// A failure is noted, and gives `None`.
    async fn refresh(&mut self, view: &Table, forgets: Result<bool>) -> Result<Option<Refreshed>> {
        let refreshed = async { refresh(&self.context, view, forgets?).await }.await;
        self.context.job.end_step();
        match refreshed {
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            Err(error) => {
                self.failures.push(Failure { view: view.name.clone(), error });
                Ok(None)
            }
            Ok(refreshed) => Ok(Some(refreshed)),
        }
    }

    /// It also finishes a redaction of a source that was cut short.
    async fn owes_erasure(&self, view: &Table) -> Result<Owes> {
        let catalog = self.context.catalog();
        let Some(view) = catalog.latest(view).await? else { return Ok(Owes::Nothing) };
        let state = state_of(&view)?;
        for reflected in state.all_sources() {
            // By its id, since it may have another name by now.
            let source = match self.tables.iter().find(|table| reflected.is(table)) {
                Some(listed) => catalog.latest(&listed.table).await?,
                None => catalog.source_of_view(reflected).await?,
            };
            if let Some(source) = source.filter(|source| reflected.is(source))
                && is_erased_since(&source, reflected).await?
            {
                finish_first(&self.context, source, false).await?;
                return Ok(Owes::Refresh);
            }
        }
        Ok(if state.forgets_until.is_some() { Owes::History } else { Owes::Nothing })
    }
}

/// What a view has still to do about erasures in its sources.
#[derive(PartialEq, Eq)]
enum Owes {
    Nothing,
    /// Its rows are right, and its history is not given up yet.
    History,
    Refresh,
}
