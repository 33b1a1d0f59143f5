//! Durations as a person reads them, such as `2 days 05:10:00`. The spelling is PostgreSQL's and DuckDB's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Field, Fields};

use crate::error::Result;
use crate::sql::interval_texts;

/// The batch with text in place of each duration and interval, also inside lists and structs.
pub fn with_readable_durations(batch: &RecordBatch) -> Result<RecordBatch> {
    if batch.num_columns() == 0 {
        return Ok(batch.clone());
    }
    let rows: ArrayRef = Arc::new(StructArray::from(batch.clone()));
    Ok(readable(&rows)?.as_struct().into())
}

fn readable(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(match array.data_type() {
        DataType::Duration(_) | DataType::Interval(_) => Arc::new(interval_texts(array)?),
        DataType::List(_) => {
            let (element, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            let values = readable(&values)?;
            Arc::new(ListArray::try_new(Arc::new(retyped(&element, &values)), offsets, values, nulls)?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(readable).collect::<Result<Vec<_>>>()?;
            let fields: Fields =
                fields.iter().zip(&columns).map(|(field, values)| retyped(field, values)).collect();
            Arc::new(StructArray::try_new_with_length(fields, columns, array.nulls().cloned(), array.len())?)
        }
        _ => array.clone(),
    })
}

fn retyped(field: &Field, values: &ArrayRef) -> Field {
    Field::new(field.name(), values.data_type().clone(), true)
}
