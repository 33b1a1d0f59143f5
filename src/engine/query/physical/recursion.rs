//! Runs a recursive query, a round at a time. Its rows are passed on as each round ends, so that a
//! `LIMIT` can stop one that would never end.
//!
//! DataFusion's own operator lets a step read the work table only once, and a subquery in the step
//! needs it twice.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::{DataFusionError, Result as DfResult};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::kept::{Kept, Rerunnable};
use crate::engine::query::spool::Spool;
use crate::error::Result;
use crate::job::Job;

#[derive(Debug)]
pub struct Recursion {
    pub(super) seed: Rerunnable,
    pub(super) step: Rerunnable,
    pub work_table: Arc<Kept>,
    /// The subplans that are computed from the work table, and so again in each round.
    pub derived: Vec<Arc<Kept>>,
    pub is_distinct: bool,
    pub job: Job,
}

impl Recursion {
    pub fn run(
        self: Arc<Self>,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, DfResult<RecordBatch>>> {
        let seen =
            self.is_distinct.then(|| Seen::new(&self, &context)).transpose()?.map(Mutex::new).map(Arc::new);
        let rounds = futures::stream::try_unfold(true, move |is_first| {
            let recursion = self.clone();
            let context = context.clone();
            let seen = seen.clone();
            async move {
                let rows = recursion.round(is_first, &context, seen).await.map_err(DataFusionError::from)?;
                Ok::<_, DataFusionError>((!rows.is_empty()).then(|| (rows.execute(context), false)))
            }
        });
        Ok(rounds.try_flatten().boxed())
    }

    /// The new rows of one round, which are also the work table for the next.
    async fn round(
        &self,
        is_first: bool,
        context: &Arc<TaskContext>,
        seen: Option<Arc<Mutex<Seen>>>,
    ) -> Result<Arc<Spool>> {
        self.job.check()?;
        tokio::task::consume_budget().await;
        let mut rows: SendableRecordBatchStream =
            if is_first { &self.seed } else { &self.step }.run(context.clone())?;
        if let Some(seen) = seen {
            let schema = rows.schema();
            rows = Box::pin(RecordBatchStreamAdapter::new(
                schema,
                rows.map(move |batch| seen.lock().unseen(&batch?)),
            ));
        }
        let rows = Spool::of(rows, &self.job).await?;
        self.work_table.set(rows.clone());
        self.derived.iter().for_each(|kept| kept.forget());
        Ok(rows)
    }
}

/// The rows that a `UNION` has given so far.
struct Seen {
    converter: RowConverter,
    rows: HashSet<OwnedRow>,
    reservation: MemoryReservation,
}

impl Seen {
    fn new(recursion: &Recursion, context: &TaskContext) -> Result<Self> {
        let schema = recursion.seed.plan.schema();
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let reservation = MemoryConsumer::new("Recursion").register(context.memory_pool());
        Ok(Self { converter: RowConverter::new(fields.collect())?, rows: HashSet::new(), reservation })
    }

    fn unseen(&mut self, batch: &RecordBatch) -> DfResult<RecordBatch> {
        let mut is_new = Vec::new();
        let mut bytes = 0;
        for row in &self.converter.convert_columns(batch.columns())? {
            let inserted = self.rows.insert(row.owned());
            bytes += usize::from(inserted) * (row.as_ref().len() + size_of::<OwnedRow>());
            is_new.push(inserted);
        }
        self.reservation.try_grow(bytes)?;
        Ok(filter_record_batch(batch, &BooleanArray::from(is_new))?)
    }
}
