//! One run of an aggregation, and one thread's share of it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;

use super::call::Kind;
use super::keys::{Coder, set_nulls};
use super::merge::{self, in_parallel};
use super::plan::Aggregation;
use super::table::{Finished, GroupTable, Partial};
use super::text_codes::Counted;
use super::{Attempt, Code, Stop};
use crate::scan::filter::true_rows;
use crate::scan::part::Part;
use crate::scan::stripe_rows::StripeRows;

/// Merging holds the groups up to three times: as they were gathered, dealt out, and merged.
const COPIES_OF_GROUPS: usize = 3;

/// An index is read this many blocks at a time.
const INDEX_STEP: usize = 64;

pub struct Run {
    aggregation: Arc<Aggregation>,
    /// For each of [`Aggregation::coded`].
    pub coders: Vec<Coder>,
    /// With the bytes of all the threads' groups.
    memory: Mutex<(MemoryReservation, usize)>,
}

impl Run {
    pub fn new(aggregation: &Arc<Aggregation>) -> Arc<Self> {
        let scan = aggregation.scan();
        Arc::new(Self {
            aggregation: aggregation.clone(),
            coders: aggregation.coded.iter().map(|key| Coder::new(key, scan)).collect(),
            memory: Mutex::new((scan.job.budget.memory.spillable("groups"), 0)),
        })
    }

    pub async fn groups(self: &Arc<Self>) -> Attempt<Vec<Finished>> {
        let aggregation = &self.aggregation;
        let parts = aggregation.source.parts();
        aggregation.scan().job.progress.rows.expect(parts.iter().map(Part::rows).sum());
        let threads = parts.len().clamp(1, aggregation.threads);
        // The shares are fixed, so that sums of floats are rounded alike in every run. Each thread
        // starts in another segment, since the first to reach one works out its bitmaps for all.
        let work = (0..threads).map(|number| {
            let mut own: Vec<Part> = parts.iter().skip(number).step_by(threads).cloned().collect();
            let start = own.len() * number / threads;
            own.rotate_left(start);
            Worker::run(self.clone(), own)
        });

        let mut totals = Vec::new();
        let mut sets: Vec<Vec<GroupTable>> = aggregation.distinct_counts().map(|_| Vec::new()).collect();
        for worker in in_parallel(work).await? {
            totals.extend(worker.totals);
            sets.iter_mut().zip(worker.sets).for_each(|(all, own)| all.push(own));
        }
        let mut partials = merge::into_partials(totals).await?;
        for ((call, _), sets) in aggregation.distinct_counts().zip(sets) {
            partials.extend(merge::count_distinct(aggregation, call, sets).await?);
        }
        merge::finish(aggregation, partials).await
    }

    /// Notes that one thread's groups have gone from `before` bytes to `now`.
    fn reserve(&self, before: usize, now: usize) -> Attempt<()> {
        let dictionaries: usize = self.coders.iter().map(Coder::bytes).sum();
        let (reservation, groups) = &mut *self.memory.lock();
        *groups = *groups + now - before;
        let resized = reservation.try_resize(dictionaries + *groups * COPIES_OF_GROUPS);
        resized.map_err(|_| Stop::GiveWay("the groups do not fit in memory"))
    }
}

struct Worker {
    run: Arc<Run>,
    /// For the calls that are not distinct counts. `None` if there are only such.
    totals: Option<GroupTable>,
    /// For each distinct count, the combinations of the keys and its operand.
    sets: Vec<GroupTable>,
    reserved: usize,
}

impl Worker {
    async fn run(run: Arc<Run>, parts: Vec<Part>) -> Attempt<Self> {
        let aggregation = run.aggregation.clone();
        let key_count = aggregation.key_count;
        let sets = aggregation.distinct_counts().map(|_| GroupTable::new(&aggregation, key_count + 1, &[]));
        let sets: Vec<GroupTable> = sets.collect::<Attempt<_>>()?;
        let calls: Vec<usize> = aggregation.accumulated_calls().collect();
        let totals =
            (sets.is_empty() || !calls.is_empty()).then(|| GroupTable::new(&aggregation, key_count, &calls));
        let mut worker = Self { run, totals: totals.transpose()?, sets, reserved: 0 };
        for part in parts {
            aggregation.scan().job.check()?;
            if !worker.add_without_reading(&part).await? {
                for stripe in part.stripes().await? {
                    if let Some(rows) = part.segment.passing_rows(stripe).await? {
                        worker.add_stripe(&part, rows).await?;
                    }
                }
            }
            part.count_as_done();
        }
        Ok(worker)
    }

    async fn add_stripe(&mut self, part: &Part, mut rows: StripeRows) -> Attempt<()> {
        let run = self.run.clone();
        let aggregation = &run.aggregation;
        let mut text_codes = Vec::new();
        for coder in &run.coders {
            text_codes.push(match coder {
                Coder::Text(column) => Some(column.codes(&mut rows).await?),
                _ => None,
            });
        }
        let stripe = part.segment.batch_of(rows).await?;
        aggregation.scan().counters.rows_returned.fetch_add(stripe.num_rows() as u64, Relaxed);

        for start in (0..stripe.num_rows()).step_by(aggregation.step) {
            let batch = stripe.slice(start, aggregation.step.min(stripe.num_rows() - start));
            let mut codes = Vec::new();
            for (coder, text_codes) in run.coders.iter().zip(&text_codes) {
                codes.push(match text_codes {
                    Some(known) => known.slice(start..start + batch.num_rows()),
                    None => encode_in(coder, &batch)?,
                });
            }
            self.add_batch(codes, &batch)?;
            self.reserve()?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn add_batch(&mut self, mut codes: Vec<Vec<Code>>, batch: &RecordBatch) -> Attempt<()> {
        let aggregation = &self.run.aggregation;
        let (keys, operands) = codes.split_at_mut(aggregation.key_count);
        let keys: Vec<&[Code]> = keys.iter().map(Vec::as_slice).collect();
        if let Some(totals) = &mut self.totals {
            totals.add_rows(&keys, batch)?;
        }
        for ((call, operand), set) in aggregation.distinct_counts().zip(&mut self.sets) {
            let operand = &mut operands[operand - aggregation.key_count];
            // A row that the call's filter leaves out still makes its group exist.
            let passing = aggregation.calls[call].passing_rows(batch)?;
            set_nulls(operand, passing.map(|passing| NullBuffer::new(true_rows(&passing))).as_ref());
            set.add_rows(&[&keys[..], &[operand.as_slice()]].concat(), batch)?;
        }
        Ok(())
    }

    fn reserve(&mut self) -> Attempt<()> {
        let bytes = self.totals.iter().chain(&self.sets).map(GroupTable::bytes).sum::<usize>();
        self.run.reserve(std::mem::replace(&mut self.reserved, bytes), bytes)
    }

    /// Counts need no rows where the log, the bitmaps or the index has them. Returns false if it does not.
    async fn add_without_reading(&mut self, part: &Part) -> Attempt<bool> {
        let aggregation = self.run.aggregation.clone();
        if !aggregation.only_counts() {
            return Ok(false);
        }
        if aggregation.coded.is_empty() {
            let Some(count) = part.segment.known_count().await? else { return Ok(false) };
            if part.number == 0 {
                self.add_counts(Vec::new(), vec![count as i64])?;
            }
            return Ok(true);
        }
        match aggregation.indexed_column() {
            Some(column) if part.segment.is_whole() => self.add_from_index(part, column).await,
            _ => Ok(false),
        }
    }

    /// An index has each value of `column` with its count of rows. Each part takes a share of the values.
    async fn add_from_index(&mut self, part: &Part, column: usize) -> Attempt<bool> {
        let run = self.run.clone();
        let scan = run.aggregation.scan();
        // Other parts may have counted from the index already, so these rows cannot be read in its place.
        let damaged = |cause| {
            part.segment.warn_of_index(&cause);
            Stop::GiveWay("an index is damaged")
        };
        let Some(index) = part.segment.index().await else { return Ok(false) };
        let Some(indexed) = index.column(scan.columns.stored_name(column)).await.map_err(damaged)? else {
            return Ok(false);
        };
        let coder = &run.coders[0];
        let data_type = scan.columns.schema.field(column).data_type();
        let codes_of = |values: ArrayRef| match coder {
            Coder::Text(_) => coder.encode(&values),
            _ => encode_in(coder, &RecordBatch::try_new(scan.schema.clone(), vec![values])?),
        };

        let own = part.share_of(indexed.block_count());
        for start in own.clone().step_by(INDEX_STEP) {
            let blocks = start..own.end.min(start + INDEX_STEP);
            let counted = match coder {
                Coder::Text(text) => text.counted(index, &indexed, blocks).await?.map_err(damaged)?,
                _ => {
                    let mut counted = Counted::default();
                    for block in indexed.values(blocks).await.map_err(damaged)? {
                        counted.codes.extend(codes_of(cast(&block.sorted, data_type)?)?);
                        counted.row_counts.extend(block.row_counts);
                    }
                    Arc::new(counted)
                }
            };
            let counts = counted.row_counts.iter().map(|count| i64::from(*count));
            self.add_counts(vec![counted.codes.clone()], counts.collect())?;
            tokio::task::coop::consume_budget().await;
        }
        if part.number == 0 {
            let nulls = indexed.nulls().await.map_err(damaged)?.count();
            if nulls > 0 {
                self.add_counts(vec![codes_of(new_null_array(data_type, 1))?], vec![nulls as i64])?;
            }
            scan.counters.segments_opened.fetch_add(1, Relaxed);
            scan.counters.segments_indexed.fetch_add(1, Relaxed);
            scan.counters.rows_selected.fetch_add(index.rows() as u64, Relaxed);
        }
        Ok(true)
    }

    /// Adds rows by their number. `codes` has at most one column: the key, or a distinct count's operand.
    fn add_counts(&mut self, codes: Vec<Vec<Code>>, counts: Vec<i64>) -> Attempt<()> {
        let aggregation = &self.run.aggregation;
        aggregation.scan().counters.rows_returned.fetch_add(counts.iter().sum::<i64>() as u64, Relaxed);
        let counts: ArrayRef = Arc::new(Int64Array::from(counts));
        let is_row_count = |call: &usize| aggregation.calls[*call].kind == Kind::RowCount;
        let states =
            aggregation.accumulated_calls().filter(is_row_count).map(|call| (call, vec![counts.clone()]));
        let mut partial = Partial { len: counts.len(), codes, states: states.collect() };
        for set in &mut self.sets {
            set.add_partial(&partial)?;
        }
        partial.codes.truncate(aggregation.key_count);
        if let Some(totals) = &mut self.totals {
            totals.add_partial(&partial)?;
        }
        self.reserve()
    }
}

/// The codes of a key that is computed from the scan's columns.
fn encode_in(coder: &Coder, batch: &RecordBatch) -> Attempt<Vec<Code>> {
    let Some(expr) = coder.expr() else { return Ok(Vec::new()) };
    coder.encode(&expr.evaluate(batch)?.into_array(batch.num_rows())?)
}
