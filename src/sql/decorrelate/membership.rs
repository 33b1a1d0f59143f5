//! `IN` as a value: true if a row of the subquery is equal, NULL if one might be, and else false.
//!
//! The subquery's rows are computed once. Each of those questions is then a count over them, which
//! a hash join answers.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, LogicalPlan, lit, when};

use super::{Decorrelator, Sides};
use crate::error::Result;
use crate::sql::plan::operators::{self, not_distinct};
use crate::sql::plan::{Col, Membership, SubplanId};

impl Membership {
    /// For each operand, that it equals its column of `values`.
    pub fn comparisons(&self, values: &[Col]) -> Vec<Expr> {
        self.operands.iter().zip(values).map(|(operand, value)| value.expr().eq(operand.expr())).collect()
    }
}

/// The rows of the subquery for all outer values.
struct Candidates {
    rows: SubplanId,
    outer: Vec<Col>,
    keys: Vec<Col>,
    values: Vec<Col>,
}

impl Decorrelator<'_> {
    pub(super) fn mark_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        test: &Membership,
        mark: &Col,
    ) -> Result<LogicalPlan> {
        let Sides { left, right, outer, keys } = self.sides(left, right)?;
        let rows = operators::keep(right, &[keys.clone(), test.values.clone()].concat())?;
        let candidates =
            Candidates { rows: self.subplans.share(rows, false), outer, keys, values: test.values.clone() };

        let equal = test.comparisons(&test.values);
        let (plan, is_found) = self.exists(left, &candidates, equal.clone())?;

        let any_null = |columns: &[Col]| columns.iter().map(|it| it.expr().is_null()).reduce(Expr::or);
        let value_is_null = any_null(&test.values).unwrap_or(lit(false));
        let operand_is_null = any_null(&test.operands).unwrap_or(lit(false));
        // Rows that have a NULL may still differ in another column. A lone value has no other.
        let mut by_value = vec![value_is_null];
        let mut by_operand = Vec::new();
        if equal.len() > 1 {
            let may_be_equal: Vec<Expr> = equal.into_iter().map(Expr::is_not_false).collect();
            by_value.extend(may_be_equal.clone());
            by_operand.extend(may_be_equal);
            by_operand.push(operand_is_null.clone());
        }
        let (plan, doubted_by_value) = self.exists(plan, &candidates, by_value)?;
        let (plan, doubted_by_operand) = self.exists(plan, &candidates, by_operand)?;

        let result = when(is_found, lit(true))
            .when(
                doubted_by_value.or(operand_is_null.and(doubted_by_operand)),
                lit(ScalarValue::Boolean(None)),
            )
            .otherwise(lit(false))?;
        operators::extend(plan, vec![(result, mark.clone())])
    }

    /// Returns `left` with one more column, and the test on it that a candidate meets `conditions`.
    fn exists(
        &mut self,
        left: LogicalPlan,
        candidates: &Candidates,
        mut conditions: Vec<Expr>,
    ) -> Result<(LogicalPlan, Expr)> {
        let Candidates { rows, outer, keys, values } = candidates;
        let rows = self.subplans.read(*rows, &[keys.clone(), values.clone()].concat())?;
        conditions.extend(not_distinct(keys, outer));
        let matches = operators::filter(rows, conditions)?;
        let total = self.names.fresh("count", &DataType::Int64);
        let calls = vec![(count(lit(1i64)), total.clone())];
        let counted = operators::aggregate(self.names, matches, Vec::new(), None, calls)?;
        Ok((self.inner_join(left, counted)?, total.expr().gt(lit(0i64))))
    }
}
