//! Builds the index of one data file, a column at a time.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use super::bitmap::encode_rows;
use super::format::{Block, Contents, DataFile, Directory, Postings, Section, Values};
use super::inversion::{Inversion, text_at};
use crate::error::Result;

/// A block ends at this many values or rows, which bounds what one lookup must decode.
const BLOCK_VALUES: usize = 2048;
const BLOCK_ROWS: usize = 32_768;

/// Values longer than this on average, that seldom repeat, are free text. Its dictionary would be a
/// second copy of the column, and nobody filters it by equality.
const FREE_TEXT_BYTES: usize = 48;
const FREE_TEXT_SAMPLE: usize = 4096;

pub fn can_index(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::Utf8View | DataType::Boolean)
}

/// Whether a column, given as its consecutive parts, is free text.
pub fn is_free_text(parts: &[ArrayRef]) -> bool {
    let rows: usize = parts.iter().map(Array::len).sum();
    let every = (rows / FREE_TEXT_SAMPLE).max(1);
    let mut sample: Vec<&str> = Vec::new();
    let mut first = 0;
    for part in parts {
        sample.extend((first..part.len()).step_by(every).filter_map(|row| text_at(part, row)));
        first = (first + every - part.len() % every) % every;
    }
    let distinct: ahash::AHashSet<&str> = sample.iter().copied().collect();
    let bytes: usize = distinct.iter().map(|value| value.len()).sum();
    distinct.len() * 4 > sample.len() && bytes > distinct.len() * FREE_TEXT_BYTES
}

/// The index of one column, not yet placed in a file. Columns can be built side by side.
#[derive(Debug)]
pub struct BuiltColumn {
    nulls: Vec<u8>,
    /// Each block's first value, values and postings.
    blocks: Vec<(String, Vec<u8>, Vec<u8>)>,
    /// The greatest value.
    last: Option<String>,
}

impl BuiltColumn {
    /// Indexes a column that [`can_index`] accepts, given as its consecutive parts.
    pub fn new(parts: &[ArrayRef]) -> Result<Self> {
        let column = Inversion::of(parts);
        let entries = column.entries();
        let mut blocks = Vec::new();
        let mut rest = entries.as_slice();
        while !rest.is_empty() {
            let block;
            (block, rest) = rest.split_at(block_length(rest));
            let values = Section::pack(&Values::encode(block))?;
            blocks.push((block[0].0.to_owned(), values, Section::pack(&Postings::encode(block)?)?));
        }
        let last = entries.last().map(|(value, _)| (*value).to_owned());
        Ok(Self { nulls: Section::pack(&encode_rows(&column.nulls)?)?, blocks, last })
    }

    /// The least value and the greatest, unless all are NULL.
    pub fn extremes(&self) -> Option<[&str; 2]> {
        Some([&self.blocks.first()?.0, self.last.as_ref()?])
    }
}

/// The index file of `file`, which has `rows` rows.
pub fn assemble(file: DataFile, rows: u32, built: Vec<(String, BuiltColumn)>) -> Result<Vec<u8>> {
    let (mut columns, mut body) = (BTreeMap::new(), Vec::new());
    for (name, column) in built {
        // The dictionary goes first and in one piece, because a LIKE reads all of it.
        let values: Vec<Section> =
            column.blocks.iter().map(|block| Section::append(&block.1, &mut body)).collect();
        let blocks = (column.blocks.into_iter().zip(values))
            .map(|((first, _, postings), values)| Block {
                first,
                values,
                postings: Section::append(&postings, &mut body),
            })
            .collect();
        let contents = Contents { nulls: Section::append(&column.nulls, &mut body), blocks };
        columns.insert(name, Section::append(&Section::pack(&serde_json::to_vec(&contents)?)?, &mut body));
    }
    Directory { file, rows, columns }.write(&body)
}

/// How many of the leading entries make one block.
fn block_length(entries: &[(&str, &[u32])]) -> usize {
    let mut rows = 0;
    let fitting = entries.iter().take(BLOCK_VALUES).take_while(|entry| {
        rows += entry.1.len();
        rows <= BLOCK_ROWS
    });
    fitting.count().max(1)
}
