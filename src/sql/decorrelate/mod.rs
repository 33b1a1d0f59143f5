//! Turns every dependent join into plain joins, so that no subquery runs once for each outer row.
//!
//! The method is Neumann and Kemper's ("Unnesting Arbitrary Queries", 2015). For `L` joined to a
//! subquery `R` that refers to some columns of `L`:
//!
//! 1. The *domain* is the set of different values that those columns have in `L`.
//! 2. `R` is rewritten to answer for the whole domain at once: each of its rows carries the outer
//!    values that it belongs to. [`domain`] does this, with a rule for each operator.
//! 3. `L` is joined to that on the outer values, with NULL equal to NULL.
//!
//! The outermost join goes first. The subqueries within `R` then refer only to columns of `R`
//! itself, and are turned in the same way.

mod domain;
mod grouping;
mod membership;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{JoinType, LogicalPlan};

use self::domain::Domain;
use super::plan::operators::{self, assignments_of, unchanged};
use super::plan::{
    Col, ColumnNames, DependentJoin, JoinKind, Membership, QueryPlan, SubplanTable, Subplans, columns_of,
    free_columns,
};
use crate::error::Result;

pub fn decorrelate(plan: QueryPlan, names: &mut ColumnNames) -> Result<QueryPlan> {
    let QueryPlan { root, mut subplans } = plan;
    let mut decorrelator = Decorrelator { names, subplans: &mut subplans };
    let root = decorrelator.rewrite(root)?;
    // Rewriting one subplan can add others, such as a recursion that answers for a domain.
    let mut done = Vec::new();
    loop {
        let mut waiting = decorrelator.subplans.needed_by(&root);
        waiting.retain(|id| !done.contains(id));
        // Readers go first: they may replace a correlated recursion, which cannot stand alone.
        let Some(id) = waiting.pop() else { break };
        let rewritten = decorrelator.subplans.get(id).clone().map_plans(|plan| decorrelator.rewrite(plan))?;
        decorrelator.subplans.set(id, rewritten);
        done.push(id);
    }
    Ok(QueryPlan { root, subplans })
}

struct Decorrelator<'a> {
    names: &'a mut ColumnNames,
    subplans: &'a mut Subplans,
}

/// The two sides of a dependent join, ready for a plain one.
struct Sides {
    left: LogicalPlan,
    /// The subquery's rows for the whole domain.
    right: LogicalPlan,
    /// The columns of `left` that the subquery refers to.
    outer: Vec<Col>,
    /// The columns of `right` that hold their values.
    keys: Vec<Col>,
}

impl Decorrelator<'_> {
    /// `plan` must not refer to an enclosing query.
    fn rewrite(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let rewritten = plan.transform_down(|step| {
            let Some(join) = DependentJoin::of(&step) else { return Ok(Transformed::no(step)) };
            let left = self.rewrite(join.left.clone())?;
            let joined = self.join(left, join.right.clone(), &join.kind)?;
            Ok(Transformed::new(operators::keep(joined, &columns_of(&step))?, true, TreeNodeRecursion::Jump))
        });
        Ok(rewritten?.data)
    }

    /// `left` has no dependent join. The result may have more columns than `kind` promises.
    ///
    /// The subquery's side is written first, as the one to hold in memory: it has at most a row for
    /// each outer value, where the outer side may be a whole table. So each kind of join is mirrored.
    fn join(&mut self, left: LogicalPlan, right: LogicalPlan, kind: &JoinKind) -> Result<LogicalPlan> {
        match kind {
            JoinKind::Inner => self.inner_join(left, right),
            JoinKind::Left => self.sides(left, right)?.join(JoinType::Right),
            JoinKind::Semi(test) => self.sides(left, right)?.filter_by(test, JoinType::RightSemi),
            JoinKind::Anti(test) => self.anti_join(left, right, test),
            JoinKind::Mark(test, mark) => self.mark_join(left, right, test, mark),
        }
    }

    /// The steps at the top of the subquery that work a row at a time need no domain: they can as
    /// well run after the join. For `UNNEST(t.tags)` or `(SELECT t.a + 1)`, no join is left at all.
    fn inner_join(&mut self, left: LogicalPlan, right: LogicalPlan) -> Result<LogicalPlan> {
        if right == operators::one_row() {
            return Ok(left);
        }
        if free_columns(&right).is_empty() {
            let right = self.rewrite(right)?;
            return match right.max_rows() {
                Some(1) => operators::join(right, left, JoinType::Inner, Vec::new()),
                _ => operators::join(left, right, JoinType::Inner, Vec::new()),
            };
        }
        // `left` joined to `(a with a subquery)` is `(left joined to a) with that subquery`.
        if let Some(nested) = DependentJoin::of(&right) {
            let joined = self.inner_join(left, nested.left.clone())?;
            return self.join(joined, nested.right.clone(), &nested.kind);
        }
        match &right {
            // The projection over a recursion is a part of reading it.
            LogicalPlan::Projection(projection) if SubplanTable::read_by(&projection.input).is_none() => {
                let results = [unchanged(&columns_of(&left)), assignments_of(projection)].concat();
                operators::project(self.inner_join(left, projection.input.as_ref().clone())?, results)
            }
            LogicalPlan::Filter(filter) => {
                let joined = self.inner_join(left, filter.input.as_ref().clone())?;
                operators::filter(joined, vec![filter.predicate.clone()])
            }
            LogicalPlan::Unnest(unnest) => {
                let joined = self.inner_join(left, unnest.input.as_ref().clone())?;
                Ok(unnest_with_options(joined, unnest.exec_columns.clone(), unnest.options.clone())?)
            }
            // An outer row that has no group still gets a row, in which `count` is 0.
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let mut domain = Domain::new(self, left);
                let groups = domain.groups(aggregate)?;
                let left = domain.into_rows()?;
                let joined = self.keyed(left, groups, free_columns(&right))?.join(JoinType::Right)?;
                grouping::fill_empty_groups(joined, aggregate)
            }
            _ => self.sides(left, right)?.join(JoinType::Inner),
        }
    }

    fn sides(&mut self, left: LogicalPlan, right: LogicalPlan) -> Result<Sides> {
        let outer = free_columns(&right);
        let mut domain = Domain::new(self, left);
        let right = domain.push(right)?;
        let left = domain.into_rows()?;
        self.keyed(left, right, outer)
    }

    /// `right` has the `outer` columns under their own names, which a join cannot have twice.
    fn keyed(&mut self, left: LogicalPlan, right: LogicalPlan, outer: Vec<Col>) -> Result<Sides> {
        let keys = self.names.copies(&outer);
        let right = operators::rename(self.rewrite(right)?, &outer, &keys)?;
        Ok(Sides { left, right, outer, keys })
    }
}

impl Sides {
    /// The subquery is the join's *left* input, so `kind` is a right join if it keeps all outer rows.
    fn join(self, kind: JoinType) -> Result<LogicalPlan> {
        operators::join(self.right, self.left, kind, operators::not_distinct(&self.keys, &self.outer))
    }

    /// A semi or anti join. It would visit every copy of a value, so each is there only once.
    fn filter_by(self, test: &Membership, kind: JoinType) -> Result<LogicalPlan> {
        let mut on = operators::not_distinct(&self.keys, &self.outer);
        on.extend(test.comparisons(&test.values));
        let right = operators::distinct(self.right, &[self.keys, test.values.clone()].concat())?;
        operators::join(right, self.left, kind, on)
    }
}
