//! `UPDATE` and `DELETE`: one rule, for every row that passes the condition.

use async_trait::async_trait;
use sqlparser::ast::TableWithJoins;

use super::plan::{Effect, Plan, Rule};
use super::repeatable::is_repeatable;
use super::staging::stage;
use super::subject::Subject;
use crate::engine::session::Context;
use crate::error::Result;
use crate::sql::{Update, build};
use crate::table::{Amend, Change, Reads, RowSet, SegmentFilter, SnapshotDiff};

/// Stages an `UPDATE`, or with no assignments a `DELETE`.
pub async fn update(context: &Context, subject: &Subject, statement: Update) -> Result<Change> {
    let Update { assignments, from, condition, .. } = statement;
    let is_update = assignments.is_some();
    let effect = if is_update { Effect::Update } else { Effect::Delete };
    let scan = context.scan(&subject.base);
    let reach = condition.clone().filter(|_| from.is_empty()).and_then(|condition| {
        let planned = context.planner().row_expr(condition, subject.base.definition.schema()).ok()?;
        scan.reach(&[planned], context.state.as_ref()).ok()
    });
    let plan = Plan {
        rules: vec![Rule::new(effect, subject, assignments.unwrap_or_default())?],
        keys: condition.clone(),
        condition,
        evolves: context.switches.auto_merge,
        ..Plan::on(subject)
    };
    let from = [vec![build::alone(subject.factor())], from].concat();
    let query = plan.prepare(context, from.clone(), scan, &[]).await?;
    let mut change = stage(context, &plan, &query).await?.change;
    change.operation = if is_update { "UPDATE" } else { "DELETE" };
    change.parameters.extend(plan.condition.iter().map(|condition| ("predicate", condition.to_string())));
    measure(&mut change);
    if is_repeatable(&query)? && !plan.needs_one_pass(context) {
        change.amender = Some(Box::new(Rerun { context: context.clone(), plan, from, reach }));
    } else {
        change.reads = Reads::Everything;
    }
    Ok(change)
}

/// Runs the statement on the segments that have arrived. Each row's fate depends on that row alone,
/// so the rows of the other segments need no second look.
struct Rerun {
    context: Context,
    plan: Plan,
    from: Vec<TableWithJoins>,
    /// The segments that could hold a row which passes the condition, if statistics can tell.
    reach: Option<SegmentFilter>,
}

#[async_trait]
impl Amend for Rerun {
    fn is_needed(&self, diff: &SnapshotDiff) -> bool {
        diff.added.iter().any(|segment| self.reach.as_ref().is_none_or(|reaches| reaches(segment)))
    }

    async fn amend(&mut self, change: &mut Change, diff: &SnapshotDiff) -> Result<()> {
        let Self { context, plan, from, .. } = self;
        plan.subject = plan.subject.among(&diff.now, &diff.added);
        let query = plan.prepare(context, from.clone(), context.scan(&plan.subject.scanned), &[]).await?;
        change.absorb(stage(context, plan, &query).await?.change);
        measure(change);
        Ok(())
    }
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
    let query = plan.prepare(context, vec![build::alone(subject.factor())], scan, &[]).await?;
    Ok(stage(context, &plan, &query).await?.change)
}
