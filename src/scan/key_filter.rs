//! Lets a join tell the scans below it which keys it has, so that they skip the rows that cannot match.
//!
//! A filter may pass a row that has no match, and never stops one that has. The join still compares the keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Int32Type};
use arrow::error::ArrowError;
use parking_lot::Mutex;

use super::integers::{extremes, integer, integers, is_integer_like};
use crate::cpu::{count_ones, gather_bits, vectorized};
use crate::table::Bounds;

/// Numbers get a bit each if their range is within this size, or within [`MAX_BITS_PER_KEY`].
const SMALL_RANGE: u64 = 1 << 23;
const MAX_BITS_PER_KEY: u64 = 64;
const MAX_BITS: usize = 1 << 30;

/// Other keys set one bit by their hash. With this many bits for each, about 3% of strangers pass.
const HASH_BITS_PER_KEY: usize = 32;

/// A filter is first tried on this many rows, and left out if more than [`MOST_PASSING`] of them pass.
const TRIAL_ROWS: usize = 128;
const MOST_PASSING: usize = 112;

/// Where a join puts its keys, before it starts the scans that are to use them.
#[derive(Debug, Default)]
pub struct KeyFilter {
    keys: Mutex<Option<Arc<KeySet>>>,
}

impl KeyFilter {
    pub fn supports(data_type: &DataType) -> bool {
        is_integer_like(data_type) || *data_type == DataType::Utf8View
    }

    /// With `None`, every row passes.
    pub fn set(&self, keys: Option<KeySet>) {
        *self.keys.lock() = keys.map(Arc::new);
    }
}

/// A filter on one column of a scan.
#[derive(Clone, Debug)]
pub struct KeyTest {
    pub filter: Arc<KeyFilter>,
    pub column: usize,
    /// Whether the rows with one key must all pass or all be stopped. Under an aggregate, a part of a
    /// group would give a result that no plain plan has, on which an expression above might fail.
    pub keeps_groups_whole: bool,
}

impl KeyTest {
    /// `None` while the join has given no keys.
    pub(super) fn start(&self) -> Option<StartedTest> {
        Some(StartedTest { keys: self.filter.keys.lock().clone()?, test: self.clone() })
    }

    /// The rows of `batch` that pass. [`Self::column`] is a position in it.
    pub fn apply(&self, batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
        match self.start().and_then(|test| test.passing(batch.column(self.column))) {
            Some(passed) => filter_record_batch(&batch, &BooleanArray::new(passed, None)),
            None => Ok(batch),
        }
    }
}

pub(super) struct StartedTest {
    keys: Arc<KeySet>,
    pub test: KeyTest,
}

impl StartedTest {
    /// Whether any value within `bounds` might pass.
    pub fn may_pass(&self, bounds: impl FnOnce() -> Bounds) -> bool {
        let keys = &self.keys;
        // A stranger that passes by its hash may lie beyond the extremes.
        let may_skip = !self.test.keeps_groups_whole || matches!(keys.addressing, Addressing::Offset { .. });
        let Some((least, greatest)) = keys.extremes.filter(|_| may_skip && !keys.passes_null) else {
            return true;
        };
        let bounds = bounds();
        let is_below = bounds.max.as_ref().and_then(integer).is_some_and(|max| max < least);
        let is_above = bounds.min.as_ref().and_then(integer).is_some_and(|min| min > greatest);
        !is_below && !is_above
    }

    /// The share of rows that have passed so far, in thousandths. The lowest is the best to test first.
    pub fn pass_rate(&self) -> u64 {
        self.keys.rows_passed.load(Relaxed) * 1000 / self.keys.rows_tested.load(Relaxed).max(1)
    }

    /// Which values pass, or `None` if nearly all seem to, so that testing them would not pay.
    pub fn passing(&self, values: &ArrayRef) -> Option<BooleanBuffer> {
        let keys = &self.keys;
        let mostly_pass = |start| count_ones(&keys.passing(&values.slice(start, TRIAL_ROWS))) > MOST_PASSING;
        let may_skip = !self.test.keeps_groups_whole && values.len() > 8 * TRIAL_ROWS;
        let is_futile = may_skip && mostly_pass(0) && mostly_pass(values.len() / 2);
        let passed = (!is_futile).then(|| keys.passing(values));
        keys.rows_tested.fetch_add(values.len() as u64, Relaxed);
        keys.rows_passed.fetch_add(passed.as_ref().map_or(values.len(), count_ones) as u64, Relaxed);
        passed
    }
}

#[derive(Debug)]
pub struct KeySet {
    bits: Vec<u32>,
    addressing: Addressing,
    /// Of keys that are numbers.
    extremes: Option<(i64, i64)>,
    passes_null: bool,
    rows_tested: AtomicU64,
    rows_passed: AtomicU64,
}

/// How a key finds its bit.
#[derive(Clone, Copy, Debug)]
enum Addressing {
    /// By its distance from the least key. All other numbers get the bit `beyond`, which is not set.
    Offset { least: i64, beyond: u64 },
    /// By the top bits of its hash.
    Hash { shift: u32 },
}

impl KeySet {
    /// `keys` have one type, which [`KeyFilter::supports`]. `nulls_match` is for `IS NOT DISTINCT FROM`.
    pub fn new(keys: &[ArrayRef], nulls_match: bool) -> Self {
        let count: usize = keys.iter().map(Array::len).sum();
        let extremes = extremes(keys);
        let max_range = (count as u64 * MAX_BITS_PER_KEY).clamp(SMALL_RANGE, MAX_BITS as u64);
        let (addressing, bit_count) = match extremes {
            Some((least, greatest)) if greatest.abs_diff(least) < max_range => {
                let beyond = greatest.abs_diff(least) + 1;
                (Addressing::Offset { least, beyond }, beyond as usize + 1)
            }
            _ => {
                let bit_count = ((count + 2) * HASH_BITS_PER_KEY).next_power_of_two().min(MAX_BITS);
                (Addressing::Hash { shift: u64::BITS - bit_count.ilog2() }, bit_count)
            }
        };
        let mut bits = vec![0; bit_count.div_ceil(32)];
        for array in keys {
            let words = words_of(array);
            for (_, word) in words.iter().enumerate().filter(|(row, _)| array.is_valid(*row)) {
                let bit = addressing.bit_of(*word);
                bits[bit as usize / 32] |= 1 << (bit % 32);
            }
        }
        Self {
            bits,
            addressing,
            extremes,
            passes_null: nulls_match && keys.iter().any(|array| array.null_count() > 0),
            rows_tested: AtomicU64::new(0),
            rows_passed: AtomicU64::new(0),
        }
    }

    fn passing(&self, values: &ArrayRef) -> BooleanBuffer {
        let found = match values.data_type() {
            DataType::Int32 => self.found(values.as_primitive::<Int32Type>().values()),
            _ => self.found(&words_of(values)),
        };
        match values.nulls() {
            None => found,
            Some(nulls) if self.passes_null => &found | &!nulls.inner(),
            Some(nulls) => &found & nulls.inner(),
        }
    }

    fn found<T: Copy + Into<i64>>(&self, words: &[T]) -> BooleanBuffer {
        let mut found = Vec::with_capacity(words.len().div_ceil(64));
        let addressing = self.addressing;
        let mut positions = [0; 64];
        vectorized(
            #[inline(always)]
            || {
                for words in words.chunks(64) {
                    for (position, word) in positions.iter_mut().zip(words) {
                        *position = addressing.bit_of((*word).into());
                    }
                    found.push(gather_bits(&self.bits, &positions).to_le());
                }
            },
        );
        BooleanBuffer::new(found.into(), 0, words.len())
    }
}

impl Addressing {
    #[inline(always)]
    fn bit_of(self, word: i64) -> u32 {
        /// 2^64 over the golden ratio, which spreads nearby numbers over the top bits.
        const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;
        match self {
            Self::Offset { least, beyond } => (word.wrapping_sub(least) as u64).min(beyond) as u32,
            Self::Hash { shift } => ((word as u64).wrapping_mul(SPREAD) >> shift) as u32,
        }
    }
}

/// A number for each value: itself, or the hash of a text.
fn words_of(values: &ArrayRef) -> ScalarBuffer<i64> {
    integers(values).unwrap_or_else(|| {
        let hasher = ahash::RandomState::with_seeds(1, 2, 3, 4);
        values.as_string_view().bytes_iter().map(|text| hasher.hash_one(text) as i64).collect()
    })
}
