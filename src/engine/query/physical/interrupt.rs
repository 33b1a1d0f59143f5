//! Makes joins notice a cancellation.
//!
//! DataFusion gives way only when it reads input, and a join can compare rows for hours without
//! doing so. So a join's condition checks the job, and its output yields to the runtime.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;

use crate::error::Result;
use crate::job::Job;

/// `plan` must be optimized already, since this hides the conditions from the optimizer.
pub fn in_conditions(plan: LogicalPlan, job: &Job) -> Result<LogicalPlan> {
    let job = job.clone();
    let pass = move |args: &[ColumnarValue]| Ok(job.check().map(|()| args[0].clone())?);
    let check = create_udf(
        "unless_cancelled",
        vec![DataType::Boolean],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(pass),
    );
    let wrap = |node| match node {
        LogicalPlan::Join(mut join) if join.filter.is_some() => {
            join.filter = join.filter.map(|filter| check.call(vec![filter]));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up(wrap).data()?)
}

pub fn in_outputs(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let wrap = |node: Arc<dyn ExecutionPlan>| match node.name().ends_with("JoinExec") {
        true => Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _)),
        false => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up(wrap).data()?)
}
