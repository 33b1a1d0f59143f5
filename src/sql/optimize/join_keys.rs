//! Finds the keys of hash joins among their conditions.
//!
//! A join has one flag for whether NULL keys match. DataFusion's rules add keys to a join, and move
//! them between joins, without looking at it. So while they run, only `=` is a key.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, Result as DfResult};
use datafusion::logical_expr::utils::{can_hash, find_valid_equijoin_key_pair, split_conjunction_owned};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Join, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::error::Result;

#[derive(Debug)]
pub struct EqualityKeys;

impl OptimizerRule for EqualityKeys {
    fn name(&self) -> &str {
        "equality_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> DfResult<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else { return Ok(Transformed::no(plan)) };
        let keys = take_keys(&mut join, Operator::Eq)?;
        let has_changed = !keys.is_empty();
        join.on.extend(keys);
        Ok(Transformed::new_transformed(LogicalPlan::Join(join), has_changed))
    }
}

/// Makes keys of the `IS NOT DISTINCT FROM` conditions. No rule may run afterwards.
pub fn add_null_safe_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|step| {
        let LogicalPlan::Join(mut join) = step else { return Ok(Transformed::no(step)) };
        let mut keys = take_keys(&mut join, Operator::Eq)?;
        join.on.append(&mut keys);
        let null_safe = take_keys(&mut join, Operator::IsNotDistinctFrom)?;
        if !null_safe.is_empty() {
            // The plain keys would now match on NULL too.
            let not_null = join.on.iter().map(|(left, _)| left.clone().is_not_null());
            join.filter = join.filter.take().into_iter().chain(not_null).reduce(Expr::and);
            join.on.extend(null_safe);
            join.null_equality = NullEquality::NullEqualsNull;
        }
        Ok(Transformed::yes(LogicalPlan::Join(join)))
    });
    Ok(rewritten?.data)
}

/// Takes the conditions out of a join's filter that compare its two sides by `wanted`.
fn take_keys(join: &mut Join, wanted: Operator) -> DfResult<Vec<(Expr, Expr)>> {
    let mut keys = Vec::new();
    let mut others = Vec::new();
    for condition in join.filter.take().into_iter().flat_map(split_conjunction_owned) {
        if let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &condition
            && *op == wanted
            && !condition.is_volatile()
            && let Some(key) =
                find_valid_equijoin_key_pair(left, right, join.left.schema(), join.right.schema())?
            && can_hash(&key.0.get_type(join.left.schema())?)
        {
            keys.push(key);
        } else {
            others.push(condition);
        }
    }
    join.filter = others.into_iter().reduce(Expr::and);
    Ok(keys)
}
