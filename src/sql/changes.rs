//! The statements that change rows or a table's definition.

use sqlparser::ast::{Expr, TableFactor, TableWithJoins};

use super::TableRef;
use crate::table::schema::StructField;
use crate::table::{Label, Properties};

#[derive(Clone, Debug)]
pub struct Aliased {
    pub table: TableRef,
    pub alias: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    /// A column, then any fields inside it. It may start with the table's name.
    pub path: Vec<String>,
    pub value: Expr,
}

/// Whether a value is the word `DEFAULT`, which stands for the default of the column that it fills.
pub fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT"))
}

/// An `UPDATE`, or with no assignments a `DELETE`.
#[derive(Clone, Debug)]
pub struct Update {
    pub target: Aliased,
    pub assignments: Option<Vec<Assignment>>,
    pub from: Vec<TableWithJoins>,
    pub condition: Option<Expr>,
    pub label: Option<Label>,
}

#[derive(Clone, Debug)]
pub struct Erase {
    /// `None` is `ALL TABLES`.
    pub target: Option<Aliased>,
    pub condition: Expr,
    /// Set by `KEEP HISTORY`, to the columns after `BY`.
    pub keep_history: Option<Vec<String>>,
    pub request: Option<String>,
    pub dry_run: bool,
}

/// Which rows a clause of a `MERGE` is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Both,
    SourceOnly,
    TargetOnly,
}

/// On a row that only the source has, an action inserts; on any other it updates or deletes.
#[derive(Clone, Debug)]
pub enum Action {
    Delete,
    Assign(Vec<Assignment>),
    /// One for each column, in order.
    Values(Vec<Expr>),
    Star {
        except: Vec<String>,
    },
}

#[derive(Clone, Debug)]
pub struct Clause {
    pub side: Side,
    pub condition: Option<Expr>,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub struct Merge {
    pub target: Aliased,
    pub evolves: bool,
    pub source: TableFactor,
    pub on: Expr,
    pub clauses: Vec<Clause>,
    pub label: Option<Label>,
}

#[derive(Clone, Debug)]
pub enum Position {
    First,
    After(String),
}

#[derive(Clone, Debug)]
pub struct NewColumn {
    /// The struct that it goes into; empty for the table itself.
    pub parent: Vec<String>,
    pub field: StructField,
    pub position: Option<Position>,
}

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct ColumnChange {
    pub path: Vec<String>,
    pub name: Option<String>,
    /// A column of the new type.
    pub typed: Option<StructField>,
    pub is_nullable: Option<bool>,
    pub comment: Option<String>,
    /// The text of the new default, or `Some(None)` to drop it.
    pub default: Option<Option<String>>,
    pub position: Option<Position>,
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumns(Vec<NewColumn>),
    ChangeColumn(ColumnChange),
    DropColumns(Vec<Vec<String>>),
    SetProperties(Properties),
    UnsetProperties { keys: Vec<String>, if_exists: bool },
    AddConstraint { name: String, text: String },
    DropConstraint { name: String, if_exists: bool },
}
