//! Keeps DataFusion from relying on one column determining another. It loses track of which do.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, FunctionalDependencies, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

/// Of groups by `a` and `b`, DataFusion takes `a` to determine `b` if it was unique further down. It
/// then drops `b` from a later `GROUP BY`. It notes such dependencies in each step's schema,
/// and this rule clears them.
#[derive(Debug)]
pub struct ForgetDependencies;

impl OptimizerRule for ForgetDependencies {
    fn name(&self) -> &str {
        "forget_dependencies"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let schema = match &mut plan {
            step if step.schema().functional_dependencies().is_empty() => return Ok(Transformed::no(plan)),
            LogicalPlan::Aggregate(step) => &mut step.schema,
            LogicalPlan::Join(step) => &mut step.schema,
            LogicalPlan::Projection(step) => &mut step.schema,
            LogicalPlan::SubqueryAlias(step) => &mut step.schema,
            LogicalPlan::Union(step) => &mut step.schema,
            LogicalPlan::Unnest(step) => &mut step.schema,
            LogicalPlan::Window(step) => &mut step.schema,
            // Any other has the schema of its input, or no input.
            _ => return Ok(Transformed::no(plan)),
        };
        *schema =
            Arc::new(DFSchema::clone(schema).with_functional_dependencies(FunctionalDependencies::empty())?);
        Ok(Transformed::yes(plan))
    }
}
