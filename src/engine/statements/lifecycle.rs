//! `MARK UNUSED`, `MARK USED` and `KILL`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use futures::TryStreamExt;

use super::commit;
use crate::engine::listing::Listing;
use crate::engine::sink::Checks;
use crate::engine::{Context, Output, losses};
use crate::error::{Result, bail};
use crate::sql::{Lifecycle, Step, Which};
use crate::table::lifecycle::{self, Kill, Revival, Scope};
use crate::table::{Segment, Snapshot};

pub async fn run(context: &Context, statement: Lifecycle) -> Result<Output> {
    let (base, job) = (context.snapshot(&statement.table).await?, &context.job);
    let scope = scope(context, statement.which).await?;
    let (count, change) = match statement.step {
        Step::Kill => {
            let plan = Kill::plan(&base, &scope, |_| (), job).await?;
            let answer =
                Listing::row().count("numKilledSegments", plan.segments).count("bytesFreed", plan.bytes);
            if !statement.dry_run {
                confirm_kill(context, &base, &plan.victims).await?;
                kill(context, &base, plan).await?;
            }
            return answer.output();
        }
        Step::MarkUsed => {
            let plan = Revival::plan(&base, &scope, job).await?;
            Checks::new(context, &base.definition)?.enforce_on(&base, &plan.segments).await?;
            (plan.segments.len(), Some(plan.change).filter(|_| !statement.dry_run))
        }
        Step::MarkUnused => {
            let segments = lifecycle::used_in(&base, &scope, job).await?;
            (
                segments.len(),
                if statement.dry_run {
                    None
                } else {
                    Some(lifecycle::mark_unused(&base, &scope, &segments, job).await?)
                },
            )
        }
    };
    let version = commit(context, &base, change.unwrap_or_default()).await?;
    Listing::row().count("numChangedSegments", count as u64).count("version", version.0).output()
}

pub async fn confirm_kill(context: &Context, base: &Snapshot, victims: &[Arc<Segment>]) -> Result<()> {
    let victims: Vec<&Segment> = victims.iter().map(Arc::as_ref).collect();
    if victims.is_empty() { Ok(()) } else { context.job.consent.ask(losses::of_kill(base, &victims)).await }
}

/// Commits a kill, and then deletes its files.
pub async fn kill(context: &Context, base: &Arc<Snapshot>, plan: Kill) -> Result<()> {
    commit(context, base, plan.change).await?;
    if !plan.files.is_empty() {
        lifecycle::warn_of_versioning(&base.table.folder, &context.job);
    }
    lifecycle::delete_doomed(&base.table.folder, &plan.files).await
}

async fn scope(context: &Context, which: Which) -> Result<Scope> {
    let mut rows = match which {
        Which::All => return Ok(Scope::All),
        Which::Interval(interval) => return Ok(Scope::Interval(interval)),
        Which::Ids(ids) => return Ok(Scope::Ids(ids.into_iter().collect())),
        Which::Query(query) => context.query(query).await?,
    };
    if rows.schema().fields().len() != 1 {
        bail!(
            "the query after SEGMENTS must give one column, the segment ids, and it gives {}",
            rows.schema().fields().len()
        );
    }
    let mut ids = HashSet::new();
    while let Some(batch) = rows.try_next().await? {
        ids.extend(
            cast(batch.column(0), &DataType::Utf8)?
                .as_string::<i32>()
                .iter()
                .map(|id| id.unwrap_or("NULL").to_owned()),
        );
    }
    Ok(Scope::Ids(ids))
}
