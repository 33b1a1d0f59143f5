//! `INSERT`, `INSERT OVERWRITE` and `REPLACE`.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::{Counts, commit_to, create, time_test, values};
use crate::engine::changes::with_columns_of;
use crate::engine::context::Target;
use crate::engine::sink::{Mapping, Sink, add_files, describe_row};
use crate::engine::{Context, Output};
use crate::error::{Context as _, Result, bail};
use crate::sql::{Insert, InsertMode, Matching};
use crate::table::overwrite::{self, TimeRange};
use crate::table::schema::{StructField, column_position, find_field};
use crate::table::{Change, Chunker, Definition, Layout, Lineage, Properties, Snapshot};

pub async fn run(context: &Context, insert: Insert) -> Result<Output> {
    let Insert { table, mode, matching, query, layout } = insert;
    let target = context.target(&table).await?;
    if target.base.is_none() && layout.is_none() {
        return Err(context.not_found(&table).await.note("To create it here, end the statement with a layout, such as PARTITIONED BY DAY or PARTITIONED BY ALL"));
    }
    let rows = if target.base.is_some() {
        values::rows_for(context, query).await?
    } else {
        context.query(query).await?
    };
    let source = named_as_listed(&rows.schema(), &matching)?;
    let matching = settled(context, matching, &target, &source);
    let replaces_all = matches!(mode, InsertMode::Overwrite(None));
    let shape = match &target.base {
        Some(base) => {
            let evolves =
                context.switches.auto_merge && matches!(matching, Matching::ByName | Matching::Listed(_));
            let fields = if evolves {
                with_columns_of(&base.definition.fields, &source)?
            } else {
                base.definition.fields.clone()
            };
            Shape::of_existing(base, fields, layout, replaces_all).await?
        }
        None => Shape::of_new(context, &target, create::fields_of(&source)?, layout).await?,
    };
    let mapping = mapping(&shape.written, &source, &matching)
        .context(|| format!("cannot insert into {}", target.table))?;

    let mut change = shape.change(
        context,
        &target,
        if matches!(mode, InsertMode::Append) { "Append" } else { "Overwrite" },
    );
    let (chunker, lineage) = match (&mode, &target.base) {
        (InsertMode::Append, Some(base)) => (Chunker::continuing(base), Lineage::Continue),
        (InsertMode::Append, None) => (Chunker::default(), Lineage::Continue),
        (InsertMode::Overwrite(_), _) => (Chunker::default(), Lineage::Fresh),
    };
    let range = match mode {
        InsertMode::Overwrite(Some(test)) => Some(time_test::range(context, *test, &shape.written)?),
        _ => None,
    };
    let sink = Sink::new(context, &target.table, &shape.written, chunker)?;
    let files = sink
        .write_all(rows, &mapping, |batch| range.iter().try_for_each(|range| check_inside(range, batch)))
        .await?;
    let mut counts = Counts {
        inserted: add_files(&mut change, files.into_iter().map(|file| file.with_lineage(lineage)).collect()),
        ..Counts::default()
    };
    change.may_join_creator = lineage == Lineage::Continue;
    if let (Lineage::Fresh, Some(base)) = (lineage, &target.base) {
        counts.deleted = overwrite::clear(base, range.as_ref(), &mut change, &context.job).await?;
    }
    if target.base.is_some() && change.remove.is_empty() && change.new_files.is_empty() {
        change.definition = None;
    }
    counts.answer(commit_to(context, &target, change).await?)
}

fn check_inside(range: &TimeRange, batch: &RecordBatch) -> Result<()> {
    match range.holds(batch)?.iter().position(|is_inside| is_inside != Some(true)) {
        Some(row) => bail!(
            "a row with {} lies outside the range to overwrite; filter the query, or widen the range",
            describe_row(batch, &[range.column], row)
        ),
        None => Ok(()),
    }
}

/// The definition that a write's files follow, and the one that the table has afterwards.
pub struct Shape {
    /// As in Druid, one write may use another grain than the table's own.
    pub written: Arc<Definition>,
    /// `None` if the table stays as it is.
    committed: Option<Arc<Definition>>,
}

impl Shape {
    pub async fn of_new(
        context: &Context,
        target: &Target,
        fields: Vec<StructField>,
        layout: Option<Layout>,
    ) -> Result<Self> {
        target.check_vacant().await?;
        let definition = Definition::new(
            fields,
            layout.unwrap_or_default(),
            Properties::new(),
            context.catalog().clock.now(),
        );
        let written = Arc::new(definition.context(|| format!("cannot create {}", target.table))?);
        Ok(Self { committed: Some(written.clone()), written })
    }

    /// `fields` are the table's columns, with any that the write adds. A layout becomes the table's
    /// own if the write replaces every row, or if the table has neither a layout nor a segment yet.
    pub async fn of_existing(
        base: &Snapshot,
        fields: Vec<StructField>,
        layout: Option<Layout>,
        replaces_all: bool,
    ) -> Result<Self> {
        let (own, table) = (&base.definition.layout, &base.table);
        let layout = layout.map_or(Ok(own.clone()), |layout| layout.bound_to(&fields))?;
        let has_unused = layout != *own && !base.manifest().await?.unused.is_empty();
        let is_blank = *own == Layout::default() && base.segments.is_empty() && !has_unused;
        if !is_blank && !layout.cuts_like(own) {
            bail!(
                "{table} is {own}, and cannot take a write that is {layout}; leave the layout out, or use CREATE OR REPLACE"
            );
        }
        let define = |layout: &Layout| match fields == base.definition.fields && layout == own {
            true => Ok(base.definition.clone()),
            false => base
                .definition
                .altered(fields.clone(), layout.clone(), base.definition.properties().clone())
                .map(Arc::new),
        };
        let committed = define(if replaces_all || is_blank { &layout } else { own })?;
        Ok(Self {
            written: define(&layout)?,
            committed: Some(committed).filter(|committed| *committed != base.definition),
        })
    }

    /// Also sets a property of the table, or with no value unsets it.
    pub fn with_property(
        mut self,
        base: Option<&Snapshot>,
        key: &str,
        value: Option<String>,
    ) -> Result<Self> {
        let table = self.committed.as_ref().or(base.map(|base| &base.definition)).unwrap_or(&self.written);
        let mut properties = table.properties().clone();
        if properties.remove(key) != value {
            properties.extend(value.map(|value| (key.to_owned(), value)));
            self.committed =
                Some(Arc::new(table.altered(table.fields.clone(), table.layout.clone(), properties)?));
        }
        Ok(self)
    }

    /// The start of the change that the write will commit.
    pub fn change(&self, context: &Context, target: &Target, mode: &str) -> Change {
        Change {
            definition: self.committed.clone(),
            reads: context.reads_of(&target.table),
            ..Change::new("WRITE").parameter("mode", mode)
        }
    }
}

/// The query's columns, under the names of the statement's list if it has one.
fn named_as_listed(source: &Schema, matching: &Matching) -> Result<Schema> {
    let Matching::Listed(names) = matching else { return Ok(source.clone()) };
    if names.len() != source.fields().len() {
        bail!("the statement lists {} columns, and its rows have {}", names.len(), source.fields().len());
    }
    Ok(Schema::new(
        source
            .fields()
            .iter()
            .zip(names)
            .map(|(field, name)| field.as_ref().clone().with_name(name))
            .collect::<Vec<_>>(),
    ))
}

/// Decides between name and position. A name of the table's that stands in another place shows that
/// the names were meant.
fn settled(context: &Context, matching: Matching, target: &Target, source: &Schema) -> Matching {
    let Some(base) = &target.base else { return matching };
    let places =
        || source.fields().iter().map(|field| find_field(base.definition.schema().fields(), field.name()));
    let is_misplaced = places().enumerate().any(|(at, place)| place.is_some_and(|place| place != at));
    match matching {
        Matching::ByNameIfPossible if is_misplaced || places().all(|place| place.is_some()) => {
            Matching::ByName
        }
        Matching::ByPosition if is_misplaced => {
            context.job.warn("the query has the table's columns in another order, and they were matched by position; add BY NAME to match them by name");
            matching
        }
        _ => matching,
    }
}

fn mapping(definition: &Definition, source: &Schema, matching: &Matching) -> Result<Mapping> {
    let (columns, given) = (definition.schema().fields(), source.fields());

    if matches!(matching, Matching::ByName | Matching::Listed(_)) {
        let mut sources = vec![None; columns.len()];
        for (at, field) in given.iter().enumerate() {
            let column = column_position(&definition.fields, field.name())
                .map_err(|error| error.note("To add it, SET schema.auto_merge = true"))?;
            if sources[column].replace(at).is_some() {
                bail!("the column {} is given twice", field.name());
            }
        }
        return Ok(Mapping(sources));
    }
    if given.len() != columns.len() {
        bail!(
            "it has {} columns, and the rows have {}; list the columns to fill, or add BY NAME",
            columns.len(),
            given.len()
        );
    }
    Ok(Mapping::identity(definition))
}
