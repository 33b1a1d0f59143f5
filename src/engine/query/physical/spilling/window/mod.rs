//! Window functions, computed from only the [operands](Operands) that they read.
//!
//! The input comes sorted by partition. DataFusion's operators keep all of its columns, count none of
//! them, and keep the text of rows that have long been passed on.

mod function;
mod operands;
mod piecewise;
mod running;
mod sequential;

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use futures::stream::try_unfold;
use futures::{StreamExt, TryStreamExt};

use self::function::{Function, total_of};
use self::operands::Operands;
use self::piecewise::Pieces;
use self::running::Running;
use self::sequential::InSequence;
use super::stand_in::Runner;
use crate::job::Budget;

#[derive(Clone, Debug)]
pub struct SpillingWindow {
    pub budget: Budget,
    /// False if a function may have a `FILTER`, whose columns DataFusion does not tell.
    pub knows_columns: bool,
}

impl SpillingWindow {
    pub fn can_run(plan: &Arc<dyn ExecutionPlan>) -> bool {
        let is_sorted = |window: &BoundedWindowAggExec| window.input_order_mode == InputOrderMode::Sorted;
        plan.is::<WindowAggExec>() || plan.downcast_ref().is_some_and(is_sorted)
    }
}

impl Runner for SpillingWindow {
    fn run(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let input = plan.children()[0].execute(partition, context)?;
        let exprs = match (plan.downcast_ref::<BoundedWindowAggExec>(), plan.downcast_ref::<WindowAggExec>())
        {
            (Some(bounded), _) => bounded.window_expr(),
            (_, Some(whole)) => whole.window_expr(),
            _ => return internal_err!("not a window"),
        };
        if let Some(mut functions) = InSequence::new(exprs, &input.schema(), plan.schema()) {
            let batches = input.map(move |batch| functions.next(batch?));
            return Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), batches)));
        }
        let operands = Operands::new(exprs, &input.schema(), self.knows_columns);
        let functions = if plan.is::<BoundedWindowAggExec>() {
            exprs.iter().cloned().map(Function::with_frames).collect()
        } else if self.knows_columns && exprs.iter().all(|expr| total_of(expr.as_ref()).is_some()) {
            exprs.iter().cloned().map(Function::total).collect()
        } else {
            let pieces = Pieces::new(exprs, operands, input, plan.schema(), &self.budget);
            let pieces = try_unfold(pieces, async |mut pieces| {
                Ok::<_, DataFusionError>(pieces.next().await?.map(|rows| (rows, pieces)))
            });
            return Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), pieces.try_flatten())));
        };
        let running = Running::new(functions, operands, input, plan.schema(), &self.budget);
        let batches = try_unfold(running, async |mut running| {
            Ok::<_, DataFusionError>(running.next().await?.map(|batch| (batch, running)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), batches)))
    }

    fn fresh(&self) -> Self {
        self.clone()
    }
}
