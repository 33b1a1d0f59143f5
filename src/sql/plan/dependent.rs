//! The dependent join: for each row on the left, the rows of a subquery that may refer to that row.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, Result as DfResult, internal_err};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use super::{Col, SubplanTable, columns_in, columns_of, has_column};
use crate::error::Result;

/// The test `(operands) IN (SELECT values …)`. Each pair has one type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Membership {
    /// Columns of the left side.
    pub operands: Vec<Col>,
    /// Columns of the subquery.
    pub values: Vec<Col>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JoinKind {
    /// Each left row with each row of its subquery.
    Inner,
    /// The same, but a left row whose subquery is empty stays, with NULLs.
    Left,
    /// The left rows that pass the test. With no operands, it is `EXISTS`.
    Semi(Membership),
    /// The left rows for which the test is false, and not NULL. With no operands, it is `NOT EXISTS`.
    Anti(Membership),
    /// Each left row, with a column that holds the test's result: true, false or NULL.
    Mark(Membership, Col),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DependentJoin {
    pub left: LogicalPlan,
    pub right: LogicalPlan,
    pub kind: JoinKind,
    schema: DFSchemaRef,
}

impl DependentJoin {
    pub fn plan(left: LogicalPlan, right: LogicalPlan, kind: JoinKind) -> Result<LogicalPlan> {
        let added = match &kind {
            JoinKind::Inner | JoinKind::Left => columns_of(&right),
            JoinKind::Semi(_) | JoinKind::Anti(_) => Vec::new(),
            JoinKind::Mark(_, mark) => vec![mark.clone()],
        };
        let fields = columns_of(&left).iter().chain(&added).map(Col::field).collect();
        let schema = Arc::new(DFSchema::from_unqualified_fields(fields, Default::default())?);
        Ok(LogicalPlan::Extension(Extension { node: Arc::new(Self { left, right, kind, schema }) }))
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::Extension(extension) = plan else { return None };
        extension.node.as_any().downcast_ref()
    }
}

/// The columns of enclosing queries that `plan` refers to, each once.
pub fn free_columns(plan: &LogicalPlan) -> Vec<Col> {
    let mut found = Vec::new();
    if let Some(join) = DependentJoin::of(plan) {
        found.extend(free_columns(&join.left));
        found.extend(free_columns(&join.right).into_iter().filter(|column| !has_column(&join.left, column)));
    } else if let Some(table) = SubplanTable::read_by(plan) {
        found.extend(table.free_columns.iter().cloned());
    } else {
        found.extend(plan.inputs().into_iter().flat_map(free_columns));
        let _ = plan.apply_expressions(|expr| {
            found.extend(columns_in(expr));
            Ok(TreeNodeRecursion::Continue)
        });
    }
    found.sort_by(|a, b| a.name().cmp(b.name()));
    found.dedup();
    found
}

/// Whether `subquery` refers to a column of `outer`.
pub fn depends_on(subquery: &LogicalPlan, outer: &LogicalPlan) -> bool {
    free_columns(subquery).iter().any(|column| has_column(outer, column))
}

impl PartialOrd for DependentJoin {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for DependentJoin {
    fn name(&self) -> &str {
        "DependentJoin"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.left, &self.right]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DependentJoin: {:?}", self.kind)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let Ok([left, right]) = <[_; 2]>::try_from(inputs) else {
            return internal_err!("a join has two inputs");
        };
        Ok(Self { left, right, kind: self.kind.clone(), schema: self.schema.clone() })
    }
}
