//! Reads a few scattered rows of a column straight from its Parquet pages.
//!
//! The `parquet` crate steps through each gap between two rows, and decodes and checks a whole dictionary.
//! Here each row's code is found by its position, and only its own text is checked. This knows
//! the chunks that most files have: of codes, or of booleans. All others are left to the crate, and so are
//! damaged ones, for it to say what is wrong.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, StringViewBuilder, make_array};
use arrow::buffer::{BooleanBuffer, MutableBuffer, NullBuffer};
use arrow::datatypes::DataType;
use bytes::{Buf, Bytes};
use parquet::basic::{Encoding, Type as PhysicalType};
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::coded::is_all_coded;
use crate::table::hybrid;

/// Whether [`pick`] is likely to know a chunk.
pub fn is_known(chunk: &ColumnChunkMetaData, data_type: &DataType) -> bool {
    let is_flat = chunk.column_descr().max_rep_level() == 0 && chunk.column_descr().max_def_level() <= 1;
    let is_stored_as_it_is = match chunk.column_type() {
        PhysicalType::BOOLEAN => return is_flat && *data_type == DataType::Boolean,
        PhysicalType::BYTE_ARRAY => *data_type == DataType::Utf8View,
        PhysicalType::INT32 | PhysicalType::FLOAT => data_type.primitive_width() == Some(4),
        PhysicalType::INT64 | PhysicalType::DOUBLE => data_type.primitive_width() == Some(8),
        _ => false,
    };
    is_flat && is_stored_as_it_is && is_all_coded(chunk)
}

/// The rows at `offsets`, which ascend, of a chunk that [`is_known`]. `bytes` are all of it.
pub fn pick(
    chunk: &ColumnChunkMetaData,
    bytes: Bytes,
    data_type: &DataType,
    mut offsets: &[u32],
) -> Option<ArrayRef> {
    let rows = usize::try_from(chunk.num_values()).ok()?;
    let alone =
        chunk.clone().into_builder().set_dictionary_page_offset(None).set_data_page_offset(0).build().ok()?;
    let mut pages = SerializedPageReader::new(Arc::new(bytes), &alone, rows, None).ok()?;
    let mut picked = Picked {
        is_nullable: chunk.column_descr().max_def_level() == 1,
        is_boolean: *data_type == DataType::Boolean,
        present: Vec::with_capacity(offsets.len()),
        codes: Vec::with_capacity(offsets.len()),
    };
    let mut dictionary = None;
    let mut start = 0;
    while !offsets.is_empty() {
        // Pages of codes are quick to decompress, and peeking at one panics if its header is damaged.
        let page = pages.get_next_page().ok()??;
        if page.is_dictionary_page() {
            dictionary = Some(page);
            continue;
        }
        let end = Some(start + page.num_values() as usize).filter(|end| *end <= rows)?;
        let in_page = offsets.split_off(..offsets.partition_point(|offset| (*offset as usize) < end))?;
        if !in_page.is_empty() {
            picked.add(&page, in_page.iter().map(|offset| *offset as usize - start))?;
        }
        start = end;
    }
    match (data_type, dictionary) {
        (DataType::Boolean, _) => Some(picked.booleans()),
        (DataType::Utf8View, Some(page)) => picked.texts(page.buffer(), page.num_values()),
        (_, Some(page)) => picked.numbers(page.buffer(), data_type),
        (_, None) => None,
    }
}

/// The rows that have been picked so far.
struct Picked {
    is_nullable: bool,
    is_boolean: bool,
    /// For each row, whether it is not NULL.
    present: Vec<bool>,
    /// Those of the rows that are not NULL. A boolean is its own code.
    codes: Vec<u32>,
}

impl Picked {
    /// Adds the rows at some offsets in a page.
    fn add(&mut self, page: &Page, offsets: impl Iterator<Item = usize>) -> Option<()> {
        let mut payload = &page.buffer()[..];
        let levels = take_levels(page, self.is_nullable, &mut payload)?;
        // NULLs take no place among a page's values.
        let mut positions = Vec::new();
        if self.is_nullable {
            let levels = hybrid::decode_bits(levels, page.num_values() as usize)?;
            let ranks = Ranks::of(&levels);
            for position in offsets.map(|offset| ranks.of_set(offset)) {
                self.present.push(position.is_some());
                positions.extend(position);
            }
        } else {
            positions.extend(offsets);
            self.present.extend(positions.iter().map(|_| true));
        }
        match (page.encoding(), self.is_boolean) {
            _ if positions.is_empty() => Some(()),
            (Encoding::PLAIN, true) => positions.into_iter().try_for_each(|position| {
                self.codes.push(u32::from(payload.get(position / 8)? >> (position % 8) & 1));
                Some(())
            }),
            (Encoding::RLE, true) => hybrid::pick(take_sized(&mut payload)?, 1, &positions, &mut self.codes),
            (Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY, false) => {
                let (width, codes) = payload.split_first()?;
                hybrid::pick(codes, usize::from(*width), &positions, &mut self.codes)
            }
            _ => None,
        }
    }

    /// The code of each row, or `None` for NULL.
    fn rows(&self) -> impl Iterator<Item = Option<usize>> {
        let mut codes = self.codes.iter().map(|code| *code as usize);
        self.present.iter().map(move |is_present| is_present.then(|| codes.next()).flatten())
    }

    fn booleans(&self) -> ArrayRef {
        Arc::new(self.rows().map(|code| code.map(|code| code == 1)).collect::<BooleanArray>())
    }

    /// `dictionary` has `count` texts, each after its length.
    fn texts(&self, dictionary: &Bytes, count: u32) -> Option<ArrayRef> {
        let needed = self.codes.iter().max().map_or(0, |code| code.saturating_add(1)).min(count) as usize;
        let mut places = Vec::with_capacity(needed.min(dictionary.len()));
        let mut rest = &dictionary[..];
        for _ in 0..needed {
            let length = take_sized(&mut rest)?.len();
            places.push(((dictionary.len() - rest.len() - length) as u32, length as u32));
        }
        let mut texts = StringViewBuilder::with_capacity(self.present.len());
        let block = texts.append_block(dictionary.clone().into());
        for code in self.rows() {
            match code {
                Some(code) => places
                    .get(code)
                    .and_then(|(start, length)| texts.try_append_view(block, *start, *length).ok())?,
                None => texts.append_null(),
            }
        }
        // A few texts must not keep a large dictionary alive.
        let texts = texts.finish();
        Some(Arc::new(if texts.total_buffer_bytes_used() < dictionary.len() { texts.gc() } else { texts }))
    }

    fn numbers(&self, dictionary: &[u8], data_type: &DataType) -> Option<ArrayRef> {
        let width = data_type.primitive_width()?;
        let mut values = MutableBuffer::with_capacity(self.present.len() * width);
        for code in self.rows() {
            match code {
                Some(code) => values.extend_from_slice(dictionary.chunks_exact(width).nth(code)?),
                None => values.extend_zeros(width),
            }
        }
        let data = ArrayData::builder(data_type.clone()).len(self.present.len()).add_buffer(values.into());
        data.nulls(Some(NullBuffer::from(&self.present[..]))).build().ok().map(make_array)
    }
}

/// Takes the definition levels off the start of a page's payload. They are 1 for a value and 0 for NULL.
fn take_levels<'a>(page: &Page, is_nullable: bool, payload: &mut &'a [u8]) -> Option<&'a [u8]> {
    match page {
        Page::DataPage { .. } if !is_nullable => Some(&[]),
        Page::DataPage { def_level_encoding: Encoding::RLE, .. } => take_sized(payload),
        Page::DataPageV2 { rep_levels_byte_len: 0, def_levels_byte_len, .. } => {
            payload.split_off(..*def_levels_byte_len as usize)
        }
        _ => None,
    }
}

/// Takes a length, and that many bytes.
fn take_sized<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u32_le().ok()?;
    bytes.split_off(..length as usize)
}

/// Some bits as words, each with how many are set before it.
struct Ranks(Vec<(u64, usize)>);

impl Ranks {
    fn of(bits: &BooleanBuffer) -> Self {
        let mut total = 0;
        let with_rank = |word: u64| {
            let before = total;
            total += word.count_ones() as usize;
            (word, before)
        };
        Self(bits.bit_chunks().iter_padded().map(with_rank).collect())
    }

    /// How many bits are set before a position, or `None` if its own is not.
    fn of_set(&self, position: usize) -> Option<usize> {
        let (word, before) = self.0[position / 64];
        let bit = 1 << (position % 64);
        (word & bit != 0).then(|| before + (word & (bit - 1)).count_ones() as usize)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float32Array, Int64Array, RecordBatch, StringViewArray, UInt32Array};
    use arrow::compute::take;
    use parquet::arrow::ArrowWriter;
    use parquet::file::metadata::ParquetMetaDataReader;
    use parquet::file::properties::{WriterProperties, WriterVersion};

    use super::*;
    use crate::table::read::stripe::byte_range;

    const ROWS: usize = 1000;

    /// A column as the `parquet` crate writes it, in several pages that are not compressed.
    fn chunk_of(array: &ArrayRef, version: WriterVersion) -> (ColumnChunkMetaData, Bytes) {
        let batch = RecordBatch::try_from_iter([("column", array.clone())]).unwrap();
        let properties = WriterProperties::builder()
            .set_writer_version(version)
            .set_write_batch_size(150)
            .set_data_page_row_count_limit(150);
        let mut file = Vec::new();
        let mut writer = ArrowWriter::try_new(&mut file, batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        let file = Bytes::from(file);
        let chunk =
            ParquetMetaDataReader::new().parse_and_finish(&file).unwrap().row_group(0).column(0).clone();
        let range = byte_range(&chunk).unwrap();
        (chunk, file.slice(range.start as usize..range.end as usize))
    }

    /// Of each type: with no NULL, with some, with whole pages of them, and with nothing else.
    fn columns() -> Vec<ArrayRef> {
        let patterns: [fn(&usize) -> bool; 4] = [|_| true, |row| row % 3 != 0, |row| *row > 400, |_| false];
        let of_pattern = |is_present: fn(&usize) -> bool| -> [ArrayRef; 4] {
            let numbers = || {
                (0..ROWS).map(|row| is_present(&row).then_some(if row < 700 { row * row % 41 } else { 5 }))
            };
            [
                Arc::new(StringViewArray::from_iter(numbers().map(|n| n.map(|n| "é".repeat(n))))),
                Arc::new(Int64Array::from_iter(numbers().map(|n| n.map(|n| -(n as i64) << 40)))),
                Arc::new(Float32Array::from_iter(numbers().map(|n| n.map(|n| n as f32 / 3.0)))),
                Arc::new(BooleanArray::from_iter(numbers().map(|n| n.map(|n| n % 2 == 1)))),
            ]
        };
        patterns.into_iter().flat_map(of_pattern).collect()
    }

    #[test]
    fn the_picked_rows_are_those_that_were_written() {
        let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
        for (array, version) in columns().iter().flat_map(|array| versions.map(|version| (array, version))) {
            let (chunk, bytes) = chunk_of(array, version);
            assert!(is_known(&chunk, array.data_type()));
            for step in [1, 7, 333] {
                let offsets = UInt32Array::from_iter_values((0..ROWS as u32).step_by(step));
                let picked = pick(&chunk, bytes.clone(), array.data_type(), offsets.values()).unwrap();
                assert_eq!(&picked, &take(array, &offsets, None).unwrap());
            }
        }
    }

    #[test]
    fn a_damaged_chunk_gives_valid_rows_or_none() {
        let offsets = Vec::from_iter((0..ROWS as u32).step_by(111));
        for array in &columns()[4..8] {
            let (chunk, bytes) = chunk_of(array, WriterVersion::PARQUET_1_0);
            assert!(pick(&chunk, bytes.slice(..bytes.len() - 1), array.data_type(), &offsets).is_none());
            for at in 0..bytes.len() {
                let mut damaged = bytes.to_vec();
                damaged[at] ^= 1 << (at % 8);
                if let Some(picked) = pick(&chunk, damaged.into(), array.data_type(), &offsets) {
                    picked.to_data().validate_full().unwrap();
                    assert_eq!(picked.len(), offsets.len());
                }
            }
        }
    }
}
