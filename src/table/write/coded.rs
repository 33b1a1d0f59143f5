//! Writes a text column as Parquet chunks with sorted dictionaries.
//!
//! The `parquet` crate would hash each text, and list the texts as they come. An index has sorted them
//! already. Where neighbours start alike, as titles and addresses do, they also compress to half the size.

use std::borrow::Cow;
use std::io::Write;

use arrow::buffer::BooleanBuffer;
use bytes::Bytes;
use parquet::basic::{Compression, Encoding, PageType, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder, PageEncodingStats};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use crate::cpu::{count_ones, prefetch_text, set_positions};
use crate::error::Result;
use crate::index::Inversion;
use crate::table::read::STRIPE_ROWS;
use crate::table::{hybrid, stats};

const PAGE_ROWS: usize = 32_768;

/// Texts that seldom repeat are also compressed as they come, this many of them, to see what that would take.
const TRIAL_ROWS: usize = 8192;

/// Their dictionary may take only this share of that, since a reader of a single text must decompress all of it.
const WORTHWHILE_SHARE: f64 = 0.75;

/// One row group of a column, ready for its file.
pub struct CodedChunk {
    pages: Bytes,
    description: ColumnCloseResult,
}

impl CodedChunk {
    /// A chunk for each row group of a column, up to the first for which a dictionary does not pay.
    pub fn all_of(inversion: &Inversion<'_>, column: &ColumnDescPtr) -> Result<Vec<Self>> {
        let rows = inversion.present.len();
        let mut dictionaries = Vec::from_iter((0..rows.div_ceil(STRIPE_ROWS)).map(|_| Dictionary::default()));
        let mut codes = vec![0; rows];
        let group_of = |row: &u32| *row as usize / STRIPE_ROWS;
        for (text, rows) in inversion.entries() {
            for rows in rows.chunk_by(|a, b| group_of(a) == group_of(b)) {
                let code = dictionaries[group_of(&rows[0])].push(text, rows.len());
                rows.iter().for_each(|row| codes[*row as usize] = code);
            }
        }

        let mut compressor = Compressor::new(ZstdLevel::default().compression_level())?;
        let mut chunks = Vec::new();
        for (group, (dictionary, codes)) in dictionaries.iter().zip(codes.chunks(STRIPE_ROWS)).enumerate() {
            let present = inversion.present.slice(group * STRIPE_ROWS, codes.len());
            let codes = match count_ones(&present) {
                count if count == codes.len() => Cow::Borrowed(codes),
                count => set_positions(&present, count).iter().map(|row| codes[*row as usize]).collect(),
            };
            let chunk = Self::write(column, dictionary, &present, &codes, &mut compressor)?;
            if !dictionary.pays(&codes, chunk.pages.len(), &mut compressor)? {
                break;
            }
            chunks.push(chunk);
        }
        Ok(chunks)
    }

    /// `codes` are those of the rows that are `present`.
    fn write(
        column: &ColumnDescPtr,
        dictionary: &Dictionary<'_>,
        present: &BooleanBuffer,
        mut codes: &[u32],
        compressor: &mut Compressor<'_>,
    ) -> Result<Self> {
        let nulls = present.len() - codes.len();
        let mut bytes = TrackedWrite::new(Vec::new());
        let mut uncompressed_bytes = 0;
        let mut write_page = |payload: &[u8], page: &dyn Fn(Bytes) -> Page| -> Result<PageWriteSpec> {
            let page = CompressedPage::new(page(compressor.compress(payload)?.into()), payload.len());
            let written = SerializedPageWriter::new(&mut bytes).write_page(page)?;
            uncompressed_bytes += written.uncompressed_size;
            Ok(written)
        };

        let dictionary_page =
            write_page(&plain_payload(&dictionary.texts), &|buf| dictionary_page(buf, dictionary.len()))?;
        let mut offset_index = OffsetIndexBuilder::new();
        for start in (0..present.len()).step_by(PAGE_ROWS) {
            let present = present.slice(start, PAGE_ROWS.min(present.len() - start));
            let page_codes;
            (page_codes, codes) = codes.split_at(present.count_set_bits());
            let levels = (column.max_def_level() > 0).then_some(&present);
            let payload = page_payload(levels, page_codes, dictionary.code_width());
            let written = write_page(&payload, &|buf| data_page(buf, present.len() as u32))?;
            offset_index.append_row_count(present.len() as i64);
            offset_index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
        }

        let pages = Bytes::from(bytes.into_inner()?);
        let data_pages = present.len().div_ceil(PAGE_ROWS) as i32;
        let metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_page_encoding_stats(vec![
                PageEncodingStats {
                    page_type: PageType::DICTIONARY_PAGE,
                    encoding: Encoding::PLAIN,
                    count: 1,
                },
                PageEncodingStats {
                    page_type: PageType::DATA_PAGE,
                    encoding: Encoding::RLE_DICTIONARY,
                    count: data_pages,
                },
            ])
            .set_num_values(present.len() as i64)
            .set_total_compressed_size(pages.len() as i64)
            .set_total_uncompressed_size(uncompressed_bytes as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(dictionary_page.bytes_written as i64)
            .set_unencoded_byte_array_data_bytes(Some(dictionary.text_bytes as i64))
            .set_statistics(dictionary.statistics(nulls))
            .build()?;
        let description = ColumnCloseResult {
            bytes_written: pages.len() as u64,
            rows_written: present.len() as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(offset_index.build()),
        };
        Ok(Self { pages, description })
    }

    pub fn append_to(self, group: &mut SerializedRowGroupWriter<'_, impl Write + Send>) -> Result<()> {
        Ok(group.append_column(&self.pages, self.description)?)
    }
}

/// The distinct texts of one row group, in order.
#[derive(Default)]
struct Dictionary<'a> {
    texts: Vec<&'a str>,
    /// The length of the texts of all the rows.
    text_bytes: usize,
}

impl<'a> Dictionary<'a> {
    /// Adds a text that is greater than the others, and returns its code.
    fn push(&mut self, text: &'a str, rows: usize) -> u32 {
        self.texts.push(text);
        self.text_bytes += text.len() * rows;
        self.len() - 1
    }

    fn len(&self) -> u32 {
        self.texts.len() as u32
    }

    /// Whether it is worth having for the rows with these `codes`, whose chunk then takes `chunk_bytes`.
    fn pays(&self, codes: &[u32], chunk_bytes: usize, compressor: &mut Compressor<'_>) -> Result<bool> {
        if self.texts.len() * 2 <= codes.len() {
            return Ok(true);
        }
        let trial: Vec<&str> = codes.iter().take(TRIAL_ROWS).map(|code| self.texts[*code as usize]).collect();
        let plain_bytes = compressor.compress(&plain_payload(&trial))?.len() * codes.len() / trial.len();
        Ok(chunk_bytes as f64 <= plain_bytes as f64 * WORTHWHILE_SHARE)
    }

    /// Short codes are widened so that none straddles two bytes, because zstd counts bytes.
    fn code_width(&self) -> usize {
        match self.len().max(2).next_power_of_two().ilog2() as usize {
            short @ ..8 => short.next_power_of_two(),
            long => long,
        }
    }

    fn statistics(&self, nulls: usize) -> Statistics {
        let (least, greatest) = (self.texts.first().copied(), self.texts.last().copied());
        let min = least.map(|text| stats::cut(text, false));
        let max = greatest.map(|text| stats::cut(text, true));
        let bound = |text: &Option<String>| text.as_deref().map(ByteArray::from);
        ValueStatistics::new(bound(&min), bound(&max), Some(self.len().into()), Some(nulls as u64), false)
            .with_min_is_exact(least.is_some() && least == min.as_deref())
            .with_max_is_exact(greatest.is_some() && greatest == max.as_deref())
            .into()
    }
}

/// Each text after its length, as Parquet's `PLAIN` has it.
fn plain_payload(texts: &[&str]) -> Vec<u8> {
    // Texts in order lie far apart in memory, so each is fetched this many places before its turn.
    const LOOKAHEAD: usize = 24;
    let mut payload = Vec::with_capacity(texts.iter().map(|text| size_of::<u32>() + text.len()).sum());
    for (at, text) in texts.iter().enumerate() {
        texts.get(at + LOOKAHEAD).inspect(|later| prefetch_text(later.as_bytes()));
        payload.extend_from_slice(&(text.len() as u32).to_le_bytes());
        payload.extend_from_slice(text.as_bytes());
    }
    payload
}

/// The definition levels, after their length, and then the codes, after their width. The levels say which rows
/// are not NULL, so a column that cannot be NULL has none.
fn page_payload(present: Option<&BooleanBuffer>, codes: &[u32], width: usize) -> Vec<u8> {
    let mut payload = Vec::with_capacity(size_of_val(codes));
    if let Some(present) = present {
        let mut levels = Vec::new();
        hybrid::encode_bits(present, &mut levels);
        payload.extend_from_slice(&(levels.len() as u32).to_le_bytes());
        payload.extend(levels);
    }
    payload.push(width as u8);
    hybrid::encode(codes, width, &mut payload);
    payload
}

/// It does not claim to be sorted, since the format does not say what order that would mean.
fn dictionary_page(buf: Bytes, num_values: u32) -> Page {
    Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false }
}

fn data_page(buf: Bytes, num_values: u32) -> Page {
    Page::DataPage {
        buf,
        num_values,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    }
}
