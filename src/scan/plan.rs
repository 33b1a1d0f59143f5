//! A scan that is ready to run: the segments that pruning left, cut into parts.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::Result;

use super::SegmentTable;
use super::filter::Filter;
use super::key_filter::KeyTest;
use super::part::Part;
use super::segment::{Counters, Scan, SegmentScan};

#[derive(Debug)]
pub struct ScanPlan {
    pub(super) scan: Arc<Scan>,
    pub(super) segments: Vec<Arc<SegmentScan>>,
    pub(super) pruned: usize,
}

impl ScanPlan {
    pub(super) fn new(
        source: &SegmentTable,
        projection: Vec<usize>,
        filter: Arc<Filter>,
        limit: Option<usize>,
    ) -> Result<Self> {
        let scan = Arc::new(Scan {
            table: source.table.clone(),
            columns: source.columns.clone(),
            schema: Arc::new(source.schema.project(&projection)?),
            projection,
            filter,
            limit,
            options: source.options,
            job: source.job.clone(),
            counters: Counters::default(),
            narrowed: source.narrowed.clone(),
            key_tests: Default::default(),
        });
        let numbered = source.segments.iter().enumerate();
        let segments: Vec<_> = numbered
            .filter_map(|(number, segment)| SegmentScan::new(&scan, number, segment).map(Arc::new))
            .collect();
        Ok(Self { scan, pruned: source.segments.len() - segments.len(), segments })
    }

    /// In the order in which their rows are stored.
    pub(super) fn parts(&self) -> Vec<Part> {
        let parts_of = |segment: &Arc<SegmentScan>| {
            let segment = segment.clone();
            (0..segment.part_count()).map(move |number| Part { segment: segment.clone(), number })
        };
        self.segments.iter().flat_map(parts_of).collect()
    }

    pub(super) fn part_count(&self) -> usize {
        self.segments.iter().map(|segment| segment.part_count()).sum()
    }

    /// The rows of the segments that are left, before any filter, if the log says.
    pub fn rows(&self) -> Option<u64> {
        self.segments.iter().map(|each| each.segment.rows()).sum()
    }

    /// Whether it can test the keys in a column of the table.
    pub fn takes_key_test(&self, column: usize) -> bool {
        column < self.scan.columns.schema.fields().len() && self.scan.limit.is_none()
    }

    pub fn add_key_test(&self, test: KeyTest) {
        self.scan.key_tests.write().push(test);
    }

    /// Its line in `EXPLAIN`, for a reader of these `columns`.
    pub(super) fn describe(&self, columns: &[&str], f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Scan { table, filter, counters, .. } = self.scan.as_ref();
        write!(f, "SegmentScan: table={table}, columns=[{}]", columns.join(", "))?;
        if !filter.conditions.is_empty() {
            write!(f, ", filter={filter}")?;
        }
        let fields = self.scan.columns.schema.fields();
        let tests = self.scan.key_tests.read();
        let keys: Vec<&str> = tests.iter().map(|test| fields[test.column].name().as_str()).collect();
        if !keys.is_empty() {
            write!(f, ", join_filters=[{}]", keys.join(", "))?;
        }
        write!(f, ", segments={}, segments_pruned={}", self.segments.len() + self.pruned, self.pruned)?;
        if counters.segments_opened.load(Relaxed) > 0 {
            let indexed = counters.segments_indexed.load(Relaxed);
            let selected = counters.rows_selected.load(Relaxed);
            let returned = counters.rows_returned.load(Relaxed);
            write!(f, ", segments_indexed={indexed}, rows_selected={selected}, output_rows={returned}")?;
        }
        Ok(())
    }
}
