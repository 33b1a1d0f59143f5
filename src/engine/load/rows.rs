//! Decides each row's fate, in Doris's order: convert and check NOT NULL, apply `WHERE`, and then
//! check what only a stored row must satisfy. Every row is loaded, filtered or unselected.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{cast, concat, filter_record_batch};
use arrow::datatypes::{DataType, Schema, SchemaRef, TimeUnit};

use super::columns::{Derived, Stage};
use super::options::LoadOptions;
use crate::engine::Context;
use crate::engine::sink::Checks;
use crate::error::{Context as _, Error, Result, invalid};
use crate::ingest::{RawRows, Reject};
use crate::scan::Predicate;
use crate::table::schema::find_field;
use crate::table::{Definition, fit};

/// How many of a load's rejected rows are kept.
pub const MAX_REJECTS: usize = 1000;

#[derive(Debug, Default)]
pub struct Tally {
    pub loaded: u64,
    pub filtered: u64,
    pub unselected: u64,
    /// Values in loaded rows that did not fit and are NULL, and why the first did not.
    pub nulled: u64,
    pub first_nulled: Option<Reject>,
    /// The first of the filtered rows.
    pub rejects: Vec<Reject>,
    pub earlier: Earlier,
}

/// The rows of a stream's earlier batches, which count towards its ratio.
#[derive(Clone, Copy, Debug, Default)]
pub struct Earlier {
    pub loaded: u64,
    pub filtered: u64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.loaded += other.loaded;
        self.filtered += other.filtered;
        self.unselected += other.unselected;
        self.nulled += other.nulled;
        self.first_nulled = self.first_nulled.take().or(other.first_nulled);
        self.rejects.extend(other.rejects.into_iter().take(MAX_REJECTS - self.rejects.len()));
    }

    pub fn total(&self) -> u64 {
        self.loaded + self.filtered + self.unselected
    }
}

/// The loaded rows of one block.
pub struct Sifted {
    /// With the table's columns.
    pub rows: RecordBatch,
    /// Which of them pass the option `delete`.
    pub deletes: BooleanArray,
    pub tally: Tally,
}

#[derive(Clone)]
enum Fate {
    Loaded,
    Unselected,
    Filtered(Error),
}

struct Fates(Vec<Fate>);

impl Fates {
    /// The first verdict on a row stands.
    fn filter(&mut self, faults: impl IntoIterator<Item = (usize, Error)>) {
        for (row, reason) in faults {
            if matches!(self.0[row], Fate::Loaded) {
                self.0[row] = Fate::Filtered(reason);
            }
        }
    }
}

pub struct Sieve {
    stage: Stage,
    definition: Arc<Definition>,
    /// For each of the table's columns, its position in the stage.
    sources: Vec<Option<usize>>,
    /// The stage, then the table's columns that it lacks: what conditions see.
    visible: SchemaRef,
    condition: Option<Predicate>,
    delete: Option<Predicate>,
    checks: Option<Checks>,
    is_strict: bool,
    zone: Option<String>,
}

impl Sieve {
    pub fn new(
        context: &Context,
        stage: Stage,
        definition: &Arc<Definition>,
        options: &LoadOptions,
    ) -> Result<Self> {
        let columns = definition.schema().fields();
        let mut sources: Vec<_> =
            columns.iter().map(|field| find_field(stage.schema.fields(), field.name())).collect();
        let unfilled =
            columns.iter().zip(&sources).filter(|(_, source)| source.is_none()).map(|(field, _)| field);
        let visible =
            Arc::new(Schema::new(stage.schema.fields().iter().chain(unfilled).cloned().collect::<Vec<_>>()));
        // A record has a time even if its value gives none.
        if let Some(time) =
            definition.columns.time.filter(|_| options.envelope.is_some() && !options.leaves_other_columns())
        {
            sources[time] = find_field(visible.fields(), columns[time].name());
        }
        let compile = |expr: &Option<sqlparser::ast::Expr>, what: &str| {
            expr.clone().map(|expr| context.predicate(expr, &visible).context(|| what)).transpose()
        };
        Ok(Self {
            condition: compile(&options.condition, "WHERE")?,
            delete: compile(&options.delete, "the option delete")?,
            checks: (!options.leaves_other_columns())
                .then(|| Checks::new(context, definition))
                .transpose()?,
            stage,
            definition: definition.clone(),
            sources,
            visible,
            is_strict: options.is_strict,
            zone: options.zone.clone(),
        })
    }

    /// Whether the load gives values for one of the table's columns.
    pub fn fills(&self, column: usize) -> bool {
        self.sources[column].is_some()
    }

    pub fn sift(&self, raw: &RawRows<'_>) -> Result<Sifted> {
        let (count, mut fates, mut misfits) = (raw.len(), Fates(vec![Fate::Loaded; raw.len()]), Vec::new());
        let names: Vec<String> = self.stage.inputs.iter().map(|field| field.name().clone()).collect();
        let keyless = raw.has_any(&names).into_iter().enumerate().filter(|(_, has_any)| !has_any);
        fates.filter(keyless.map(|(row, _)| (row, invalid!("the row has none of the table's columns"))));

        let mut arrays = Vec::new();
        for field in &self.stage.inputs {
            let (array, more) = raw.column(field)?;
            misfits.extend(more);
            arrays.push(array);
        }
        for derived in &self.stage.derived {
            let (array, more) = self.derive(derived, &self.batch(&arrays, count)?)?;
            misfits.extend(more);
            arrays.push(array);
        }
        if self.is_strict {
            fates.filter(misfits.drain(..));
        }
        arrays.extend(
            self.visible.fields()[arrays.len()..]
                .iter()
                .map(|field| new_null_array(field.data_type(), count)),
        );
        if let Some((envelopes, at)) =
            raw.envelopes().zip(self.definition.columns.time.and_then(|time| self.sources[time]))
        {
            arrays[at] = envelopes.timed(&arrays[at])?;
        }
        let (visible, rows) = (self.batch(&arrays, count)?, self.table_rows(&arrays, count)?);

        let is_checked = |column: &usize| self.checks.is_some() || self.fills(*column);
        let mut too_long = Vec::new();
        for column in (0..rows.num_columns()).filter(is_checked) {
            let (nulls, others): (Vec<_>, Vec<_>) =
                fit::violations(rows.column(column), &self.definition.fields[column])?
                    .partition(|(row, _)| rows.column(column).is_null(*row));
            fates.filter(nulls);
            too_long.extend(others);
        }
        if let Some(condition) = &self.condition {
            for (fate, passes) in fates.0.iter_mut().zip(&condition.on(&visible)?) {
                if matches!(fate, Fate::Loaded) && passes != Some(true) {
                    *fate = Fate::Unselected;
                }
            }
        }
        fates.filter(too_long);
        if let Some(time) = self.definition.columns.time.filter(is_checked) {
            let timeless = (0..count).filter(|row| rows.column(time).is_null(*row));
            fates.filter(timeless.map(|row| {
                (
                    row,
                    invalid!(
                        "the time column {} is NULL, so the row has no chunk",
                        self.definition.fields[time].name
                    ),
                )
            }));
        }
        if let Some(checks) = &self.checks {
            fates.filter(checks.violations(&rows)?);
        }

        let keeps: BooleanArray =
            fates.0.iter().map(|fate| matches!(fate, Fate::Loaded)).collect::<Vec<_>>().into();
        let rows = filter_record_batch(&rows, &keeps)?;
        let deletes = match &self.delete {
            Some(delete) => delete.on(&filter_record_batch(&visible, &keeps)?)?,
            None => BooleanArray::new_null(rows.num_rows()),
        };
        misfits.retain(|(row, _)| keeps.value(*row));
        Ok(Sifted { tally: tally(raw, &fates, &misfits), rows, deletes })
    }

    /// The first columns of what conditions see.
    fn batch(&self, arrays: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let schema = Arc::new(Schema::new(self.visible.fields()[..arrays.len()].to_vec()));
        Ok(RecordBatch::try_new_with_options(
            schema,
            arrays.to_vec(),
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }

    fn table_rows(&self, arrays: &[ArrayRef], rows: usize) -> Result<RecordBatch> {
        let schema = self.definition.schema();
        let columns = schema.fields().iter().zip(&self.sources).map(|(field, source)| match source {
            Some(at) if arrays[*at].data_type() == field.data_type() => Ok(arrays[*at].clone()),
            Some(at) => fit::exactly(&arrays[*at], field.data_type(), field.name()),
            None => Ok(new_null_array(field.data_type(), rows)),
        });
        Ok(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    /// A derived column, and the rows for which it failed or did not fit.
    fn derive(&self, derived: &Derived, stage: &RecordBatch) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        let evaluate = |batch: &RecordBatch| {
            derived.expr.evaluate(batch).and_then(|value| value.into_array(batch.num_rows()))
        };
        let mut failures = Vec::new();
        let mut values = match evaluate(stage) {
            Ok(values) => values,
            // One bad value must cost only its own row.
            Err(_) => {
                let null = new_null_array(&derived.expr.data_type(stage.schema_ref())?, 1);
                let one = |row| {
                    evaluate(&stage.slice(row, 1))
                        .map_err(|cause| {
                            failures.push((row, Error::from(cause).context(derived.field.name())))
                        })
                        .unwrap_or(null.clone())
                };
                let parts: Vec<ArrayRef> = (0..stage.num_rows()).map(one).chain([null.slice(0, 0)]).collect();
                concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
            }
        };
        if let (Some(zone), DataType::Timestamp(_, Some(_)), true) =
            (&self.zone, derived.field.data_type(), values.data_type().is_string())
        {
            let (zoned, strict) = (
                DataType::Timestamp(TimeUnit::Microsecond, Some(zone.as_str().into())),
                fit::with_reasons(&values, &derived.field)?.1,
            );
            values = cast(&values, &zoned)?;
            failures.extend(strict);
        }
        let (array, misfits) = if *values.data_type() == DataType::Null {
            (new_null_array(derived.field.data_type(), values.len()), Vec::new())
        } else {
            fit::with_reasons(&values, &derived.field)?
        };
        failures.extend(misfits);
        Ok((array, failures))
    }
}

fn tally(raw: &RawRows<'_>, fates: &Fates, nulled: &[(usize, Error)]) -> Tally {
    let mut tally =
        Tally { filtered: raw.unread().len() as u64, nulled: nulled.len() as u64, ..Tally::default() };
    tally.first_nulled =
        nulled.iter().min_by_key(|(row, _)| *row).map(|(row, reason)| raw.reject(*row, reason));
    for (row, fate) in fates.0.iter().enumerate() {
        match fate {
            Fate::Loaded => tally.loaded += 1,
            Fate::Unselected => tally.unselected += 1,
            Fate::Filtered(reason) => {
                tally.filtered += 1;
                tally.rejects.extend((tally.rejects.len() < MAX_REJECTS).then(|| raw.reject(row, reason)));
            }
        }
    }
    tally.rejects.extend(raw.unread().iter().take(MAX_REJECTS).cloned());
    tally.rejects.sort_by(|a, b| (&a.source, a.line).cmp(&(&b.source, b.line)));
    tally
}
