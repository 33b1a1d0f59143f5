//! Strict retention: the kill of a `CLEAN`, done as a [redaction] of all that has expired.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::Fields;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::column_history::ColumnHistory;
use super::{check_allowed, unfinished};
use crate::engine::session::Context;
use crate::error::{Error, Result};
use crate::table::cleaning::{may_hold, time_column};
use crate::table::overwrite::TimeRange;
use crate::table::redaction::{self, ErasureId, LoggedFile, Purpose, Redaction, RowFinder, Survey, Totals};
use crate::table::{Columns, Reads, Reason, RowSet, SegmentReader, Snapshot, Table, Unused, lifecycle};
use crate::time::{Instant, Interval, IntervalSet};

/// A purge that has found its rows, and changed nothing yet.
pub struct Purge {
    base: Arc<Snapshot>,
    redaction: Redaction,
    pub totals: Totals,
}

impl Purge {
    /// It takes the rows whose times have `expired`, and all those of the `due` segments. It spares
    /// the other expired segments, which `MARK USED` can still bring back.
    pub async fn search(
        context: &Context,
        base: &Arc<Snapshot>,
        expired: IntervalSet,
        due: &[&Unused],
    ) -> Result<Self> {
        let path = |each: &Unused| each.segment.path().to_owned();
        let unused = &base.manifest().await?.unused;
        let times_of = |each: &&Unused| match time_column(&base.definition) {
            Some(column) => each.segment.span_of(&base.definition.columns, column).0,
            None => Some(Interval::ALL),
        };
        let finder = ExpiredRows {
            taken: expired.iter().chain(due.iter().filter_map(times_of)).collect(),
            expired,
            due: due.iter().map(|each| path(each)).collect(),
            marked_expired: unused
                .iter()
                .filter(|each| each.mark.reason == Reason::Expired)
                .map(path)
                .collect(),
        };
        let survey = Survey::of(base).await?;
        let (finder, id) = (Arc::new(finder), ErasureId::random());
        let redaction =
            Redaction::search(survey, finder, Arc::new(|_| false), id, Purpose::Retention, &context.job)
                .await?;
        let totals = redaction.totals().await?;
        if !redaction.is_needless() {
            check_allowed(base, totals.segments > 0)?;
        }
        Ok(Self { base: base.clone(), redaction, totals })
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        let Self { base, redaction, .. } = self;
        if redaction.is_needless() {
            return Ok(());
        }
        redaction.start(Reads::Nothing).await?;
        redaction::finish(&unfinished::latest(&base).await?, &context.job).await?;
        context.catalog().forget_cached(&base.table);
        lifecycle::warn_of_versioning(&base.table.folder, &context.job);
        Ok(())
    }
}

struct ExpiredRows {
    expired: IntervalSet,
    /// Those times, and the times of the due segments, which may have expired for their size.
    taken: IntervalSet,
    /// The paths of the segments that are unused because they expired.
    marked_expired: HashSet<String>,
    /// Those of them whose delay has passed.
    due: HashSet<String>,
}

#[async_trait]
impl RowFinder for ExpiredRows {
    async fn find(&self, survey: &Survey, files: Range<usize>) -> Result<RowSet> {
        let definition = &survey.latest.definition;
        let column_history = ColumnHistory::of(survey);
        let time: Fields =
            time_column(definition).map(|at| definition.schema().fields()[at].clone()).into_iter().collect();
        let needed = Vec::from_iter(0..time.len());
        let searches =
            files.filter(|position| survey.files[*position].is_searchable()).map(|position| {
                let file = &survey.files[position];
                let columns = column_history.view(file.era.unwrap_or_default(), &time, &needed).map(Arc::new);
                async move {
                    Ok::<_, Error>((position, self.in_file(&survey.latest.table, file, &columns?).await?))
                }
            });
        let searches: Vec<_> = searches.collect();
        let mut found = RowSet(futures::stream::iter(searches).buffer_unordered(16).try_collect().await?);
        found.0.retain(|_, rows| !rows.is_empty());
        Ok(found)
    }

    fn times(&self) -> Option<&IntervalSet> {
        Some(&self.taken)
    }
}

impl ExpiredRows {
    /// `columns` is the time column alone, or nothing. Only a file that may hold an expired row is read.
    async fn in_file(
        &self,
        table: &Table,
        file: &LoggedFile,
        columns: &Arc<Columns>,
    ) -> Result<RoaringBitmap> {
        let segment = &file.segment;
        let open = || SegmentReader::open(table, columns, segment);
        let all_rows_if = async |is_due: bool| {
            let mut rows = RoaringBitmap::new();
            if is_due {
                rows.insert_range(0..open().await?.rows());
            }
            Ok(rows)
        };
        if self.marked_expired.contains(segment.path()) {
            return all_rows_if(self.due.contains(segment.path())).await;
        }
        let bounds = (!columns.schema.fields().is_empty()).then(|| segment.bounds(columns, 0));
        let Some(bounds) = bounds.filter(|bounds| bounds.may_have_value) else {
            // Rows that have no time are as old as their file.
            return all_rows_if(self.expired.contains(Instant::from_millis(segment.add.modification_time)))
                .await;
        };
        if may_hold(&self.expired, &bounds) {
            self.by_time(open().await?).await
        } else {
            Ok(RoaringBitmap::new())
        }
    }

    async fn by_time(&self, reader: SegmentReader) -> Result<RoaringBitmap> {
        let mut rows = RoaringBitmap::new();
        // The log has no statistics for the files of the change feed.
        if !reader.stripes().iter().any(|stripe| may_hold(&self.expired, &reader.bounds(stripe, 0))) {
            return Ok(rows);
        }
        let range = TimeRange { times: self.expired.clone(), column: 0 };
        let mut batches = reader.rows_except(Arc::default());
        let mut start = 0;
        while let Some(batch) = batches.try_next().await? {
            rows.extend(range.holds(&batch)?.values().set_indices().map(|row| start + row as u32));
            start += batch.num_rows() as u32;
        }
        Ok(rows)
    }
}
