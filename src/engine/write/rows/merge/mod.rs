//! `MERGE`: joins a source to the table, and gives each row the first clause that applies.
//!
//! The source is evaluated once, and kept. Where old values are needed, a first join on the keys
//! alone finds the matching rows, so that the other columns are read for those rows only.
mod clauses;
mod source;

use sqlparser::ast::{Expr, Join, JoinConstraint, JoinOperator, SelectItem, TableWithJoins};

pub use source::MergeSource;

use super::plan::Plan;
use super::staging::stage;
use super::subject::{Subject, row_ids};
use crate::engine::session::Context;
use crate::error::{Result, bail};
use crate::scan::ROW_ID;
use crate::sql::{Clause, Side, build};
use crate::table::schema::same_name;
use crate::table::{Change, Reads};

pub async fn merge(
    context: &Context,
    subject: &Subject,
    source: &MergeSource,
    on: Expr,
    clauses: Vec<Clause>,
    evolves: bool,
) -> Result<Change> {
    if same_name(&source.called.name, &subject.called.name) {
        bail!("the source and the target are both called {}; give one of them an alias", source.called.name);
    }
    let context = &context.with_options(|options| {
        options.optimizer.prefer_hash_join = true;
        options.optimizer.join_reordering = false;
    });
    let has = |side| clauses.iter().any(|clause| clause.side == side);
    let keeps_source = has(Side::SourceOnly);
    let keeps_target = has(Side::TargetOnly);
    let joined = |kind: fn(JoinConstraint) -> JoinOperator| {
        let join = Join {
            relation: subject.factor(),
            global: false,
            join_operator: kind(JoinConstraint::On(on.clone())),
        };
        vec![TableWithJoins { relation: build::source(1, &source.called), joins: vec![join] }]
    };
    let from = |keeps_target| {
        joined(match (keeps_source, keeps_target) {
            (false, false) => JoinOperator::Inner,
            (true, false) => JoinOperator::LeftOuter,
            (false, true) => JoinOperator::RightOuter,
            (true, true) => JoinOperator::FullOuter,
        })
    };

    let (rules, choice) = clauses::rules(context, subject, source, clauses, evolves)?;
    let plan = Plan { rules, choice: Some(choice), keys: Some(on.clone()), evolves, ..Plan::on(subject) };
    let mut scan = context.scan(&subject.base);
    let others = [source.rows.table()?];
    if !keeps_target && !plan.old_columns().is_empty() {
        let ids = build::select(
            vec![SelectItem::UnnamedExpr(subject.column(ROW_ID))],
            joined(JoinOperator::Inner),
            None,
        );
        scan = scan.clone().only_rows(row_ids(context, ids, scan, &others).await?);
    }
    let mut change =
        stage(context, &plan, plan.run(context, from(keeps_target), scan, &others).await?).await?;
    change.operation = "MERGE";
    change.reads = Reads::Everything;
    measure(&mut change);
    Ok(change.parameter("predicate", &on))
}

/// Gives the change Delta's metrics.
fn measure(change: &mut Change) {
    let counts = change.rows;
    change.metrics.extend([
        ("numTargetRowsInserted", counts.inserted),
        ("numTargetRowsUpdated", counts.updated),
        ("numTargetRowsDeleted", counts.deleted),
        ("numTargetRowsCopied", counts.copied),
        ("numTargetFilesAdded", change.new_files.len() as u64),
        ("numTargetFilesRemoved", (change.remove.len() - change.add.len()) as u64),
        ("numTargetDeletionVectorsAdded", change.add.len() as u64),
    ]);
}
