//! Rows spilled in buckets by the hash of their keys. Rows with equal keys are in buckets of one number.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

use crate::memory::{SpillFile, compact};

pub const BUCKETS: usize = 32;

/// Rows that still do not fit after being dealt out this often have too few keys to be parted.
pub const MAX_DEPTH: u64 = 3;

/// Rows are dealt out this many bytes at a time, so that each bucket gets a batch worth reading back.
const ROUND_BYTES: usize = 4 << 20;

/// How rows are assigned to buckets.
pub struct Dealer {
    pub keys: Vec<PhysicalExprRef>,
    /// How often these rows have been dealt out before. Each time takes another hash function.
    pub depth: u64,
    /// If a NULL key matches nothing, its row may go anywhere.
    pub nulls_match: bool,
}

pub struct Buckets {
    schema: SchemaRef,
    file: SpillFile,
    places: Vec<Vec<Range<u64>>>,
}

impl Buckets {
    /// The rows of each bucket stay in their order.
    pub async fn of(mut rows: SendableRecordBatchStream, dealer: &Dealer) -> Result<Arc<Self>> {
        let mut buckets =
            Self { schema: rows.schema(), file: SpillFile::default(), places: vec![Vec::new(); BUCKETS] };
        let mut waiting = Vec::new();
        let mut waiting_bytes = 0;
        while let Some(batch) = rows.try_next().await? {
            let batch = compact(&batch)?;
            waiting_bytes += batch.get_array_memory_size();
            waiting.push(batch);
            if waiting_bytes >= ROUND_BYTES {
                buckets.deal(&std::mem::take(&mut waiting), dealer)?;
                waiting_bytes = 0;
                tokio::task::yield_now().await;
            }
        }
        buckets.deal(&waiting, dealer)?;
        Ok(Arc::new(buckets))
    }

    fn deal(&mut self, batches: &[RecordBatch], dealer: &Dealer) -> Result<()> {
        let batch = concat_batches(&self.schema, batches)?;
        let evaluate = |key: &PhysicalExprRef| key.evaluate(&batch)?.into_array(batch.num_rows());
        let keys = dealer.keys.iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&keys, &RandomState::with_seed(0x5b11_1ed0 + dealer.depth), &mut hashes)?;

        let mut rows_of_bucket = vec![Vec::new(); BUCKETS];
        for (row, hash) in hashes.into_iter().enumerate() {
            let is_free = !dealer.nulls_match && keys.iter().any(|key| key.is_null(row));
            let number = if is_free { row } else { (hash >> 32) as usize };
            rows_of_bucket[number % BUCKETS].push(row as u32);
        }
        for (places, rows) in self.places.iter_mut().zip(rows_of_bucket) {
            if !rows.is_empty() {
                let rows = take_record_batch(&batch, &UInt32Array::from(rows))?;
                places.push(self.file.append_batch(&compact(&rows)?)?);
            }
        }
        Ok(())
    }

    pub fn read(&self, number: usize) -> SendableRecordBatchStream {
        let file = self.file.clone();
        let batches = self.places[number].clone().into_iter().map(move |place| file.read_batch(place));
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            futures::stream::iter(batches).err_into(),
        ))
    }
}
