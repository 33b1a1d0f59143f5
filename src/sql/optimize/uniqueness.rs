//! Keeps DataFusion from relying on a group's keys being unique. It loses track of which columns are.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Constraints, DFSchema, FunctionalDependencies, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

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

/// A physical plan notes unique columns by position, and a projection moves the columns but not the
/// note. Another column is then taken for unique, and a sort by the keys after that one is left out.
/// The notes came in with <https://github.com/apache/datafusion/pull/14111>.
#[derive(Debug)]
pub struct ForgetUniqueness;

impl PhysicalOptimizerRule for ForgetUniqueness {
    fn name(&self) -> &str {
        "forget_uniqueness"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let wrapped = plan.transform_up(|step| {
            let aggregate = step.downcast_ref::<AggregateExec>();
            Ok(match aggregate.is_some_and(|it| *it.mode() != AggregateMode::Partial) {
                true => Transformed::yes(Groups::of(step)),
                false => Transformed::no(step),
            })
        });
        Ok(wrapped?.data)
    }
}

/// For executors, which do not know the added step. It matters only where one sort follows another.
#[cfg(feature = "cluster")]
pub fn without_needless_guards(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let mut sorts = 0;
    plan.apply(|step| {
        sorts += usize::from(step.name().starts_with("SortExec"));
        Ok(TreeNodeRecursion::Continue)
    })?;
    let bare = plan.transform_up(|step| match step.downcast_ref::<Groups>() {
        Some(groups) if sorts < 2 => Ok(Transformed::yes(groups.input.clone())),
        _ => Ok(Transformed::no(step)),
    });
    Ok(bare?.data)
}

/// Passes on the rows of an aggregation, and all that is known of them but their uniqueness.
#[derive(Debug)]
struct Groups {
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
}

impl Groups {
    fn of(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        let properties = PlanProperties::clone(input.properties()).with_constraints(Constraints::default());
        Arc::new(Self { input, properties: Arc::new(properties) })
    }
}

impl ExecutionPlan for Groups {
    fn name(&self) -> &'static str {
        "Groups"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::of(inputs.remove(0)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }

    /// Said falsely, so that no sort is moved below this step, where it would be left out.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![false]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }
}

impl DisplayAs for Groups {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
