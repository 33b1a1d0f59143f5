//! Takes erasures through the lake's views.
//!
//! Most are found by the record that an erasing commit leaves in its table. The others have none to go by:
//! the rows had left the table already, or a table between it and the view has been dropped.

use std::sync::Arc;

use super::forgetting::{erased_source, warn_of_kept_buckets};
use super::graph::ViewGraph;
use super::state::state_of;
use super::traces::{has_unsearchable_versions, may_show};
use crate::engine::write::erase::Clues;
use crate::error::Result;
use crate::table::Snapshot;
use crate::table::view::ViewSource;

impl ViewGraph {
    /// Takes every erasure so far through the views on its table, and through the views on those.
    pub async fn finish_erasures(&mut self) -> Result<()> {
        let mut has_refreshed = true;
        while std::mem::take(&mut has_refreshed) {
            for view in self.views() {
                if self.has_failed(&view) {
                    continue;
                }
                // If it cannot be told, the refresh meets the same fault, and notes it.
                if self.awaits_erasure(&view).await.unwrap_or(true) {
                    has_refreshed |= self.refresh(&view.table, false).await?.is_some();
                }
            }
        }
        Ok(())
    }

    async fn awaits_erasure(&self, view: &Snapshot) -> Result<bool> {
        let Some(view) = self.context.catalog().latest(&view.table).await? else { return Ok(false) };
        let state = state_of(&view)?;
        Ok(state.forgets_until.is_some()
            || erased_source(&self.context, &state, &self.tables).await?.is_some())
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
                self.refresh(&view.table, true).await?;
            }
            warn_of_kept_buckets(&self.context, &view.table, &state.expired);
        }
        Ok(())
    }

    /// Searches the views that have read a table or a view which is gone. With `erased`, only those whose
    /// rows came from that table.
    pub async fn follow_dropped_sources(&mut self, erased: Option<&Snapshot>, clues: &Clues) -> Result<()> {
        for view in self.views() {
            let Some(view) = view.refresh().await?.filter(|view| !self.has_failed(view)) else { continue };
            let state = state_of(&view)?;
            if erased.is_some_and(|table| !state.upstream.iter().any(|id| id == table.definition.table_id()))
            {
                continue;
            }
            for source in state.all_sources() {
                if self.is_gone(source).await? && may_show(&view, clues, &self.context.job).await? {
                    self.refresh(&view.table, true).await?;
                    break;
                }
            }
        }
        Ok(())
    }

    async fn is_gone(&self, source: &ViewSource) -> Result<bool> {
        let named = self.context.catalog().source_of_view(source).await?;
        Ok(!self.tables.iter().chain(&named).any(|table| source.is(table)))
    }
}
