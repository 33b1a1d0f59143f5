//! How a view gives up its history after an erasure in a source.
//!
//! It takes three steps. A refresh recomputes the rows and marks the view, its history is given up as by a
//! plain `ERASE`, and a last commit takes the mark away. Until then any refresh goes on with them. Giving
//! up the history counts as an erasure in the view, so it reaches the views on that.

use std::sync::Arc;

use super::state::{buckets, latest, state_of};
use crate::engine::session::Context;
use crate::engine::write::commit::commit;
use crate::engine::write::erase::{finish_first, give_up_history};
use crate::engine::write::retry::retry_on_conflict;
use crate::error::Result;
use crate::table::removals::Cause;
use crate::table::view::{self, ViewSource, ViewState};
use crate::table::{Change, Snapshot, Table};
use crate::time::IntervalSet;

/// If the view is marked, gives up its history and takes the mark away. Returns its latest version.
pub async fn finish_forgetting(context: &Context, view: &Table) -> Result<Arc<Snapshot>> {
    let job = &context.job;
    loop {
        let marked = finish_first(context, latest(context, view).await?, false).await?;
        let ViewState { forgets_until: Some(mark), expired, .. } = state_of(&marked)? else {
            return Ok(marked);
        };
        retry_on_conflict(context.afresh(), |context| async move {
            give_up_history(&context, &context.pin(latest(&context, view).await?)).await
        })
        .await?;
        job.end_step();
        let unmark = |context: Context| async move {
            let base = context.pin(latest(&context, view).await?);
            let mut state = state_of(&base)?;
            // Another mark is that of a later erasure, which needs its own round.
            if state.forgets_until.take() == Some(mark) {
                let definition = Some(Arc::new(base.definition.with_view_state(&state)?));
                commit(&context, &base, Change { definition, ..Change::new(view::REFRESH) }).await?;
            }
            Ok::<_, crate::Error>(())
        };
        retry_on_conflict(context.afresh(), unmark).await?;
        job.end_step();
        job.warn(format!(
            "the materialized view {view} is refreshed after an erasure, and its history is given up"
        ));
        warn_of_kept_buckets(context, view, &expired);
    }
}

pub fn warn_of_kept_buckets(context: &Context, view: &Table, expired: &IntervalSet) {
    if !expired.is_empty() {
        context.job.warn(format!(
            "{view} keeps {}, whose rows have expired. It cannot recompute those, so the erased rows may still count there; ERASE FROM {} takes out rows that name a person",
            buckets(expired),
            view.quoted
        ));
    }
}

/// A source that has had an erasure which the view does not reflect. One that has another name by now is
/// found only if it is among `tables`.
pub async fn erased_source(
    context: &Context,
    state: &ViewState,
    tables: &[Arc<Snapshot>],
) -> Result<Option<Arc<Snapshot>>> {
    let catalog = context.catalog();
    for reflected in state.all_sources() {
        let source = match tables.iter().find(|table| reflected.is(table)) {
            Some(listed) => catalog.latest(&listed.table).await?,
            None => catalog.source_of_view(reflected).await?,
        };
        if let Some(source) = source.filter(|source| reflected.is(source))
            && is_erased_since(&source, reflected).await?
        {
            return Ok(Some(source));
        }
    }
    Ok(None)
}

pub async fn is_erased_since(source: &Arc<Snapshot>, reflected: &ViewSource) -> Result<bool> {
    Ok(source.version > reflected.version
        && source.manifest().await?.removals.since(reflected.version, Cause::Erasure).is_some())
}
