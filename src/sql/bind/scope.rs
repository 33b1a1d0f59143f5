//! The names that an expression can see, and what each stands for. Names ignore case.

use std::cell::Cell;

use datafusion::logical_expr::SortExpr;
use sqlparser::ast::{self, Ident, NamedWindowDefinition};

use super::environment::Argument;
use super::{Binder, Output};
use crate::error::{Error, Result, ambiguous_column, bail, did_you_mean, invalid};
use crate::sql::Qualifier;
use crate::sql::plan::Col;
use crate::sql::plan::operators::Assignment;
use crate::sql::typing::Typed;
use crate::table::schema::{position_of, same_name};

/// A column of an item in `FROM`.
#[derive(Clone)]
pub struct Visible {
    pub name: String,
    pub column: Col,
    /// Tells items apart: it is the first column of this one's. A name that two items have is ambiguous.
    item: Col,
    pub star: InStar,
}

/// Whether `*` takes a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InStar {
    Yes,
    /// It comes from the folders of a glob, and `*` warns that it leaves it out.
    Warns,
    /// It is a second name for another.
    No,
}

/// The tables and columns of some items in `FROM`.
#[derive(Clone, Default)]
pub struct Namespace {
    pub tables: Vec<(Qualifier, Vec<Visible>)>,
    /// The columns that need no table's name before them, in the order of `*`.
    pub columns: Vec<Visible>,
}

impl Namespace {
    pub fn of_table(name: Option<Qualifier>, outputs: Vec<Output>) -> Self {
        Self::with_stars(name, outputs.into_iter().map(|output| (output, InStar::Yes)).collect())
    }

    pub fn with_stars(name: Option<Qualifier>, outputs: Vec<(Output, InStar)>) -> Self {
        let Some(item) = outputs.first().map(|(output, _)| output.column.clone()) else {
            return Self::default();
        };
        let visible = |(output, star): (Output, InStar)| Visible {
            name: output.name,
            column: output.column,
            item: item.clone(),
            star,
        };
        let columns: Vec<Visible> = outputs.into_iter().map(visible).collect();
        Self { tables: name.map(|name| (name, columns.clone())).into_iter().collect(), columns }
    }

    pub fn append(&mut self, mut other: Self) {
        self.tables.append(&mut other.tables);
        self.columns.append(&mut other.columns);
    }

    /// Takes out the table of that name, and returns it alone.
    fn split_off(&mut self, table: &str) -> Self {
        let tables: Vec<_> = self.tables.extract_if(.., |(called, _)| called.name == table).collect();
        let mut taken = Self { tables, columns: Vec::new() };
        taken.columns = self.columns.extract_if(.., |visible| taken.has(&visible.column)).collect();
        taken
    }

    pub fn column(&self, name: &str) -> Result<Option<&Visible>> {
        only(self.columns.iter(), name)
    }

    /// The columns of the tables that answer to `table` or `schema.table`.
    pub fn columns_of<'a>(&'a self, table: &[Ident]) -> impl Iterator<Item = &'a Visible> {
        self.tables.iter().filter(move |(name, _)| name.answers_to(table)).flat_map(|(_, columns)| columns)
    }

    pub fn table_names(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().map(|(table, _)| &table.name)
    }

    pub fn has(&self, column: &Col) -> bool {
        let qualified = self.tables.iter().flat_map(|(_, columns)| columns);
        self.columns.iter().chain(qualified).any(|visible| visible.column == *column)
    }
}

fn only<'a>(columns: impl Iterator<Item = &'a Visible>, name: &str) -> Result<Option<&'a Visible>> {
    let found: Vec<&Visible> = columns.filter(|column| same_name(&column.name, name)).collect();
    if found.iter().any(|column| column.item != found[0].item) {
        return Err(ambiguous_column(name));
    }
    Ok(position_of(found.iter().map(|column| column.name.as_str()), name).map(|at| found[at]))
}

/// The part of a statement that an expression stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clause {
    /// A constraint, or an expression of a load.
    Row,
    From,
    /// An item in `FROM` without `LATERAL`. It sees the items before it only as a last resort.
    Sibling,
    /// The arguments of a function in `FROM`, which may take arrays apart.
    Generator,
    Where,
    GroupBy,
    Select,
    Having,
    Qualify,
    OrderBy,
    /// `ORDER BY` after a set operation or `VALUES`.
    ResultOrder,
    Limit,
}

impl Clause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Row => "an expression on one row",
            Self::From | Self::Sibling | Self::Generator => "FROM",
            Self::Where => "WHERE",
            Self::GroupBy => "GROUP BY",
            Self::Select => "the select list",
            Self::Having => "HAVING",
            Self::Qualify => "QUALIFY",
            Self::OrderBy => "ORDER BY",
            Self::ResultOrder => "this ORDER BY",
            Self::Limit => "LIMIT",
        }
    }
}

/// An item of the select list.
#[derive(Clone)]
pub struct Selected {
    pub name: String,
    pub value: Typed,
}

/// One `SELECT`, while it is being bound.
pub struct Scope {
    pub from: Namespace,
    /// The table of a `MERGE` that is out of sight while a `NOT MATCHED` clause is bound.
    pub absent: Namespace,
    /// Whether any name has stood for a column of `FROM`, even in a part that no plan has kept.
    pub is_named: Cell<bool>,
    /// The order in which the rows of `FROM` come, if they have one.
    pub ordering: Vec<SortExpr>,
    pub clause: Clause,
    /// How many calls of aggregate or window functions enclose the expression that is being bound.
    pub open_calls: usize,
    pub selected: Vec<Selected>,
    /// The columns of `FROM` that are keys of `GROUP BY` as they are.
    pub key_columns: Vec<Col>,
    pub named_windows: Vec<NamedWindowDefinition>,
    pub aggregates: Vec<Assignment>,
    pub windows: Vec<Assignment>,
    /// Each array that `unnest` takes apart, and the column for its elements.
    pub unnests: Vec<Assignment>,
    /// Whether `unnest_outer` asks for a row for an empty array.
    pub keeps_empty_arrays: bool,
    /// The subqueries so far. One that is written twice is one column, so that it can be a key.
    pub subqueries: Vec<(ast::Expr, Typed)>,
}

impl Scope {
    pub fn new(from: Namespace, clause: Clause) -> Self {
        Self {
            from,
            absent: Namespace::default(),
            is_named: Cell::new(false),
            ordering: Vec::new(),
            clause,
            open_calls: 0,
            selected: Vec::new(),
            key_columns: Vec::new(),
            named_windows: Vec::new(),
            aggregates: Vec::new(),
            windows: Vec::new(),
            unnests: Vec::new(),
            keeps_empty_arrays: false,
            subqueries: Vec::new(),
        }
    }

    pub fn known_subquery(&self, expr: &ast::Expr) -> Option<Typed> {
        self.subqueries.iter().rfind(|(known, _)| known == expr).map(|(_, value)| value.clone())
    }

    pub fn selected_as(&self, name: &str) -> Option<&Selected> {
        position_of(self.selected.iter().map(|item| item.name.as_str()), name).map(|at| &self.selected[at])
    }

    /// Whether a bare name is an alias of the select list before it is a column of `FROM`. Inside an
    /// aggregate it never is: in `sum(x) AS x … ORDER BY sum(x)`, the last `x` is the column.
    fn prefers_selected(&self, name: &str) -> bool {
        let is_key = || {
            self.from.column(name).is_ok_and(|it| it.is_some_and(|it| self.key_columns.contains(&it.column)))
        };
        match self.clause {
            _ if self.open_calls > 0 => false,
            Clause::OrderBy | Clause::Qualify => true,
            Clause::Having => !is_key(),
            _ => false,
        }
    }
}

/// What the first names of a path stand for. The others are fields of that.
pub struct Resolved {
    pub value: Typed,
    /// Its name as it was declared.
    pub name: String,
    pub parts_used: usize,
}

impl Binder<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("an expression is bound within a scope")
    }

    /// Binds with `scope` as the innermost.
    pub(super) fn within<T>(&mut self, scope: Scope, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scopes.push(scope);
        let bound = bind(self);
        self.scopes.pop();
        bound
    }

    /// A call from [`crate::sql::build::without_table`].
    pub(super) fn without_table(&mut self, args: &[&ast::Expr]) -> Result<Typed> {
        let [ast::Expr::Identifier(table), expr] = args else { bail!("expected a table and a value") };
        let has_table = |scope: &Scope| scope.from.table_names().any(|name| *name == table.value);
        let Some(at) = self.scopes.iter().rposition(has_table) else { bail!("nothing is called {table}") };
        let whole = self.scopes[at].from.clone();
        self.scopes[at].absent = self.scopes[at].from.split_off(&table.value);
        let bound = self.expr(expr);
        self.scopes[at].from = whole;
        self.scopes[at].absent = Namespace::default();
        bound
    }

    /// Looks for `column`, `table.column` or `schema.table.column`, from the innermost query outwards.
    pub(super) fn resolve(&self, path: &[Ident]) -> Result<Resolved> {
        let first = &path[0].value;
        // A parameter hides any column. Before a dot, it hides a table only if it has fields.
        match self.environment.find(first) {
            Some(Argument::Value(value)) if path.len() == 1 || value.data_type.is_nested() => {
                return Ok(Resolved { value: value.repeated()?, name: first.clone(), parts_used: 1 });
            }
            Some(Argument::Values(_)) => bail!("*COLUMNS(…) can only be an argument of a function"),
            _ => {}
        }
        let (siblings, enclosing): (Vec<&Scope>, Vec<&Scope>) =
            self.scopes.iter().rev().partition(|scope| scope.clause == Clause::Sibling);
        let selected = |scope: &Scope| {
            let item = scope.selected_as(first)?;
            Some(item.value.repeated().map(|value| Resolved {
                value,
                name: item.name.clone(),
                parts_used: 1,
            }))
        };
        // In each query: an alias that hides a column, then a column, then any other alias.
        for scope in enclosing.iter().chain(&siblings) {
            if path.len() == 1
                && scope.prefers_selected(first)
                && let Some(found) = selected(scope)
            {
                return found;
            }
            if let Some(found) = in_namespace(&scope.from, path)? {
                scope.is_named.set(true);
                return Ok(found);
            }
            if path.len() == 1
                && !matches!(scope.clause, Clause::Select | Clause::Where)
                && let Some(found) = selected(scope)
            {
                return found;
            }
        }
        // The standard gives the select list and `WHERE` no aliases, so an outer column comes first.
        enclosing.into_iter().find_map(selected).unwrap_or_else(|| Err(self.unknown_column(path)))
    }

    fn unknown_column(&self, path: &[Ident]) -> Error {
        let is_table = |table| self.scopes.iter().any(|it| it.from.columns_of(table).next().is_some());
        let names: Vec<&str> = path.iter().map(|part| part.value.as_str()).collect();
        for absent in self.scopes.iter().map(|scope| &scope.absent) {
            if let (Some(table), Ok(Some(_))) = (absent.table_names().next(), in_namespace(absent, path)) {
                let column = names.join(".");
                return invalid!("a NOT MATCHED clause cannot use {column}: its rows have no row of {table}")
                    .about(names[0]);
            }
        }
        if matches!(path, [word] if word.quote_style.is_none() && same_name(&word.value, "DEFAULT")) {
            return invalid!("DEFAULT is not supported; write the value, or NULL").about(names[0]);
        }
        let (table, last) = (&path[..path.len() - 1], names[names.len() - 1]);
        let (culprit, hint) = if table.is_empty() || is_table(table) {
            let columns = self.scopes.iter().flat_map(|scope| &scope.from.columns);
            (last, did_you_mean(last, columns.map(|column| &column.name)))
        } else {
            let hint = did_you_mean(names[0], self.scopes.iter().flat_map(|scope| scope.from.table_names()));
            (names[0], format!(": nothing in FROM is called {}{hint}", names[..table.len()].join(".")))
        };
        invalid!("there is no column {}{hint}", names.join("."))
            .about(culprit)
            .blame(|culprit| culprit.is_unknown_column = true)
    }
}

fn in_namespace(from: &Namespace, path: &[Ident]) -> Result<Option<Resolved>> {
    let resolved = |visible: &Visible, parts_used| Resolved {
        value: Typed::from(&visible.column),
        name: visible.name.clone(),
        parts_used,
    };
    // The first `length` names as a table, and the next as its column.
    let qualified = |length: usize| match path.get(length) {
        Some(column) => only(from.columns_of(&path[..length]), &column.value).map_err(|_| {
            let table = &path[length - 1].value;
            invalid!("two tables in FROM are called {table}; give each a name of its own with AS")
                .about(table)
        }),
        None => Ok(None),
    };
    if let Some(column) = qualified(1)? {
        return Ok(Some(resolved(column, 2)));
    }
    // Before `schema.table.column`, so that a struct's field is never taken for a table's column.
    if let Some(column) = from.column(&path[0].value)?
        && (path.len() == 1 || column.column.data_type().is_nested())
    {
        return Ok(Some(resolved(column, 1)));
    }
    Ok(qualified(2)?.map(|column| resolved(column, 3)))
}
