//! Builds the small results that describe things: one row for each item, one closure for each column.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};

use super::output::Output;
use crate::error::{Error, Result};
use crate::table::{Committed, RowCounts, Version};
use crate::time::{Instant, timestamp_type};

pub struct Listing<'a, T> {
    items: &'a [T],
    columns: Vec<(String, ArrayRef, bool)>,
}

impl Listing<'static, ()> {
    /// A result of one row.
    pub fn row() -> Self {
        Self::of(&[()])
    }

    pub fn count(self, name: &'static str, count: u64) -> Self {
        self.number(name, |()| count as i64)
    }
}

impl<'a, T> Listing<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    fn column(mut self, name: &str, array: ArrayRef) -> Self {
        self.columns.push((name.to_owned(), array, true));
        self
    }

    /// Adds the columns of another result, which has a row for each item.
    pub fn columns_of(self, other: &RecordBatch) -> Self {
        let columns = other.schema_ref().fields().iter().zip(other.columns());
        columns.fold(self, |listing, (field, array)| listing.column(field.name(), array.clone()))
    }

    pub fn text<S: ToString>(self, name: &'static str, value: impl Fn(&'a T) -> S) -> Self {
        self.maybe_text(name, |item| Some(value(item)))
    }

    pub fn maybe_text<S: ToString>(self, name: &'static str, value: impl Fn(&'a T) -> Option<S>) -> Self {
        let array =
            StringArray::from_iter(self.items.iter().map(|item| value(item).map(|text| text.to_string())));
        self.column(name, Arc::new(array))
    }

    pub fn number<N: Into<Option<i64>>>(self, name: &'static str, value: impl Fn(&'a T) -> N) -> Self {
        let array = Int64Array::from_iter(self.items.iter().map(|item| value(item).into()));
        self.column(name, Arc::new(array))
    }

    pub fn float(self, name: &'static str, value: impl Fn(&'a T) -> Option<f64>) -> Self {
        let array = Float64Array::from_iter(self.items.iter().map(value));
        self.column(name, Arc::new(array))
    }

    pub fn flag(self, name: &'static str, value: impl Fn(&'a T) -> bool) -> Self {
        let array = BooleanArray::from(self.items.iter().map(value).collect::<Vec<_>>());
        self.column(name, Arc::new(array))
    }

    /// The ends of all time are NULL.
    pub fn time<I: Into<Option<Instant>>>(self, name: &'static str, value: impl Fn(&'a T) -> I) -> Self {
        let micros = |item| value(item).into().filter(|time| time.to_utc().is_some()).map(Instant::micros);
        let array = TimestampMicrosecondArray::from_iter(self.items.iter().map(micros))
            .with_data_type(timestamp_type());
        self.column(name, Arc::new(array))
    }

    pub fn batch(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }

    pub fn output(self) -> Result<Output> {
        self.batch().map(Into::into)
    }
}

/// The one row that every write of rows answers.
pub fn written(version: Version, rows: RowCounts) -> Result<Output> {
    Listing::row()
        .count("version", version.0)
        .count("num_affected_rows", rows.inserted + rows.updated + rows.deleted)
        .count("num_inserted_rows", rows.inserted)
        .count("num_updated_rows", rows.updated)
        .count("num_deleted_rows", rows.deleted)
        .output()
}

impl TryFrom<Committed> for Output {
    type Error = Error;

    fn try_from(committed: Committed) -> Result<Self> {
        written(committed.version, committed.change.rows)
    }
}
