//! Finds the buckets of a view that must be recomputed, and those that it keeps although their rows expired.
//!
//! A bucket is stale if a segment that only one of two versions has may hold a row in it. That needs
//! just the log, so it still works once `VACUUM` has taken the older files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{is_null, or};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, cast, ident, lit};

use super::query::Bucket;
use crate::error::Result;
use crate::scan::SegmentTable;
use crate::table::cleaning::Policy;
use crate::table::features::mapping::stored_name;
use crate::table::overwrite::TimeRange;
use crate::table::removals::Cause;
use crate::table::schema::{StructField, find_field};
use crate::table::view::ViewSource;
use crate::table::{Columns, Segment, Snapshot, SnapshotDiff};
use crate::time::{Instant, Interval, IntervalSet, timestamp_type};

/// Past this many separate ranges, all between the first and the last is recomputed.
const MAX_RANGES: usize = 100;

/// Some whole buckets.
#[derive(Clone, Default)]
pub struct Buckets {
    pub times: IntervalSet,
    /// Whether the rows that have no time are among them.
    pub has_null: bool,
}

impl Buckets {
    pub fn all() -> Self {
        Self { times: IntervalSet::from_iter([Interval::ALL]), has_null: true }
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty() && !self.has_null
    }

    pub fn without(self, times: &IntervalSet) -> Self {
        Self { times: self.times.intersection(&times.complement()), ..self }
    }

    /// Whether any row of a segment may be in them, by its value in `column`.
    pub fn touch(&self, segment: &Segment, columns: &Columns, column: usize) -> bool {
        let (span, may_have_null) = segment.span_of(columns, column);
        span.is_some_and(|span| self.times.overlaps(span)) || (may_have_null && self.has_null)
    }

    /// Whether every row is sure to be.
    pub fn cover(&self, segment: &Segment, columns: &Columns, column: usize) -> bool {
        let (span, may_have_null) = segment.span_of(columns, column);
        span.is_none_or(|span| self.times.covers(span)) && (!may_have_null || self.has_null)
    }

    /// Which rows are in them.
    pub fn contain_rows(&self, rows: &RecordBatch, column: usize) -> Result<BooleanArray> {
        let has_time_inside = TimeRange { times: self.times.clone(), column }.holds(rows)?;
        Ok(if self.has_null {
            or(&has_time_inside, &is_null(rows.column(column))?)?
        } else {
            has_time_inside
        })
    }

    /// The segments of `table` that they touch, and the test that picks their rows unless all pass it.
    pub fn part_of(&self, table: &SegmentTable, column: usize) -> (SegmentTable, Option<Expr>) {
        let mut segments = table.segments.clone();
        segments.retain(|segment| self.touch(segment, &table.columns, column));
        let needs_test = !segments.iter().all(|segment| self.cover(segment, &table.columns, column));
        let field = table.columns.schema.field(column);
        let name = ident(field.name());
        let time = if *field.data_type() == timestamp_type() { name } else { cast(name, timestamp_type()) };
        let at =
            |time: Instant| lit(ScalarValue::TimestampMicrosecond(Some(time.micros()), Some("UTC".into())));
        let is_in =
            |range: Interval| time.clone().gt_eq(at(range.start())).and(time.clone().lt(at(range.end())));
        let tests = self.times.iter().map(is_in).chain(self.has_null.then(|| time.clone().is_null()));
        (table.clone().only(segments), tests.reduce(Expr::or).filter(|_| needs_test))
    }
}

/// What has happened to a view's source since the version that the view reflects.
pub struct SourceChanges {
    /// `None` if the two versions cannot be compared.
    pub stale: Option<Buckets>,
    /// The buckets that have lost rows to retention.
    pub expired: IntervalSet,
    /// For each chunk that has gained rows, the times of its new segments.
    pub grown: Vec<Interval>,
}

impl SourceChanges {
    /// `reflected` is a version of the bucket's own source.
    pub async fn since(reflected: &ViewSource, bucket: &Bucket) -> Result<Self> {
        let source = &bucket.source;
        let (manifest, comparison) = futures::join!(source.manifest(), compare(reflected, bucket));
        let removals = &manifest?.removals;
        let lost = |cause| removals.since(reflected.version, cause).unwrap_or_default();
        let widened = |times: IntervalSet| times.iter().map(|it| bucket.widen(it)).collect::<IntervalSet>();
        let Some((diff, column_before)) = comparison else {
            let expired = widened(lost(Cause::Expiry).union(&lost(Cause::Purge)));
            return Ok(Self { stale: None, expired, grown: Vec::new() });
        };
        let added = spans(&diff.added, source, bucket.key.source);
        let removed = spans(&diff.removed, &diff.before, column_before);
        // `MARK USED` or `RESTORE` may have undone an expiry, and then nothing is removed.
        let expired = widened(lost(Cause::Expiry).intersection(&removed.times).union(&lost(Cause::Purge)));

        // A redaction has rewritten both versions alike, so only its own record tells where.
        let redacted = lost(Cause::Erasure).union(&lost(Cause::Purge));
        let mut times = widened(added.times.union(&removed.times).union(&redacted));
        if times.iter().len() > MAX_RANGES {
            times = times.iter().reduce(Interval::span).into_iter().collect();
        }
        let stale = Buckets { times, has_null: added.has_null || removed.has_null };
        // Strict retention leaves the rest of a segment in a new one, which must not pass for late rows.
        let is_strict = Policy::of(&source.definition)?.retention.is_some_and(|it| it.is_strict);
        let grown =
            grown(&diff, bucket, &if is_strict { IntervalSet::default() } else { lost(Cause::Expiry) });
        let is_located = redacted.is_empty() || (bucket.is_by_own_time() && !redacted.is_all());
        Ok(Self { stale: is_located.then_some(stale), expired, grown })
    }
}

/// The difference from the version that the view reflects, and the position there of the bucket's column.
/// `None` if the log no longer has that version, or its files would be read differently now.
async fn compare(reflected: &ViewSource, bucket: &Bucket) -> Option<(SnapshotDiff, usize)> {
    let now = &bucket.source;
    let before = match reflected.version == now.version {
        true => now.clone(),
        false => now.table.at(reflected.version).await.ok()?.filter(|before| reflected.is(before))?,
    };
    let is_unchanged = |old: &StructField| {
        let stored = stored_name(old, before.definition.mapping());
        let is_same = |new: &StructField| {
            (&new.name, &new.data_type) == (&old.name, &old.data_type)
                && stored_name(new, now.definition.mapping()) == stored
        };
        now.definition.fields.iter().any(is_same)
    };
    let name = &now.definition.fields[bucket.key.source].name;
    let column = find_field(before.definition.schema().fields(), name)?;
    before.definition.fields.iter().all(is_unchanged).then(|| (SnapshotDiff::between(&before, now), column))
}

/// The times that `segments` of `table` may have in a column. They are not widened yet.
fn spans(segments: &[Arc<Segment>], table: &Snapshot, column: usize) -> Buckets {
    let spans: Vec<_> =
        segments.iter().map(|segment| segment.span_of(&table.definition.columns, column)).collect();
    Buckets {
        times: spans.iter().filter_map(|(span, _)| *span).collect(),
        has_null: spans.iter().any(|(_, may_have_null)| *may_have_null),
    }
}

/// See [`SourceChanges::grown`]. What was removed in the chunks that have `expired` offsets no gain.
fn grown(diff: &SnapshotDiff, bucket: &Bucket, expired: &IntervalSet) -> Vec<Interval> {
    let added = diff.added.iter().map(|segment| (segment, 1));
    let removed =
        diff.removed.iter().filter(|it| !expired.overlaps(it.id.interval)).map(|segment| (segment, -1));
    let mut gains: BTreeMap<Interval, i64> = BTreeMap::new();
    for (segment, sign) in added.chain(removed) {
        *gains.entry(segment.id.interval).or_default() += sign * segment.rows().unwrap_or(1) as i64;
    }
    let in_grown_chunks = diff.added.iter().filter(|segment| gains[&segment.id.interval] > 0);
    let span = |segment: &Arc<Segment>| segment.span_of(&diff.now.definition.columns, bucket.key.source).0;
    in_grown_chunks.filter_map(span).collect()
}
