//! Runs a [`Plan`]'s query, and stages the changes that it lists.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{Field, Schema, UInt64Type};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use super::assign::old_rows;
use super::plan::{Effect, Plan, Rule};
use crate::engine::session::{Context, Target};
use crate::engine::write::evolve::{edit_at, evolved, merge_field, wider};
use crate::engine::write::fill::Origin;
use crate::engine::write::schema::WriteSchema;
use crate::engine::write::validate::describe_row;
use crate::engine::write::widen::{self, Widening};
use crate::engine::write::writer::{TableWriter, WriteMode};
use crate::error::{Error, Result, invalid};
use crate::sql::QueryPlan;
use crate::table::features::column_rules::Identity;
use crate::table::schema::{StructField, column_position, same_name};
use crate::table::{Change, RowCounts, RowId, RowSet, SegmentReader};

pub struct Staged {
    pub change: Change,
    /// The numbers of the source rows that it inserts.
    pub inserted: RoaringTreemap,
}

/// Runs `query`, which is the plan's.
pub async fn stage(context: &Context, plan: &Plan, query: &QueryPlan) -> Result<Staged> {
    let mut rows = context.run(query).await?;
    let base = &plan.subject.base;
    plan.keys.iter().for_each(|condition| plan.subject.warn_of_collations(context, condition));
    let own = &base.definition;
    let mut fields = plan.fields(&rows.schema())?;
    if let Some(widening) = Widening::of(context, own, false).filter(|_| plan.evolves) {
        let paths = plan.rules.iter().flat_map(|rule| &rule.assignments).map(|each| each.path.clone());
        let needs;
        (rows, needs) =
            widen::measure(context, rows, &Vec::from_iter((Plan::FIRST_VALUE..).zip(paths))).await?;
        widening.apply(own, &mut fields, &needs)?;
    }
    let written = if fields == own.fields { own.clone() } else { Arc::new(evolved(own, fields)?) };
    let committed = (written != base.definition).then(|| written.clone());
    let target = Target::of(base);
    let writer =
        TableWriter::new(context, &target, WriteSchema { written, committed }, WriteMode::ChangeRows).await?;
    let mut staging = Staging {
        plan,
        writer,
        old_columns: plan.old_columns(),
        counts: RowCounts::default(),
        removed: RowSet::default(),
        updated: RowSet::default(),
        inserted: RoaringTreemap::new(),
        has_changed_times: false,
    };
    while let Some(batch) = rows.try_next().await? {
        staging.push(&batch).await?;
    }
    let Staging { mut writer, counts, removed, updated, inserted, has_changed_times, .. } = staging;
    writer.remove(&plan.subject.scanned, &removed, &updated).await?;
    let mut change = writer.finish().await?;
    change.rows = RowCounts { copied: change.rows.copied, ..counts };
    if has_changed_times {
        change = change.parameter(Change::CHANGES_TIMES, true);
    }
    Ok(Staged { change, inserted })
}

struct Staging<'a> {
    plan: &'a Plan,
    writer: TableWriter<'a>,
    old_columns: Vec<usize>,
    counts: RowCounts,
    /// The rows that are updated or deleted.
    removed: RowSet,
    updated: RowSet,
    inserted: RoaringTreemap,
    /// Whether an update has changed a value of the column that the table is cut by.
    has_changed_times: bool,
}

impl Staging<'_> {
    async fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut next_value = Plan::FIRST_VALUE;
        for (number, rule) in (0..).zip(&self.plan.rules) {
            let values = next_value..next_value + rule.assignments.len();
            next_value = values.end;
            let applies = eq(batch.column(Plan::RULE_NUMBER), &Int64Array::new_scalar(number))?;
            let mut rows = filter_record_batch(batch, &applies)?;
            if rule.effect != Effect::Insert {
                rows = self.remove(&rows, rule.effect).await?;
            }
            if rows.num_rows() == 0 {
                continue;
            }
            let known = if rule.effect == Effect::Insert { &[] } else { &self.old_columns[..] };
            let old = old_rows(&rows, known, self.writer.definition())?;
            let zone = self.writer.zone;
            let new = || rule.new_rows(&old, &rows.columns()[values], zone);
            let origins = rule.origins(self.writer.definition());
            let count = rows.num_rows() as u64;
            match rule.effect {
                Effect::Insert => {
                    let new = self.writer.push(new()?, &origins).await?;
                    self.writer.record("insert", &new).await?;
                    self.counts.inserted += count;
                    self.inserted.extend(rows.column(Plan::SOURCE_ROW).as_primitive::<UInt64Type>().values());
                }
                Effect::Update => {
                    let new =
                        self.writer.push_updated(new()?, &origins, rows.column(Plan::STABLE_ID)).await?;
                    self.writer.record("update_preimage", &old).await?;
                    self.writer.record("update_postimage", &new).await?;
                    self.counts.updated += count;
                    let time = self.writer.definition().columns.time;
                    self.has_changed_times |= time.is_some_and(|time| old.column(time) != new.column(time));
                }
                Effect::Delete => {
                    self.writer.record("delete", &old).await?;
                    self.counts.deleted += count;
                }
            }
        }
        Ok(())
    }

    /// Notes that the old form of these rows goes, and returns those for which that is news. A row
    /// may be deleted twice, which counts once; nothing else may happen to it twice.
    async fn remove(&mut self, rows: &RecordBatch, effect: Effect) -> Result<RecordBatch> {
        let mut is_first = Vec::new();
        for id in rows.column(Plan::ROW_ID).as_primitive::<UInt64Type>().values() {
            let id = RowId(*id);
            let is_new = self.removed.insert(id);
            if !is_new && (effect == Effect::Update || self.updated.contains(id)) {
                return Err(self.plan.changed_twice(id).await?);
            }
            if effect == Effect::Update {
                self.updated.insert(id);
            }
            is_first.push(is_new);
        }
        Ok(filter_record_batch(rows, &BooleanArray::from(is_first))?)
    }
}

impl Plan {
    /// The table's columns, with the columns and fields that the assignments bring if it evolves.
    fn fields(&self, rows: &Schema) -> Result<Vec<StructField>> {
        let mut fields = self.subject.base.definition.fields.clone();
        let assignments = self.rules.iter().flat_map(|rule| &rule.assignments);
        let typed: Vec<_> = assignments.zip(&rows.fields()[Self::FIRST_VALUE..]).collect();
        for (assignment, value) in &typed {
            // A new column must hold what each clause gives it.
            let is_same = |path: &[String]| {
                path.len() == assignment.path.len()
                    && path.iter().zip(&assignment.path).all(|(a, b)| same_name(a, b))
            };
            let others = typed.iter().filter(|(other, _)| is_same(&other.path));
            let data_type =
                others.fold(value.data_type().clone(), |own, (_, other)| wider(own, other.data_type()));
            let Some((name, parents)) = assignment.path.split_last() else { continue };
            edit_at(&mut fields, parents, |siblings| match self.evolves {
                true => merge_field(siblings, &Field::new(name, data_type, true)),
                false => column_position(siblings, name)
                    .map(drop)
                    .map_err(|error| error.note("To add it, SET schema.auto_merge = true")),
            })?;
        }
        Ok(fields)
    }

    /// Whether a second pass, over segments that arrive later, would need the table as the first has left it:
    /// with its identity numbers taken, or its columns widened.
    pub fn needs_one_pass(&self, context: &Context) -> bool {
        let table = &self.subject.base.definition;
        let sets_identity = |rule: &Rule| {
            let mut columns = table.fields.iter().zip(rule.origins(table));
            columns.any(|(field, origin)| Identity::of(field).is_some() && origin != Origin::Kept)
        };
        self.rules.iter().any(sets_identity)
            || (self.evolves && Widening::of(context, table, false).is_some())
    }

    /// The error for a row that two source rows would change.
    async fn changed_twice(&self, id: RowId) -> Result<Error> {
        let base = &self.subject.scanned;
        let schema = self.subject.base.definition.schema();
        let mut columns: Vec<usize> =
            self.keys.iter().flat_map(|keys| self.subject.columns_in(keys)).collect();
        if columns.is_empty() {
            columns.extend(0..schema.fields().len());
        }
        let reader =
            SegmentReader::open(&base.table, &base.definition.columns, &base.segments[id.segment()]).await?;
        let mut key = "this key".to_owned();
        if let Some(stripe) = reader.stripes().iter().find(|stripe| stripe.rows.contains(&id.position())) {
            let arrays = reader
                .read(stripe, &columns, Some(&UInt32Array::from(vec![id.position() - stripe.rows.start])))
                .await?;
            key = describe_row(
                &RecordBatch::try_new(Arc::new(schema.project(&columns)?), arrays)?,
                &Vec::from_iter(0..columns.len()),
                0,
            );
        }
        Ok(invalid!(
            "two source rows would change the row of {} with {key}; keep one source row for each key",
            base.table
        ))
    }
}
