//! What the log says of the order of a scan's rows: by time, or by any other column of whole numbers.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::integers::integer;
use super::segment::SegmentScan;

/// Small segments are put together, so that a band has work for every thread.
const PARTS_PER_THREAD: usize = 2;

/// Some of a scan's segments. All their values of one column are greater than those of the bands before.
#[derive(Debug)]
pub struct Band {
    pub(super) segments: Vec<Arc<SegmentScan>>,
    /// Whether that column ascends if the segments are read one after the other.
    pub ascends: bool,
    greatest: i64,
    parts: usize,
}

impl Band {
    /// `None` unless each segment is known to have no NULL in the table's `column`, and has bounds for it.
    pub(super) fn all_of(segments: &[Arc<SegmentScan>], column: usize) -> Option<Vec<Self>> {
        let with_range = |each: &Arc<SegmentScan>| Some((range_of(each, column)?, each.clone()));
        let mut ranged: Vec<_> = segments.iter().map(with_range).collect::<Option<_>>()?;
        ranged.sort_by_key(|(range, _)| *range.start());
        let mut bands: Vec<Self> = Vec::new();
        for (range, each) in ranged {
            let least_parts = each.scan.job.budget.threads * PARTS_PER_THREAD;
            let is_sorted = each.segment.is_sorted_by(&each.scan.columns, column);
            match bands.last_mut() {
                Some(last) if *range.start() <= last.greatest || last.parts < least_parts => {
                    last.ascends &= is_sorted && last.greatest <= *range.start();
                    last.greatest = last.greatest.max(*range.end());
                    last.parts += each.part_count();
                    last.segments.push(each);
                }
                _ => bands.push(Self {
                    ascends: is_sorted,
                    greatest: *range.end(),
                    parts: each.part_count(),
                    segments: vec![each],
                }),
            }
        }
        Some(bands)
    }

    /// Tells the job's progress of its rows.
    pub fn expect_rows(&self) {
        for each in &self.segments {
            each.scan.job.progress.rows.expect(each.segment.physical_rows().unwrap_or(0));
        }
    }
}

fn range_of(each: &SegmentScan, column: usize) -> Option<RangeInclusive<i64>> {
    let bounds =
        Some(each.segment.bounds(&each.scan.columns, column)).filter(|bounds| !bounds.may_have_null)?;
    Some(integer(&bounds.min?)?..=integer(&bounds.max?)?)
}
