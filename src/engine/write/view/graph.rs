//! The lake's materialized views, and the order in which they depend on each other.

use std::sync::Arc;

use super::forgetting::erased_source;
use super::query::ViewQuery;
use super::refresh::{Refreshed, refresh};
use super::state::{latest, state_of};
use crate::engine::session::Context;
use crate::engine::write::erase::finish_first;
use crate::error::{Error, ErrorKind, Result};
use crate::table::view::ViewSource;
use crate::table::{Definition, Snapshot, Table};

/// A view that could not be refreshed. It does not stop the others.
pub struct Failure {
    pub view: Arc<str>,
    pub error: Error,
}

pub struct ViewGraph {
    pub(super) context: Context,
    /// Every table of the lake, as it was when they were listed.
    pub(super) tables: Vec<Arc<Snapshot>>,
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

    pub(super) fn views(&self) -> Vec<Arc<Snapshot>> {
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
            refreshed.extend(self.refresh(&view.table, false).await?);
        }
        Ok(refreshed)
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

    /// A failure is noted, and gives `None`. With `drops_history`, the view's history goes even if no
    /// source has a record of an erasure.
    pub(super) async fn refresh(
        &mut self,
        view: &Table,
        mut drops_history: bool,
    ) -> Result<Option<Refreshed>> {
        let context = &self.context;
        let steps = async {
            let state = state_of(&*latest(context, view).await?)?;
            if let Some(source) = erased_source(context, &state, &self.tables).await? {
                // A redaction that was cut short has yet to rewrite the versions that a refresh compares.
                finish_first(context, source, false).await?;
                drops_history = true;
            }
            Ok::<_, Error>(())
        };
        let refreshed = match steps.await {
            Ok(()) => refresh(context, view, drops_history).await,
            Err(error) => Err(error.context(format!("cannot refresh {view}"))),
        };
        context.job.end_step();
        match refreshed {
            Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
            Err(error) => {
                self.failures.push(Failure { view: view.name.clone(), error });
                Ok(None)
            }
            Ok(refreshed) => Ok(Some(refreshed)),
        }
    }

    pub(super) fn has_failed(&self, view: &Snapshot) -> bool {
        self.failures.iter().any(|failure| failure.view == view.table.name)
    }
}
