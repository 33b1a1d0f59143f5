//! Cuts a Parquet file into stripes, by what its footer says of its rows and their sizes.
//!
//! A root is a top-level column of the file, by its index. A nested one has a chunk for each of its leaves.

use std::ops::Range;

use arrow::array::UInt32Array;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderBuilder, RowSelection};
use parquet::basic::Type as PhysicalType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use roaring::RoaringBitmap;

use crate::error::{Result, damaged};

/// The rows in a row group that lakesh writes, and the most that it decodes at once.
pub const STRIPE_ROWS: usize = 131_072;

/// A row group is cut by size into no more stripes than this, so that a damaged footer cannot ask for billions.
const MAX_STRIPES_BY_SIZE: usize = 1024;

/// A run of rows within one row group: the unit of reading, and of sharing work between cores.
#[derive(Clone, Debug)]
pub struct Stripe {
    /// Positions in the file.
    pub rows: Range<u32>,
    pub(super) group: usize,
    /// The positions of its row group.
    group_rows: Range<u32>,
}

impl Stripe {
    /// A file's stripes, in order. Each decodes to about `stripe_bytes` or fewer.
    pub(super) fn all_of(footer: &ParquetMetaData, stripe_bytes: usize) -> Result<Vec<Self>> {
        let mut stripes = Vec::new();
        let mut group_start = 0u32;
        for (group, metadata) in footer.row_groups().iter().enumerate() {
            let end = u32::try_from(metadata.num_rows()).ok().and_then(|rows| group_start.checked_add(rows));
            let end = end.ok_or_else(|| damaged!("it has more than 4,294,967,295 rows"))?;
            let group_rows = group_start..end;
            let bytes = decoded_bytes(metadata.columns().iter());
            let count = bytes.div_ceil(stripe_bytes).clamp(1, MAX_STRIPES_BY_SIZE);
            let step = group_rows.len().div_ceil(count).clamp(1, STRIPE_ROWS);
            stripes.extend(group_rows.clone().step_by(step).map(|start| Self {
                rows: start..end.min(start.saturating_add(step as u32)),
                group,
                group_rows: group_rows.clone(),
            }));
            group_start = end;
        }
        Ok(stripes)
    }

    pub(super) fn is_whole_group(&self) -> bool {
        self.rows == self.group_rows
    }

    /// The offsets within the stripe of the positions in `rows`, or `None` if that is all of them.
    pub fn offsets(&self, rows: &RoaringBitmap) -> Option<UInt32Array> {
        let count = rows.range_cardinality(self.rows.clone()) as usize;
        (count < self.rows.len()).then(|| {
            let mut offsets = Vec::with_capacity(count);
            rows.range(self.rows.clone()).for_each(|row| offsets.push(row - self.rows.start));
            offsets.into()
        })
    }

    /// Sets up a reader to give one batch: the columns at `roots`, for the rows at `offsets` or else for all.
    pub(super) fn select<T>(
        &self,
        builder: ArrowReaderBuilder<T>,
        roots: &[usize],
        offsets: Option<&UInt32Array>,
    ) -> ArrowReaderBuilder<T> {
        let count = offsets.map_or(self.rows.len(), UInt32Array::len);
        let columns = ProjectionMask::roots(builder.parquet_schema(), roots.iter().copied());
        let builder =
            builder.with_row_groups(vec![self.group]).with_projection(columns).with_batch_size(count);
        let total = self.group_rows.len();
        if count == total {
            return builder;
        }
        let first = (self.rows.start - self.group_rows.start) as usize;
        builder.with_row_selection(match offsets {
            None => RowSelection::from_consecutive_ranges(std::iter::once(first..first + count), total),
            Some(offsets) => {
                let rows = offsets.values().iter().map(|offset| first + *offset as usize);
                RowSelection::from_consecutive_ranges(rows.map(|row| row..row + 1), total)
            }
        })
    }
}

/// A row group's chunks of the file's columns at `roots`, which ascend.
pub(super) fn chunks_of<'a>(
    group: &'a RowGroupMetaData,
    roots: &'a [usize],
) -> impl Iterator<Item = &'a ColumnChunkMetaData> {
    let is_wanted =
        |leaf: &usize| roots.binary_search(&group.schema_descr().get_column_root_idx(*leaf)).is_ok();
    (0..group.num_columns()).filter(is_wanted).map(|leaf| group.column(leaf))
}

/// Where a chunk is in its file. `None` if the footer gives a negative number, on which the crate's own
/// `byte_range` panics.
pub(super) fn byte_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
}

/// About how many bytes some chunks take as arrays.
pub(super) fn decoded_bytes<'a>(chunks: impl Iterator<Item = &'a ColumnChunkMetaData>) -> usize {
    const NUMBER_BYTES: i64 = 8;
    const VIEW_BYTES: i64 = 16;
    let bytes = |chunk: &ColumnChunkMetaData| match chunk.column_type() {
        PhysicalType::BYTE_ARRAY => {
            chunk.num_values().saturating_mul(VIEW_BYTES).saturating_add(text_bytes(chunk))
        }
        _ => chunk.num_values().saturating_mul(NUMBER_BYTES).max(chunk.uncompressed_size()),
    };
    chunks.map(|chunk| bytes(chunk).max(0) as usize).fold(0, usize::saturating_add)
}

/// The length of all the texts in a chunk. Not every writer gives it.
fn text_bytes(chunk: &ColumnChunkMetaData) -> i64 {
    // A dictionary holds each text once, however often it occurs.
    let by_dictionary = || {
        let stored = chunk.data_page_offset().checked_sub(chunk.dictionary_page_offset()?)?;
        let codes = chunk.compressed_size().checked_sub(stored)?;
        let distinct = i64::try_from(chunk.statistics()?.distinct_count_opt()?).ok()?;
        // The pages of codes hardly compress.
        let average = chunk.uncompressed_size().checked_sub(codes)?.checked_div(distinct)?;
        average.checked_mul(chunk.num_values())
    };
    chunk.unencoded_byte_array_data_bytes().or_else(by_dictionary).unwrap_or(chunk.uncompressed_size())
}
