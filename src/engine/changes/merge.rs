//! `MERGE`: joins a source to the table, and gives each row the first clause that applies.
//!
//! The source is evaluated once, and kept. Where old values are needed, a first join on the keys
//! alone finds the matching rows, so that the other columns are read for those rows only.
//!
//! A hash join holds the source in memory, and cannot spill. So a large source is joined a piece at
//! a time, and the rows that no piece matched get a last pass of their own.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt};
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    CaseWhen, Expr, Ident, Join, JoinConstraint, JoinOperator, Query, SelectItem, TableWithJoins, VisitMut,
    VisitorMut,
};

use super::apply::Staging;
use super::plan::{Effect, Plan, Rule};
use super::{Applied, Subject, row_ids};
use crate::engine::Context;
use crate::engine::spool::Spool;
use crate::error::{Result, bail, some_of};
use crate::scan::ROW_ID;
use crate::sql::{Action, Assignment, Clause, Side, build};
use crate::table::schema::{StructField, column_position, find_field, same_name, struct_of};
use crate::table::{Change, Reads, RowSet};

/// A column that is true in every source row, and so NULL where an outer join found none.
const PRESENT: &str = "\u{1}present";

/// What a hash join needs for each row, beside the row itself.
const JOIN_BYTES_PER_ROW: usize = 48;

pub struct MergeSource {
    alias: String,
    fields: Fields,
    rows: Arc<Spool>,
}

impl MergeSource {
    pub async fn new(context: &Context, alias: String, rows: SendableRecordBatchStream) -> Result<Self> {
        let fields = rows.schema().fields().clone();
        struct_of(
            fields
                .iter()
                .map(|field| StructField::nullable(field.name(), crate::table::schema::DataType::STRING))
                .collect(),
        )?;
        let schema = Arc::new(Schema::new(
            [&fields[..], &[Arc::new(Field::new(PRESENT, DataType::Boolean, true))]].concat(),
        ));
        let marked = rows.map({
            let schema = schema.clone();
            move |batch| {
                let batch = batch?;
                Ok(RecordBatch::try_new(
                    schema.clone(),
                    [batch.columns(), &[Arc::new(BooleanArray::from(vec![true; batch.num_rows()]))]].concat(),
                )?)
            }
        });
        Ok(Self {
            alias,
            fields,
            rows: Spool::of(Box::pin(RecordBatchStreamAdapter::new(schema, marked)), &context.job).await?,
        })
    }

    fn table_of(&self, piece: Vec<RecordBatch>) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(MemTable::try_new(self.rows.schema().clone(), vec![piece])?))
    }
}

/// As many of `batches` as a join may hold; none at their end.
async fn next_piece(
    context: &Context,
    batches: &mut Peekable<SendableRecordBatchStream>,
) -> Result<Vec<RecordBatch>> {
    let (mut piece, mut bytes) = (Vec::new(), 0);
    while bytes <= context.job.budget.write_buffer
        && let Some(batch) = batches.try_next().await?
    {
        bytes += get_record_batch_memory_size(&batch) + batch.num_rows() * JOIN_BYTES_PER_ROW;
        piece.push(batch);
    }
    Ok(piece)
}

pub async fn merge(
    context: &Context,
    subject: &Subject,
    source: &MergeSource,
    on: Expr,
    clauses: Vec<Clause>,
    evolves: bool,
) -> Result<Applied> {
    if same_name(&source.alias, &subject.alias) {
        bail!("the source and the target are both called {}; give one of them an alias", source.alias);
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
        vec![TableWithJoins { relation: build::source(1, &source.alias), joins: vec![join] }]
    };
    let from = |keeps_target| {
        joined(match (keeps_source, keeps_target) {
            (false, false) => JoinOperator::Inner,
            (true, false) => JoinOperator::LeftOuter,
            (false, true) => JoinOperator::RightOuter,
            (true, true) => JoinOperator::FullOuter,
        })
    };

    let (mut rules, mut conditions) = (Vec::new(), Vec::new());
    for (number, mut clause) in (0..).zip(clauses) {
        let (in_target, in_source) =
            (Box::new(subject.column(ROW_ID)), Box::new(build::column(&source.alias, PRESENT)));
        let (applies, mut visible) = match clause.side {
            Side::Both => (build::and(Expr::IsNotNull(in_target), Expr::IsNotNull(in_source)), None),
            Side::SourceOnly => {
                (Expr::IsNull(in_target), Some(OneSide::new(&source.alias, &source.fields, &subject.alias)))
            }
            Side::TargetOnly => (
                Expr::IsNull(in_source),
                Some(OneSide::new(&subject.alias, subject.base.definition.schema().fields(), &source.alias)),
            ),
        };
        let mut rule = rule(context, subject, source, &clause, evolves)?;
        if let Some(visible) = &mut visible {
            let mut exprs = clause
                .condition
                .iter_mut()
                .chain(rule.assignments.iter_mut().map(|assignment| &mut assignment.value));
            exprs.try_for_each(|expr| expr.visit(visible).break_value().map_or(Ok(()), Err))?;
        }
        // Nested, so that a condition never runs on a row that its clause is not for.
        let condition = clause.condition.map_or(applies.clone(), |condition| {
            case(vec![CaseWhen { condition: applies, result: condition }])
        });
        conditions.push(CaseWhen { condition, result: build::number(number) });
        rules.push(rule);
    }
    let plan = Plan {
        subject,
        rules,
        choice: Some(case(conditions)),
        condition: None,
        keys: Some(on.clone()),
        evolves,
    };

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

fn case(conditions: Vec<CaseWhen>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions,
        else_result: None,
    }
}

fn rule(
    context: &Context,
    subject: &Subject,
    source: &MergeSource,
    clause: &Clause,
    evolves: bool,
) -> Result<Rule> {
    let (fields, table) = (&subject.base.definition.fields, &subject.base.table);
    let effect = if clause.side == Side::SourceOnly { Effect::Insert } else { Effect::Update };
    let assignments = match &clause.action {
        Action::Delete => return Rule::new(Effect::Delete, subject, Vec::new()),
        Action::Assign(assignments) => assignments.clone(),
        Action::Values(values) if values.len() != fields.len() => {
            bail!("{table} has {} columns, and INSERT has {} values", fields.len(), values.len())
        }
        Action::Values(values) => fields
            .iter()
            .zip(values)
            .map(|(field, value)| Assignment { path: vec![field.name.clone()], value: value.clone() })
            .collect(),
        Action::Star { except } => {
            for name in except.iter().filter(|name| find_field(&source.fields, name).is_none()) {
                column_position(fields, name)?;
            }
            let is_wanted = |name: &&String| !except.iter().any(|left_out| same_name(left_out, name));
            let (taken, left_out): (Vec<_>, Vec<_>) = source
                .fields
                .iter()
                .map(|field| field.name())
                .filter(is_wanted)
                .partition(|name| evolves || column_position(fields, name).is_ok());
            if !left_out.is_empty() {
                context.job.warn(format!(
                    "* left out {}, which {table} does not have; to add them, SET schema.auto_merge = true",
                    some_of(left_out)
                ));
            }
            let absent: Vec<&String> = fields
                .iter()
                .map(|field| &field.name)
                .filter(is_wanted)
                .filter(|name| find_field(&source.fields, name).is_none())
                .collect();
            if !absent.is_empty() && !evolves {
                context.job.warn(format!(
                    "the source has no {}, so * keeps the old values there, and inserts NULL",
                    some_of(absent)
                ));
            }
            taken
                .into_iter()
                .map(|name| Assignment {
                    path: vec![name.clone()],
                    value: build::column(&source.alias, name),
                })
                .collect()
        }
    };
    Ok(Rule {
        keeps_fields: matches!(clause.action, Action::Star { .. }),
        ..Rule::new(effect, subject, assignments)?
    })
}

/// Qualifies the names in a clause that can see only one of the two tables.
struct OneSide<'a> {
    alias: &'a str,
    fields: &'a Fields,
    other: &'a str,
    subqueries: usize,
}

impl<'a> OneSide<'a> {
    fn new(alias: &'a str, fields: &'a Fields, other: &'a str) -> Self {
        Self { alias, fields, other, subqueries: 0 }
    }
}

impl VisitorMut for OneSide<'_> {
    type Break = crate::Error;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        let parts: Vec<Ident> = match expr {
            Expr::Identifier(name) if self.subqueries == 0 => vec![name.clone()],
            Expr::CompoundIdentifier(parts)
                if self.subqueries == 0 && !same_name(&parts[0].value, self.alias) =>
            {
                parts.clone()
            }
            _ => return ControlFlow::Continue(()),
        };
        if parts.len() > 1 && same_name(&parts[0].value, self.other) {
            return ControlFlow::Break(crate::error::invalid!(
                "a NOT MATCHED clause cannot use {expr}: its rows have no row of {}",
                self.other
            ));
        }
        if find_field(self.fields, &parts[0].value).is_some() {
            *expr = Expr::CompoundIdentifier([vec![build::ident(self.alias)], parts].concat());
        }
        ControlFlow::Continue(())
    }
}
