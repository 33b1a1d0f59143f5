//! `MERGE`: joins a source to the table, and gives each row the first clause that applies.
//!
//! The source is evaluated once, and kept. Where old values are needed, a first join on the keys
//! alone finds the matching rows, so that the other columns are read for those rows only.
//!
//! A hash join holds the source in memory, and cannot spill. So a large source is joined a piece at
//! a time, and the rows that no piece matched get a last pass of their own.

mod clauses;
mod source;

use std::pin::Pin;

use datafusion::physical_plan::streaming::PartitionStream;
use futures::StreamExt;
use sqlparser::ast::{Expr, Join, JoinConstraint, JoinOperator, SelectItem, TableWithJoins};

pub use source::MergeSource;

use self::source::next_piece;
use super::apply::Staging;
use super::plan::Plan;
use super::{Applied, Subject, row_ids};
use crate::engine::Context;
use crate::error::{Result, bail};
use crate::scan::ROW_ID;
use crate::sql::{Clause, Side, build};
use crate::table::schema::same_name;
use crate::table::{Change, Reads, RowSet};

pub async fn merge(
    context: &Context,
    subject: &Subject,
    source: &MergeSource,
    on: Expr,
    clauses: Vec<Clause>,
    evolves: bool,
) -> Result<Applied> {
    if same_name(&source.called.name, &subject.called.name) {
        bail!("the source and the target are both called {}; give one of them an alias", source.called.name);
    }
    let context = &context.with_options(|options| {
        options.optimizer.prefer_hash_join = true;
        options.optimizer.join_reordering = false;
    });
    let has = |side| clauses.iter().any(|clause| clause.side == side);
    let (keeps_source, keeps_target) = (has(Side::SourceOnly), has(Side::TargetOnly));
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
    let plan =
        Plan { subject, rules, choice: Some(choice), condition: None, keys: Some(on.clone()), evolves };

    let scan = context.scan(&subject.base);
    let ids_in = |from| build::select(vec![SelectItem::UnnamedExpr(subject.column(ROW_ID))], from, None);
    let mut batches = source.rows.execute(context.state.task_ctx()).peekable();
    let mut piece = next_piece(context, &mut batches).await?;
    let is_whole = source.rows.fits_in_memory() && Pin::new(&mut batches).peek().await.is_none();
    let is_one_pass = keeps_target && is_whole;
    let finds_matches = !is_one_pass && (keeps_target || !plan.old_columns().is_empty());
    let mut unmatched = RowSet::default();
    if keeps_target && !is_one_pass {
        unmatched = row_ids(context, ids_in(vec![build::alone(subject.factor())]), scan.clone(), &[]).await?;
    }
    let mut staging = None;
    loop {
        let is_last = is_whole || piece.is_empty();
        let takes_rest = keeps_target && is_last;
        let (mut scan, others) = (scan.clone(), [source.table_of(piece)?]);
        if takes_rest && !is_one_pass {
            scan = scan.only_rows(std::mem::take(&mut unmatched));
        } else if finds_matches {
            let matched =
                row_ids(context, ids_in(joined(JoinOperator::Inner)), scan.clone(), &others).await?;
            unmatched.remove_all(&matched);
            scan = scan.only_rows(matched);
        }
        let rows = plan.run(context, from(takes_rest), scan, &others).await?;
        let mut staged = staging.map_or_else(|| Staging::new(context, &plan, &rows.schema()), Ok)?;
        staged.push_all(rows).await?;
        piece = next_piece(context, &mut batches).await?;
        if is_last || (piece.is_empty() && !keeps_target) {
            return Ok(described(
                staged.finish(context, Change::new("MERGE").parameter("predicate", &on)).await?,
            ));
        }
        staging = Some(staged);
    }
}

fn described(mut applied: Applied) -> Applied {
    let Applied { change, counts, copied } = &mut applied;
    change.reads = Reads::Everything;
    change.metrics.extend([
        ("numTargetRowsInserted", counts.inserted),
        ("numTargetRowsUpdated", counts.updated),
        ("numTargetRowsDeleted", counts.deleted),
        ("numTargetRowsCopied", *copied),
        ("numTargetFilesAdded", change.new_files.len() as u64),
        ("numTargetFilesRemoved", (change.remove.len() - change.add.len()) as u64),
        ("numTargetDeletionVectorsAdded", change.add.len() as u64),
    ]);
    applied
}
