//! Hides facts about a plan's rows from DataFusion, where it would carry them too far.
//!
//! A physical plan notes how its rows are sorted, and which columns are constant, equal or unique.
//! DataFusion leaves out each sort that those facts make needless, so a false one gives a wrong
//! answer. A *screen* is a step that passes on every row, and only some of the facts.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Constraints, JoinType, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, replace_children_if_necessary,
};

type Plan = Arc<dyn ExecutionPlan>;

/// Where a screen stands, which decides what it hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    /// Unique columns are noted by position, and a projection moves the columns but not the note.
    /// The notes came in with <https://github.com/apache/datafusion/pull/14111>.
    AfterGroups,
    /// A join's rows are taken to be sorted by one side's keys and then the other's, even if the first have ties.
    JoinInput,
    /// What is constant on one side of an outer join is taken to stay so among the NULLs that it adds.
    PaddedJoinInput,
    /// A join that shares its build side is taken to be partitioned by any column equal to the key of its
    /// probe side. Once projections have moved, that can no longer be shown, and the plan is refused.
    ProbeInput,
    /// All that holds of a key is taken to hold in the sets that have NULL for it.
    AfterGroupingSets,
    /// Over rows in the opposite order a window is turned around, which not every function bears.
    /// And keys that are known to be equal are merged into one, whose sort is then found lacking.
    WindowInput,
    /// A running maximum is taken to be sorted, though it is NULL while its frame has no value.
    AfterWindow,
    /// If a projection that copies a key is moved into the parts of a union, they are sorted by the wrong copy.
    AfterUnion,
    /// A key is left out of a sort if a filter fixes its value, and is missed once projections have moved.
    AfterFilter,
}

/// Runs before the rule that places sorts and repartitionings.
#[derive(Debug)]
pub struct AddScreens;

impl PhysicalOptimizerRule for AddScreens {
    fn name(&self) -> &str {
        "add_screens"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan.transform_up(with_screens)?.data)
    }
}

fn with_screens(step: Plan) -> Result<Transformed<Plan>> {
    if let Some(aggregate) = step.downcast_ref::<AggregateExec>() {
        let place = match aggregate.mode() {
            AggregateMode::Partial if aggregate.group_expr().has_grouping_set() => Place::AfterGroupingSets,
            AggregateMode::Partial => return Ok(Transformed::no(step)),
            _ => Place::AfterGroups,
        };
        return Screen::over(step, place).map(Transformed::yes);
    }
    if step.is::<FilterExec>() && !step.properties().eq_properties.eq_group().is_empty() {
        return Screen::over(step, Place::AfterFilter).map(Transformed::yes);
    }
    if step.is::<UnionExec>() {
        return Screen::over(step, Place::AfterUnion).map(Transformed::yes);
    }
    if step.is::<BoundedWindowAggExec>() || step.is::<WindowAggExec>() {
        let window =
            step.map_children(|input| Screen::over(input, Place::WindowInput).map(Transformed::yes))?;
        return Screen::over(window.data, Place::AfterWindow).map(Transformed::yes);
    }
    let Some(kind) = join_type(&step) else { return Ok(Transformed::no(step)) };
    let pads_left = matches!(kind, JoinType::Right | JoinType::Full);
    let pads_right = matches!(kind, JoinType::Left | JoinType::Full);
    let mut inputs = Vec::new();
    for (input, is_padded) in step.children().into_iter().zip([pads_left, pads_right]) {
        let place = if is_padded { Place::PaddedJoinInput } else { Place::JoinInput };
        inputs.push(Screen::over(input.clone(), place)?);
    }
    let is_partitioned = step
        .downcast_ref::<HashJoinExec>()
        .is_some_and(|it| *it.partition_mode() == PartitionMode::Partitioned);
    if !is_partitioned && !step.is::<SortMergeJoinExec>() {
        inputs[1] = Screen::over(inputs[1].clone(), Place::ProbeInput)?;
    }
    replace_children_if_necessary(step, inputs).map(Transformed::yes)
}

fn join_type(step: &Plan) -> Option<JoinType> {
    let by_hash = step.downcast_ref::<HashJoinExec>().map(|join| *join.join_type());
    let by_loops = step.downcast_ref::<NestedLoopJoinExec>().map(|join| *join.join_type());
    let by_merging = step.downcast_ref::<SortMergeJoinExec>().map(SortMergeJoinExec::join_type);
    by_hash.or(by_loops).or(by_merging)
}

/// Runs after that rule. A screen that hides nothing harmful from the later rules would only stand in their way.
#[derive(Debug)]
pub struct RemoveIdleScreens;

impl PhysicalOptimizerRule for RemoveIdleScreens {
    fn name(&self) -> &str {
        "remove_idle_screens"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        remove_screens(plan, Screen::is_idle)
    }
}

/// For executors, which do not know screens. Uniqueness and order mislead only where there are two sorts.
#[cfg(feature = "cluster")]
pub fn without_needless_screens(plan: Plan) -> Result<Plan> {
    let mut sorts = 0;
    plan.apply(|step| {
        sorts += usize::from(step.name().starts_with("SortExec"));
        Ok(TreeNodeRecursion::Continue)
    })?;
    remove_screens(plan, |screen| sorts < 2 && matches!(screen.place, Place::AfterGroups | Place::JoinInput))
}

fn remove_screens(plan: Plan, is_needless: impl Fn(&Screen) -> bool) -> Result<Plan> {
    let bare = plan.transform_up(|step| match step.downcast_ref::<Screen>() {
        Some(screen) if is_needless(screen) => Ok(Transformed::yes(screen.input.clone())),
        _ => Ok(Transformed::no(step)),
    });
    Ok(bare?.data)
}

/// Passes on the rows of its input, with less said about them.
#[derive(Debug)]
struct Screen {
    input: Plan,
    place: Place,
    properties: Arc<PlanProperties>,
}

impl Screen {
    fn over(input: Plan, place: Place) -> Result<Plan> {
        let all = PlanProperties::clone(input.properties());
        let mut facts = EquivalenceProperties::new(input.schema());
        let unkeyed = Partitioning::UnknownPartitioning(all.partitioning.partition_count());
        let properties = match place {
            Place::AfterGroups => all.with_constraints(Constraints::default()),
            Place::ProbeInput => all.with_partitioning(unkeyed),
            Place::JoinInput | Place::PaddedJoinInput => {
                // Equal columns stay so, and spare a repartitioning for the next join.
                for class in all.eq_properties.eq_group().iter() {
                    let columns: Vec<_> = class.iter().filter(|it| it.is::<Column>()).collect();
                    for pair in columns.windows(2) {
                        facts.add_equal_conditions(pair[0].clone(), pair[1].clone())?;
                    }
                }
                all.with_eq_properties(facts)
            }
            // Of two equal columns, a later rule may name either as the key of the partitions.
            Place::WindowInput if !all.eq_properties.eq_group().is_empty() => {
                all.with_eq_properties(facts).with_partitioning(unkeyed)
            }
            Place::WindowInput | Place::AfterWindow => all.with_eq_properties(facts),
            Place::AfterFilter => {
                facts.add_orderings(all.eq_properties.oeq_class().clone());
                all.with_eq_properties(facts)
            }
            Place::AfterGroupingSets | Place::AfterUnion => {
                all.with_eq_properties(facts).with_partitioning(unkeyed)
            }
        };
        Ok(Arc::new(Self { input, place, properties: Arc::new(properties) }))
    }

    fn is_idle(&self) -> bool {
        let facts = &self.input.properties().eq_properties;
        let is_unordered = facts.oeq_class().is_empty();
        let only_equates_columns = facts.constants().is_empty()
            && facts.eq_group().iter().all(|class| class.iter().all(|it| it.is::<Column>()));
        match self.place {
            Place::AfterGroups | Place::AfterUnion | Place::AfterWindow => false,
            Place::AfterFilter | Place::ProbeInput => true,
            Place::JoinInput => is_unordered,
            Place::WindowInput => facts.eq_group().is_empty(),
            Place::PaddedJoinInput => is_unordered && only_equates_columns,
            Place::AfterGroupingSets => is_unordered && facts.eq_group().is_empty(),
        }
    }
}

impl ExecutionPlan for Screen {
    fn name(&self) -> &'static str {
        "Screen"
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
        Self::over(inputs.remove(0), self.place)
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

impl DisplayAs for Screen {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
