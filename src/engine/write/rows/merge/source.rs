//! The source of a `MERGE`, which is evaluated once and kept.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field, Fields, Schema, UInt64Type};
use datafusion::catalog::TableProvider;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use roaring::RoaringTreemap;
use sqlparser::ast::Expr;

use crate::engine::query::Spool;
use crate::engine::session::Context;
use crate::error::Result;
use crate::sql::{Qualifier, build};
use crate::table::schema::{self, StructField};

/// The last column, which numbers the rows. No source can have one of this name.
const ROW_NUMBER: &str = "\u{1}source row";

pub struct MergeSource {
    pub(super) called: Qualifier,
    pub(super) fields: Fields,
    pub(super) rows: Arc<Spool>,
}

impl MergeSource {
    pub async fn new(context: &Context, called: Qualifier, rows: SendableRecordBatchStream) -> Result<Self> {
        let fields = rows.schema().fields().clone();
        // This refuses two columns of one name.
        let names = fields.iter().map(|field| StructField::nullable(field.name(), schema::DataType::STRING));
        schema::struct_of(names.collect())?;

        let row_number = Arc::new(Field::new(ROW_NUMBER, DataType::UInt64, true));
        let schema = Arc::new(Schema::new([&fields[..], &[row_number]].concat()));
        let mut next = 0..;
        let numbered = rows.map({
            let schema = schema.clone();
            move |batch| {
                let batch = batch?;
                let numbers = UInt64Array::from(Vec::from_iter(next.by_ref().take(batch.num_rows())));
                Ok(RecordBatch::try_new(schema.clone(), [batch.columns(), &[Arc::new(numbers)]].concat())?)
            }
        });
        let rows = Spool::of(Box::pin(RecordBatchStreamAdapter::new(schema, numbered)), &context.job).await?;
        Ok(Self { called, fields, rows })
    }

    /// Its rows, with their numbers in a last column.
    pub fn table(&self) -> Arc<dyn TableProvider> {
        self.rows.table()
    }

    /// A row's number. It is NULL where an outer join found no source row.
    pub(super) fn row_number(&self) -> Expr {
        build::column(&self.called.name, ROW_NUMBER)
    }

    /// The rows with these numbers.
    pub(super) async fn only(&self, context: &Context, numbers: &RoaringTreemap) -> Result<Self> {
        let rows = self.rows.read();
        let schema = rows.schema();
        let numbers = numbers.clone();
        let position = self.fields.len();
        let chosen = rows.map(move |batch| {
            let batch = batch?;
            let own = batch.column(position).as_primitive::<UInt64Type>();
            Ok(filter_record_batch(
                &batch,
                &BooleanArray::from_unary(own, |number| numbers.contains(number)),
            )?)
        });
        let rows = Spool::of(Box::pin(RecordBatchStreamAdapter::new(schema, chosen)), &context.job).await?;
        Ok(Self { called: self.called.clone(), fields: self.fields.clone(), rows })
    }
}
