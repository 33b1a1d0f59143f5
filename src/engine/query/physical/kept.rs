//! The rows of a subplan, which its first reader computes and which are kept for the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::future::{BoxFuture, Shared};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::Mutex;

use crate::engine::query::spool::Spool;
use crate::error::Result;
use crate::job::Job;

/// Any reader that waits for the rows may be the one that drives their computing.
type FutureRows = Shared<BoxFuture<'static, Result<Arc<Spool>>>>;

/// Rows that several readers share.
#[derive(Debug, Default)]
pub struct Kept {
    /// The plan, and the statement that it is part of. A work table has none.
    pub source: Option<(Rerunnable, Job)>,
    rows: Mutex<Option<FutureRows>>,
}

impl Kept {
    pub fn of(plan: Rerunnable, job: &Job) -> Self {
        Self { source: Some((plan, job.clone())), rows: Mutex::default() }
    }

    pub fn set(&self, rows: Arc<Spool>) {
        *self.rows.lock() = Some(std::future::ready(Ok(rows)).boxed().shared());
    }

    /// Has the next reader compute the rows again.
    pub fn forget(&self) {
        self.rows.lock().take();
    }

    pub fn read(&self, context: Arc<TaskContext>) -> Result<BoxStream<'static, DfResult<RecordBatch>>> {
        let mut rows = self.rows.lock();
        if let (None, Some((plan, job))) = (rows.as_ref(), &self.source) {
            let computed = plan.run(context)?;
            let job = job.clone();
            *rows = Some(async move { Spool::of(computed, &job).await }.boxed().shared());
        }
        Ok(match rows.clone() {
            Some(rows) => {
                rows.map_ok(|spool| spool.read()).map_err(DataFusionError::from).try_flatten_stream().boxed()
            }
            None => futures::stream::empty().boxed(),
        })
    }
}

/// A plan that can run more than once. Joins and exchanges keep state, which a second run must not see.
#[derive(Debug)]
pub struct Rerunnable {
    pub plan: Arc<dyn ExecutionPlan>,
    has_run: AtomicBool,
}

impl Rerunnable {
    pub fn new(plan: Arc<dyn ExecutionPlan>) -> Self {
        Self { plan, has_run: AtomicBool::new(false) }
    }

    pub fn run(&self, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let has_run = self.has_run.swap(true, Ordering::Relaxed);
        let plan = if has_run { reset_plan_states(self.plan.clone())? } else { self.plan.clone() };
        Ok(execute_stream(plan, context)?)
    }
}
