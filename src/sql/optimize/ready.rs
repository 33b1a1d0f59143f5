//! Spares the physical rules a plan that can run as it is. For a query of a millisecond they take a tenth of the time.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::scan::ScanAggregateExec;

type Plan = Arc<dyn ExecutionPlan>;

/// Runs its rules in order.
#[derive(Debug)]
pub struct UnlessReady(pub Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>);

impl PhysicalOptimizerRule for UnlessReady {
    fn name(&self) -> &str {
        "unless_ready"
    }

    /// Some of the rules change whether a column may be NULL.
    fn schema_check(&self) -> bool {
        false
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if is_ready(&plan) {
            return Ok(plan);
        }
        self.0.iter().try_fold(plan, |plan, rule| rule.optimize(plan, config))
    }
}

/// A few groups in one partition, and steps that ask nothing of their input beyond that.
fn is_ready(step: &Plan) -> bool {
    let asks_nothing = step.is::<ProjectionExec>() || step.is::<SortExec>() || step.is::<GlobalLimitExec>();
    match step.children()[..] {
        [] => step.is::<ScanAggregateExec>() && step.output_partitioning().partition_count() == 1,
        [input] => asks_nothing && is_ready(input),
        _ => false,
    }
}
