//! The bytes of an index file. Integers are little-endian `u32`s.
//!
//! ```text
//! "LKIX" | format version | directory length | directory CRC-32 | directory | sections
//!
//! directory  JSON: the data file described, and the contents section of each column
//! section    zstd; whatever points to it holds its offset, length and CRC-32
//! contents   JSON: the NULL bitmap's section, and each block's first value and two sections
//! values     count | each value's length | each value's row count | the values' bytes
//! postings   for each value: its rows, if there are few; else a length and a roaring bitmap
//! ```

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{StringViewArray, StringViewBuilder};
use arrow::buffer::BooleanBuffer;
use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use zstd::bulk::Compressor;

use super::bitmap::{corrupt, decode_rows, encode_rows};
use super::rows::Rows;
use crate::cpu::prefetch_text;
use crate::error::{Result, damaged};

const MAGIC: &[u8; 4] = b"LKIX";
const VERSION: u32 = 1;
pub const HEADER_BYTES: usize = 16;

/// Up to this many rows are stored as a plain list, which is smaller than a bitmap's header.
const FEW_ROWS: usize = 8;

/// The data file that an index describes. An index of any other file is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: String,
    pub size: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Directory {
    pub file: DataFile,
    pub rows: u32,
    pub columns: BTreeMap<String, Section>,
}

/// Offset from the end of the directory, length, and CRC-32.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Section(u64, u32, u32);

#[derive(Debug, Serialize, Deserialize)]
pub struct Contents {
    pub nulls: Section,
    pub blocks: Vec<Block>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Block {
    pub first: String,
    pub values: Section,
    pub postings: Section,
}

impl Section {
    /// What packs payloads. It is slow to set up, so one serves many.
    pub fn packer() -> Result<Compressor<'static>> {
        Ok(Compressor::new(1)?)
    }

    /// Adds a packed payload to the sections written so far.
    pub fn append(packed: &[u8], body: &mut Vec<u8>) -> Self {
        let section = Self(body.len() as u64, packed.len() as u32, crc32fast::hash(packed));
        body.extend(packed);
        section
    }

    pub fn offset(self) -> u64 {
        self.0
    }

    pub fn range(self, body_start: u64) -> Range<u64> {
        let start = body_start.saturating_add(self.0);
        start..start.saturating_add(self.1.into())
    }

    pub fn unpack(self, packed: &[u8]) -> Result<Bytes> {
        if crc32fast::hash(packed) != self.2 {
            return Err(corrupt());
        }
        Ok(zstd::decode_all(packed).map_err(|_| corrupt())?.into())
    }
}

impl Directory {
    /// The whole index file.
    pub fn write(&self, body: &[u8]) -> Result<Vec<u8>> {
        let directory = serde_json::to_vec(self)?;
        let mut file = MAGIC.to_vec();
        for word in [VERSION, directory.len() as u32, crc32fast::hash(&directory)] {
            file.put_u32_le(word);
        }
        Ok([&file, &directory, body].concat())
    }

    /// Where the directory ends and the sections start, from the first bytes of the file.
    pub fn end(mut head: &[u8]) -> Result<usize> {
        head = head.strip_prefix(MAGIC).ok_or_else(corrupt)?;
        match word(&mut head)? {
            VERSION => Ok(HEADER_BYTES + word(&mut head)? as usize),
            other => Err(damaged!(
                "it has format {other}, and this release reads format {VERSION}; upgrade lakesh"
            )),
        }
    }

    pub fn read(head: &[u8]) -> Result<Self> {
        let json = head.get(HEADER_BYTES..Self::end(head)?).ok_or_else(corrupt)?;
        if crc32fast::hash(json) != word(&mut &head[HEADER_BYTES - 4..])? {
            return Err(corrupt());
        }
        serde_json::from_slice(json).map_err(|_| corrupt())
    }
}

/// The index of the data file `original`, made into that of its copy at `path`. `None` if it is not sound.
pub fn for_copy(index: &[u8], original: &DataFile, path: &str) -> Option<Vec<u8>> {
    let mut directory = Directory::read(index).ok().filter(|directory| directory.file == *original)?;
    directory.file.path = path.to_owned();
    directory.write(index.get(Directory::end(index).ok()?..)?).ok()
}

fn word(bytes: &mut &[u8]) -> Result<u32> {
    bytes.try_get_u32_le().map_err(|_| corrupt())
}

fn words(bytes: &mut &[u8], count: usize) -> Result<Vec<u32>> {
    let taken = bytes.split_off(..count.saturating_mul(4)).ok_or_else(corrupt)?;
    Ok(taken.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect())
}

/// One block of a dictionary.
#[derive(Debug)]
pub struct Values {
    pub sorted: StringViewArray,
    pub row_counts: Vec<u32>,
}

impl Values {
    pub fn encode(entries: &[(&str, &[u32])]) -> Vec<u8> {
        let mut payload = Vec::new();
        payload.put_u32_le(entries.len() as u32);
        entries.iter().for_each(|(value, _)| prefetch_text(value.as_bytes()));
        entries.iter().for_each(|(value, _)| payload.put_u32_le(value.len() as u32));
        entries.iter().for_each(|(_, rows)| payload.put_u32_le(rows.len() as u32));
        entries.iter().for_each(|(value, _)| payload.put_slice(value.as_bytes()));
        payload
    }

    pub fn decode(mut payload: &[u8]) -> Result<Self> {
        let count = word(&mut payload)? as usize;
        let lengths = words(&mut payload, count)?;
        let row_counts = words(&mut payload, count)?;
        let mut text = str::from_utf8(payload).map_err(|_| corrupt())?;
        let mut sorted = StringViewBuilder::with_capacity(count).with_fixed_block_size(text.len() as u32 + 1);
        for length in lengths {
            let (value, rest) = text.split_at_checked(length as usize).ok_or_else(corrupt)?;
            sorted.append_value(value);
            text = rest;
        }
        Ok(Self { sorted: sorted.finish(), row_counts })
    }
}

#[derive(Debug)]
enum Posting {
    Listed(Range<usize>),
    Bits(BooleanBuffer),
}

/// The rows of each value in one block.
#[derive(Debug)]
pub struct Postings {
    by_value: Vec<Posting>,
    listed: Vec<u32>,
}

impl Postings {
    /// Each value's rows must be ascending.
    pub fn encode(entries: &[(&str, &[u32])]) -> Vec<u8> {
        let mut payload = Vec::new();
        for (_, rows) in entries {
            if rows.len() <= FEW_ROWS {
                rows.iter().for_each(|row| payload.put_u32_le(*row));
            } else {
                let bitmap = encode_rows(rows);
                payload.put_u32_le(bitmap.len() as u32);
                payload.put_slice(&bitmap);
            }
        }
        payload
    }

    /// The file has `total` rows.
    pub fn decode(mut payload: &[u8], values: &Values, total: usize) -> Result<Self> {
        let mut by_value = Vec::with_capacity(values.row_counts.len());
        let mut listed = Vec::new();
        for &count in &values.row_counts {
            let start = listed.len();
            if count as usize <= FEW_ROWS {
                for _ in 0..count {
                    listed.push(word(&mut payload)?);
                }
            } else {
                let length = word(&mut payload)? as usize;
                match decode_rows(payload.split_off(..length).ok_or_else(corrupt)?, total)? {
                    Rows::Listed(rows) => listed.extend(rows),
                    Rows::Bits(bits) => {
                        by_value.push(Posting::Bits(bits));
                        continue;
                    }
                }
            }
            by_value.push(Posting::Listed(start..listed.len()));
        }
        if listed.iter().any(|row| *row as usize >= total) {
            return Err(corrupt());
        }
        Ok(Self { by_value, listed })
    }

    pub fn memory_size(&self) -> usize {
        let bits =
            |posting: &Posting| if let Posting::Bits(bits) = posting { bits.inner().capacity() } else { 0 };
        let each = self.by_value.iter().map(|posting| size_of::<Posting>() + bits(posting));
        each.sum::<usize>() + self.listed.capacity() * size_of::<u32>()
    }

    /// Adds the rows of the block's `value`th value to a union in the making.
    pub fn gather<'a>(&'a self, value: usize, lists: &mut Vec<&'a [u32]>, bits: &mut Vec<&'a BooleanBuffer>) {
        match &self.by_value[value] {
            Posting::Listed(range) => lists.push(&self.listed[range.clone()]),
            Posting::Bits(own) => bits.push(own),
        }
    }
}

/// Whether a whole index file describes `file`, covers `columns`, and passes every checksum.
pub fn is_sound(bytes: &[u8], file: &DataFile, columns: &[&str]) -> bool {
    let check = || {
        let (directory, start) = (Directory::read(bytes).ok()?, Directory::end(bytes).ok()? as u64);
        let packed = |section: &Section| {
            let range = section.range(start);
            bytes
                .get(range.start as usize..range.end as usize)
                .filter(|packed| crc32fast::hash(packed) == section.2)
        };
        for section in directory.columns.values() {
            let contents: Contents = serde_json::from_slice(&section.unpack(packed(section)?).ok()?).ok()?;
            let mut parts = contents
                .blocks
                .iter()
                .flat_map(|block| [&block.values, &block.postings])
                .chain([&contents.nulls]);
            parts.try_for_each(|part| packed(part).map(drop))?;
        }
        Some(directory.file == *file && columns.iter().all(|name| directory.columns.contains_key(*name)))
    };
    check().unwrap_or(false)
}
