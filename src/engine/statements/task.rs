//! `SUBMIT TASK`: runs one of Druid's specs, and records how it went.

use std::sync::Arc;

use super::confirm;
use crate::engine::catalog::TaskRecord;
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::erase::finished_snapshot;
use crate::engine::write::spec::{compact, ingest};
use crate::engine::write::{self, commit};
use crate::error::{Context as _, ErrorKind, Result, bail};
use crate::ingest::spec::{KillTask, Task, Work};
use crate::sql::{Spec, TableRef};
use crate::table::Unused;
use crate::table::lifecycle::{Kill, Scope, mark_unused, used_in};

pub async fn run(context: &Context, spec: Spec) -> Result<Output> {
    let catalog = context.catalog();
    let task = match &spec {
        Spec::File(path) => Arc::new(Task::read(path, catalog.stores())?),
        Spec::Read(task) => task.clone(),
    };
    let created = catalog.clock.now();
    if let Some(id) = &task.id
        && catalog.task(id).await?.is_some_and(|record| record.error.is_none())
    {
        bail!("the task {id} has already run; give the spec another id, or none");
    }
    let id = task.id_at(created);
    // A kill may first have to finish an erasure, and must then see the version after that.
    let finder = if matches!(task.work, Work::Kill(_)) { &context.afresh() } else { context };
    let target = finder.target(&TableRef::top_level(&task.table)).await?;
    let mut rejects = Vec::new();
    let result = match &task.work {
        Work::Index(index) => ingest(context, &target, index, false, &mut rejects).await,
        Work::Compact(interval, spec) => compact(context, &target, *interval, spec, &mut rejects).await,
        Work::Kill(spec) => kill(context, &task.table, spec).await,
    };
    if !result
        .as_ref()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::Conflict | ErrorKind::Interrupted))
    {
        let duration_ms = catalog.clock.now().millis() - created.millis();
        let error = result.as_ref().err().map(ToString::to_string);
        let record = TaskRecord {
            id: id.clone(),
            kind: task.kind.clone(),
            table: target.table.to_string(),
            created,
            duration_ms,
            error,
            rejects,
            warnings: context.job.warnings(),
        };
        if let Err(cause) = catalog.record(&catalog.owner(&target.table).await, &record).await {
            context.job.warn(format!("the task is missing from sys.tasks: {cause}"));
        }
    }
    result.context(|| match &spec {
        Spec::File(path) => format!("the task in {path} failed"),
        Spec::Read(_) => "the task failed".into(),
    })?;
    Listing::row().text("task", |()| &id).text("status", |()| "SUCCESS").output()
}

async fn kill(context: &Context, table: &str, spec: &KillTask) -> Result<()> {
    let mut base = finished_snapshot(context, &TableRef::top_level(table), false).await?;
    let scope = Scope::Interval(spec.interval);
    let job = &context.job;
    let spare = |victims: &mut Vec<&Unused>| {
        victims.retain(|each| spec.unused_by.is_none_or(|time| each.mark.since <= time));
        victims.retain(|each| {
            spec.versions
                .as_ref()
                .is_none_or(|versions| versions.contains(&each.segment.id.version.to_string()))
        });
        victims.sort_by_key(|each| each.segment.id);
        victims.truncate(spec.limit.map_or(usize::MAX, |limit| limit as usize));
    };
    let mut plan = Kill::plan(&base, &scope, spare, job).await?;
    let used = if spec.marks_first { used_in(&base, &scope, job).await? } else { Vec::new() };
    confirm::kill(context, &base, &[&plan.victims[..], &used].concat()).await?;
    if !used.is_empty() {
        commit(context, &base, mark_unused(&base, &scope, &used, job).await?).await?;
        base = finished_snapshot(&context.afresh(), &TableRef::top_level(table), false).await?;
        plan = Kill::plan(&base, &scope, spare, job).await?;
    }
    write::kill(context, &base, plan).await
}
