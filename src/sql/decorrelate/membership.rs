//! `IN` and `NOT IN`. `IN` is true if a row of the subquery is equal, NULL if one might be, and else false.
//!
//! The subquery's rows are computed once, and a join to them answers each of those questions.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, lit, when};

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
    /// Keeps the rows of `left` that are surely not in the subquery. With no operands, that is `NOT EXISTS`.
    pub(super) fn anti_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        test: &Membership,
    ) -> Result<LogicalPlan> {
        match test.operands.len() {
            0 => self.sides(left, right)?.filter_by(test, JoinType::RightAnti),
            1 => self.lone_value_not_in(left, right, test),
            _ => {
                let mark = self.names.fresh("in", &DataType::Boolean);
                operators::filter(self.mark_join(left, right, test, &mark)?, vec![!mark.expr()])
            }
        }
    }

    /// One anti join drops the rows that have an equal, and a second those that might have one.
    fn lone_value_not_in(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        test: &Membership,
    ) -> Result<LogicalPlan> {
        let (left, candidates) = self.candidates(left, right, test)?;
        let Candidates { outer, keys, .. } = &candidates;
        let sides = Sides { left, right: self.read(&candidates)?, outer: outer.clone(), keys: keys.clone() };
        let unequal = sides.filter_by(test, JoinType::RightAnti)?;

        // A NULL on either side might be equal. All that counts of a value here is whether it is NULL.
        let is_null = self.names.fresh("is_null", &DataType::Boolean);
        let nulls = vec![(test.values[0].expr().is_null(), is_null.clone())];
        let nulls = operators::extend(self.read(&candidates)?, nulls)?;
        let nulls = operators::distinct(nulls, &[keys.clone(), vec![is_null.clone()]].concat())?;
        let mut might_be_equal = not_distinct(keys, outer);
        might_be_equal.push(is_null.expr().or(test.operands[0].expr().is_null()));
        operators::join(nulls, unequal, JoinType::RightAnti, might_be_equal)
    }

    /// Adds the test's result to `left`, as the column `mark`.
    pub(super) fn mark_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        test: &Membership,
        mark: &Col,
    ) -> Result<LogicalPlan> {
        let (left, candidates) = self.candidates(left, right, test)?;
        let equal = test.comparisons(&test.values);
        let (plan, is_found) = self.count_matches(left, &candidates, equal.clone())?;

        let any_null = |columns: &[Col]| columns.iter().map(|it| it.expr().is_null()).reduce(Expr::or);
        let value_is_null = any_null(&test.values).unwrap_or(lit(false));
        let operand_is_null = any_null(&test.operands).unwrap_or(lit(false));
        // Rows that have a NULL may still differ in another column. A lone value has no other,
        // so as a NULL operand it might equal any row, and `by_operand` has no condition.
        let mut by_value = vec![value_is_null];
        let mut by_operand = Vec::new();
        if equal.len() > 1 {
            let may_be_equal: Vec<Expr> = equal.into_iter().map(Expr::is_not_false).collect();
            by_value.extend(may_be_equal.clone());
            by_operand.extend(may_be_equal);
            by_operand.push(operand_is_null.clone());
        }
        let (plan, doubted_by_value) = self.count_matches(plan, &candidates, by_value)?;
        let (plan, doubted_by_operand) = self.count_matches(plan, &candidates, by_operand)?;

        let result = when(is_found, lit(true))
            .when(
                doubted_by_value.or(operand_is_null.and(doubted_by_operand)),
                lit(ScalarValue::Boolean(None)),
            )
            .otherwise(lit(false))?;
        operators::extend(plan, vec![(result, mark.clone())])
    }

    /// Returns the outer rows too.
    fn candidates(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        test: &Membership,
    ) -> Result<(LogicalPlan, Candidates)> {
        let Sides { left, right, outer, keys } = self.sides(left, right)?;
        let values = test.values.clone();
        let rows = operators::keep(right, &[keys.clone(), values.clone()].concat())?;
        Ok((left, Candidates { rows: self.subplans.share(rows), outer, keys, values }))
    }

    fn read(&self, candidates: &Candidates) -> Result<LogicalPlan> {
        self.subplans.read(candidates.rows, &[candidates.keys.clone(), candidates.values.clone()].concat())
    }

    /// Adds to each row of `left` the count of its candidates that meet `conditions`. Returns the
    /// plan, and the test that the count is not 0.
    fn count_matches(
        &mut self,
        left: LogicalPlan,
        candidates: &Candidates,
        mut conditions: Vec<Expr>,
    ) -> Result<(LogicalPlan, Expr)> {
        conditions.extend(not_distinct(&candidates.keys, &candidates.outer));
        let matches = operators::filter(self.read(candidates)?, conditions)?;
        let total = self.names.fresh("count", &DataType::Int64);
        let calls = vec![(count(lit(1i64)), total.clone())];
        let counted = operators::aggregate(self.names, matches, Vec::new(), None, calls)?;
        Ok((self.inner_join(left, counted)?, total.expr().gt(lit(0i64))))
    }
}
