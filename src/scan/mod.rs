//! Segments as a table that DataFusion can query.
//!
//! A scan takes Druid's three steps: prune segments by time and statistics, pick rows by bitmap,
//! and read only those rows of only the needed columns. Whatever part of a filter the first two
//! steps cannot settle is run on the rows, so an index changes the time and never the answer.
//!
//! The steps above a scan can narrow it further: a join by [its keys](key_filter), and a sort by
//! [its limit](top_scan) or to a [band](bands) at a time. An [aggregate] takes the rows without their
//! ever being passed on.

mod aggregate;
mod bands;
mod bitmaps;
mod estimate;
mod exec;
mod filter;
mod inline;
mod integers;
mod key_filter;
mod part;
mod plan;
mod prune;
mod segment;
mod stripe_rows;
mod substring;
mod top_k;
mod top_scan;

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics};
use datafusion::datasource::DefaultTableSource;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use self::filter::Filter;
use crate::job::Job;
use crate::table::{Columns, RowSet, Segment, SegmentFilter, SegmentReader, Snapshot, Table};

pub use aggregate::{Fallback, ScanAggregateExec};
pub use bands::Band;
pub use estimate::ScanEstimate;
pub use exec::SegmentScanExec;
pub use filter::{Predicate, columns_of};
pub use inline::below_projections;
pub use integers::{extremes, integers};
pub use key_filter::{KeyFilter, KeySet, KeyTest};
pub use plan::ScanPlan;
pub use top_k::TopK;

/// The column of [`RowId`](crate::table::RowId)s. No table can have one of this name.
pub const ROW_ID: &str = "\u{1}row";

/// The function that floats pass through before they are compared. It changes only NaNs and zeros,
/// which bounds say nothing of, so pruning looks through it.
pub const CANONICAL_FLOATS: &str = "canonical";

/// The settings that change how a scan works, though never what it finds.
#[derive(Clone, Copy, Debug)]
pub struct ScanOptions {
    pub use_index: bool,
    /// Whether decoded columns are cached.
    pub use_cache: bool,
    /// Whether a query may take the shortcuts of lakesh's own, in scans and above them.
    pub use_shortcuts: bool,
}

impl ScanOptions {
    /// Only the data files are read.
    pub const PLAIN: Self = Self { use_index: false, use_cache: false, use_shortcuts: false };
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self { use_index: true, use_cache: true, use_shortcuts: true }
    }
}

/// How a source other than segments tells the size of its rows.
pub fn size_statistics(rows: usize, bytes: usize) -> Statistics {
    Statistics::default()
        .with_num_rows(Precision::Exact(rows))
        .with_total_byte_size(Precision::Inexact(bytes))
}

/// The segments that some scans of one table would read, whichever version they ran on.
#[derive(Clone, Default)]
pub struct ReadLog(Arc<Mutex<Vec<SegmentFilter>>>);

impl ReadLog {
    /// With no scan on record, that is any segment.
    pub fn reach(&self) -> SegmentFilter {
        let scans = self.0.clone();
        Arc::new(move |segment| {
            let scans = scans.lock();
            scans.is_empty() || scans.iter().any(|reaches| reaches(segment))
        })
    }
}

impl std::fmt::Debug for ReadLog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ReadLog").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug)]
pub struct SegmentTable {
    pub table: Table,
    pub columns: Arc<Columns>,
    pub segments: Vec<Arc<Segment>>,
    pub options: ScanOptions,
    pub job: Job,
    /// Of the segments that it lists, only these rows are scanned.
    narrowed: Arc<RowSet>,
    read_log: Option<ReadLog>,
    /// The columns, and [`ROW_ID`] after them if that is wanted.
    schema: SchemaRef,
}

impl SegmentTable {
    pub fn new(
        table: &Table,
        columns: Arc<Columns>,
        segments: Vec<Arc<Segment>>,
        options: ScanOptions,
        job: &Job,
    ) -> Self {
        let schema = columns.schema.clone();
        Self {
            table: table.clone(),
            columns,
            segments,
            options,
            job: job.clone(),
            narrowed: Arc::default(),
            read_log: None,
            schema,
        }
    }

    /// The used segments of one version.
    pub fn of(snapshot: &Snapshot, options: ScanOptions, job: &Job) -> Self {
        Self::new(
            &snapshot.table,
            snapshot.definition.columns.clone(),
            snapshot.segments.clone(),
            options,
            job,
        )
    }

    /// Reads other columns of the same files.
    pub fn with_columns(self, columns: Arc<Columns>) -> Self {
        Self { schema: columns.schema.clone(), columns, ..self }
    }

    pub fn with_row_ids(self) -> Self {
        let fields =
            [&self.columns.schema.fields()[..], &[Arc::new(Field::new(ROW_ID, DataType::UInt64, true))]]
                .concat();
        Self { schema: Arc::new(Schema::new(fields)), ..self }
    }

    /// Leaves only these rows of the segments that `rows` lists, and the other segments whole.
    pub fn narrowed(self, rows: RowSet) -> Self {
        Self { narrowed: Arc::new(rows), ..self }
    }

    /// Leaves only these rows.
    pub fn only_rows(self, mut rows: RowSet) -> Self {
        for segment in 0..self.segments.len() {
            rows.0.entry(segment).or_default();
        }
        self.narrowed(rows)
    }

    /// Has each of its scans recorded in `log`.
    pub fn logged_in(self, log: ReadLog) -> Self {
        Self { read_log: Some(log), ..self }
    }

    /// Whether it has such a log, as a table's latest version has when a query names it.
    pub fn is_logged(&self) -> bool {
        self.read_log.is_some()
    }

    /// Tells by their statistics which segments could hold a row that passes `filters`.
    pub fn reach(&self, filters: &[Expr], state: &dyn Session) -> Result<SegmentFilter> {
        Ok(self.reach_of(Arc::new(Filter::new(filters, &self.columns.schema, state)?)))
    }

    fn reach_of(&self, filter: Arc<Filter>) -> SegmentFilter {
        let columns = self.columns.clone();
        Arc::new(move |segment| filter.open_conditions(segment, &columns).is_some())
    }

    fn plan(
        &self,
        projection: Vec<usize>,
        filters: &[Expr],
        limit: Option<usize>,
        state: &dyn Session,
    ) -> Result<ScanPlan> {
        let filter = Arc::new(Filter::new(filters, &self.columns.schema, state)?);
        if let Some(log) = &self.read_log {
            log.0.lock().push(self.reach_of(filter.clone()));
        }
        ScanPlan::new(self, projection, filter, limit)
    }

    /// The table that `scan` reads, if it is one of segments.
    pub fn read_by(scan: &TableScan) -> Option<&Self> {
        let source = (scan.source.as_ref() as &dyn Any).downcast_ref::<DefaultTableSource>()?;
        source.table_provider.downcast_ref()
    }

    /// About how many bytes a row of `scan` takes, going by the footer of the largest segment that it reads.
    pub async fn row_bytes(&self, scan: &TableScan, state: &dyn Session) -> Option<usize> {
        let fields = self.columns.schema.fields();
        let mut columns = scan.projection.clone().unwrap_or_else(|| (0..fields.len()).collect());
        columns.retain(|column| *column < fields.len());
        if columns.iter().all(|column| fields[*column].data_type().is_primitive()) {
            return Some(columns.len() * size_of::<u64>());
        }
        let is_reached = self.reach(&unnormalize_cols(scan.filters.iter().cloned()), state).ok()?;
        let mut by_size: Vec<_> = self.segments.iter().collect();
        by_size.sort_by_key(|segment| segment.size());
        let largest = by_size.into_iter().rfind(|segment| is_reached(segment))?;
        // If the file is damaged, the scan says so.
        let reader = SegmentReader::open(&self.table, &self.columns, largest).await.ok()?;
        Some(reader.row_bytes(&columns))
    }

    /// Whether it gives all the rows of its segments, and only their columns.
    #[cfg(feature = "cluster")]
    pub fn is_whole(&self) -> bool {
        self.narrowed.0.is_empty() && self.schema == self.columns.schema
    }

    /// The same table, with other segments of it.
    pub fn only(self, segments: Vec<Arc<Segment>>) -> Self {
        Self { segments, ..self }
    }
}

#[async_trait]
impl TableProvider for SegmentTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match Filter::can_run(filter, &self.columns.schema) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let plan = self.plan(projection, filters, limit, state)?;
        Ok(Arc::new(SegmentScanExec::new(plan, state.config())))
    }
}
