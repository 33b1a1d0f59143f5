//! Deals with an erasure that was cut short.

use std::sync::Arc;

use crate::engine::session::Context;
use crate::error::{Result, damaged};
use crate::sql::TableRef;
use crate::table::redaction::{self, ErasureId};
use crate::table::{History, Snapshot};

/// The version of a table that a statement works on, if it deletes files or goes back in time. Only
/// once a redaction is finished does the log tell which files the earlier versions need.
pub async fn finished_snapshot(
    context: &Context,
    table: &TableRef,
    is_dry_run: bool,
) -> Result<Arc<Snapshot>> {
    let latest = context.afresh().snapshot(table).await?;
    Ok(context.pin(finish_first(context, latest, is_dry_run).await?))
}

/// Finishes any redaction that is unfinished in `latest`, and returns the version after that.
pub async fn finish_first(
    context: &Context,
    mut latest: Arc<Snapshot>,
    is_dry_run: bool,
) -> Result<Arc<Snapshot>> {
    let job = &context.job;
    while let Some(marker) = latest.unfinished_redaction().await? {
        let what =
            format!("the {} in version {} of {}", marker.purpose.operation(), marker.version, latest.table);
        if is_dry_run {
            job.warn(format!("{what} is unfinished. The statement would finish it first, and this dry run cannot see the versions before it"));
            break;
        }
        latest = redaction::finish(&latest, job).await?;
        context.catalog().settle_erasure(&latest, marker.id).await?;
        job.end_step();
        job.warn(format!("{what} was unfinished, and is now finished"));
    }
    Ok(latest)
}

/// Whether an erasure of either kind is unfinished. [`finish_first`] has warned of a redaction.
pub async fn warn_if_unfinished(context: &Context, base: &Arc<Snapshot>) -> Result<bool> {
    if base.unfinished_redaction().await?.is_some() {
        return Ok(true);
    }
    let history = History::load(base).await?;
    let Some(commit) = history.find_unfinished_erasure().await? else {
        return Ok(false);
    };
    context.job.warn(format!(
        "the ERASE in version {} of {} is unfinished, so files may still hold its rows. The statement would finish it",
        commit.version, base.table
    ));
    Ok(true)
}

/// A table's erasures that `sys.erasures` calls unfinished, and that the next one makes good.
#[derive(Default)]
pub struct Interrupted {
    /// These have committed, so it finishes their work.
    committed: Vec<ErasureId>,
    /// These changed nothing, and were tries at the same request.
    repeated: Vec<ErasureId>,
}

impl Interrupted {
    pub async fn find(context: &Context, base: &Arc<Snapshot>, request: Option<&str>) -> Result<Self> {
        let records = context.catalog().unfinished_erasures(base).await?;
        let mut found = Self::default();
        if records.is_empty() {
            return Ok(found);
        }
        let history = History::load(base).await?;
        for record in records {
            let mut parameters =
                history.commits.iter().filter_map(|commit| commit.info("operationParameters"));
            if parameters.any(|parameters| parameters[ErasureId::PARAMETER] == record.id.to_string()) {
                found.committed.push(record.id);
            } else if record.request.as_deref() == request {
                found.repeated.push(record.id);
            }
        }
        Ok(found)
    }

    /// Puts their records right, once the next erasure has succeeded.
    pub async fn settle(self, context: &Context, base: &Snapshot) -> Result<()> {
        for id in self.committed {
            context.catalog().settle_erasure(base, id).await?;
        }
        for id in self.repeated {
            context.catalog().withdraw_erasure(base, id).await?;
        }
        Ok(())
    }
}

pub async fn latest(base: &Arc<Snapshot>) -> Result<Arc<Snapshot>> {
    let is_same_table = |latest: &Arc<Snapshot>| latest.definition.table_id() == base.definition.table_id();
    let latest = base.refresh_whole().await?.filter(is_same_table);
    latest.ok_or_else(|| damaged!("{} was dropped during the erasure", base.table))
}
