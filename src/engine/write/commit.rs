//! Hands a statement's change to the log.

use std::sync::Arc;

use crate::engine::session::{Context, Target};
use crate::error::Result;
use crate::table::lifecycle::{self, Kill};
use crate::table::{self, Change, Committed, Snapshot};

/// Commits a change to an existing table. One that changes nothing leaves it at the version of `base`.
pub async fn commit(context: &Context, base: &Arc<Snapshot>, change: Change) -> Result<Committed> {
    if change.is_empty() {
        return Ok(Committed { version: base.version, change });
    }
    table::commit(&base.table, Some(base), change, &context.job).await
}

/// As [`commit`], for a table that the change may create.
pub async fn commit_to(context: &Context, target: &Target, change: Change) -> Result<Committed> {
    match &target.base {
        Some(base) => commit(context, base, change).await,
        None => table::commit(&target.table, None, change, &context.job).await,
    }
}

/// Commits a kill, and then deletes its files.
pub async fn kill(context: &Context, base: &Arc<Snapshot>, plan: Kill) -> Result<()> {
    commit(context, base, plan.change).await?;
    if !plan.files.is_empty() {
        lifecycle::warn_of_versioning(&base.table.folder, &context.job);
    }
    lifecycle::delete_doomed(&base.table.folder, &plan.files).await
}
