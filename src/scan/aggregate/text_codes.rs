//! A text column of a table as codes, which are cached a stripe at a time.
//!
//! All the segments and versions of a table share one dictionary for the column. It only grows, so the
//! codes of a stripe stay right, and after an append only the new segment is encoded. If the dictionary
//! is evicted, its successor has another id, under which none of the old codes are found.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, DictionaryArray, UInt32Array};
use arrow::datatypes::Int32Type;

use super::dictionary::Dictionary;
use super::keys::encode_values;
use super::{Attempt, Code, NULL_CODE};
use crate::index::{ColumnIndex, Index};
use crate::scan::segment::Scan;
use crate::scan::stripe_rows::StripeRows;
use crate::storage::{Cache, CacheKey};

/// If fewer than one row in this many is wanted, a stripe is encoded only when it is read again.
const SPARSE: usize = 8;

pub struct TextColumn {
    /// Its position in the table.
    column: usize,
    pub dictionary: Arc<Dictionary>,
    /// With the dictionary's key there. `None` if nothing is to be kept.
    cache: Option<(Cache, CacheKey)>,
    /// The size of the dictionary when it was taken from the cache, which counts that much.
    cached_bytes: usize,
    is_remote: bool,
}

/// What the cache holds for one stripe, in the narrowest type that fits.
enum StripeCodes {
    ReadOnce,
    Bytes(Vec<u8>),
    Shorts(Vec<u16>),
    Words(Vec<u32>),
}

/// The codes of some values, and how many rows have each.
#[derive(Default)]
pub struct Counted {
    pub codes: Vec<Code>,
    pub row_counts: Vec<u32>,
}

/// The codes of some rows of a stripe.
pub struct RowCodes {
    codes: Arc<StripeCodes>,
    /// The positions of the rows among `codes`. `None` is all.
    offsets: Option<UInt32Array>,
}

impl TextColumn {
    pub fn open(scan: &Scan, column: usize) -> Self {
        let file = format!("{}#{}", scan.table.folder.url(), scan.columns.stored_name(column)).into();
        let key = CacheKey { file, kind: "dictionary", part: (0, 0) };
        let cache = scan.options.use_cache.then(|| (scan.table.cache.clone(), key));
        let dictionary = match &cache {
            Some((cache, key)) => {
                cache.get(key).unwrap_or_else(|| cache.insert(key.clone(), Dictionary::new(), 0))
            }
            None => Arc::new(Dictionary::new()),
        };
        let cached_bytes = dictionary.bytes();
        Self { column, dictionary, cache, cached_bytes, is_remote: scan.table.folder.is_remote() }
    }

    /// What the dictionary has grown by since then.
    pub fn added_bytes(&self) -> usize {
        self.dictionary.bytes() - self.cached_bytes
    }

    pub async fn codes(&self, rows: &mut StripeRows) -> Attempt<RowCodes> {
        let key = rows.reader.cache_key("codes", self.dictionary.id, &rows.stripe, self.column);
        let place = self.cache.as_ref().map(|(cache, _)| cache).zip(key);
        let cached = place.as_ref().and_then(|(cache, key)| cache.get::<StripeCodes>(key));
        let is_sparse = rows.len() * SPARSE < rows.stripe.rows.len();
        let is_worth_keeping = place.is_some() && (cached.is_some() || self.is_remote);
        if let Some(codes) = cached.filter(|codes| !matches!(**codes, StripeCodes::ReadOnce)) {
            return Ok(RowCodes { codes, offsets: rows.offsets.clone() });
        }
        if is_sparse && !is_worth_keeping {
            if let Some((cache, key)) = place {
                cache.insert(key, StripeCodes::ReadOnce, 0);
            }
            let texts =
                rows.reader.read_uncached(&rows.stripe, &[self.column], rows.offsets.as_ref()).await?;
            let codes = StripeCodes::Words(encode_values(&self.dictionary, &texts[0])?);
            return Ok(RowCodes { codes: Arc::new(codes), offsets: None });
        }

        let codes = match rows.reader.read_coded(&rows.stripe, self.column).await? {
            Some(coded) => self.translate(&coded)?,
            None => {
                let texts = rows.reader.read_uncached(&rows.stripe, &[self.column], None).await?;
                encode_values(&self.dictionary, &texts[0])?
            }
        };
        let (codes, bytes) = StripeCodes::narrowest(codes);
        let codes = match place {
            Some((cache, key)) => cache.insert(key, codes, bytes),
            None => Arc::new(codes),
        };
        Ok(RowCodes { codes, offsets: rows.offsets.clone() })
    }

    /// From positions in a file's own dictionary to codes.
    fn translate(&self, coded: &DictionaryArray<Int32Type>) -> Attempt<Vec<Code>> {
        let texts = coded.values().as_string::<i32>();
        let code_at = self.dictionary.encode(texts.len(), |at| Some(texts.value(at).as_bytes()))?;
        let code_of = |position: &i32| code_at.get(*position as usize).copied().unwrap_or(NULL_CODE);
        let mut codes: Vec<Code> = coded.keys().values().iter().map(code_of).collect();
        super::keys::set_nulls(&mut codes, coded.nulls());
        Ok(codes)
    }

    /// The values in some blocks of a segment's index. The inner error says that it is damaged.
    pub async fn counted(
        &self,
        index: &Index,
        indexed: &ColumnIndex<'_>,
        blocks: Range<usize>,
    ) -> Attempt<crate::error::Result<Arc<Counted>>> {
        let key =
            index.cache_key("codes", ((blocks.start as u64) << 32 | blocks.end as u64, self.dictionary.id));
        if let Some(counted) = self.cache.as_ref().and_then(|(cache, _)| cache.get(&key)) {
            return Ok(Ok(counted));
        }
        let blocks = match indexed.values(blocks).await {
            Ok(blocks) => blocks,
            Err(cause) => return Ok(Err(cause)),
        };
        let texts: Vec<&[u8]> = blocks.iter().flat_map(|block| block.sorted.bytes_iter()).collect();
        let counted = Counted {
            codes: self.dictionary.encode(texts.len(), |at| Some(texts[at]))?,
            row_counts: blocks.iter().flat_map(|block| &block.row_counts).copied().collect(),
        };
        Ok(Ok(match &self.cache {
            Some((cache, _)) => cache.insert(key, counted, texts.len() * 2 * size_of::<u32>()),
            None => Arc::new(counted),
        }))
    }
}

impl Drop for TextColumn {
    /// While a query adds to the dictionary, it reserves the memory itself. From now on the cache counts it.
    fn drop(&mut self) {
        if let Some((cache, key)) = self.cache.take() {
            cache.insert_shared(key, self.dictionary.clone(), self.dictionary.bytes());
        }
    }
}

impl StripeCodes {
    /// Also returns the size in bytes.
    fn narrowest(codes: Vec<Code>) -> (Self, usize) {
        let count = codes.len();
        match codes.iter().fold(0, |bits, code| bits | code) {
            ..=0xFF => (Self::Bytes(codes.iter().map(|code| *code as u8).collect()), count),
            0x100..=0xFFFF => (Self::Shorts(codes.iter().map(|code| *code as u16).collect()), count * 2),
            _ => (Self::Words(codes), count * 4),
        }
    }
}

impl RowCodes {
    pub fn slice(&self, rows: Range<usize>) -> Vec<Code> {
        match self.codes.as_ref() {
            StripeCodes::ReadOnce => Vec::new(),
            StripeCodes::Bytes(codes) => self.pick(codes, rows),
            StripeCodes::Shorts(codes) => self.pick(codes, rows),
            StripeCodes::Words(codes) => self.pick(codes, rows),
        }
    }

    fn pick<T: Copy + Into<Code>>(&self, codes: &[T], rows: Range<usize>) -> Vec<Code> {
        match &self.offsets {
            Some(offsets) => {
                offsets.values()[rows].iter().map(|offset| codes[*offset as usize].into()).collect()
            }
            None => codes[rows].iter().map(|code| (*code).into()).collect(),
        }
    }
}
