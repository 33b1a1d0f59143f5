//! Columns that stand for subqueries. Each joins the plan just before the first step that needs it.

use std::rc::Rc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Binder;
use super::stage::in_terms_of;
use super::with::is_volatile;
use crate::error::Result;
use crate::sql::functions::join_chains;
use crate::sql::plan::operators::Assignment;
use crate::sql::plan::{Col, columns_in, free_columns};
use crate::sql::typing::Typed;

pub struct Deferred {
    /// How many scopes enclosed it. An inner query that uses it, by an alias, leaves it to its own.
    pub depth: usize,
    pub open_lambdas: usize,
    pub source: Source,
}

#[derive(Clone)]
pub enum Source {
    /// A value that is computed once for each row, however often it is used.
    Once(Expr),
    /// A subquery that gives exactly one row.
    Row(LogicalPlan),
    /// Whether a subquery gives any row. `counted` is the same as a [`Self::Row`] with its count.
    Exists { rows: LogicalPlan, counted: LogicalPlan },
    /// `(operands) IN (SELECT values …)`.
    In { operands: Vec<Typed>, rows: LogicalPlan, values: Vec<Col> },
}

impl Source {
    /// The columns from outside that it needs.
    pub fn inputs(&self) -> Vec<Col> {
        match self {
            Self::Once(expr) => columns_in(expr),
            Self::Row(rows) | Self::Exists { rows, counted: _ } => free_columns(rows),
            Self::In { operands, rows, values: _ } => operands
                .iter()
                .flat_map(|operand| columns_in(&operand.expr))
                .chain(free_columns(rows))
                .collect(),
        }
    }

    /// With each use of an expression in `keys` replaced by its column, as grouping requires.
    pub fn in_terms_of(&self, keys: &[Assignment]) -> Result<Self> {
        let mut computed = Vec::new();
        for (key, column) in
            keys.iter().filter(|(key, _)| Col::of(key).is_none() && !columns_in(key).is_empty())
        {
            computed.push((join_chains(key.clone())?, column.clone()));
        }
        let mut source = self.clone();
        let plans = match &mut source {
            _ if computed.is_empty() => Vec::new(),
            Self::Once(_) => Vec::new(),
            Self::Row(rows) | Self::In { rows, operands: _, values: _ } => vec![rows],
            Self::Exists { rows, counted } => vec![rows, counted],
        };
        let replace = |expr| Ok(Transformed::yes(in_terms_of(&computed, expr)?));
        for plan in plans {
            *plan = plan.clone().transform_up(|step| step.map_expressions(replace))?.data;
        }
        Ok(source)
    }

    pub fn is_volatile(&self) -> Result<bool> {
        Ok(match self {
            Self::Once(_) => true,
            Self::Row(rows) | Self::Exists { rows, counted: _ } => is_volatile(rows)?,
            Self::In { operands, rows, values: _ } => {
                is_volatile(rows)? || operands.iter().any(|operand| operand.expr.is_volatile())
            }
        })
    }
}

impl Binder<'_> {
    pub(super) fn defer(&mut self, columns: &[Col], source: Source) {
        let deferred =
            Rc::new(Deferred { depth: self.scopes.len(), open_lambdas: self.open_lambdas, source });
        self.deferred.extend(columns.iter().map(|column| (column.clone(), deferred.clone())));
    }

    /// A value that can be used twice: `random() BETWEEN a AND b` must draw only one number.
    pub(super) fn once(&mut self, value: Typed) -> Typed {
        if self.purpose.is_none() || !value.expr.is_volatile() {
            return value;
        }
        let column = self.names.fresh("value", &value.data_type);
        self.defer(std::slice::from_ref(&column), Source::Once(value.expr));
        Typed::from(&column)
    }

    /// The columns that `expr` needs, with what its subqueries need in place of their own.
    pub(super) fn inputs_of(&self, expr: &Expr) -> Vec<Col> {
        let mut waiting = columns_in(expr);
        let mut seen = std::collections::HashSet::new();
        let mut inputs = Vec::new();
        while let Some(column) = waiting.pop() {
            match self.deferred.get(&column) {
                _ if !seen.insert(column.clone()) => {}
                Some(deferred) => waiting.extend(deferred.source.inputs()),
                None => inputs.push(column),
            }
        }
        inputs
    }
}
