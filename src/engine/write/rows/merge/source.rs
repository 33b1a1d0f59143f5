//! The source of a `MERGE`, which is evaluated once and kept.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema};

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;

use futures::StreamExt;

use crate::engine::query::Spool;
use crate::engine::session::Context;
use crate::error::Result;
use crate::sql::Qualifier;
use crate::table::schema::{StructField, struct_of};

/// A column that is true in every source row, and so NULL where an outer join found none.
pub const PRESENT: &str = "\u{1}present";

pub struct MergeSource {
    pub(super) called: Qualifier,
    pub(super) fields: Fields,
    pub(super) rows: Arc<Spool>,
}

impl MergeSource {
    pub async fn new(context: &Context, called: Qualifier, rows: SendableRecordBatchStream) -> Result<Self> {
        let fields = rows.schema().fields().clone();
        struct_of(
            fields
                .iter()
                .map(|field| StructField::nullable(field.name(), crate::table::schema::DataType::STRING))
                .collect(),
        )?;
        let schema = Arc::new(Schema::new(
            [&fields[..], &[Arc::new(Field::new(PRESENT, DataType::Boolean, true))]].concat(),
        ));
        let marked = rows.map({
            let schema = schema.clone();
            move |batch| {
                let batch = batch?;
                Ok(RecordBatch::try_new(
                    schema.clone(),
                    [batch.columns(), &[Arc::new(BooleanArray::from(vec![true; batch.num_rows()]))]].concat(),
                )?)
            }
        });
        Ok(Self {
            called,
            fields,
            rows: Spool::of(Box::pin(RecordBatchStreamAdapter::new(schema, marked)), &context.job).await?,
        })
    }
}
