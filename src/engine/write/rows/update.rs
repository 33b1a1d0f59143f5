//! `UPDATE` and `DELETE`: one rule, for every row that passes the condition.

use super::plan::{Effect, Plan, Rule};
use super::staging::stage;
use super::subject::Subject;
use crate::engine::session::Context;
use crate::error::Result;
use crate::sql::{Update, build};
use crate::table::{Change, Reads, RowSet};

/// Stages an `UPDATE`, or with no assignments a `DELETE`.
pub async fn update(context: &Context, subject: &Subject, statement: Update) -> Result<Change> {
    let Update { assignments, from, condition, .. } = statement;
    let is_update = assignments.is_some();
    let effect = if is_update { Effect::Update } else { Effect::Delete };
    let scan = context.scan(&subject.base);
    let reach = condition.clone().filter(|_| from.is_empty()).and_then(|condition| {
        let planned = context.planner().row_expr(condition, subject.base.definition.schema()).ok()?;
        scan.reach(&planned, &context.state).ok()
    });
    let plan = Plan {
        rules: vec![Rule::new(effect, subject, assignments.unwrap_or_default())?],
        keys: condition.clone(),
        condition,
        evolves: context.switches.auto_merge,
        ..Plan::on(subject)
    };
    let from = [vec![build::alone(subject.factor())], from].concat();
    let mut change = stage(context, &plan, plan.run(context, from, scan, &[]).await?).await?;
    change.operation = if is_update { "UPDATE" } else { "DELETE" };
    change.parameters.extend(plan.condition.iter().map(|condition| ("predicate", condition.to_string())));
    change.reads = match (context.reads_of(&subject.base.table), reach) {
        (Reads::Nothing, Some(reach)) => Reads::Segments(reach),
        _ => Reads::Everything,
    };
    measure(&mut change);
    Ok(change)
}

/// Gives the change Delta's metrics.
fn measure(change: &mut Change) {
    let rows = change.rows;
    change.metrics.extend([
        if change.operation == "UPDATE" {
            ("numUpdatedRows", rows.updated)
        } else {
            ("numDeletedRows", rows.deleted)
        },
        ("numCopiedRows", rows.copied),
        ("numAddedFiles", change.new_files.len() as u64),
        ("numRemovedFiles", (change.remove.len() - change.add.len()) as u64),
        ("numDeletionVectorsAdded", change.add.len() as u64),
    ]);
}

/// Stages the deletion of rows that are known by their positions.
pub async fn delete(context: &Context, subject: &Subject, rows: RowSet) -> Result<Change> {
    let plan = Plan { rules: vec![Rule::new(Effect::Delete, subject, Vec::new())?], ..Plan::on(subject) };
    let scan = context.scan(&subject.base).only_rows(rows);
    let rows = plan.run(context, vec![build::alone(subject.factor())], scan, &[]).await?;
    stage(context, &plan, rows).await
}
