//! Segments as a table that DataFusion can query.
//!
//! A scan takes Druid's three steps: prune segments by time and statistics, pick rows by bitmap,
//! and read only those rows of only the needed columns. Whatever part of a filter the first two
//! steps cannot settle is run on the rows, so an index changes the time and never the answer.

mod bitmaps;
mod exec;
mod filter;
mod prune;
mod segment;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

pub use filter::{Predicate, is_self_contained};

use self::exec::SegmentScanExec;
use self::filter::Filter;
use crate::job::Job;
use crate::table::{Columns, Segment, Snapshot, Table};

/// The settings that change how a scan works, though never what it finds.
#[derive(Clone, Copy, Debug)]
pub struct ScanOptions {
    pub use_index: bool,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self { use_index: true }
    }
}

#[derive(Clone, Debug)]
pub struct SegmentTable {
    pub table: Table,
    pub columns: Arc<Columns>,
    pub segments: Vec<Arc<Segment>>,
    pub options: ScanOptions,
    pub job: Job,
}

impl SegmentTable {
    /// The used segments of one version.
    pub fn of(snapshot: &Snapshot, options: ScanOptions, job: &Job) -> Self {
        let (table, columns) = (snapshot.table.clone(), snapshot.definition.columns.clone());
        Self { table, columns, segments: snapshot.segments.clone(), options, job: job.clone() }
    }

    /// The same table, with other segments of it.
    pub fn only(self, segments: Vec<Arc<Segment>>) -> Self {
        Self { segments, ..self }
    }
}

#[async_trait]
impl TableProvider for SegmentTable {
    fn schema(&self) -> SchemaRef {
        self.columns.schema.clone()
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
        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.columns.schema.fields().len()).collect());
        let filter = Filter::new(filters, &self.columns.schema, state)?;
        Ok(Arc::new(SegmentScanExec::new(self, projection, filter, limit, state.config())?))
    }
}
