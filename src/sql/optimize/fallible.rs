//! Keeps a condition from failing on a row that the others reject, as in `d <> 0 AND n / d > 1`.
//!
//! A filter may test each of its conditions on any row. So once filters have moved to where they
//! will run, the conditions that can fail go inside a `CASE` on the others.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::sql::functions::kernels;

#[derive(Debug)]
pub struct GuardFallible;

impl OptimizerRule for GuardFallible {
    fn name(&self) -> &str {
        "guard_fallible"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, mut plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let mut has_changed = false;
        match &mut plan {
            LogicalPlan::Filter(filter) => {
                let guarded = guarded(split_conjunction(&filter.predicate), filter.input.schema())?;
                if let Some(predicate) = guarded.and_then(conjunction) {
                    filter.predicate = predicate;
                    has_changed = true;
                }
            }
            LogicalPlan::TableScan(scan) if scan.filters.len() > 1 => {
                let schema = DFSchema::try_from(scan.source.schema())?;
                if let Some(filters) = guarded(scan.filters.iter().collect(), &schema)? {
                    scan.filters = filters;
                    has_changed = true;
                }
            }
            _ => {}
        }
        Ok(Transformed::new_transformed(plan, has_changed))
    }
}

/// `None` if the conditions can stay as they are. Those that cannot fail stay in any case, so that
/// they still skip files and use indexes.
fn guarded(conditions: Vec<&Expr>, schema: &DFSchema) -> Result<Option<Vec<Expr>>> {
    let (fallible, safe): (Vec<&Expr>, Vec<&Expr>) =
        conditions.into_iter().partition(|condition| can_fail(condition, schema));
    let guard = conjunction(safe.iter().copied().filter(|it| !it.is_volatile()).cloned());
    if fallible.is_empty() || (fallible.len() == 1 && guard.is_none()) {
        return Ok(None);
    }
    let in_turn = guard.into_iter().chain(fallible.into_iter().cloned());
    let mut nested: Option<Expr> = None;
    for condition in in_turn.rev() {
        nested = Some(match nested {
            Some(later) => when(condition, later).end()?,
            None => condition,
        });
    }
    Ok(Some(safe.into_iter().cloned().chain(nested).collect()))
}

/// Whether it parses text, or divides by what may be zero, outside any `CASE`.
fn can_fail(condition: &Expr, schema: &DFSchema) -> bool {
    let type_of = |expr: &Expr| unnormalize_col(expr.clone()).get_type(schema).ok();
    let mut is_found = false;
    let _ = condition.apply(|part| {
        is_found |= match part {
            Expr::Case(_) => return Ok(TreeNodeRecursion::Jump),
            Expr::Cast(Cast { expr, field }) => {
                !field.data_type().is_string() && type_of(expr).is_some_and(|from| from.is_string())
            }
            Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, right, .. }) => {
                right.as_literal().is_none() && !type_of(right).is_some_and(|it| it.is_floating())
            }
            Expr::ScalarFunction(call) => {
                [&kernels::TEXT_TO_TIME, &kernels::DECIMAL_QUOTIENT].iter().any(|it| it.name == call.name())
            }
            _ => false,
        };
        Ok(TreeNodeRecursion::Continue)
    });
    is_found
}
