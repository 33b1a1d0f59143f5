//! Rewrites a subquery to answer for all the outer values at once.
//!
//! [`Domain::push`] gives a plan one more column for each outer column that it refers to, under the
//! same name, so that those references become plain ones. For each combination of values that the
//! outer rows have, the rows that carry it are exactly the subquery's answer. Rows with any other
//! combination may be there too, and find no partner in the end.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{
    BinaryExpr, Expr, FetchType, Filter, Join, JoinType, Limit, LogicalPlan, Operator, SkipType, Window, lit,
    when,
};

use super::Decorrelator;
use crate::error::{Result, bail};
use crate::sql::plan::operators::{self, Assignment, assignments_of, not_distinct, renamed, unchanged};
use crate::sql::plan::{
    Col, ColumnNames, DependentJoin, Recursion, Subplan, SubplanId, SubplanTable, Subplans, columns_in,
    columns_of, free_columns, has_column,
};

pub struct Domain<'a> {
    pub names: &'a mut ColumnNames,
    subplans: &'a mut Subplans,
    /// The outer rows.
    rows: LogicalPlan,
    /// The same as a subplan, once the subquery has needed their values.
    shared: Option<SubplanId>,
}

impl<'a> Domain<'a> {
    pub fn new(decorrelator: &'a mut Decorrelator<'_>, rows: LogicalPlan) -> Self {
        Self { names: decorrelator.names, subplans: decorrelator.subplans, rows, shared: None }
    }

    /// The outer rows: the very ones that the values were taken from, even if they are random.
    pub fn into_rows(self) -> Result<LogicalPlan> {
        match self.shared {
            Some(id) => self.subplans.read(id, &columns_of(&self.rows)),
            None => Ok(self.rows),
        }
    }

    /// The different combinations of values in some outer columns.
    pub fn values(&mut self, columns: &[Col]) -> Result<LogicalPlan> {
        let id = *self.shared.get_or_insert_with(|| self.subplans.share(self.rows.clone()));
        operators::distinct(self.subplans.read(id, &columns_of(&self.rows))?, columns)
    }

    pub fn push(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let outer = free_columns(&plan);
        if outer.is_empty() {
            return Ok(plan);
        }
        if let Some(join) = DependentJoin::of(&plan) {
            let left = self.push_with(&join.left, &outer)?;
            return DependentJoin::plan(left, join.right.clone(), join.kind.clone());
        }
        match &plan {
            LogicalPlan::Projection(projection) => match SubplanTable::read_by(&projection.input) {
                Some(table) => self.recursion(table.id, &columns_of(&plan), &outer),
                None => {
                    let input = self.push_with(&projection.input, &outer)?;
                    operators::project(input, [assignments_of(projection), unchanged(&outer)].concat())
                }
            },
            LogicalPlan::Filter(filter) => self.filter(filter, &outer),
            LogicalPlan::Join(join) => self.join(join, &outer),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, &outer),
            LogicalPlan::Window(window) => self.window(window, &outer),
            LogicalPlan::Limit(limit) => self.limit(limit, &outer),
            LogicalPlan::Unnest(unnest) => {
                let input = self.push_with(&unnest.input, &outer)?;
                Ok(unnest_with_options(input, unnest.exec_columns.clone(), unnest.options.clone())?)
            }
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.push_with_outer_last(input, &outer));
                operators::union_all(inputs.collect::<Result<_>>()?)
            }
            _ => bail!("this part of a subquery cannot refer to {}; write a join", outer[0].label()),
        }
    }

    /// As [`Self::push`], with all of `outer`, even those that `plan` does not refer to.
    pub fn push_with(&mut self, plan: &LogicalPlan, outer: &[Col]) -> Result<LogicalPlan> {
        let pushed = self.push(plan.clone())?;
        self.add_values(pushed, outer)
    }

    /// The same, with `outer` as the last columns.
    fn push_with_outer_last(&mut self, plan: &LogicalPlan, outer: &[Col]) -> Result<LogicalPlan> {
        operators::keep(self.push_with(plan, outer)?, &[&columns_of(plan), outer].concat())
    }

    /// Repeats the rows of `plan` for each combination of the `outer` columns that it lacks.
    fn add_values(&mut self, plan: LogicalPlan, outer: &[Col]) -> Result<LogicalPlan> {
        let (present, missing): (Vec<Col>, Vec<Col>) =
            outer.iter().cloned().partition(|column| has_column(&plan, column));
        if missing.is_empty() {
            return Ok(plan);
        }
        let copies = self.names.copies(&present);
        let values = operators::rename(self.values(outer)?, &present, &copies)?;
        operators::join(values, plan, JoinType::Inner, not_distinct(&copies, &present))
    }

    /// Where the filter says `b.key = outer.key`, the outer value is the row's own. If that holds for
    /// them all, no domain is needed, and the outer rows are read only once.
    fn filter(&mut self, filter: &Filter, outer: &[Col]) -> Result<LogicalPlan> {
        let conditions = split_conjunction_owned(filter.predicate.clone());
        let input = self.push(filter.input.as_ref().clone())?;
        let missing = outer.iter().filter(|column| !has_column(&input, column));
        let equals: Option<Vec<Assignment>> = missing
            .map(|column| Some((conditions.iter().find_map(|it| equated_with(column, it))?, column.clone())))
            .collect();
        // A join is better narrowed by the domain than run for every value.
        let has_join = input.exists(|step| Ok(matches!(step, LogicalPlan::Join(_))))?;
        let input = match equals {
            Some(equals) if !has_join => operators::extend(input, equals)?,
            _ => self.add_values(input, outer)?,
        };
        operators::filter(input, conditions)
    }

    /// A side whose rows the join keeps needs every outer value. Any other needs only its own.
    fn join(&mut self, join: &Join, outer: &[Col]) -> Result<LogicalPlan> {
        let is_full = join.join_type == JoinType::Full;
        let keeps_right = match join.join_type {
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => true,
            JoinType::Inner => free_columns(&join.left).is_empty(),
            _ => false,
        };
        let (main, other) = if keeps_right { (&join.right, &join.left) } else { (&join.left, &join.right) };
        let other_outer = if is_full { outer.to_vec() } else { free_columns(other) };
        let copies = self.names.copies(&other_outer);
        let main = self.push_with(main, outer)?;
        let other = operators::rename(self.push_with(other, &other_outer)?, &other_outer, &copies)?;

        let mut on = not_distinct(&other_outer, &copies);
        on.extend(join.filter.clone());
        let (left, right) = if keeps_right { (other, main) } else { (main, other) };
        let joined = operators::join(left, right, join.join_type, on)?;
        if !is_full {
            return Ok(joined);
        }
        let mut results = unchanged(&columns_of(&joined));
        results.retain(|(_, column)| !outer.contains(column));
        for (column, copy) in outer.iter().zip(&copies) {
            let either = when(column.expr().is_null(), copy.expr()).otherwise(column.expr())?;
            results.push((either, column.clone()));
        }
        operators::project(joined, results)
    }

    /// Each outer value has partitions of its own.
    fn window(&mut self, window: &Window, outer: &[Col]) -> Result<LogicalPlan> {
        let results = &window.schema.fields()[window.input.schema().fields().len()..];
        let mut calls = Vec::new();
        for (mut call, result) in window.window_expr.iter().cloned().zip(results) {
            if let Expr::WindowFunction(function) = &mut call {
                function.params.partition_by.splice(..0, outer.iter().map(Col::expr));
            }
            calls.push((call, Col::new(result.name(), result.data_type())));
        }
        let input = self.push_with(&window.input, outer)?;
        operators::window(self.names, input, calls)
    }

    /// The rows of each outer value are numbered, and the limit becomes a filter on that number.
    fn limit(&mut self, limit: &Limit, outer: &[Col]) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            bail!("LIMIT and OFFSET must be numbers here")
        };
        let (input, order_by) = match limit.input.as_ref() {
            LogicalPlan::Sort(sort) => (&sort.input, sort.expr.clone()),
            _ => (&limit.input, Vec::new()),
        };
        let input = self.push_with(input, outer)?;
        let partition_by = outer.iter().map(Col::expr).collect();
        let (numbered, number) = operators::number_rows(self.names, input, partition_by, order_by)?;
        let skip = skip as i64;
        let mut conditions = vec![number.expr().gt(lit(skip))];
        conditions.extend(fetch.map(|rows| number.expr().lt_eq(lit(skip.saturating_add(rows as i64)))));
        operators::filter(numbered, conditions)
    }

    /// One recursion runs for all the outer values, and its work table carries them along.
    fn recursion(&mut self, id: SubplanId, columns: &[Col], outer: &[Col]) -> Result<LogicalPlan> {
        let Subplan::Recursion(old) = self.subplans.get(id).clone() else {
            bail!("this WITH query cannot refer to {}; write a join", outer[0].label())
        };
        let wider = [&columns_of(&old.seed), outer].concat();
        let work_table = self.subplans.add(Subplan::WorkTable, &wider);
        let step = old.step.transform_up(|step| {
            let LogicalPlan::Projection(reader) = &step else { return Ok(Transformed::no(step)) };
            if SubplanTable::read_by(&reader.input).is_none_or(|table| table.id != old.work_table) {
                return Ok(Transformed::no(step));
            }
            let own = columns_of(&step);
            let carried = self.names.copies(outer);
            let rows = self.subplans.read(work_table, &[own.clone(), carried.clone()].concat())?;
            let mine = operators::filter(rows, not_distinct(&carried, outer))?;
            Ok(Transformed::yes(operators::keep(mine, &own)?))
        });
        let step = step?.data;
        if self.subplans.needed_by(&step).contains(&old.work_table) {
            bail!(
                "a recursive query that refers to {} cannot read itself in a WITH of its own; write that as a subquery",
                outer[0].label()
            );
        }
        let seed = self.push_with_outer_last(&old.seed, outer)?;
        let step = self.push_with_outer_last(&step, outer)?;
        let recursion = Recursion { seed, step, work_table, is_distinct: old.is_distinct };
        let id = self.subplans.add(Subplan::Recursion(Box::new(recursion)), &wider);
        let rows = self.subplans.read(id, &wider)?;
        operators::project(rows, renamed(&wider, &[columns, outer].concat()))
    }
}

/// The expression over the subquery's own columns that `condition` sets equal to `outer`.
fn equated_with(outer: &Col, condition: &Expr) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) =
        condition
    else {
        return None;
    };
    let is_outer = |side: &Expr| Col::of(side).as_ref() == Some(outer);
    let other = if is_outer(left) { right } else { is_outer(right).then_some(left)? };
    let has_outer_column = !columns_in(other).is_empty();
    (!has_outer_column && !other.is_volatile()).then(|| Expr::clone(other))
}
