//! The row-change engine, behind `UPDATE`, `DELETE`, `MERGE`, keyed loads and key compaction.
//!
//! A statement becomes one query over the table, which gives for each affected row its id, the
//! clause that applies, and that clause's new values. The rows named are taken out of their
//! segments, and the new rows go through the same checks and writer as an insert's.

mod apply;
mod evolve;
mod merge;
mod plan;

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use datafusion::catalog::TableProvider;
use futures::TryStreamExt;
use sqlparser::ast::{Expr, Query, SelectItem, TableWithJoins, visit_expressions};

pub use apply::Applied;
pub use evolve::{edit_at, with_columns_of};
pub use merge::{MergeSource, merge};

use self::apply::Staging;
use self::plan::{Effect, Plan, Rule};
use super::Context;
use crate::error::Result;
use crate::scan::{ROW_ID, SegmentTable};
use crate::sql::{Aliased, Purpose, Qualifier, TableRef, Update, build};
use crate::table::schema::find_field;
use crate::table::{Change, Reads, RowId, RowSet, Snapshot};

/// The table that a statement changes, and what its expressions call it.
#[derive(Clone)]
pub struct Subject {
    pub base: Arc<Snapshot>,
    pub called: Qualifier,
}

impl Subject {
    pub async fn open(context: &Context, target: &Aliased) -> Result<Self> {
        let base = context.snapshot(&target.table).await?;
        let natural = if let TableRef::Named(name) = &target.table {
            name.name.clone()
        } else {
            base.table.name.to_string()
        };
        Ok(Self { called: Qualifier::of(&target.table, target.alias.clone().unwrap_or(natural)), base })
    }

    /// The table in a query whose first source it is.
    fn factor(&self) -> sqlparser::ast::TableFactor {
        build::source(0, &self.called)
    }

    fn column(&self, name: &str) -> Expr {
        build::column(&self.called.name, name)
    }

    /// The positions of its columns that an expression mentions.
    fn columns_in(&self, expr: &Expr) -> BTreeSet<usize> {
        let (fields, mut columns) = (self.base.definition.schema().fields(), BTreeSet::new());
        let _ = visit_expressions(expr, |expr| {
            columns.extend(match expr {
                Expr::Identifier(name) => find_field(fields, &name.value),
                Expr::CompoundIdentifier(parts) if let Some(rest) = self.called.strip_from(parts) => {
                    find_field(fields, &rest[0].value)
                }
                Expr::CompoundIdentifier(parts) => {
                    find_field(fields, &parts[0].value).filter(|at| fields[*at].data_type().is_nested())
                }
                _ => None,
            });
            ControlFlow::<()>::Continue(())
        });
        columns
    }

    /// The rows of `scan` that pass `condition`. `others` are the further sources that it names.
    pub async fn find(
        &self,
        context: &Context,
        scan: SegmentTable,
        condition: Expr,
        others: &[Arc<dyn TableProvider>],
    ) -> Result<RowSet> {
        let query = build::select(
            vec![SelectItem::UnnamedExpr(self.column(ROW_ID))],
            vec![build::alone(self.factor())],
            Some(condition),
        );
        row_ids(context, query, scan, others).await
    }
}

/// Runs a query whose one column is the row ids of its first source.
async fn row_ids(
    context: &Context,
    query: Box<Query>,
    scan: SegmentTable,
    others: &[Arc<dyn TableProvider>],
) -> Result<RowSet> {
    let sources = [&[Arc::new(scan.with_row_ids()) as _], others].concat();
    let (mut rows, mut found) = (
        context.run(&context.plan_within(query, sources, Purpose::RowChanges).await?).await?,
        RowSet::default(),
    );
    while let Some(batch) = rows.try_next().await? {
        for id in batch.column(0).as_primitive::<UInt64Type>().iter().flatten() {
            found.insert(RowId(id));
        }
    }
    Ok(found)
}

/// Plans an `UPDATE` or a `DELETE`.
pub async fn update(context: &Context, subject: &Subject, statement: Update) -> Result<Applied> {
    let Update { assignments, from, condition, .. } = statement;
    let is_update = assignments.is_some();
    let mut change = Change::new(if is_update { "UPDATE" } else { "DELETE" });
    change.parameters.extend(condition.as_ref().map(|condition| ("predicate", condition.to_string())));
    let rule = match assignments {
        Some(assignments) => Rule::new(Effect::Update, subject, assignments)?,
        None => Rule::new(Effect::Delete, subject, Vec::new())?,
    };
    let scan = context.scan(&subject.base);
    let reach = condition.clone().filter(|_| from.is_empty()).and_then(|condition| {
        let planned = context.planner().row_expr(condition, subject.base.definition.schema()).ok()?;
        scan.reach(&planned, &context.state).ok()
    });
    let from: Vec<TableWithJoins> = [vec![build::alone(subject.factor())], from].concat();
    let plan = Plan {
        subject,
        rules: vec![rule],
        choice: None,
        keys: condition.clone(),
        condition,
        evolves: context.switches.auto_merge,
    };
    let rows = plan.run(context, from, scan, &[]).await?;
    let mut staging = Staging::new(context, &plan, &rows.schema())?;
    staging.push_all(rows).await?;
    let mut applied = staging.finish(context, change).await?;
    applied.change.reads = match (context.reads_of(&subject.base.table), reach) {
        (Reads::Nothing, Some(reach)) => Reads::Segments(reach),
        _ => Reads::Everything,
    };
    let counts = applied.counts;
    applied.change.metrics.extend([
        if is_update { ("numUpdatedRows", counts.updated) } else { ("numDeletedRows", counts.deleted) },
        ("numCopiedRows", applied.copied),
        ("numAddedFiles", applied.change.new_files.len() as u64),
        ("numRemovedFiles", (applied.change.remove.len() - applied.change.add.len()) as u64),
        ("numDeletionVectorsAdded", applied.change.add.len() as u64),
    ]);
    Ok(applied)
}

/// Plans the deletion of rows that are known by their positions.
pub async fn delete(context: &Context, subject: &Subject, rows: RowSet) -> Result<Change> {
    let rules = vec![Rule::new(Effect::Delete, subject, Vec::new())?];
    let plan = Plan { subject, rules, choice: None, keys: None, condition: None, evolves: false };
    let scan = context.scan(&subject.base).only_rows(rows);
    let rows = plan.run(context, vec![build::alone(subject.factor())], scan, &[]).await?;
    let mut staging = Staging::new(context, &plan, &rows.schema())?;
    staging.push_all(rows).await?;
    Ok(staging.finish(context, Change::default()).await?.change)
}

/// The names of the columns that an expression mentions, with any table's name left off.
pub fn names_in(expr: &Expr) -> Vec<String> {
    let mut names = Vec::new();
    let _ = visit_expressions(expr, |expr| {
        match expr {
            Expr::Identifier(name) => names.push(name.value.clone()),
            Expr::CompoundIdentifier(parts) => names.extend(parts.iter().map(|part| part.value.clone())),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names
}
