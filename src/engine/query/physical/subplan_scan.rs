//! The plan node that reads the rows of a subplan.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as DfResult, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use parking_lot::RwLock;

use super::kept::Kept;
use super::recursion::Recursion;
use crate::scan::KeyTest;
use crate::sql::SubplanId;

/// Where the rows of a subplan come from.
#[derive(Clone, Debug)]
pub enum Producer {
    Kept(Arc<Kept>),
    Recursion(Arc<Recursion>),
}

#[derive(Debug)]
pub struct ProducerTable {
    pub id: SubplanId,
    pub schema: SchemaRef,
    pub producer: Producer,
}

#[async_trait]
impl TableProvider for ProducerTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// The filters are applied again above the scan.
    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let schema = datafusion::common::project_schema(&self.schema, projection)?;
        let mut statistics = Statistics::new_unknown(&schema);
        if let Producer::Kept(kept) = &self.producer
            && let Some((source, _)) = &kept.source
        {
            let estimate = StatisticsContext::new().compute(source.plan.as_ref(), &StatisticsArgs::new())?;
            statistics.num_rows = estimate.num_rows.to_inexact();
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Arc::new(SubplanScanExec {
            key_tests: RwLock::default(),
            id: self.id,
            producer: self.producer.clone(),
            positions: projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect()),
            statistics: Arc::new(statistics),
            properties: Arc::new(properties),
        }))
    }
}

#[derive(Debug)]
pub struct SubplanScanExec {
    /// From the joins above.
    pub key_tests: RwLock<Vec<KeyTest>>,
    id: SubplanId,
    producer: Producer,
    /// Of the wanted columns, among all of the subplan's.
    positions: Vec<usize>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
}

impl ExecutionPlan for SubplanScanExec {
    fn name(&self) -> &'static str {
        "SubplanScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        // A shared plan has only the columns that some reader wants, so those are found by name.
        let (batches, is_narrowed) = match &self.producer {
            Producer::Kept(kept) => (kept.read(context)?, kept.source.is_some()),
            Producer::Recursion(recursion) => (recursion.clone().run(context)?, false),
        };
        let schema = self.schema();
        let positions = self.positions.clone();
        let key_tests = self.key_tests.read().clone();
        let pick = move |batch: RecordBatch| {
            let mut columns = Vec::new();
            for (field, position) in schema.fields().iter().zip(&positions) {
                let position =
                    if is_narrowed { batch.schema_ref().index_of(field.name())? } else { *position };
                columns.push(batch.column(position).clone());
            }
            let options = RecordBatchOptions::new()
                .with_row_count(Some(batch.num_rows()))
                .with_match_field_names(false);
            let picked = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
            Ok(key_tests.iter().try_fold(picked, |batch, test| test.apply(batch))?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map(move |batch| batch.and_then(&pick)),
        )))
    }

    fn partition_statistics(&self, _: Option<usize>) -> DfResult<Arc<Statistics>> {
        Ok(self.statistics.clone())
    }
}

impl DisplayAs for SubplanScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schema = self.schema();
        let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "SubplanScan: subplan={}, columns=[{}]", self.id, names.join(", "))
    }
}
