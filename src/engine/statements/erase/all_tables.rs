//! `ERASE FROM ALL TABLES`: one erasure for each table that has the condition's columns.

use std::sync::Arc;

use super::{OFFER, counts, loss, warn_of_history};
use crate::engine::catalog::{ErasureRecord, ErasureStatus};
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::statements::confirm;
use crate::engine::write::erase::{Condition, Erasure, FixedConditions, Outcome, finish_first};
use crate::engine::write::retry_on_conflict;
use crate::engine::write::rows::Subject;
use crate::error::{Error, ErrorKind, Result, counted, damaged, some_of};
use crate::sql::{Erase, Name, Qualifier, TableRef};
use crate::table::redaction::ErasureId;
use crate::table::schema::column_position;
use crate::table::{Reads, Snapshot, Table};

/// One row of the answer.
struct Report {
    table: String,
    status: ErasureStatus,
    reason: Option<String>,
    outcome: Option<Outcome>,
}

/// A table that has the condition's columns.
struct Target {
    base: Arc<Snapshot>,
    condition: Condition,
}

/// A table that is not erased, and why.
struct PassedOver {
    table: Table,
    base: Option<Arc<Snapshot>>,
    error: Error,
}

pub async fn run(context: &Context, statement: &Erase, conditions: &mut FixedConditions) -> Result<Output> {
    let job = &context.job;
    // Every subquery is run before any table loses a row.
    let (mut targets, passed_over) = bind_to_each_table(context, statement, conditions).await?;
    if targets.is_empty()
        && let Some(first) = passed_over.iter().find(|each| each.error.unknown_column().is_some())
        && passed_over.iter().all(|each| each.error.unknown_column().is_some())
    {
        return Err(first.error.clone().context("no table has the columns of the condition"));
    }
    // If the statement is cut short, the list of whom to erase should still be there for the next run.
    targets.sort_by_key(|target| !matches!(context.reads_of(&target.base.table), Reads::Nothing));
    if job.consent.is_needed && !statement.dry_run {
        confirm(context, &targets, statement).await?;
    }

    let mut reports = Vec::new();
    for Target { base, condition } in &targets {
        let erased = retry_on_conflict(context.afresh(), async |context| {
            let erasure = search(&context, base, condition, statement, statement.dry_run).await?;
            if statement.dry_run {
                Ok(erasure.expected)
            } else {
                erasure.run(statement.request.as_deref()).await
            }
        });
        reports.push(match erased.await {
            Ok(outcome) => {
                warn_of_history(context, &base.table, &outcome, statement.dry_run);
                let reason = remark(base, statement, &outcome);
                Report {
                    table: base.table.to_string(),
                    status: outcome.status(),
                    reason,
                    outcome: Some(outcome),
                }
            }
            Err(error) => {
                let failure = PassedOver { table: base.table.clone(), base: Some(base.clone()), error };
                report(context, statement, failure, ErasureStatus::Failed).await?
            }
        });
        job.end_step();
    }
    for each in passed_over {
        let status = if each.error.unknown_column().is_some() {
            ErasureStatus::Skipped
        } else {
            ErasureStatus::Failed
        };
        reports.push(report(context, statement, each, status).await?);
    }
    for name in context.catalog().temporary_tables.lock().kept_names() {
        let reason = Some("it is a temporary table that can only be queried and dropped".to_owned());
        reports.push(Report { table: name.clone(), status: ErasureStatus::Skipped, reason, outcome: None });
    }
    // A load may have rejected the person's row on its way to a table that lacks the column, or was never made.
    if let Some(target) = targets.first().filter(|_| !statement.dry_run) {
        context.catalog().forget_rows_everywhere(&|text| target.condition.clues.are_named_in(text)).await?;
    }

    reports.sort_by(|a, b| a.table.cmp(&b.table));
    let failed: Vec<&String> =
        reports.iter().filter(|it| it.status == ErasureStatus::Failed).map(|it| &it.table).collect();
    if !failed.is_empty() {
        job.fail_after_rows(job.explain(damaged!(
            "ERASE {} on {}: {}. The column reason says why; mend that, and run the statement again",
            if statement.dry_run { "would fail" } else { "failed" },
            counted(failed.len() as u64, "table"),
            some_of(failed)
        )));
    }
    let listing = Listing::of(&reports)
        .text("table", |report| &report.table)
        .text("status", |report| report.status.name())
        .maybe_text("reason", |report| report.reason.as_ref());
    counts(listing, |report| report.outcome.as_ref()).output()
}

async fn bind_to_each_table(
    context: &Context,
    statement: &Erase,
    conditions: &mut FixedConditions,
) -> Result<(Vec<Target>, Vec<PassedOver>)> {
    let mut targets = Vec::new();
    let mut passed_over = Vec::new();
    for (name, table) in context.catalog().every_table().await? {
        let base = match open(context, &table, statement.dry_run).await {
            Ok(Some(base)) => base,
            Ok(None) => continue,
            Err(error) => {
                passed_over.push(PassedOver { table, base: None, error });
                continue;
            }
        };
        match bind(context, &name, &base, conditions).await {
            Ok(condition) => targets.push(Target { base, condition }),
            // What is wrong with a subquery itself is wrong for every table.
            Err(error) if error.unknown_column().is_none() && conditions.has_failed() => return Err(error),
            Err(error) => passed_over.push(PassedOver { table, base: Some(base), error }),
        }
    }
    Ok((targets, passed_over))
}

async fn open(context: &Context, table: &Table, is_dry_run: bool) -> Result<Option<Arc<Snapshot>>> {
    let Some(latest) = context.catalog().latest(table).await? else { return Ok(None) };
    finish_first(context, latest, is_dry_run).await.map(Some)
}

async fn bind(
    context: &Context,
    name: &Name,
    base: &Arc<Snapshot>,
    conditions: &mut FixedConditions,
) -> Result<Condition> {
    let called = Qualifier::of(&TableRef::Named(name.clone()), name.name.clone());
    Condition::bind(context, &Subject::new(base, called), conditions).await
}

/// Searches the table as it is now.
async fn search(
    context: &Context,
    base: &Arc<Snapshot>,
    condition: &Condition,
    statement: &Erase,
    is_dry_run: bool,
) -> Result<Erasure> {
    let latest = open(context, &base.table, is_dry_run).await?;
    let latest = context.pin(latest.ok_or_else(|| damaged!("{} was dropped meanwhile", base.table))?);
    let key = statement
        .keep_history
        .as_deref()
        .map(|key| if missing_key(base, statement).is_some() { &[] } else { key });
    Erasure::search(context, &latest, condition, key).await
}

/// A column after `BY` that the table lacks.
fn missing_key<'a>(base: &Snapshot, statement: &'a Erase) -> Option<&'a String> {
    statement
        .keep_history
        .iter()
        .flatten()
        .find(|name| column_position(&base.definition.fields, name).is_err())
}

fn remark(base: &Snapshot, statement: &Erase, outcome: &Outcome) -> Option<String> {
    let only_history = (outcome.has_matches && outcome.rewritten_segments == 0)
        .then(|| "only earlier versions, or the change feed, had matching rows".to_owned());
    let no_key = missing_key(base, statement)
        .map(|name| format!("it has no column {name}, so only the condition is used"));
    only_history.into_iter().chain(no_key).reduce(|first, second| format!("{first}; {second}"))
}

/// Asks once for all the tables, before any is erased.
async fn confirm(context: &Context, targets: &[Target], statement: &Erase) -> Result<()> {
    let mut losses = Vec::new();
    for Target { base, condition } in targets {
        // A table that cannot be searched fails later, and loses nothing.
        if let Ok(erasure) = search(&context.afresh(), base, condition, statement, true).await
            && erasure.expected.has_matches
        {
            losses.push(loss(&base.table, &erasure.expected));
        }
    }
    if losses.is_empty() {
        return Ok(());
    }
    let offer = if statement.keep_history.is_some() { String::new() } else { format!("\n{OFFER}") };
    context.job.consent.ask(format!("This erases:{}{offer}", confirm::listed(losses.into_iter()))).await
}

/// Records a table that was skipped or failed. One that failed after a commit has its record already.
async fn report(
    context: &Context,
    statement: &Erase,
    passed_over: PassedOver,
    status: ErasureStatus,
) -> Result<Report> {
    let PassedOver { table, base, error } = passed_over;
    if error.kind() == ErrorKind::Interrupted {
        return Err(error);
    }
    if !statement.dry_run && !context.job.has_committed() {
        let record = ErasureRecord::new(ErasureId::random(), statement.request.as_deref(), &table, status);
        match &base {
            Some(base) => context.catalog().record_erasure(base, &record).await?,
            None => context.catalog().record_unopened(&record).await?,
        }
    }
    let reason = match error.unknown_column().filter(|_| status == ErasureStatus::Skipped) {
        Some(name) => format!("it has no column {name}"),
        None => error.to_string(),
    };
    Ok(Report { table: table.to_string(), status, reason: Some(reason), outcome: None })
}
