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
}

impl BuiltColumn {
    pub fn new(column: &Inversion<'_>) -> Result<Self> {
        let mut packer = Section::packer()?;
        let mut blocks = Vec::new();
        let mut entries = column.entries().peekable();
        while let Some(first) = entries.next() {
            let mut block = vec![first];
            let mut rows = first.1.len();
            while block.len() < BLOCK_VALUES
                && let Some(entry) = entries.next_if(|(_, more)| rows + more.len() <= BLOCK_ROWS)
            {
                rows += entry.1.len();
                block.push(entry);
            }
            let values = packer.compress(&Values::encode(&block))?;
            blocks.push((first.0.to_owned(), values, packer.compress(&Postings::encode(&block))?));
        }
        Ok(Self { nulls: packer.compress(&encode_rows(&column.null_rows()))?, blocks })
    }
}

/// The index file of `file`, which has `rows` rows.
pub fn assemble(file: DataFile, rows: u32, built: Vec<(String, BuiltColumn)>) -> Result<Vec<u8>> {
    let (mut columns, mut body) = (BTreeMap::new(), Vec::new());
    let mut packer = Section::packer()?;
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
        columns.insert(name, Section::append(&packer.compress(&serde_json::to_vec(&contents)?)?, &mut body));
    }
    Directory { file, rows, columns }.write(&body)
}
