//! Connects each hash join to the scans whose rows it looks up, so that they can skip those with no match.
//!
//! A key is followed down from the join's probe side, through every step at which dropping the rows with
//! one value of it drops only rows with that value above. The join reads its build side first, and puts the
//! keys in a [`KeyFilter`] before any of those scans starts.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::scan::{KeyFilter, ScanAggregateExec, SegmentScanExec};

type Plan = Arc<dyn ExecutionPlan>;

/// A key of a join's build side, and the filter that is to get its values.
pub type KeyOutlet = (PhysicalExprRef, Arc<KeyFilter>);

/// The outlets of each hash join of a plan, from the leaves up.
#[derive(Default)]
pub struct JoinFilters(VecDeque<Vec<KeyOutlet>>);

impl JoinFilters {
    pub fn of_next_join(&mut self) -> Vec<KeyOutlet> {
        self.0.pop_front().unwrap_or_default()
    }
}

pub fn connect(plan: &Plan) -> Result<JoinFilters> {
    let mut filters = JoinFilters::default();
    plan.clone().transform_up(|step| {
        if let Some(join) = step.downcast_ref::<HashJoinExec>() {
            filters.0.push_back(outlets_of(join)?);
        }
        Ok(Transformed::no(step))
    })?;
    Ok(filters)
}

fn outlets_of(join: &HashJoinExec) -> Result<Vec<KeyOutlet>> {
    use JoinType::{Inner, Left, LeftAnti, LeftSemi, RightSemi};
    let drops_unmatched = matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | RightSemi);
    let has_one_build = *join.partition_mode() == PartitionMode::CollectLeft
        || join.left().output_partitioning().partition_count() == 1;
    let mut outlets = Vec::new();
    if !drops_unmatched || !has_one_build || join.null_aware {
        return Ok(outlets);
    }
    for (built, probed) in join.on() {
        let filter = Arc::default();
        if KeyFilter::supports(&built.data_type(&join.left().schema())?)
            && follow_expr(join.right(), probed, &filter)
        {
            outlets.push((built.clone(), filter));
        }
    }
    Ok(outlets)
}

/// `expr` is on the columns of `step`. Returns whether any scan took the filter.
fn follow_expr(step: &Plan, expr: &PhysicalExprRef, filter: &Arc<KeyFilter>) -> bool {
    let is_integer =
        |expr: &PhysicalExprRef| expr.data_type(&step.schema()).is_ok_and(|it| it.is_signed_integer());
    match (expr.downcast_ref::<Column>(), expr.downcast_ref::<CastExpr>()) {
        (Some(column), _) => follow(step, column.index(), filter),
        (_, Some(cast)) if is_integer(expr) && is_integer(cast.expr()) => {
            follow_expr(step, cast.expr(), filter)
        }
        _ => false,
    }
}

fn follow(step: &Plan, column: usize, filter: &Arc<KeyFilter>) -> bool {
    let inputs = step.children();
    if step.fetch().is_some() {
        false
    } else if let Some(scan) = step.downcast_ref::<SegmentScanExec>() {
        scan.plan.add_key_filter(scan.source_of(column), filter)
    } else if let Some(groups) = step.downcast_ref::<ScanAggregateExec>() {
        groups.source_of(column).is_some_and(|(scan, column)| scan.add_key_filter(column, filter))
    } else if let Some(projection) = step.downcast_ref::<ProjectionExec>() {
        follow_expr(inputs[0], &projection.expr()[column].expr, filter)
    } else if let Some(rows) = step.downcast_ref::<FilterExec>() {
        follow(inputs[0], before_projection(rows.projection().as_deref(), column), filter)
    } else if let Some(groups) = step.downcast_ref::<AggregateExec>() {
        let keys = groups.group_expr();
        let is_plain = !keys.has_grouping_set() && groups.limit_options().is_none();
        keys.expr().get(column).is_some_and(|(key, _)| is_plain && follow_expr(inputs[0], key, filter))
    } else if let Some(join) = step.downcast_ref::<HashJoinExec>() {
        let column = before_projection(join.projection.as_deref(), column);
        !join.null_aware && follow_into_join(&inputs, *join.join_type(), join.on(), column, filter)
    } else if let Some(join) = step.downcast_ref::<NestedLoopJoinExec>() {
        let column = before_projection(join.projection().as_deref(), column);
        follow_into_join(&inputs, *join.join_type(), &[], column, filter)
    } else if step.is::<CrossJoinExec>() {
        follow_into_join(&inputs, JoinType::Inner, &[], column, filter)
    } else if step.is::<UnionExec>() || step.is::<InterleaveExec>() || only_passes_rows(step) {
        inputs.iter().filter(|input| follow(input, column, filter)).count() > 0
    } else {
        false
    }
}

fn follow_into_join(
    inputs: &[&Plan],
    kind: JoinType,
    keys: &[(PhysicalExprRef, PhysicalExprRef)],
    column: usize,
    filter: &Arc<KeyFilter>,
) -> bool {
    let (_, sources) = build_join_schema(&inputs[0].schema(), &inputs[1].schema(), &kind);
    let source = &sources[column];
    // Rows that are dropped from a side that is padded with NULLs would come back as those.
    let (own, other) = match (source.side, kind) {
        (_, JoinType::Full) | (JoinSide::Left, JoinType::Right) | (JoinSide::Right, JoinType::Left) => {
            return false;
        }
        (JoinSide::Left, _) => (0, 1),
        (JoinSide::Right, _) => (1, 0),
        (JoinSide::None, _) => return false,
    };
    let mut is_taken = follow(inputs[own], source.index, filter);
    // The rows of the other side with a key that is filtered out could match only rows that are not wanted.
    for pair in keys.iter().map(|(left, right)| [left, right]) {
        if pair[own].downcast_ref::<Column>().is_some_and(|key| key.index() == source.index) {
            is_taken |= follow_expr(inputs[other], pair[other], filter);
        }
    }
    is_taken
}

fn before_projection(projection: Option<&[usize]>, column: usize) -> usize {
    projection.map_or(column, |projection| projection[column])
}

/// Whether a step gives all the rows of its one input, as they are.
pub fn only_passes_rows(step: &Plan) -> bool {
    const PASSING: [&str; 4] = ["CooperativeExec", "CoalescePartitionsExec", "RepartitionExec", "Screen"];
    PASSING.contains(&step.name()) && step.fetch().is_none()
}
