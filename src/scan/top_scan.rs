//! A scan under a sort with a limit. It reads the sort's key first, and the other columns only for
//! the rows that are still among the best at the end.
//!
//! It starts with the segments whose statistics promise most. So the latest rows of a table come from
//! its last stripe, and the others are never opened.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use arrow::compute::{concat, filter};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::Column;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::filter::Compiled;
use super::part::Part;
use super::segment::Scan;
use super::stripe_rows::StripeRows;
use super::top_k::TopK;
use crate::error::Result;
use crate::memory::{compact_if_inflated, with_own_texts};
use crate::table::Bounds;

/// What the partitions of the scan share.
#[derive(Debug)]
pub struct TopScan {
    pub top: TopK,
    /// The key, on the table's columns.
    key: Compiled,
    /// The table's column, if the key is one as it is.
    column: Option<usize>,
    /// No row after this value is wanted. That stays true if the scan runs again.
    threshold: Mutex<Option<ScalarValue>>,
}

impl TopScan {
    /// `None` if the key needs a column that is not stored.
    pub fn new(top: TopK, scan: &Scan) -> Option<Self> {
        let key = Compiled::new(&top.key, &scan.schema, &scan.projection).ok()?;
        if key.columns.iter().any(|column| *column >= scan.columns.schema.fields().len()) {
            return None;
        }
        let column = top.key.downcast_ref::<Column>().map(|column| scan.projection[column.index()]);
        Some(Self { top, key, column, threshold: Mutex::new(None) })
    }

    pub fn order_best_first(&self, parts: &mut Vec<Part>, scan: &Scan) {
        let Some(column) = self.column else { return };
        // Within a segment, times ascend.
        if self.top.options.descending {
            parts.reverse();
        }
        let best_of = |part: &Part| self.top.best_within(part.segment.segment.bounds(&scan.columns, column));
        let mut ranked: Vec<_> = parts.drain(..).map(|part| (best_of(&part), part)).collect();
        ranked.sort_by(|(a, _), (b, _)| match (a, b) {
            (Some(a), Some(b)) => self.top.compare(a, b),
            _ => a.is_some().cmp(&b.is_some()),
        });
        parts.extend(ranked.into_iter().map(|(_, part)| part));
    }

    pub fn read(
        self: Arc<Self>,
        parts: Vec<Part>,
        scan: Arc<Scan>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let search =
            Search { shared: self, scan, parts: parts.into(), best: None, candidates: VecDeque::new() };
        let step = async |mut search: Search| Ok(search.next_batch().await?.map(|batch| (batch, search)));
        stream::try_unfold(search, step).boxed()
    }

    fn threshold(&self) -> Option<ScalarValue> {
        self.threshold.lock().clone()
    }

    fn tighten(&self, value: ScalarValue) {
        let mut threshold = self.threshold.lock();
        if threshold.as_ref().is_none_or(|old| self.top.compare(&value, old) == Ordering::Less) {
            *threshold = Some(value);
        }
    }

    /// Whether no row can be wanted, going by the bounds of a column.
    fn rules_out(&self, bounds: impl FnOnce(usize) -> Bounds) -> bool {
        let (Some(column), Some(threshold)) = (self.column, self.threshold()) else { return false };
        self.top.best_within(bounds(column)).is_some_and(|best| self.top.compare(&best, &threshold).is_gt())
    }
}

/// One partition's share of the scan.
struct Search {
    shared: Arc<TopScan>,
    scan: Arc<Scan>,
    parts: VecDeque<Part>,
    /// The best keys that it has seen.
    best: Option<ArrayRef>,
    candidates: VecDeque<Candidate>,
}

/// The rows of a stripe that were among the best when it was read.
struct Candidate {
    part: Part,
    rows: StripeRows,
    keys: ArrayRef,
}

impl Search {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if self.candidates.is_empty() {
                self.find_candidates().await?;
            }
            let Some(mut candidate) = self.candidates.pop_front() else { return Ok(None) };
            self.drop_losers(&mut candidate)?;
            if !candidate.rows.is_empty() {
                // The sort will hold these rows, which must not keep their whole stripe alive.
                let batch = candidate.part.segment.batch_of(candidate.rows).await?;
                return compact_if_inflated(batch).map(Some);
            }
        }
    }

    /// Goes on to the last part, unless so many rows tie that they must be passed on first.
    async fn find_candidates(&mut self) -> Result<()> {
        let mut bytes = 0;
        while bytes < self.scan.job.budget.batch_bytes
            && let Some(part) = self.parts.pop_front()
        {
            self.scan.job.check()?;
            tokio::task::coop::consume_budget().await;
            part.count_as_done();
            let segment = &part.segment;
            if self.shared.rules_out(|column| segment.segment.bounds(&self.scan.columns, column)) {
                continue;
            }
            for stripe in part.stripes().await? {
                let reader = segment.reader().await?;
                if self.shared.rules_out(|column| reader.bounds(stripe, column)) {
                    continue;
                }
                let Some(rows) = segment.passing_rows(stripe).await? else { continue };
                let candidate = self.candidate(&part, rows).await?;
                if !candidate.rows.is_empty() {
                    bytes += 2 * candidate.keys.get_array_memory_size();
                    self.candidates.push_back(candidate);
                }
            }
        }
        Ok(())
    }

    async fn candidate(&mut self, part: &Part, mut rows: StripeRows) -> Result<Candidate> {
        let TopScan { top, key, .. } = self.shared.as_ref();
        let keys = key.evaluate(rows.columns(&key.columns).await?, rows.len())?;
        // A few rows of text would keep their whole stripe alive.
        let fields = self.scan.columns.schema.fields();
        rows.retain_columns(|column| {
            key.columns.contains(&column) && fields[column].data_type().is_primitive()
        });
        let mut candidate = Candidate { part: part.clone(), rows, keys };
        self.drop_losers(&mut candidate)?;
        if candidate.rows.is_empty() {
            return Ok(candidate);
        }

        let earlier = self.best.take().unwrap_or_else(|| new_empty_array(candidate.keys.data_type()));
        let best = with_own_texts(top.best(&concat(&[&earlier, &top.best(&candidate.keys)?])?)?)?;
        if let Some(threshold) = top.threshold(&best)? {
            self.shared.tighten(threshold);
        }
        self.best = Some(best);
        self.drop_losers(&mut candidate)?;
        candidate.keys = with_own_texts(candidate.keys)?;
        Ok(candidate)
    }

    fn drop_losers(&self, candidate: &mut Candidate) -> Result<()> {
        let Some(threshold) = self.shared.threshold() else { return Ok(()) };
        let contenders = self.shared.top.contenders(&candidate.keys, &threshold)?;
        candidate.keys = filter(&candidate.keys, &BooleanArray::new(contenders.clone(), None))?;
        candidate.rows.keep(contenders)
    }
}
