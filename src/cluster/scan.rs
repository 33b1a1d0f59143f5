//! A table's scan as executors can run it: whole Parquet files, with the filter above them.
//!
//! A serialized plan silently loses row selections. So indexes are not used, and a file with a
//! deletion vector is never shipped: its deleted rows would come back.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::TableParquetOptions;
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::expressions::col;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use url::Position;

use crate::scan::SegmentTable;
use crate::storage::{Fence, Folder};

/// The segments of a table that a filter leaves.
#[derive(Debug)]
pub struct PlainScan(SegmentTable);

impl PlainScan {
    /// The inner error says why the scan cannot be shipped.
    pub fn of(table: &SegmentTable, scan: &TableScan, state: &dyn Session) -> Result<Result<Self, String>> {
        let mut segments = table.segments.clone();
        if let Some(filter) = conjunction(scan.filters.iter().cloned()) {
            let reach = table.reach(&[filter], state)?;
            segments.retain(|segment| reach(segment));
        }
        let filtered = scan
            .filters
            .iter()
            .flat_map(Expr::column_refs)
            .filter_map(|column| table.columns.schema.field_with_name(&column.name).ok());
        let mut read = scan.projected_schema.fields().iter().map(Arc::as_ref).chain(filtered);
        let name = &table.table;
        Ok(if !table.is_whole() {
            Err("it picks rows by their position".into())
        } else if segments.iter().any(|segment| segment.add.deletion_vector.is_some()) {
            Err(format!("a segment of {name} has a deletion vector; OPTIMIZE applies it"))
        } else if segments.iter().any(|segment| !segment.is_tagged || !name.folder.holds(segment.path())) {
            Err("it reads Parquet files that another tool wrote".into())
        } else if segments.iter().any(|segment| is_fenced_off(&name.folder, segment.path())) {
            Err("executors do not keep to the server's folders".into())
        } else if let Some(field) = read.find(|field| field.data_type().is_nested()) {
            Err(format!("the column {} of {name} is nested", field.name()))
        } else if (0..table.columns.schema.fields().len())
            .any(|at| table.columns.stored_name(at) != table.columns.schema.field(at).name())
        {
            Err(format!("{name} maps its columns"))
        } else {
            Ok(Self(table.clone().only(segments)))
        })
    }

    fn files(&self, read: &HashSet<&str>, partitions: usize) -> Result<Arc<dyn ExecutionPlan>> {
        let (folder, columns) = (&self.0.table.folder, &self.0.columns);
        let fields = columns.schema.fields().iter().enumerate();
        let stored: Vec<_> =
            fields.filter(|(at, _)| !columns.is_partition(*at)).map(|(_, field)| field.clone()).collect();
        let logged: Vec<_> =
            columns.partitions().iter().map(|at| columns.schema.fields()[*at].clone()).collect();
        let schema =
            TableSchema::builder(Arc::new(Schema::new(stored))).with_table_partition_cols(logged).build();
        let mut groups = vec![FileGroup::default(); partitions.min(self.0.segments.len())];
        for (at, segment) in self.0.segments.iter().enumerate() {
            let mut file = PartitionedFile::new("", segment.size());
            file.object_meta.location = folder.key_of(segment.path())?;
            file.partition_values = columns
                .partitions()
                .iter()
                .map(|column| columns.partition_value(&segment.add, *column))
                .collect::<Result<_, _>>()?;
            groups[at % partitions].push(file);
        }
        // Parquet's statistics leave out NaN, so pruning by them could lose rows.
        let mut options = TableParquetOptions::default();
        (options.global.pruning, options.global.enable_page_index) = (false, false);
        let all = schema.table_schema().fields();
        let projection = (0..all.len()).filter(|at| read.contains(all[*at].name().as_str())).collect();
        let source = Arc::new(ParquetSource::new(schema).with_table_parquet_options(options));
        let store = ObjectStoreUrl::parse(&folder.url()[..Position::BeforePath])?;
        Ok(DataSourceExec::from_data_source(
            FileScanConfigBuilder::new(store, source)
                .with_projection_indices(Some(projection))?
                .with_file_groups(groups)
                .build(),
        ))
    }
}

fn is_fenced_off(folder: &Folder, path: &str) -> bool {
    let refuses = |fence: &Arc<Fence>| {
        folder.stores().locate(&format!("{folder}/{path}")).and_then(|file| fence.admit(&file)).is_err()
    };
    folder.stores().fence().is_some_and(refuses)
}

#[async_trait]
impl TableProvider for PlainScan {
    fn schema(&self) -> SchemaRef {
        self.0.columns.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted =
            projection.map_or(Ok(self.schema()), |columns| self.schema().project(columns).map(Arc::new))?;
        if self.0.segments.is_empty() {
            return Ok(Arc::new(EmptyExec::new(wanted)));
        }
        let filtered = filters.iter().flat_map(Expr::column_refs).map(|column| column.name());
        let read = wanted.fields().iter().map(|field| field.name().as_str()).chain(filtered).collect();
        let mut plan = self.files(&read, state.config().target_partitions())?;
        let schema = plan.schema();
        if let Some(filter) =
            conjunction(filters.iter().map(|filter| unnormalize_col(filter.clone().unalias_nested().data)))
        {
            plan = Arc::new(FilterExec::try_new(
                state.create_physical_expr(filter, &DFSchema::try_from(schema.clone())?)?,
                plan,
            )?);
        }
        let columns =
            wanted.fields().iter().map(|field| Ok((col(field.name(), &schema)?, field.name().clone())));
        Ok(Arc::new(ProjectionExec::try_new(columns.collect::<Result<Vec<_>>>()?, plan)?))
    }
}
