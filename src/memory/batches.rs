//! A slice of a batch, and a column of string views, keeps all of its source alive.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, ByteView, MAX_INLINE_VIEW_LEN, RecordBatch, RecordBatchOptions,
    StringArray, StringViewArray, UInt32Array, make_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use datafusion::common::utils::memory::get_record_batch_memory_size;

use crate::error::Result;

const VIEW_BYTES: usize = 16;

/// A copy that keeps only its own rows alive.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let rows = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
    let copy = |array: &ArrayRef| with_own_texts(arrow::compute::take(array, &rows, None)?);
    let columns = batch.columns().iter().map(copy).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &options)?)
}

/// Copies the texts that an array's views point to, also inside lists, structs and maps.
pub fn with_own_texts(array: ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Utf8View => Ok(Arc::new(array.as_string_view().gc())),
        DataType::BinaryView => Ok(Arc::new(array.as_binary_view().gc())),
        nested if nested.is_nested() => {
            let data = array.into_data();
            let copy = |child: &ArrayData| Ok(with_own_texts(make_array(child.clone()))?.into_data());
            let children = data.child_data().iter().map(copy).collect::<Result<_>>()?;
            Ok(make_array(data.into_builder().child_data(children).build()?))
        }
        _ => Ok(array),
    }
}

/// The same texts, one after the other. It is twice as quick as Arrow's `cast`, which calls `memcpy` for each.
pub fn without_views(views: &StringViewArray) -> Result<StringArray> {
    let total: usize = views.lengths().map(|length| length as usize).sum();
    i32::try_from(total).map_err(|_| ArrowError::OffsetOverflowError(total))?;
    let mut bytes: Vec<u8> = Vec::with_capacity(total + VIEW_BYTES);
    let mut offsets = vec![0; views.len() + 1];
    for (view, end) in views.views().iter().zip(&mut offsets[1..]) {
        let ByteView { length, buffer_index, offset, .. } = (*view).into();
        let (start, length) = (bytes.len(), length as usize);
        if length <= MAX_INLINE_VIEW_LEN as usize {
            bytes.extend_from_slice(&(view >> u32::BITS).to_le_bytes());
            bytes.truncate(start + length);
        } else {
            bytes
                .extend_from_slice(&views.data_buffers()[buffer_index as usize][offset as usize..][..length]);
        }
        *end = bytes.len() as i32;
    }
    // SAFETY: the offsets ascend from 0 to the end of `bytes`, and between each two lies the text of one view.
    Ok(unsafe {
        StringArray::new_unchecked(
            OffsetBuffer::new_unchecked(offsets.into()),
            bytes.into(),
            views.nulls().cloned(),
        )
    })
}

/// Makes a batch [compact] if it keeps much more alive than its own rows.
pub fn compact_if_inflated(batch: RecordBatch) -> Result<RecordBatch> {
    const NEGLIGIBLE: usize = 64 << 10;
    let own: usize = batch.columns().iter().map(own_bytes).sum();
    let is_inflated = get_record_batch_memory_size(&batch) > own + own / 2 + NEGLIGIBLE;
    if is_inflated { compact(&batch) } else { Ok(batch) }
}

/// What a copy of an array's own values would take. For a nested one that is not known, and counts as nothing.
pub fn own_bytes(array: &ArrayRef) -> usize {
    match (array.as_string_view_opt(), array.as_binary_view_opt()) {
        (Some(views), _) => views.len() * VIEW_BYTES + views.total_buffer_bytes_used(),
        (_, Some(views)) => views.len() * VIEW_BYTES + views.total_buffer_bytes_used(),
        // A slice of a list counts all the elements of its source.
        _ if array.data_type().is_nested() => 0,
        _ => array.to_data().get_slice_memory_size().unwrap_or(0),
    }
}

/// A batch in slices of at most `max_rows` rows.
pub fn slices(batch: RecordBatch, max_rows: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(max_rows).map(move |start| batch.slice(start, max_rows.min(rows - start)))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ListBuilder, StringViewBuilder, StructArray};

    use super::*;

    #[test]
    fn a_compact_slice_keeps_only_its_own_nested_texts() {
        let mut lists = ListBuilder::new(StringViewBuilder::new());
        (0..1000).for_each(|row| lists.append_value([Some(format!("{row:1000}")), None]));
        let lists: ArrayRef = Arc::new(lists.finish());
        let structs: ArrayRef = Arc::new(StructArray::try_from(vec![("texts", lists.clone())]).unwrap());
        let slice =
            RecordBatch::try_from_iter([("lists", lists), ("structs", structs)]).unwrap().slice(500, 2);

        let copy = compact(&slice).unwrap();
        assert_eq!(copy, slice);
        assert!(copy.get_array_memory_size() < 10_000);
    }

    #[test]
    fn texts_of_every_length_are_the_same_without_their_views() {
        let texts = || {
            (0..40).map(|length| (length % 7 != 3).then(|| "é".repeat(length / 4) + &"x".repeat(length % 4)))
        };
        let plain = without_views(&StringViewArray::from_iter(texts()).slice(1, 38)).unwrap();
        plain.to_data().validate_full().unwrap();
        assert_eq!(plain, StringArray::from_iter(texts()).slice(1, 38));
    }
}
