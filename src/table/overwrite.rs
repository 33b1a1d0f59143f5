//! Clears a range of time for an overwrite.
//!
//! Every segment in the range becomes `replaced`, those already unused too. Where the range covers
//! only some of a segment's rows, the rest are copied to a new segment that stays as the old one
//! was. The copy gets the overwrite's version, so the old segment cannot come back beside it.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::TimestampMicrosecondType;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};

use super::lifecycle::hide;
use super::manifest::Mark;
use super::read::cast_exactly;
use super::{
    Amend, Change, Definition, Lineage, NewFile, Reason, Segment, Snapshot, SnapshotDiff, Unused, feed,
};
use crate::error::Result;
use crate::job::Job;
use crate::time::{Instant, IntervalSet, timestamp_type};

/// The times that an overwrite replaces, and the column that holds them.
#[derive(Clone, Debug)]
pub struct TimeRange {
    pub times: IntervalSet,
    pub column: usize,
}

impl TimeRange {
    /// Which rows lie in the range. A row with no time does not.
    pub fn holds(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let times = cast_exactly(batch.column(self.column), &timestamp_type())?;
        let is_inside = |micros: Option<i64>| {
            micros.is_some_and(|micros| self.times.contains(Instant::from_micros(micros)))
        };
        Ok(times
            .as_primitive::<TimestampMicrosecondType>()
            .iter()
            .map(is_inside)
            .collect::<Vec<bool>>()
            .into())
    }

    /// How many of the rows that queries see in a segment lie in the range.
    pub(super) async fn count_in(&self, base: &Snapshot, segment: &Arc<Segment>) -> Result<u64> {
        let count =
            async |inside: u64, batch: RecordBatch| Ok(inside + self.holds(&batch)?.true_count() as u64);
        base.rows_of(segment).await?.try_fold(0, count).await
    }

    /// Stages the rows of a segment that lie on one side of the range, as its stand-in.
    pub(super) async fn copy(
        &self,
        base: &Snapshot,
        segment: &Arc<Segment>,
        side: Side,
        job: &Job,
    ) -> Result<Vec<NewFile>> {
        let pick = |batch: Result<RecordBatch>| {
            let batch = batch?;
            let inside = self.holds(&batch)?;
            let picked = match side {
                Side::Inside => inside,
                Side::Outside => arrow::compute::not(&inside)?,
            };
            Ok(filter_record_batch(&batch, &picked)?)
        };
        base.table.stand_in(segment, &base.definition, base.rows_of(segment).await?.map(pick), job).await
    }
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Inside,
    Outside,
}

/// Adds to `change` what clears `range`, or the whole table. Its new files have the columns of `definition`.
pub async fn clear(
    base: &Snapshot,
    range: Option<&TimeRange>,
    definition: &Arc<Definition>,
    change: &mut Change,
    job: &Job,
) -> Result<()> {
    let mut clearing = Clearing {
        range: range.cloned(),
        definition: definition.clone(),
        job: job.clone(),
        has_cut: false,
        inserted: change.new_files.iter().map(|file| Arc::new(Segment::of_file(file.add.clone()))).collect(),
        deleted: Vec::new(),
    };
    let mut unused = base.manifest().await?.unused.clone();
    let mut is_changed = false;
    for Unused { segment, mark } in unused.iter_mut().filter(|each| each.mark.reason != Reason::Replaced) {
        if cut_out(base, segment, Some(*mark), range, change, job).await?.is_some() {
            (mark.reason, is_changed) = (Reason::Replaced, true);
        }
    }
    change.unused = is_changed.then_some(unused);
    clearing.replace(base, &base.segments, change).await?;
    change.reads_unused = true;
    change.amender = Some(Box::new(clearing));
    Ok(())
}

struct Clearing {
    range: Option<TimeRange>,
    definition: Arc<Definition>,
    job: Job,
    /// Whether it has copied rows of a used segment, which the change feed must not take for new ones.
    has_cut: bool,
    /// The files whose rows are not written out in the change feed yet.
    inserted: Vec<Arc<Segment>>,
    deleted: Vec<Arc<Segment>>,
}

impl Clearing {
    /// Clears the range in some of the used segments of `base`.
    async fn replace(
        &mut self,
        base: &Snapshot,
        segments: &[Arc<Segment>],
        change: &mut Change,
    ) -> Result<()> {
        let mut replaced = Vec::new();
        let files_before = change.new_files.len();
        for segment in segments {
            if let Some(rows) = cut_out(base, segment, None, self.range.as_ref(), change, &self.job).await? {
                replaced.push(segment.clone());
                change.rows.deleted += rows;
            }
        }
        self.has_cut |= change.new_files.len() > files_before;
        self.deleted.extend_from_slice(&replaced);
        if self.has_cut {
            self.record_changes(base, change).await?;
        }
        hide(base, &replaced, Reason::Replaced, change, &self.job).await
    }

    async fn record_changes(&mut self, base: &Snapshot, change: &mut Change) -> Result<()> {
        let mut recorder = feed::Recorder::new(&base.table, &self.definition, &self.job)?;
        recorder
            .record_files(base, "delete", &std::mem::take(&mut self.deleted), self.range.as_ref())
            .await?;
        recorder.record_files(base, "insert", &std::mem::take(&mut self.inserted), None).await?;
        change.feed_files.extend(recorder.finish().await?);
        Ok(())
    }
}

#[async_trait]
impl Amend for Clearing {
    fn is_needed(&self, diff: &SnapshotDiff) -> bool {
        let is_in_range = |segment: &Arc<Segment>| {
            self.range.as_ref().is_none_or(|range| range.times.overlaps(segment.id.interval))
        };
        diff.added.iter().any(is_in_range)
    }

    async fn amend(&mut self, change: &mut Change, diff: &SnapshotDiff) -> Result<()> {
        self.replace(&diff.now, &diff.added, change).await
    }
}

/// How many of a segment's rows lie in the range, or `None` if the range leaves it alone. Any other
/// rows are staged as a new segment with the same `mark`.
async fn cut_out(
    base: &Snapshot,
    segment: &Arc<Segment>,
    mark: Option<Mark>,
    range: Option<&TimeRange>,
    change: &mut Change,
    job: &Job,
) -> Result<Option<u64>> {
    let rows = base.table.count_rows(segment, &base.definition.columns);
    let Some(range) = range.filter(|range| !range.times.covers(segment.id.interval)) else {
        return rows.await.map(Some);
    };
    if !range.times.overlaps(segment.id.interval) {
        return Ok(None);
    }
    let inside = range.count_in(base, segment).await?;
    if inside > 0 && inside < rows.await? {
        for mut file in range.copy(base, segment, Side::Outside, job).await? {
            (file.lineage, file.mark) = (Lineage::Fresh, mark);
            change.new_files.push(file);
        }
    }
    Ok((inside > 0).then_some(inside))
}
