//! A slice of a batch, and a column of string views, keeps all of its source alive.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use datafusion::common::utils::memory::get_record_batch_memory_size;

use crate::error::Result;

/// A copy that keeps only its own rows alive.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let rows = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
    let copy = |array: &ArrayRef| match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(views), _) => Ok(Arc::new(views.gc()) as ArrayRef),
        (_, Some(views)) => Ok(Arc::new(views.gc()) as ArrayRef),
        _ => arrow::compute::take(array, &rows, None),
    };
    let columns = batch.columns().iter().map(copy).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

/// Whether a batch keeps much more alive than its own rows.
pub fn is_inflated(batch: &RecordBatch) -> bool {
    const NEGLIGIBLE: usize = 64 << 10;
    const VIEW_BYTES: usize = 16;
    let own_bytes = |array: &ArrayRef| match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(views), _) => views.len() * VIEW_BYTES + views.total_buffer_bytes_used(),
        (_, Some(views)) => views.len() * VIEW_BYTES + views.total_buffer_bytes_used(),
        // A slice of a list counts all the elements of its source, so a list's own size is not known.
        _ if array.data_type().is_nested() => 0,
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    };
    let own: usize = batch.columns().iter().map(own_bytes).sum();
    get_record_batch_memory_size(batch) > own + own / 2 + NEGLIGIBLE
}
