//! The source of a `MERGE`: evaluated once, kept, and handed out in pieces that a join can hold.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt};

use crate::engine::Context;
use crate::engine::spool::Spool;
use crate::error::Result;
use crate::sql::Qualifier;
use crate::table::schema::{StructField, struct_of};

/// A column that is true in every source row, and so NULL where an outer join found none.
pub const PRESENT: &str = "\u{1}present";

/// What a hash join needs for each row, beside the row itself.
const JOIN_BYTES_PER_ROW: usize = 48;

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

    pub(super) fn table_of(&self, piece: Vec<RecordBatch>) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(MemTable::try_new(self.rows.schema().clone(), vec![piece])?))
    }
}

/// As many of `batches` as a join may hold; none at their end.
pub async fn next_piece(
    context: &Context,
    batches: &mut Peekable<SendableRecordBatchStream>,
) -> Result<Vec<RecordBatch>> {
    let (mut piece, mut bytes) = (Vec::new(), 0);
    while bytes <= context.job.budget.write_buffer
        && let Some(batch) = batches.try_next().await?
    {
        bytes += get_record_batch_memory_size(&batch) + batch.num_rows() * JOIN_BYTES_PER_ROW;
        piece.push(batch);
    }
    Ok(piece)
}
