//! Finds the inner joins that adjoin, and so can be done in any order.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::utils::{merge_schema, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator};

use crate::sql::optimize::fallible::can_fail;

/// A set of relations is a bit mask.
const MAX_RELATIONS: usize = 64;

/// All combinations of the rows of `relations` that meet `conditions`.
#[derive(Default)]
pub struct Region {
    pub relations: Vec<LogicalPlan>,
    pub conditions: Vec<Expr>,
}

impl Region {
    /// `None` unless `plan` is such a join.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::Join(join) = plan else { return None };
        let mut region = Self::default();
        region.add_join(join, movable_conditions(join, &[])?);
        // A projection may have dropped a column whose name another relation has too.
        let mut names = HashSet::new();
        let mut fields = region.relations.iter().flat_map(|relation| relation.schema().fields());
        let has_unique_names = fields.all(|field| names.insert(field.name()));
        (has_unique_names && region.relations.len() <= MAX_RELATIONS).then_some(region)
    }

    fn add_join(&mut self, join: &Join, conditions: Vec<Expr>) {
        self.conditions.extend(conditions);
        for side in [&join.left, &join.right] {
            let mut below = side.as_ref();
            while let LogicalPlan::Projection(projection) = below
                && projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_)))
            {
                below = &projection.input;
            }
            match below {
                LogicalPlan::Join(inner)
                    if let Some(conditions) = movable_conditions(inner, &self.conditions) =>
                {
                    self.add_join(inner, conditions);
                }
                _ => self.relations.push(side.as_ref().clone()),
            }
        }
    }
}

pub fn conditions_of(join: &Join) -> Vec<Expr> {
    let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    keys.chain(join.filter.iter().flat_map(split_conjunction).cloned()).collect()
}

/// The conditions of an inner join. One that parses text or divides stays where it is, as
/// it may count on the joins below it to keep some rows away.
/// An outer join is an inner one if a condition `above` it drops the rows that it pads with NULLs.
fn movable_conditions(join: &Join, above: &[Expr]) -> Option<Vec<Expr>> {
    let conditions = conditions_of(join);
    let is_inner = match join.join_type {
        JoinType::Inner => true,
        JoinType::Left => above.iter().any(|condition| rejects_nulls_of(&join.right, condition)),
        JoinType::Right => above.iter().any(|condition| rejects_nulls_of(&join.left, condition)),
        JoinType::RightSemi => has_one_match_at_most(&join.left, &conditions),
        _ => false,
    };
    if !is_inner || join.null_equality != NullEquality::NullEqualsNothing {
        return None;
    }
    let schema = merge_schema(&[&join.left, &join.right]);
    conditions.iter().all(|it| !it.is_volatile() && !can_fail(it, &schema)).then_some(conditions)
}

fn rejects_nulls_of(side: &LogicalPlan, condition: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return false };
    [left, right]
        .iter()
        .filter_map(|operand| operand.try_as_col())
        .any(|column| side.schema().has_column(column))
}

/// A semi join is an inner join if the subquery's rows are distinct, and the conditions fix all their columns.
fn has_one_match_at_most(subquery: &LogicalPlan, conditions: &[Expr]) -> bool {
    let LogicalPlan::Aggregate(distinct) = subquery else { return false };
    let schema = subquery.schema();
    let is_outside = |expr: &Expr| expr.column_refs().iter().all(|column| !schema.has_column(column));
    let is_fixed = |key: &Expr| {
        conditions.iter().any(|condition| match condition {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
                (**left == *key && is_outside(right)) || (**right == *key && is_outside(left))
            }
            _ => false,
        })
    };
    // Floats and intervals can be equal and yet fall into different groups.
    let is_plain =
        |data_type: &DataType| data_type.is_integer() || data_type.is_string() || data_type.is_decimal();
    distinct.aggr_expr.is_empty()
        && distinct.group_expr.iter().all(|key| matches!(key, Expr::Column(_)) && is_fixed(key))
        && schema.fields().iter().all(|field| is_plain(field.data_type()))
}
