//! Connects each hash join to the scans whose rows it looks up, so that they can skip those with no match.
//!
//! A key is followed down from the join's probe side, through every step at which dropping the rows with
//! one value of it drops only rows with that value above. The join reads its build side first, and puts the
//! keys in a [`KeyFilter`] before any of those scans starts.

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

use super::subplan_scan::SubplanScanExec;
use crate::scan::{KeyFilter, KeyTest, ScanAggregateExec, ScanPlan, SegmentScanExec};

type Plan = Arc<dyn ExecutionPlan>;

/// A key of a join's build side, and the filter that is to get its values.
pub type KeyOutlet = (PhysicalExprRef, Arc<KeyFilter>);

/// Connects every hash join of a plan that is only to be shown.
pub fn connect_all(plan: &Plan) -> Result<()> {
    plan.clone().transform_up(|step| {
        step.downcast_ref().map(connect).transpose()?;
        Ok(Transformed::no(step))
    })?;
    Ok(())
}

/// Gives a filter to each scan that a key of `join` comes from. The steps below it must be as DataFusion planned them.
pub fn connect(join: &HashJoinExec) -> Result<Vec<KeyOutlet>> {
    use JoinType::{Inner, Left, LeftAnti, LeftSemi, RightSemi};
    let drops_unmatched = matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | RightSemi);
    let has_one_build = *join.partition_mode() == PartitionMode::CollectLeft
        || join.left().output_partitioning().partition_count() == 1;
    let mut outlets = Vec::new();
    if !drops_unmatched || !has_one_build || join.null_aware {
        return Ok(outlets);
    }
    for (built, probed) in join.on() {
        if !KeyFilter::supports(&built.data_type(&join.left().schema())?) {
            continue;
        }
        let filter: Arc<KeyFilter> = Arc::default();
        let targets = follow_expr(join.right(), probed, false);
        for Target { source, column, keeps_groups_whole } in &targets {
            let test =
                KeyTest { filter: filter.clone(), column: *column, keeps_groups_whole: *keeps_groups_whole };
            match source {
                Source::Table(scan) => scan.add_key_test(test),
                Source::Subplan(scan) => scan.key_tests.write().push(test),
            }
        }
        outlets.extend((!targets.is_empty()).then(|| (built.clone(), filter)));
    }
    Ok(outlets)
}

/// A column that a key comes from. The fields are as in [`KeyTest`].
struct Target<'a> {
    source: Source<'a>,
    column: usize,
    keeps_groups_whole: bool,
}

enum Source<'a> {
    Table(&'a ScanPlan),
    Subplan(&'a SubplanScanExec),
}

/// `expr` is on the columns of `step`. `is_grouped` says that an aggregate lies between it and the join.
fn follow_expr<'a>(step: &'a Plan, expr: &PhysicalExprRef, is_grouped: bool) -> Vec<Target<'a>> {
    let is_integer =
        |expr: &PhysicalExprRef| expr.data_type(&step.schema()).is_ok_and(|it| it.is_signed_integer());
    match (expr.downcast_ref::<Column>(), expr.downcast_ref::<CastExpr>()) {
        (Some(column), _) => follow(step, column.index(), is_grouped),
        (_, Some(cast)) if is_integer(expr) && is_integer(cast.expr()) => {
            follow_expr(step, cast.expr(), is_grouped)
        }
        _ => Vec::new(),
    }
}

fn follow(step: &Plan, column: usize, is_grouped: bool) -> Vec<Target<'_>> {
    let inputs = step.children();
    let in_table = |scan, column, keeps_groups_whole| {
        let target = Target { source: Source::Table(scan), column, keeps_groups_whole };
        Vec::from_iter(scan.takes_key_test(column).then_some(target))
    };
    if step.fetch().is_some() {
        Vec::new()
    } else if let Some(scan) = step.downcast_ref::<SegmentScanExec>() {
        in_table(&scan.plan, scan.source_of(column), is_grouped)
    } else if let Some(groups) = step.downcast_ref::<ScanAggregateExec>() {
        groups.source_of(column).map_or(Vec::new(), |(scan, column)| in_table(scan, column, true))
    } else if let Some(scan) = step.downcast_ref::<SubplanScanExec>() {
        vec![Target { source: Source::Subplan(scan), column, keeps_groups_whole: is_grouped }]
    } else if let Some(projection) = step.downcast_ref::<ProjectionExec>() {
        follow_expr(inputs[0], &projection.expr()[column].expr, is_grouped)
    } else if let Some(rows) = step.downcast_ref::<FilterExec>() {
        follow(inputs[0], before_projection(rows.projection().as_deref(), column), is_grouped)
    } else if let Some(groups) = step.downcast_ref::<AggregateExec>() {
        let keys = groups.group_expr();
        let key =
            keys.expr().get(column).filter(|_| !keys.has_grouping_set() && groups.limit_options().is_none());
        key.map_or(Vec::new(), |(key, _)| {
            follow_expr(inputs[0], key, is_grouped || !groups.aggr_expr().is_empty())
        })
    } else if let Some(join) = step.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware) {
        let column = before_projection(join.projection.as_deref(), column);
        follow_into_join(&inputs, *join.join_type(), join.on(), column, is_grouped)
    } else if let Some(join) = step.downcast_ref::<NestedLoopJoinExec>() {
        let column = before_projection(join.projection().as_deref(), column);
        follow_into_join(&inputs, *join.join_type(), &[], column, is_grouped)
    } else if step.is::<CrossJoinExec>() {
        follow_into_join(&inputs, JoinType::Inner, &[], column, is_grouped)
    } else if step.is::<UnionExec>() || step.is::<InterleaveExec>() || keeps_every_row(step) {
        let targets: Vec<_> = inputs.into_iter().map(|input| follow(input, column, is_grouped)).collect();
        let splits_groups = is_grouped && targets.iter().any(Vec::is_empty);
        targets.into_iter().flatten().filter(|_| !splits_groups).collect()
    } else {
        Vec::new()
    }
}

fn follow_into_join<'a>(
    inputs: &[&'a Plan],
    kind: JoinType,
    keys: &[(PhysicalExprRef, PhysicalExprRef)],
    column: usize,
    is_grouped: bool,
) -> Vec<Target<'a>> {
    let (_, sources) = build_join_schema(&inputs[0].schema(), &inputs[1].schema(), &kind);
    let source = &sources[column];
    // Rows that are dropped from a side that is padded with NULLs would come back as those.
    let (own, other) = match (source.side, kind) {
        (_, JoinType::Full) | (JoinSide::Left, JoinType::Right) | (JoinSide::Right, JoinType::Left) => {
            return Vec::new();
        }
        (JoinSide::Left, _) => (0, 1),
        (JoinSide::Right, _) => (1, 0),
        (JoinSide::None, _) => return Vec::new(),
    };
    let mut targets = follow(inputs[own], source.index, is_grouped);
    // The key of the other side has the same value. But an outer or anti join would give the rows that lose their match.
    let needs_match = matches!(kind, JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi);
    let is_own = |pair: &[&PhysicalExprRef; 2]| {
        pair[own].downcast_ref::<Column>().is_some_and(|key| key.index() == source.index)
    };
    if let Some(pair) = keys.iter().map(|(left, right)| [left, right]).find(is_own).filter(|_| needs_match) {
        targets.extend(follow_expr(inputs[other], pair[other], is_grouped));
    }
    targets
}

pub fn before_projection(projection: Option<&[usize]>, column: usize) -> usize {
    projection.map_or(column, |projection| projection[column])
}

/// Whether a step gives all the rows of its one input, as they are.
pub fn keeps_every_row(step: &Plan) -> bool {
    const PASSING: [&str; 4] = ["CooperativeExec", "CoalescePartitionsExec", "RepartitionExec", "Screen"];
    PASSING.contains(&step.name()) && step.fetch().is_none()
}
