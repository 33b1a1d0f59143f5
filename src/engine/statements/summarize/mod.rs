//! `SUMMARIZE`: each column's type, range, distinct count, NULLs and spread, in one pass and bounded memory.

mod spread;

use ahash::AHashSet;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, sum};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use futures::TryStreamExt;
use sqlparser::ast::Query;

use self::spread::Spread;
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::error::Result;
use crate::render::Values;
use crate::table::schema::sql_type;

/// The most hashes kept of one column, and so the greatest distinct count that is exact. Its
/// quartiles are exact up to as many values.
const MAX_HASHES: usize = 100_000;

pub async fn run(context: &Context, query: Box<Query>) -> Result<Output> {
    let mut rows = context.query(query).await?;
    let fields = rows.schema().fields().clone();
    let room = (context.job.budget.write_buffer / 16 / fields.len().max(1)).clamp(1000, MAX_HASHES);
    let mut columns = fields.iter().map(|field| Column::new(field, room)).collect::<Result<Vec<_>>>()?;
    let mut count = 0;
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows();
        let add = move |batch: RecordBatch| {
            columns
                .iter_mut()
                .zip(batch.columns())
                .try_for_each(|(column, array)| column.add(array))
                .map(|()| columns)
        };
        columns = tokio::task::spawn_blocking(move || add(batch)).await??;
    }
    columns.iter_mut().for_each(|column| column.spread.finish());
    let ranges = columns.iter_mut().map(Column::range).collect::<Result<Vec<_>>>()?;
    let columns: Vec<_> = columns.iter().zip(ranges).collect();
    let share = |column: &Column| (column.nulls as f64 / count as f64 * 10_000.0).round() / 100.0;
    Listing::of(&columns)
        .text("column_name", |(column, _)| column.field.name())
        .text("column_type", |(column, _)| sql_type(column.field.data_type()))
        .maybe_text("min", |(_, [min, _])| min.as_ref())
        .float("avg", |(column, _)| Some(column.sum? / (count - column.nulls) as f64))
        .maybe_text("max", |(_, [_, max])| max.as_ref())
        .number("approx_unique", |(column, _)| {
            (column.hashes.len() << column.halvings).min(count - column.nulls) as i64
        })
        .float("null_percentage", |(column, _)| (count > 0).then(|| share(column)))
        .float("std", |(column, _)| column.spread.deviation())
        .float("q25", |(column, _)| column.spread.quantile(0.25))
        .float("q50", |(column, _)| column.spread.quantile(0.5))
        .float("q75", |(column, _)| column.spread.quantile(0.75))
        .output()
}

struct Column {
    field: FieldRef,
    /// The least and the greatest value; none for a nested type.
    ends: Vec<Box<dyn Accumulator>>,
    sum: Option<f64>,
    spread: Spread,
    nulls: usize,
    /// The values' hashes that start with `halvings` zeros: an even sample of the distinct values.
    hashes: AHashSet<u64>,
    halvings: u32,
    room: usize,
}

impl Column {
    fn new(field: &FieldRef, room: usize) -> Result<Self> {
        let ends: Vec<Box<dyn Accumulator>> = match field.data_type() {
            other if other.is_nested() || other.is_null() => Vec::new(),
            plain => {
                vec![Box::new(MinAccumulator::try_new(plain)?), Box::new(MaxAccumulator::try_new(plain)?)]
            }
        };
        Ok(Self {
            field: field.clone(),
            ends,
            sum: None,
            spread: Spread::new(room),
            nulls: 0,
            hashes: AHashSet::new(),
            halvings: 0,
            room,
        })
    }

    fn add(&mut self, array: &ArrayRef) -> Result<()> {
        self.nulls += array.logical_null_count();
        self.ends.iter_mut().try_for_each(|end| end.update_batch(std::slice::from_ref(array)))?;
        if array.data_type().is_numeric() {
            let numbers = cast(array, &DataType::Float64)?;
            let numbers = numbers.as_primitive::<Float64Type>();
            if let Some(more) = sum(numbers) {
                *self.sum.get_or_insert(0.0) += more;
            }
            numbers.iter().flatten().for_each(|number| self.spread.add(number));
        }
        let mut hashes = vec![0; array.len()];
        let nulls = array.logical_nulls();
        create_hashes([array], &QualityRandomState::with_seed(0), &mut hashes)?;
        let present = hashes
            .into_iter()
            .enumerate()
            .filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        self.hashes
            .extend(present.map(|(_, hash)| hash).filter(|hash| hash.leading_zeros() >= self.halvings));
        while self.hashes.len() > self.room {
            self.halvings += 1;
            self.hashes.retain(|hash| hash.leading_zeros() >= self.halvings);
        }
        Ok(())
    }

    fn range(&mut self) -> Result<[Option<String>; 2]> {
        let mut range = [None, None];
        for (text, end) in range.iter_mut().zip(&mut self.ends) {
            if let Some(value) = Some(end.evaluate()?).filter(|value| !ScalarValue::is_null(value)) {
                Values::new(&value.to_array()?)?.write_text(0, text.insert(String::new()))?;
            }
        }
        Ok(range)
    }
}
