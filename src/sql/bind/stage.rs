//! A plan that is being built, clause by clause, and the expressions that are put on top of it.

use std::collections::HashSet;
use std::mem::replace;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};

use super::Binder;
use super::deferred::Source;
use crate::error::{Result, invalid};
use crate::sql::functions::{join_chains, with_start_replaced};
use crate::sql::plan::operators::{self, Assignment};
use crate::sql::plan::{
    Col, DependentJoin, JoinKind, Membership, columns_in, columns_of, free_columns, has_column,
};
use crate::sql::typing::Typed;

pub struct Stage {
    pub plan: LogicalPlan,
    /// Once rows are grouped: each key's expression, and the column that holds it now.
    pub keys: Vec<Assignment>,
    /// The columns that grouping has left behind.
    pub ungrouped: HashSet<Col>,
}

impl Stage {
    pub fn new(plan: LogicalPlan) -> Self {
        Self { plan, keys: Vec::new(), ungrouped: HashSet::new() }
    }

    /// Puts a step on top of the plan.
    pub fn then(&mut self, step: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>) -> Result<()> {
        self.plan = step(replace(&mut self.plan, operators::one_row()))?;
        Ok(())
    }

    fn join(&mut self, subquery: &LogicalPlan, kind: JoinKind) -> Result<()> {
        self.then(|plan| DependentJoin::plan(plan, subquery.clone(), kind))
    }
}

/// Replaces each part of `expr` that is one of `keys` by its column.
pub fn in_terms_of(keys: &[Assignment], expr: Expr) -> Result<Expr> {
    let replaced = expr.transform_down(|part| {
        if let Some((_, column)) = keys.iter().find(|(key, _)| *key == part && part.as_literal().is_none()) {
            return Ok(Transformed::new(column.expr(), true, TreeNodeRecursion::Jump));
        }
        let shortened = keys.iter().find_map(|(key, column)| with_start_replaced(&part, key, column));
        Ok(shortened.map_or(Transformed::no(part), Transformed::yes))
    });
    Ok(replaced?.data)
}

impl Binder<'_> {
    /// Returns `expr` in terms of the stage's columns, and adds to the stage the subqueries in it.
    pub(super) fn place(&mut self, stage: &mut Stage, expr: Expr) -> Result<Expr> {
        let expr = in_terms_of(&stage.keys, expr)?;
        self.provide(stage, columns_in(&expr))?;
        Ok(join_chains(expr)?)
    }

    pub(super) fn place_all(
        &mut self,
        stage: &mut Stage,
        assignments: Vec<Assignment>,
    ) -> Result<Vec<Assignment>> {
        assignments.into_iter().map(|(expr, column)| Ok((self.place(stage, expr)?, column))).collect()
    }

    /// Sees to it that the stage has each of `columns` that is not an enclosing query's.
    pub(super) fn provide(&mut self, stage: &mut Stage, columns: Vec<Col>) -> Result<()> {
        for column in columns {
            if has_column(&stage.plan, &column) {
                continue;
            }
            match self.deferred.get(&column).cloned() {
                Some(deferred) if deferred.depth >= self.scopes.len() => {
                    let source = deferred.source.in_terms_of(&stage.keys)?;
                    self.compute(stage, &column, &source)?;
                }
                _ => self.check_is_outer(stage, &column)?,
            }
        }
        Ok(())
    }

    fn compute(&mut self, stage: &mut Stage, column: &Col, source: &Source) -> Result<()> {
        match source {
            Source::Once(expr) => {
                let value = self.place(stage, expr.clone())?;
                stage.then(|plan| operators::extend(plan, vec![(value, column.clone())]))
            }
            Source::Row(row) => {
                self.provide(stage, source.inputs())?;
                stage.join(row, JoinKind::Inner)
            }
            Source::Exists { rows: _, counted } => {
                self.provide(stage, source.inputs())?;
                let is_found = columns_of(counted)[0].expr().gt(lit(0i64));
                stage.join(
                    &operators::project(counted.clone(), vec![(is_found, column.clone())])?,
                    JoinKind::Inner,
                )
            }
            Source::In { operands, rows, values } => {
                let test = self.membership(stage, operands, rows, values)?;
                stage.join(rows, JoinKind::Mark(test, column.clone()))
            }
        }
    }

    fn membership(
        &mut self,
        stage: &mut Stage,
        operands: &[Typed],
        rows: &LogicalPlan,
        values: &[Col],
    ) -> Result<Membership> {
        self.provide(stage, free_columns(rows))?;
        let mut computed = Vec::new();
        for operand in operands {
            computed.push((
                self.place(stage, operand.expr.clone())?,
                self.names.fresh("sought", &operand.data_type),
            ));
        }
        let operands = computed.iter().map(|(_, column)| column.clone()).collect();
        stage.then(|plan| operators::extend(plan, computed))?;
        Ok(Membership { operands, values: values.to_vec() })
    }

    /// A column that the stage lacks must be an enclosing query's, and not one that is gone or yet to come.
    fn check_is_outer(&mut self, stage: &Stage, column: &Col) -> Result<()> {
        let name = column.label();
        if stage.ungrouped.contains(column) {
            let error = invalid!(
                "the column {name} must be in GROUP BY, or inside an aggregate such as any_value({name})"
            );
            return Err(error.about(name));
        }
        let scope = self.scope();
        let calls = [(&scope.aggregates, "aggregate"), (&scope.windows, "window"), (&scope.unnests, "table")];
        match calls.iter().find(|(calls, _)| calls.iter().any(|(_, result)| result == column)) {
            Some((_, kind)) => Err(invalid!(
                "the {kind} function {name} is needed here before it is computed; compute it in a subquery"
            )
            .about(name)),
            None => Ok(()),
        }
    }

    /// Keeps the rows that pass `condition`. Its parts that have no subquery go first, so that
    /// subqueries run on fewer rows, and on tables that are joined already.
    pub(super) fn filter(&mut self, stage: &mut Stage, condition: Expr) -> Result<()> {
        let conditions = split_conjunction_owned(in_terms_of(&stage.keys, condition)?);
        let (later, plain): (Vec<Expr>, Vec<Expr>) =
            conditions.into_iter().partition(|condition| self.is_waiting(&stage.plan, condition));
        let plain = plain.into_iter().map(|it| self.place(stage, it)).collect::<Result<_>>()?;
        stage.then(|plan| operators::filter(plan, plain))?;
        for condition in later {
            if !self.filter_by_join(stage, &condition)? {
                let condition = self.place(stage, condition)?;
                stage.then(|plan| operators::filter(plan, vec![condition]))?;
            }
        }
        Ok(())
    }

    /// Whether `expr` has a subquery that is not in `plan` yet.
    pub(super) fn is_waiting(&self, plan: &LogicalPlan, expr: &Expr) -> bool {
        columns_in(expr).iter().any(|column| self.deferred.contains_key(column) && !has_column(plan, column))
    }

    /// A condition that is just `EXISTS`, `IN` or the negation of one needs no column for its
    /// result: a join drops the rows. Returns whether it was one of those.
    fn filter_by_join(&mut self, stage: &mut Stage, condition: &Expr) -> Result<bool> {
        let (test, is_negated) =
            if let Expr::Not(test) = condition { (&**test, true) } else { (condition, false) };
        let Some(deferred) = Col::of(test).and_then(|column| self.deferred.get(&column).cloned()) else {
            return Ok(false);
        };
        let source = deferred.source.in_terms_of(&stage.keys)?;
        let (rows, test) = match &source {
            _ if deferred.depth < self.scopes.len() => return Ok(false),
            Source::Exists { rows, counted: _ } => {
                self.provide(stage, source.inputs())?;
                (rows, Membership::default())
            }
            Source::In { operands, rows, values } => (rows, self.membership(stage, operands, rows, values)?),
            _ => return Ok(false),
        };
        stage.join(rows, if is_negated { JoinKind::Anti(test) } else { JoinKind::Semi(test) })?;
        Ok(true)
    }
}
