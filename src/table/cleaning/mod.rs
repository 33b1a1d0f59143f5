//! What `CLEAN` decides from the log alone: the policy, which segments expire, and whether key
//! compaction is due. Nothing here reads a data file.

mod compaction;
mod outliving;
mod policy;
mod retention;
mod rules;

pub use compaction::{Compacted, Seen, Zones};
pub use outliving::Outliving;
pub use policy::{Compaction, PROPERTIES, Policy, tombstone_life};
pub use retention::Expiry;

use std::ops::RangeInclusive;

use arrow::datatypes::DataType;

use super::schema::find_field;
use super::{Bounds, Definition, Grain, Segment};
use crate::time::{Instant, Interval, IntervalSet};

/// The column that dates a table's rows: its grain's, or else `__time` or Kafka's `_timestamp`.
pub fn time_column(definition: &Definition) -> Option<usize> {
    let fields = definition.schema().fields();
    let named = |name| {
        find_field(fields, name)
            .filter(|at| matches!(fields[*at].data_type(), DataType::Timestamp(..) | DataType::Date32))
    };
    definition.columns.time.or_else(|| named(Grain::DEFAULT_COLUMN)).or_else(|| named("_timestamp"))
}

/// A segment's oldest and newest time, in whole milliseconds; `None` if the log does not tell. As
/// in Kafka, rows that have no time are as old as their file.
fn times_of(segment: &Segment, definition: &Definition) -> Option<RangeInclusive<Instant>> {
    let written = Instant::from_millis(segment.add.modification_time);
    let bounds = time_column(definition).map(|column| segment.bounds(&definition.columns, column));
    let Some(bounds) = bounds.filter(|bounds| bounds.may_have_value) else { return Some(written..=written) };
    let chunk = Some(segment.id.interval).filter(|chunk| *chunk != Interval::ALL);
    let oldest = bounds.min.as_ref().and_then(Bounds::instant).or(chunk.map(Interval::start))?;
    let newest =
        bounds.max.as_ref().and_then(Bounds::instant).or(chunk.map(|chunk| chunk.end().plus_micros(-1)))?;
    Some(Instant::from_millis(oldest.millis())..=Instant::from_millis(newest.millis()))
}

/// The chunks of `segments`. For one that has none, the times that its statistics allow.
pub fn chunks_of<'a>(segments: impl Iterator<Item = &'a Segment>, definition: &Definition) -> IntervalSet {
    let chunk = |segment: &Segment| match (segment.id.interval, time_column(definition)) {
        (Interval::ALL, Some(column)) => match segment.span_of(&definition.columns, column) {
            (Some(span), false) => span,
            _ => Interval::ALL,
        },
        (chunk, _) => chunk,
    };
    segments.map(chunk).collect()
}

/// Whether a time column with these bounds could have a value among `times`.
pub fn may_hold(times: &IntervalSet, bounds: &Bounds) -> bool {
    let oldest = bounds.min.as_ref().and_then(Bounds::instant).unwrap_or(Instant::MIN);
    let end =
        bounds.max.as_ref().and_then(Bounds::instant).map_or(Instant::MAX, |newest| newest.plus_micros(1));
    bounds.may_have_value && Interval::new(oldest, end).is_some_and(|span| times.overlaps(span))
}

/// How long before `now` a time is, in milliseconds.
fn age(time: Instant, now: Instant) -> i64 {
    now.millis().saturating_sub(time.millis())
}
