//! Carries out the choice of which joins to partition.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;

/// Partitions each hash join whose build side [`order_joins`](super::order_joins) has partitioned.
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
