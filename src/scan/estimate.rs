//! Guesses how many rows a scan gives, and how many distinct values its columns have.
//!
//! The log has the rows of each segment. The rest comes from a sample, on which the filter is simply
//! run. Samples are cached. A wrong guess costs time, never an answer.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use datafusion::catalog::Session;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::logical_expr::Expr;

use super::SegmentTable;
use super::filter::{Filter, true_rows};
use super::integers::extremes;
use crate::error::Result;
use crate::memory::with_own_texts;
use crate::storage::CacheKey;
use crate::table::{Segment, SegmentReader, Stripe};

const SAMPLE_ROWS: usize = 8192;

/// Each stripe in a sample must be fetched and decompressed, so there are few.
const SAMPLE_STRIPES: usize = 4;

/// What a condition keeps if it cannot be tried.
const UNKNOWN_SELECTIVITY: f64 = 0.2;

pub struct ScanEstimate {
    /// In the segments that are not pruned.
    pub stored_rows: f64,
    /// Of those, the share that passes the filter.
    pub selectivity: f64,
    /// For each column that was asked for: among the stored rows, unless the filter is seen to leave only a few.
    pub distinct: Vec<f64>,
}

impl SegmentTable {
    /// `None` if a file cannot be read, which the scan will report.
    pub async fn estimate(
        &self,
        filters: &[Expr],
        columns: &[usize],
        state: &dyn Session,
    ) -> Option<ScanEstimate> {
        let filter = Filter::new(filters, &self.columns.schema, state).ok()?;
        let is_reached = |segment: &&Arc<Segment>| filter.open_conditions(segment, &self.columns).is_some();
        let reached: Vec<_> = self.segments.iter().filter(is_reached).collect();
        let sampler = Sampler::new(self, &reached).await.ok()?;
        let passing = sampler.passing(&filter).await;
        let is_tested = |column| filter.conditions.iter().any(|it| it.on_rows.columns().contains(column));
        let mut distinct = Vec::new();
        for column in columns {
            let passing = passing.as_ref().filter(|_| is_tested(column));
            distinct.push(match sampler.column(*column).await {
                Some(sample) => {
                    passing.and_then(|it| sample.few_among(it)).unwrap_or(sample.distinct(sampler.rows))
                }
                None => sampler.rows,
            });
        }
        let selectivity = match passing {
            // If no row of the sample passes, some of the others still may.
            Some(passing) => (passing.count_set_bits() as f64).max(0.5) / passing.len().max(1) as f64,
            None if filter.conditions.is_empty() => 1.0,
            None => UNKNOWN_SELECTIVITY,
        };
        Some(ScanEstimate { stored_rows: sampler.rows, selectivity, distinct })
    }
}

struct Sampler<'a> {
    source: &'a SegmentTable,
    /// Of all the segments, sampled or not.
    rows: f64,
    stripes: Vec<(Arc<SegmentReader>, Stripe)>,
    /// Stands for the sampled files in the cache.
    name: String,
}

impl<'a> Sampler<'a> {
    async fn new(source: &'a SegmentTable, segments: &[&Arc<Segment>]) -> Result<Self> {
        let chosen = evenly(segments, SAMPLE_STRIPES);
        let mut sampler = Self { source, rows: 0.0, stripes: Vec::new(), name: String::new() };
        let mut sampled_rows = 0.0;
        for segment in &chosen {
            let reader = Arc::new(SegmentReader::open(&source.table, &source.columns, segment).await?);
            for stripe in evenly(reader.stripes(), SAMPLE_STRIPES / chosen.len()) {
                sampler.stripes.push((reader.clone(), stripe));
            }
            sampler.name += &source.table.cache_name(segment);
            sampled_rows += f64::from(reader.rows());
        }
        let rows_per_byte = sampled_rows / chosen.iter().map(|segment| segment.size() as f64).sum::<f64>();
        let rows_of = |segment: &&Arc<Segment>| {
            segment.rows().map_or(segment.size() as f64 * rows_per_byte, |rows| rows as f64)
        };
        sampler.rows = segments.iter().map(rows_of).sum();
        Ok(sampler)
    }

    /// The rows of the sample that pass. `None` if there is no condition, or one cannot be tried.
    async fn passing(&self, filter: &Filter) -> Option<BooleanBuffer> {
        let mut passed: Option<BooleanBuffer> = None;
        for condition in &filter.conditions {
            let mut arrays = Vec::new();
            for column in condition.on_rows.columns() {
                arrays.push(self.column(*column).await?.values.clone());
            }
            let rows = arrays.first()?.len();
            let own = true_rows(&condition.on_rows.evaluate(arrays, rows).ok()?);
            passed = Some(passed.map_or(own.clone(), |earlier| &earlier & &own));
        }
        passed
    }

    /// `None` for a column that cannot be read, or whose sample would be large.
    async fn column(&self, column: usize) -> Option<Arc<ColumnSample>> {
        let SegmentTable { table, columns, job, .. } = self.source;
        let data_type = columns.schema.fields().get(column)?.data_type();
        if self.stripes.first()?.0.row_bytes(&[column]) * 2 * SAMPLE_ROWS > job.budget.stripe_bytes {
            return None;
        }
        let file = format!("{}#{}#{data_type}", self.name, columns.stored_name(column)).into();
        let load = async {
            let sample = self.read(column).await?;
            let bytes = sample.values.get_array_memory_size() + size_of_val(sample.hashes.as_slice());
            Ok((sample, bytes))
        };
        table.cache.get_or_load(CacheKey { file, kind: "sample", part: (0, 0) }, load).await.ok()
    }

    /// Reads rows in pairs of neighbours. The first of each is the sample, and the second tells
    /// whether equal values come in runs.
    async fn read(&self, column: usize) -> Result<ColumnSample> {
        let stripe_rows: usize = self.stripes.iter().map(|(_, stripe)| stripe.rows.len()).sum();
        let step = stripe_rows.div_ceil(SAMPLE_ROWS);
        let mut parts = Vec::new();
        for (reader, stripe) in &self.stripes {
            let offsets = (step > 2).then(|| pairs(stripe.rows.len(), step));
            let values = reader.read_uncached(stripe, &[column], offsets.as_ref()).await?.remove(0);
            parts.push(with_own_texts(values)?);
        }
        let values = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
        let mut hashes = vec![0; values.len()];
        create_hashes([&values], &RandomState::default(), &mut hashes)?;
        if step <= 2 {
            return Ok(ColumnSample::new(values, &hashes, 1.0));
        }
        let (pairs, _) = hashes.as_chunks::<2>();
        let run_ends = pairs.iter().filter(|[first, second]| first != second).count();
        let firsts = UInt32Array::from_iter_values((0..values.len() as u32).step_by(2));
        let first_hashes: Vec<u64> = pairs.iter().map(|[first, _]| *first).collect();
        let run_length = pairs.len() as f64 / run_ends.max(1) as f64;
        Ok(ColumnSample::new(with_own_texts(take(&values, &firsts, None)?)?, &first_hashes, run_length))
    }
}

struct ColumnSample {
    values: ArrayRef,
    hashes: Vec<u64>,
    /// How many values differ in the sample, and how many of those occur once, and twice.
    distinct: f64,
    singles: f64,
    doubles: f64,
    /// How many neighbouring rows have the same value, on average.
    run_length: f64,
    /// Of numbers, how many lie from the least to the greatest.
    range: Option<f64>,
}

impl ColumnSample {
    fn new(values: ArrayRef, hashes: &[u64], run_length: f64) -> Self {
        let mut counts: AHashMap<u64, u32> = AHashMap::new();
        hashes.iter().for_each(|hash| *counts.entry(*hash).or_default() += 1);
        let occurring = |times: u32| counts.values().filter(|count| **count == times).count() as f64;
        let extremes = extremes(std::slice::from_ref(&values));
        Self {
            distinct: counts.len() as f64,
            singles: occurring(1),
            doubles: occurring(2),
            run_length,
            hashes: hashes.to_vec(),
            range: extremes.map(|(least, greatest)| greatest.abs_diff(least) as f64 + 1.0),
            values,
        }
    }

    /// The distinct values among some rows of the sample, if they repeat so often that there will be no others.
    fn few_among(&self, rows: &BooleanBuffer) -> Option<f64> {
        const LEAST_REPEATS: usize = 4;
        let values: AHashSet<u64> =
            rows.set_indices().filter_map(|row| self.hashes.get(row).copied()).collect();
        (values.len().max(1) * LEAST_REPEATS <= rows.count_set_bits()).then_some(values.len() as f64)
    }

    /// The distinct values among `rows` rows, by Chao's estimator, which a few common values do not
    /// mislead. A run counts as one row.
    fn distinct(&self, rows: f64) -> f64 {
        let sampled = self.values.len().max(1) as f64;
        let runs = (rows / self.run_length).max(sampled);
        let seen_share = sampled / runs;
        // If each value that was seen once is unique, the rows outside the sample have this many more.
        let most_unseen = self.singles * (1.0 / seen_share - 1.0);
        let unseen = self.singles * self.singles / (2.0 * self.doubles).max(f64::MIN_POSITIVE);
        let estimate = self.distinct + unseen.min(most_unseen);
        // The sample's range says little of a column that is sorted, as a key often is.
        let range = self.range.filter(|_| self.singles < sampled / 2.0);
        estimate.min(range.unwrap_or(rows))
    }
}

/// Up to `count` items, spread evenly.
fn evenly<T: Clone>(items: &[T], count: usize) -> Vec<T> {
    let count = count.min(items.len());
    (0..count).map(|at| items[(2 * at + 1) * items.len() / (2 * count)].clone()).collect()
}

/// Two neighbours out of every `step` of `rows` rows. Their place varies, as values often come in cycles.
fn pairs(rows: usize, step: usize) -> UInt32Array {
    let place = |start: usize| start + crc32fast::hash(&start.to_le_bytes()) as usize % (step - 1);
    let firsts = (0..rows).step_by(step).map(place).filter(|first| first + 1 < rows);
    UInt32Array::from_iter_values(
        firsts.flat_map(|first| [first as u32, first as u32 + 1]).collect::<Vec<_>>(),
    )
}
