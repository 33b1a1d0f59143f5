//! Chooses how Parquet stores each column of a segment, by how often a sample of its values repeat.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;

use super::buffer::Position;
use super::gather::gather;
use crate::error::Result;
use crate::table::read::STRIPE_ROWS;

const SAMPLE_ROWS: usize = 2048;

/// With no more repeats than this in the sample, most values of a row group differ. A dictionary would
/// only take time and space, so numbers are stored as differences, and texts as they are.
const FEW_REPEATS: usize = SAMPLE_ROWS / 100;

/// With this many, a dictionary may grow to twice the usual size. A query can read a column by its
/// codes only if the writer never gave the dictionary up.
const MANY_REPEATS: usize = SAMPLE_ROWS / 10;
const LARGE_DICTIONARY_BYTES: usize = 2 << 20;

pub fn writer_properties(
    schema: &Schema,
    time_column: Option<&str>,
    batches: &[RecordBatch],
    rows: &[Position],
) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_coerce_types(true);
    let sample = sample_of(rows);
    for (column, field) in schema.fields().iter().enumerate() {
        let path = ColumnPath::new(vec![field.name().clone()]);
        let is_time = time_column == Some(field.name());
        let encoding = match field.data_type() {
            DataType::Int32 | DataType::Int64 | DataType::Timestamp(..) => Encoding::DELTA_BINARY_PACKED,
            _ if is_time => Encoding::DELTA_BINARY_PACKED,
            DataType::Utf8 => Encoding::PLAIN,
            _ => continue,
        };
        let repeats = match &sample {
            _ if is_time => 0,
            Some(sample) => repeats_in(batches, column, sample)?,
            None => continue,
        };
        if repeats <= FEW_REPEATS {
            properties = properties
                .set_column_dictionary_enabled(path.clone(), false)
                .set_column_encoding(path, encoding);
        } else if repeats >= MANY_REPEATS {
            properties = properties.set_column_dictionary_page_size_limit(path, LARGE_DICTIONARY_BYTES);
        }
    }
    Ok(properties.build())
}

/// Rows of the first row group, or `None` for a segment too small to matter. Each row's place in
/// its stretch varies, since values often come in cycles.
fn sample_of(rows: &[Position]) -> Option<Vec<Position>> {
    let rows = &rows[..rows.len().min(STRIPE_ROWS)];
    let pick =
        |(at, rows): (usize, &[Position])| rows[crc32fast::hash(&at.to_le_bytes()) as usize % rows.len()];
    let stretches = || rows.chunks_exact(rows.len() / SAMPLE_ROWS).enumerate();
    (rows.len() >= 8 * SAMPLE_ROWS).then(|| stretches().map(pick).collect())
}

fn repeats_in(batches: &[RecordBatch], column: usize, sample: &[Position]) -> Result<usize> {
    let mut hashes = vec![0; sample.len()];
    create_hashes([&gather(batches, column, sample)?], &RandomState::default(), &mut hashes)?;
    hashes.sort_unstable();
    hashes.dedup();
    Ok(sample.len() - hashes.len())
}
