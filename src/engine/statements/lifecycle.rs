//! `MARK UNUSED`, `MARK USED` and `KILL`.

use std::collections::HashSet;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use futures::TryStreamExt;

use super::confirm;
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::erase::finished_snapshot;
use crate::engine::write::{RowValidator, commit, kill};
use crate::error::{Result, bail};
use crate::sql::{Lifecycle, Step, Which};
use crate::table::lifecycle::{self, Kill, Revival, Scope};

pub async fn run(context: &Context, statement: Lifecycle) -> Result<Output> {
    let base = match statement.step {
        Step::Kill => finished_snapshot(context, &statement.table, statement.dry_run).await?,
        Step::MarkUsed | Step::MarkUnused => context.snapshot(&statement.table).await?,
    };
    let job = &context.job;
    let scope = scope(context, statement.which).await?;
    let (count, change) = match statement.step {
        Step::Kill => {
            let plan = Kill::plan(&base, &scope, |_| (), job).await?;
            let answer =
                Listing::row().count("numKilledSegments", plan.segments).count("bytesFreed", plan.bytes);
            if !statement.dry_run {
                confirm::kill(context, &base, &plan.victims).await?;
                kill(context, &base, plan).await?;
            }
            return answer.output();
        }
        Step::MarkUsed => {
            let plan = Revival::plan(&base, &scope, job).await?;
            let validator = RowValidator::new(context, Some(&base), &base.definition).await?;
            validator.enforce_on(&base, &plan.segments).await?;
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
    let version = commit(context, &base, change.unwrap_or_default()).await?.version;
    Listing::row().count("numChangedSegments", count as u64).count("version", version.0).output()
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
