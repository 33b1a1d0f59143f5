//! Which side of a join is held in memory, and whether the join is partitioned.
//!
//! The left side is the one that is held. Where it is so large that the join should be partitioned, it is
//! wrapped in a [`Repartition`], which [`PartitionLargeJoins`] finds again in the physical plan.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Partitioning, Projection, Repartition};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;

/// One thread builds the hash table that all others share. Once its rows times the threads pass this, it
/// pays to partition both sides, though the scans of the other side then get no filter on the keys.
const SHARED_BUILD_ROWS: f64 = 4_000_000.0;

/// The same rows and columns as `join`, whose sides have about these many rows.
pub fn holding_smaller_side(
    join: Join,
    left_rows: f64,
    right_rows: f64,
    threads: usize,
) -> Result<LogicalPlan> {
    let is_mark = matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
    if left_rows <= right_rows || is_mark || join.null_aware {
        return Ok(partitioned_if_large(join, left_rows, right_rows, threads));
    }
    let Join { left, right, on, filter, join_type, join_constraint, null_equality, schema, .. } = join;
    let on = on.into_iter().map(|(left, right)| (right, left)).collect();
    let swapped =
        Join::try_new(right, left, on, filter, join_type.swap(), join_constraint, null_equality, false)?;
    keep(partitioned_if_large(swapped, right_rows, left_rows, threads), &schema.columns())
}

pub fn partitioned_if_large(mut join: Join, left_rows: f64, right_rows: f64, threads: usize) -> LogicalPlan {
    let is_large = left_rows * threads as f64 > SHARED_BUILD_ROWS.max(right_rows);
    if is_large && threads > 1 && !join.on.is_empty() {
        let keys = join.on.iter().map(|(left, _)| left.clone()).collect();
        let partitioning_scheme = Partitioning::Hash(keys, threads);
        join.left = Arc::new(LogicalPlan::Repartition(Repartition { input: join.left, partitioning_scheme }));
    }
    LogicalPlan::Join(join)
}

/// Leaves only `columns`, in that order.
pub fn keep(plan: LogicalPlan, columns: &[Column]) -> Result<LogicalPlan> {
    if plan.schema().columns() == columns {
        return Ok(plan);
    }
    let exprs = columns.iter().cloned().map(Expr::Column).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}

#[derive(Debug)]
pub struct PartitionLargeJoins;

impl PhysicalOptimizerRule for PartitionLargeJoins {
    fn name(&self) -> &str {
        "partition_large_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let partitioned = plan.transform_up(|step| match step.downcast_ref::<HashJoinExec>() {
            Some(join) if join.left().is::<RepartitionExec>() && !join.null_aware => join
                .builder()
                .with_partition_mode(PartitionMode::Partitioned)
                .build_exec()
                .map(Transformed::yes),
            _ => Ok(Transformed::no(step)),
        });
        Ok(partitioned?.data)
    }
}
