//! The binder: resolves a query's names, settles its types, and builds its plan.
//!
//! Syntax trees are taken apart with no `..`, so that a clause which nobody handles is a compile
//! error, and then a refusal. Start reading at `select.rs`.
//!
//! A bound expression is a plain function of columns. What is not, such as an aggregate, a window
//! function or a subquery, is given a column, and is noted to be computed in an earlier step.

mod aggregate;
mod asof;
mod call;
mod columns;
mod deferred;
mod entries;
mod environment;
mod events;
mod expr;
mod from;
mod grouping;
mod join;
mod lambda;
mod library;
mod literal;
mod macros;
mod operators;
mod overload;
mod pivot;
mod predicate;
mod query;
mod sample;
mod scope;
mod select;
mod select_list;
mod set;
mod special;
mod stage;
mod subquery;
mod table_function;
mod unnest;
mod unpivot;
mod variadic;
mod window;
mod with;

use std::collections::HashMap;
use std::rc::Rc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use sqlparser::ast;

pub use self::operators::FRACTION_HINT;

use self::deferred::Deferred;
use self::environment::Environment;
use self::scope::{Clause, Namespace, Scope};
use self::with::WithQuery;
use super::Qualifier;
use super::functions::join_chains;
use super::plan::operators::{is_limited_in_order, localize, project, sort};
use super::plan::{Col, ColumnNames, QueryPlan, Subplans, result_names};
use super::prepare::{Inputs, Planned, Planner, Purpose};
use super::typing::Typed;
use crate::error::{Result, bail};
use crate::job::Job;

pub struct Binder<'a> {
    state: &'a SessionState,
    job: &'a Job,
    /// Those of the statement, or of the view that is being bound.
    inputs: &'a Inputs,
    names: ColumnNames,
    subplans: Subplans,
    /// The enclosing `SELECT`s, outermost first.
    scopes: Vec<Scope>,
    /// The `WITH` queries that can be named here, oldest first.
    with_queries: Vec<WithQuery>,
    /// How to compute each column that stands for a subquery.
    deferred: HashMap<Col, Rc<Deferred>>,
    environment: Environment,
    open_lambdas: usize,
    /// The values that have been found for the `PIVOT`s yet to be bound, and the plan that finds the next one's.
    pivot_values: &'a [Vec<RecordBatch>],
    wanted: Option<LogicalPlan>,
    /// How many times a view or a macro has been used, and how many views are being bound.
    view_uses: usize,
    open_views: usize,
    /// `None` for an expression over one row, which has no plan to add steps to.
    purpose: Option<Purpose>,
}

/// A bound query. Its plan may have more columns than it shows.
#[derive(Clone)]
struct Relation {
    plan: LogicalPlan,
    columns: Vec<Output>,
    /// The order of its rows, by columns of the plan. The plan does not sort: whoever needs the order does.
    ordering: Vec<SortExpr>,
}

/// A column that a query shows.
#[derive(Clone)]
struct Output {
    name: String,
    column: Col,
    /// Its value, if that is a number literal, which is exact where it meets a `DECIMAL`.
    numeral: Option<Typed>,
}

impl Output {
    fn new(name: impl Into<String>, column: Col) -> Self {
        Self { name: name.into(), column, numeral: None }
    }

    fn value(&self) -> Typed {
        self.numeral.clone().unwrap_or_else(|| Typed::from(&self.column))
    }
}

impl Relation {
    fn unordered(plan: LogicalPlan, columns: Vec<Output>) -> Self {
        Self { plan, columns, ordering: Vec::new() }
    }

    fn shown(&self) -> Vec<Col> {
        self.columns.iter().map(|output| output.column.clone()).collect()
    }
}

impl<'a> Binder<'a> {
    pub fn new(planner: &Planner<'a>, inputs: &'a Inputs) -> Self {
        Self {
            state: planner.state,
            job: planner.job,
            inputs,
            names: ColumnNames::default(),
            subplans: Subplans::default(),
            scopes: Vec::new(),
            with_queries: Vec::new(),
            deferred: HashMap::new(),
            environment: Environment::default(),
            open_lambdas: 0,
            pivot_values: &[],
            wanted: None,
            view_uses: 0,
            open_views: 0,
            purpose: None,
        }
    }

    /// The plan of a whole statement, and the names for any columns that later passes add.
    pub fn statement(
        mut self,
        query: &ast::Query,
        purpose: Purpose,
        pivot_values: &'a [Vec<RecordBatch>],
    ) -> Result<(Planned, ColumnNames)> {
        self.purpose = Some(purpose);
        self.pivot_values = pivot_values;
        let bound = self.query(query);
        if let Some(root) = self.wanted {
            return Ok((Planned::PivotValues(QueryPlan { root, subplans: self.subplans }), self.names));
        }
        let Relation { plan, columns, ordering } = bound?;
        let plan = if is_limited_in_order(&plan, &ordering)? { plan } else { sort(plan, &ordering)? };
        let names = result_names(columns.iter().map(|output| output.name.as_str()));
        let result = |(output, name): (&Output, String)| {
            (output.column.expr(), Col::new(&name, output.column.data_type()))
        };
        let root = project(plan, columns.iter().zip(names).map(result).collect())?;
        Ok((Planned::Whole(QueryPlan { root, subplans: self.subplans }), self.names))
    }

    pub fn refers_to(mut self, subquery: &ast::Query, table: &Qualifier, columns: &Schema) -> Result<bool> {
        self.purpose = Some(Purpose::Result);
        let column = |field: &FieldRef| Output::new(field.name(), self.names.stored(field));
        let namespace =
            Namespace::of_table(Some(table.clone()), columns.fields().iter().map(column).collect());
        self.scopes.push(Scope::new(namespace, Clause::Where));
        self.query(subquery)?;
        Ok(self.scope().is_named.get())
    }

    pub fn row_expr(mut self, expr: &ast::Expr, row: &DFSchema) -> Result<Expr> {
        let column = |field: &FieldRef| Output::new(field.name(), Col::new(field.name(), field.data_type()));
        let namespace = Namespace::of_table(None, row.fields().iter().map(column).collect());
        self.scopes.push(Scope::new(namespace, Clause::Row));
        let bound = self.expr(expr)?;
        localize(join_chains(bound.expr)?, &[row])
    }

    fn require_plan(&self) -> Result<()> {
        if self.purpose.is_none() {
            bail!("a subquery cannot stand here, where only the values of one row are known");
        }
        Ok(())
    }
}

/// Refuses the first of some clauses that is there. Each comes with what to write instead.
fn refuse_present(clauses: &[(bool, &str, &str)]) -> Result<()> {
    match clauses.iter().find(|(is_present, ..)| *is_present) {
        Some((_, clause, advice)) => {
            let first_word = clause.split([' ', '(']).next().unwrap_or(clause);
            Err(crate::error::invalid!("{clause} is not supported; {advice}").about(first_word))
        }
        None => Ok(()),
    }
}
