//! Runs a [`Plan`]'s query, and stages what it says.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringViewArray, StructArray, UInt32Array,
    new_null_array,
};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{DataType, Field, Schema, UInt64Type};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::evolve::{edit_at, merge_field, wider};
use super::plan::{Effect, Plan, Rule};
use crate::engine::Context;
use crate::engine::sink::{Checks, describe_row};
use crate::engine::statements::Counts;
use crate::error::{Error, Result, invalid};
use crate::table::schema::{column_position, find_field, same_name};
use crate::table::{
    Change, Chunker, Definition, RowId, RowSet, SegmentReader, SegmentWriter, feed, fit, remove_rows,
};

/// A row change, staged and ready to commit.
pub struct Applied {
    pub change: Change,
    pub counts: Counts,
    /// Rows that were only copied, because their segment was rewritten.
    pub copied: u64,
}

/// A row change that is being written.
pub struct Staging<'a> {
    plan: &'a Plan<'a>,
    definition: Arc<Definition>,
    checks: Checks,
    writer: SegmentWriter,
    feed: Option<Feed>,
    counts: Counts,
    removed: RowSet,
    updated: RowSet,
}

impl<'a> Staging<'a> {
    /// `rows` are the columns of the plan's query.
    pub fn new(context: &Context, plan: &'a Plan<'a>, rows: &Schema) -> Result<Self> {
        let (base, definition) = (&plan.subject.base, plan.definition(rows)?);
        Ok(Self {
            plan,
            checks: Checks::new(context, &definition)?,
            writer: SegmentWriter::new(&base.table, &definition, Chunker::continuing(base), &context.job)?,
            feed: definition
                .is_on(feed::PROPERTY)
                .then(|| Feed::new(base, &definition, context))
                .transpose()?,
            definition,
            counts: Counts::default(),
            removed: RowSet::default(),
            updated: RowSet::default(),
        })
    }

    /// Takes the result of one run of the plan's query.
    pub async fn push_all(&mut self, mut rows: SendableRecordBatchStream) -> Result<()> {
        let Self { plan, definition, checks, writer, feed, counts, removed, updated } = self;
        let old_columns = plan.old_columns();
        while let Some(batch) = rows.try_next().await? {
            let mut first_value = Plan::FIRST_VALUE;
            for (number, rule) in (0..).zip(&plan.rules) {
                let values = first_value..first_value + rule.assignments.len();
                first_value = values.end;
                let mut mine =
                    filter_record_batch(&batch, &eq(batch.column(1), &Int64Array::new_scalar(number))?)?;
                if rule.effect != Effect::Insert {
                    // A row may be deleted twice, which counts once; nothing else may happen twice.
                    let mut is_first = Vec::new();
                    for id in mine.column(0).as_primitive::<UInt64Type>().values().iter().map(|id| RowId(*id))
                    {
                        is_first.push(removed.insert(id));
                        if is_first.last() == Some(&false)
                            && (rule.effect == Effect::Update || updated.contains(id))
                        {
                            return Err(plan.changed_twice(id).await?);
                        }
                        if rule.effect == Effect::Update {
                            updated.insert(id);
                        }
                    }
                    mine = filter_record_batch(&mine, &is_first.into())?;
                }
                if mine.num_rows() == 0 {
                    continue;
                }
                let known = if rule.effect == Effect::Insert { &[] } else { &old_columns[..] };
                let old = old_rows(&mine, known, definition)?;
                let new = (rule.effect != Effect::Delete)
                    .then(|| rule.new_rows(&old, &mine.columns()[values]))
                    .transpose()?;
                if let Some(new) = &new {
                    checks.enforce(new)?;
                    writer.push(new).await?;
                }
                let (count, images) = match rule.effect {
                    Effect::Insert => (&mut counts.inserted, [None, Some("insert")]),
                    Effect::Update => {
                        (&mut counts.updated, [Some("update_preimage"), Some("update_postimage")])
                    }
                    Effect::Delete => (&mut counts.deleted, [Some("delete"), None]),
                };
                *count += mine.num_rows() as u64;
                if let Some(feed) = feed {
                    for (change_type, rows) in
                        images.into_iter().zip([Some(old), new]).filter_map(|(name, rows)| name.zip(rows))
                    {
                        feed.push(change_type, &rows).await?;
                    }
                }
            }
        }
        Ok(())
    }

    pub async fn finish(self, context: &Context, mut change: Change) -> Result<Applied> {
        let Self { plan, definition, mut writer, feed, counts, removed, .. } = self;
        let (base, job) = (&plan.subject.base, &context.job);
        let copied = remove_rows(base, &definition, &removed, &mut writer, &mut change, job).await?;
        change.new_files = writer.finish().await?;
        if let Some(feed) = feed {
            change.feed_files = feed.writer.finish().await?;
        }
        if !change.is_empty() && definition != base.definition {
            change.definition = Some(definition);
        }
        Ok(Applied { change, counts, copied })
    }
}

impl Plan<'_> {
    /// The table's definition, with the columns and fields that the assignments bring if it evolves.
    fn definition(&self, rows: &Schema) -> Result<Arc<Definition>> {
        let own = &self.subject.base.definition;
        let mut fields = own.fields.clone();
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
        if fields == own.fields { Ok(own.clone()) } else { own.with_fields(fields).map(Arc::new) }
    }

    async fn changed_twice(&self, id: RowId) -> Result<Error> {
        let (base, schema) = (&self.subject.base, self.subject.base.definition.schema());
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

/// The rows as they were, from the last columns of the query. Columns that were not read are NULL.
fn old_rows(batch: &RecordBatch, columns: &[usize], definition: &Definition) -> Result<RecordBatch> {
    let first = batch.num_columns() - columns.len();
    let arrays = definition.schema().fields().iter().enumerate().map(|(column, field)| {
        match columns.binary_search(&column) {
            Ok(at) => fit::exactly(batch.column(first + at), field.data_type(), field.name()),
            Err(_) => Ok(new_null_array(field.data_type(), batch.num_rows())),
        }
    });
    Ok(RecordBatch::try_new(definition.schema().clone(), arrays.collect::<Result<_>>()?)?)
}

impl Rule {
    fn new_rows(&self, old: &RecordBatch, values: &[ArrayRef]) -> Result<RecordBatch> {
        let mut row: ArrayRef = Arc::new(StructArray::from(old.clone()));
        for (assignment, value) in self.assignments.iter().zip(values) {
            row = assign(&row, &assignment.path, value, &assignment.path.join("."), self.keeps_fields)?;
        }
        Ok(row.as_struct().into())
    }
}

/// `old` with `value` put at `path` inside it.
fn assign(
    old: &ArrayRef,
    path: &[String],
    value: &ArrayRef,
    label: &str,
    keeps_fields: bool,
) -> Result<ArrayRef> {
    let DataType::Struct(fields) = old.data_type() else {
        return fit::exactly(value, old.data_type(), label);
    };
    let mut children =
        (0..fields.len()).map(|at| fit::child_of(old.as_struct(), at)).collect::<Result<Vec<_>>>()?;
    let mut set = |name: &str, rest: &[String], value: &ArrayRef| {
        let Some(at) = find_field(fields, name) else { return Ok(()) };
        assign(&children[at], rest, value, label, keeps_fields).map(|child| children[at] = child)
    };
    let nulls = match (path.split_first(), value.as_struct_opt()) {
        (Some((name, rest)), _) => {
            set(name, rest, value)?;
            // A NULL struct stays NULL, unless a field of it gets a value.
            old.nulls().zip(value.logical_nulls()).map(|(own, given)| (own.inner() | given.inner()).into())
        }
        (None, Some(given))
            if keeps_fields
                && given.fields().iter().all(|field| find_field(fields, field.name()).is_some()) =>
        {
            given
                .fields()
                .iter()
                .enumerate()
                .try_for_each(|(at, field)| set(field.name(), &[], &fit::child_of(given, at)?))?;
            given.nulls().cloned()
        }
        (None, _) => return fit::exactly(value, old.data_type(), label),
    };
    Ok(Arc::new(StructArray::try_new(fields.clone(), children, nulls)?))
}

/// Writes the change data feed.
struct Feed {
    definition: Arc<Definition>,
    writer: SegmentWriter,
}

impl Feed {
    fn new(base: &crate::table::Snapshot, table: &Definition, context: &Context) -> Result<Self> {
        let definition = Arc::new(feed::extended(table, 1, 1)?);
        let writer = SegmentWriter::new(&base.table, &definition, Chunker::default(), &context.job)?
            .inside(feed::FOLDER);
        Ok(Self { definition, writer })
    }

    async fn push(&mut self, change_type: &str, rows: &RecordBatch) -> Result<()> {
        let types =
            Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(change_type, rows.num_rows())));
        self.writer
            .push(&RecordBatch::try_new(
                self.definition.schema().clone(),
                [rows.columns(), &[types]].concat(),
            )?)
            .await
    }
}
