//! The plan of a query, and the pieces that it is built from.
//!
//! Plans are DataFusion's logical plans, kept to a form that is easy to reason about:
//!
//! - Every column has a name of its own, so that no two are ever taken for one. See [`Col`].
//! - Only projections, filters and join conditions compute. The operands of an aggregate, a window
//!   or a sort are columns and literals.
//! - No expression holds a subquery. A subquery is a [`DependentJoin`] until it is decorrelated.
//! - Rows that are read more than once are a [`Subplan`], outside the tree.

mod column;
mod dependent;
pub mod operators;
mod subplan;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;

pub use column::{Col, ColumnNames, columns_in, columns_of, display_name, has_column, result_names};
pub use dependent::{DependentJoin, JoinKind, Membership, depends_on, free_columns};
pub use subplan::{Recursion, Subplan, SubplanId, SubplanTable, Subplans};

/// A query's plan, with the subplans that it reads.
#[derive(Clone, Debug)]
pub struct QueryPlan {
    pub root: LogicalPlan,
    pub subplans: Subplans,
}

impl QueryPlan {
    /// The columns of the result. [`display_name`] gives their names as a user should see them.
    pub fn schema(&self) -> &SchemaRef {
        self.root.schema().inner()
    }

    /// The root, and the plans of the subplans that it needs.
    pub fn plans(&self) -> impl Iterator<Item = &LogicalPlan> {
        let subplans = self.subplans.needed_by(&self.root).into_iter().map(|id| self.subplans.get(id));
        subplans.flat_map(Subplan::plans).chain([&self.root])
    }
}

impl From<LogicalPlan> for QueryPlan {
    fn from(root: LogicalPlan) -> Self {
        Self { root, subplans: Subplans::default() }
    }
}
