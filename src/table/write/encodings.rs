//! Chooses how Parquet stores each column of a segment.
//!
//! Text gets [sorted dictionaries](super::coded) unless it is too wide, or they do not pay. The rest is left to
//! the `parquet` crate, with or without a dictionary by how often a sample of the values repeat.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

use super::buffer::Position;
use super::gather::gather;
use crate::error::Result;

const SAMPLE_ROWS: usize = 2048;

/// With no more repeats than this in the sample, most values of a row group differ. A dictionary would
/// only take time and space, so numbers are stored as differences, and texts as they are.
const FEW_REPEATS: usize = SAMPLE_ROWS / 100;

/// With this many, a dictionary may grow to twice the usual size. A query can read a column by its
/// codes only if the writer never gave the dictionary up.
const MANY_REPEATS: usize = SAMPLE_ROWS / 10;
const LARGE_DICTIONARY_BYTES: usize = 2 << 20;

/// A reader must decode a whole dictionary to get at one text, and one that is short of memory does so again for
/// each stripe of a row group. So these limit the text in a chunk, and the rows of its group in memory.
const MAX_SORTED_CHUNK_BYTES: usize = 16 << 20;
const MAX_SORTED_GROUP_BYTES: usize = 48 << 20;

/// `groups` has a column's arrays for each row group. All the columns of one take about `group_bytes`.
pub fn wants_sorted_dictionaries(groups: &[Vec<ArrayRef>], group_bytes: usize) -> bool {
    let text_bytes = |array: &ArrayRef| {
        let offsets = array.as_string_opt::<i32>()?.offsets();
        Some((offsets.last()? - offsets.first()?) as usize)
    };
    let is_narrow_text = |arrays: &Vec<ArrayRef>| {
        arrays
            .iter()
            .map(text_bytes)
            .sum::<Option<usize>>()
            .is_some_and(|bytes| bytes <= MAX_SORTED_CHUNK_BYTES)
    };
    group_bytes <= MAX_SORTED_GROUP_BYTES && groups.iter().all(is_narrow_text)
}

/// What all columns have in common.
pub fn file_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_coerce_types(true)
}

/// For the `parquet` crate to write one column by. `arrays` are one row group of it.
pub fn column_properties(field: &Field, is_time: bool, arrays: &[ArrayRef]) -> Result<WriterProperties> {
    let no_dictionary = |encoding| file_properties().set_dictionary_enabled(false).set_encoding(encoding);
    let encoding = match field.data_type() {
        _ if is_time => return Ok(no_dictionary(Encoding::DELTA_BINARY_PACKED).build()),
        DataType::Int32 | DataType::Int64 | DataType::Timestamp(..) => Encoding::DELTA_BINARY_PACKED,
        DataType::Utf8 => Encoding::PLAIN,
        _ => return Ok(file_properties().build()),
    };
    let properties = match sample_of(arrays).map(|sample| repeats_in(arrays, &sample)).transpose()? {
        Some(..=FEW_REPEATS) => no_dictionary(encoding),
        Some(MANY_REPEATS..) => file_properties().set_dictionary_page_size_limit(LARGE_DICTIONARY_BYTES),
        _ => file_properties(),
    };
    Ok(properties.build())
}

/// Some rows of `arrays`, or `None` if there are too few to matter. Each row's place in its stretch
/// varies, since values often come in cycles.
fn sample_of(arrays: &[ArrayRef]) -> Option<Vec<Position>> {
    let rows: usize = arrays.iter().map(Array::len).sum();
    let stretch = Some(rows / SAMPLE_ROWS).filter(|stretch| *stretch >= 8)?;
    let mut array = 0;
    let mut first_row = 0;
    let pick = |at: usize| {
        let row = at * stretch + crc32fast::hash(&at.to_le_bytes()) as usize % stretch;
        while row >= first_row + arrays[array].len() {
            first_row += arrays[array].len();
            array += 1;
        }
        (array, row - first_row)
    };
    Some((0..SAMPLE_ROWS).map(pick).collect())
}

fn repeats_in(arrays: &[ArrayRef], sample: &[Position]) -> Result<usize> {
    let mut hashes = vec![0; sample.len()];
    create_hashes([&gather(arrays, sample)?], &RandomState::default(), &mut hashes)?;
    hashes.sort_unstable();
    hashes.dedup();
    Ok(sample.len() - hashes.len())
}
