//! Columns, each with a name that no other column of the query has.
//!
//! DataFusion tells columns apart by name, and names an expression by its text without casts or
//! brackets. Unique names keep `count(s)` from being taken for `count(TRY_CAST(s AS INT))`, and let
//! a subquery refer to a column at any depth.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

/// Separates what a user calls a column from the number that makes its name unique.
const NUMBER_MARK: char = '#';
/// The same for a name that a result has more than once.
const REPEAT_MARK: char = '\0';
/// How the names start that DataFusion's optimizer makes up.
const RESERVED: &[&str] = &["__common_expr", "__grouping_id", "__datafusion", "alias", "group_alias"];

/// A column of some step of a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Col(FieldRef);

impl Col {
    pub fn new(name: &str, data_type: &DataType) -> Self {
        Self(Arc::new(Field::new(name, data_type.clone(), true)))
    }

    /// The column that `expr` is a [`Self::expr`] of. A reference that a step has made plain is not one.
    pub fn of(expr: &Expr) -> Option<Self> {
        match expr {
            Expr::OuterReferenceColumn(field, _) => Some(Self(field.clone())),
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// What a user calls it.
    pub fn label(&self) -> &str {
        self.name().rsplit_once(NUMBER_MARK).map_or(self.name(), |(label, _)| label)
    }

    pub fn data_type(&self) -> &DataType {
        self.0.data_type()
    }

    pub fn field(&self) -> FieldRef {
        self.0.clone()
    }

    /// A reference to it. This is an *outer* reference, which carries its type and so needs no
    /// schema. It becomes a plain one when it is put into a step whose input has the column.
    pub fn expr(&self) -> Expr {
        Expr::OuterReferenceColumn(self.field(), Column::new_unqualified(self.name()))
    }
}

/// Gives out the names of one query's columns.
#[derive(Debug, Default)]
pub struct ColumnNames {
    plain: HashSet<String>,
    count: usize,
}

impl ColumnNames {
    pub fn fresh(&mut self, label: &str, data_type: &DataType) -> Col {
        self.count += 1;
        Col::new(&format!("{label}{NUMBER_MARK}{}", self.count), data_type)
    }

    pub fn copy(&mut self, column: &Col) -> Col {
        self.fresh(column.label(), column.data_type())
    }

    pub fn copies(&mut self, columns: &[Col]) -> Vec<Col> {
        columns.iter().map(|column| self.copy(column)).collect()
    }

    /// For a table's column, which keeps its name if that is free, so that a plan is easy to read.
    pub fn stored(&mut self, field: &Field) -> Col {
        let name = field.name();
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '_')
            && !RESERVED.iter().any(|reserved| name.starts_with(reserved));
        if is_plain && self.plain.insert(name.clone()) {
            Col::new(name, field.data_type())
        } else {
            self.fresh(name, field.data_type())
        }
    }
}

pub fn columns_of(plan: &LogicalPlan) -> Vec<Col> {
    plan.schema().fields().iter().map(|field| Col::new(field.name(), field.data_type())).collect()
}

pub fn has_column(plan: &LogicalPlan, column: &Col) -> bool {
    plan.schema().has_column_with_unqualified_name(column.name())
}

/// The columns that `expr` has a [`Col::expr`] of, with repeats. For an expression that is being bound,
/// those are all its columns. For one in a plan, they are the ones that come from an enclosing query.
pub fn columns_in(expr: &Expr) -> Vec<Col> {
    let mut columns = Vec::new();
    let _ = expr.apply(|part| {
        columns.extend(Col::of(part));
        Ok(TreeNodeRecursion::Continue)
    });
    columns
}

/// Names for a result's columns. SQL lets a name repeat, and DataFusion does not.
pub fn result_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let unique = |(position, name): (usize, &'a str)| match taken.insert(name) {
        true => name.to_owned(),
        false => format!("{name}{REPEAT_MARK}{position}"),
    };
    names.enumerate().map(unique).collect()
}

/// The name of a result's column as a user should see it.
pub fn display_name(name: &str) -> &str {
    name.split(REPEAT_MARK).next().unwrap_or(name)
}
