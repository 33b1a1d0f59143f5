//! Builds the index of one data file, a column at a time.

use std::collections::BTreeMap;

use ahash::AHashMap;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use roaring::RoaringBitmap;

use super::format::{Block, Contents, DataFile, Directory, Postings, Section, Values};
use crate::error::Result;

/// A block ends at this many values or rows, which bounds what one lookup must decode.
const BLOCK_VALUES: usize = 2048;
const BLOCK_ROWS: usize = 32_768;

/// Values longer than this on average, that seldom repeat, are free text. Its dictionary would be a
/// second copy of the column, and nobody filters it by equality.
const FREE_TEXT_BYTES: usize = 48;
const FREE_TEXT_SAMPLE: usize = 4096;

const NULL_CODE: u32 = u32::MAX;

pub fn can_index(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::Utf8View | DataType::Boolean)
}

/// Whether a column, given as its consecutive parts, is free text.
pub fn is_free_text(parts: &[ArrayRef]) -> bool {
    let rows: usize = parts.iter().map(Array::len).sum();
    let every = (rows / FREE_TEXT_SAMPLE).max(1);
    let sample: Vec<&str> = parts.iter().flat_map(texts).step_by(every).flatten().collect();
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
    /// Indexes a column that [`can_index`] accepts, given as its consecutive parts.
    pub fn new(parts: &[ArrayRef]) -> Result<Self> {
        let column = Dictionary::of(parts);
        let (rows, starts) = column.rows_by_code();
        let mut entries: Vec<(&str, &[u32])> = (column.values.iter().zip(starts.windows(2)))
            .map(|(value, bounds)| (*value, &rows[bounds[0]..bounds[1]]))
            .collect();
        // Most comparisons end at the first eight bytes, without following the pointer.
        entries.sort_by_cached_key(|(value, _)| (prefix(value), *value));

        let mut blocks = Vec::new();
        let mut rest = entries.as_slice();
        while !rest.is_empty() {
            let block;
            (block, rest) = rest.split_at(block_length(rest));
            let values = Section::pack(&Values::encode(block))?;
            blocks.push((block[0].0.to_owned(), values, Section::pack(&Postings::encode(block)?)?));
        }
        let mut nulls = Vec::new();
        column.nulls().serialize_into(&mut nulls)?;
        Ok(Self { nulls: Section::pack(&nulls)?, blocks })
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

/// The first eight bytes, as a number that sorts as they do.
fn prefix(value: &str) -> u64 {
    let mut bytes = [0; 8];
    bytes.iter_mut().zip(value.bytes()).for_each(|(slot, byte)| *slot = byte);
    u64::from_be_bytes(bytes)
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

/// A column's values as text; booleans are `false` and `true`.
fn texts(array: &ArrayRef) -> Box<dyn Iterator<Item = Option<&str>> + '_> {
    match array.data_type() {
        DataType::Utf8 => Box::new(array.as_string::<i32>().iter()),
        DataType::Utf8View => Box::new(array.as_string_view().iter()),
        DataType::Boolean => Box::new(
            array.as_boolean().iter().map(|value| value.map(|value| if value { "true" } else { "false" })),
        ),
        _ => Box::new(std::iter::empty()),
    }
}

/// A column as its distinct values, in order of appearance, and a code for each row.
struct Dictionary<'a> {
    values: Vec<&'a str>,
    codes: Vec<u32>,
}

impl<'a> Dictionary<'a> {
    fn of(parts: &'a [ArrayRef]) -> Self {
        let mut known: AHashMap<&str, u32> = AHashMap::new();
        let (mut values, mut codes) = (Vec::new(), Vec::with_capacity(parts.iter().map(Array::len).sum()));
        for value in parts.iter().flat_map(texts) {
            codes.push(value.map_or(NULL_CODE, |value| {
                *known.entry(value).or_insert_with(|| {
                    values.push(value);
                    values.len() as u32 - 1
                })
            }));
        }
        Self { values, codes }
    }

    /// A counting sort: the rows ordered by code, and where each code's run starts.
    fn rows_by_code(&self) -> (Vec<u32>, Vec<usize>) {
        let present = || (0u32..).zip(&self.codes).filter(|(_, code)| **code != NULL_CODE);
        let mut starts = vec![0; self.values.len() + 1];
        present().for_each(|(_, code)| starts[*code as usize + 1] += 1);
        for code in 0..self.values.len() {
            starts[code + 1] += starts[code];
        }
        let (mut next, mut rows) = (starts.clone(), vec![0; starts[self.values.len()]]);
        for (row, code) in present() {
            rows[next[*code as usize]] = row;
            next[*code as usize] += 1;
        }
        (rows, starts)
    }

    fn nulls(&self) -> RoaringBitmap {
        let rows = (0u32..).zip(&self.codes).filter(|(_, code)| **code == NULL_CODE);
        RoaringBitmap::from_sorted_iter(rows.map(|(row, _)| row)).unwrap_or_default()
    }
}
