//! From a syntax tree to a plan. Queries, row changes and expressions over one row all come this way.
//!
//! | Pass | Does |
//! |---|---|
//! | [`limits`] | Refuses a statement that would take time out of all proportion to its text |
//! | [`expand`] | Rewrites the calls of functions that are only other spellings |
//! | [`bind`](super::bind) | Resolves names, settles types, and builds the plan |
//! | [`decorrelate`] | Turns subqueries into joins |
//! | [`Subplans::inline_sole_readers`](super::plan::Subplans::inline_sole_readers) | Leaves only what is read twice to be kept |
//! | [`optimize`](super::optimize) | Simplifies, and moves filters towards the scans, just before a plan runs |
//!
//! An expression over one row has no subquery, so it skips the passes on those. Its limits are the parser's.
//! DataFusion is given finished plans and no catalog, so nothing can fall through to its own DML.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, ScalarUDF};
use datafusion::prelude::SessionConfig;
use sqlparser::ast;

use super::bind::Binder;
use super::decorrelate::decorrelate;
use super::expand::expand;
use super::plan::{QueryPlan, operators};
use super::sources::without_placeholders;
use super::{Conventions, OpenMacro, Qualifier, functions, limits, optimize};
use crate::error::Result;
use crate::job::Job;

/// DataFusion, set up for lakesh's language.
pub fn session_state(mut config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Result<SessionState> {
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.execution.time_zone = Some("UTC".into());
    options.catalog.create_default_catalog_and_schema = false;
    optimize::configure(options);
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(runtime)
        .with_default_features()
        .with_physical_optimizer_rules(optimize::physical_rules())
        .build();
    functions::register(&mut state)?;
    Ok(state)
}

/// What a query reads, as the engine has opened it.
#[derive(Default)]
pub struct Inputs {
    /// What each placeholder of [`take_sources`](super::take_sources) stands for.
    pub sources: Vec<Input>,
    /// The function `lookup`, with the tables that the query names in it.
    pub lookup: Option<Arc<ScalarUDF>>,
    /// The macros that it calls, by their names in lower case.
    pub macros: HashMap<String, OpenMacro>,
    pub conventions: Conventions,
}

pub enum Input {
    Table(Arc<dyn TableProvider>),
    /// A view, by its name. It is planned as a part of the query that reads it.
    View(String, OpenQuery),
}

/// A query that is ready to be bound.
pub struct OpenQuery {
    pub(super) query: Box<ast::Query>,
    pub(super) inputs: Inputs,
}

impl OpenQuery {
    pub fn new(mut query: Box<ast::Query>, inputs: Inputs) -> Result<Self> {
        limits::check_query(&query)?;
        expand(&mut query)?;
        Ok(Self { query, inputs })
    }
}

pub enum Planned {
    Whole(QueryPlan),
    /// This plan finds the values of a `PIVOT`. The statement must be planned again with its rows.
    PivotValues(QueryPlan),
}

/// What a query's rows are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Result,
    /// Each is the change to one row of a table, so they cannot be grouped or multiplied.
    RowChanges,
}

pub struct Planner<'a> {
    pub state: &'a SessionState,
    /// Takes the warnings.
    pub job: &'a Job,
    /// For an expression over one row. A query has its own, in its [`Inputs`].
    pub conventions: &'a Conventions,
}

impl Planner<'_> {
    /// `pivot_values` are the rows of each [`Planned::PivotValues`] that earlier calls gave.
    pub fn query(
        &self,
        open: &OpenQuery,
        purpose: Purpose,
        pivot_values: &[Vec<RecordBatch>],
    ) -> Result<Planned> {
        let bound = Binder::new(self, &open.inputs).statement(&open.query, purpose, pivot_values);
        let (mut planned, mut names) = bound.map_err(|error| error.map_message(without_placeholders))?;
        let (Planned::Whole(plan) | Planned::PivotValues(plan)) = &mut planned;
        let bound = std::mem::replace(plan, operators::one_row().into());
        let QueryPlan { root, mut subplans } = decorrelate(bound, &mut names)?;
        *plan = QueryPlan { root: subplans.inline_sole_readers(root)?, subplans };
        Ok(planned)
    }

    /// Whether a subquery refers to a row of the table around it, which has this name and these columns.
    pub fn refers_to(&self, subquery: &OpenQuery, table: &Qualifier, columns: &SchemaRef) -> Result<bool> {
        let refers = Binder::new(self, &subquery.inputs).refers_to(&subquery.query, table, columns);
        refers.map_err(|error| error.map_message(without_placeholders))
    }

    /// An expression over one row of `columns`.
    pub fn row_expr(&self, mut expr: ast::Expr, columns: &SchemaRef) -> Result<Expr> {
        expand(&mut expr)?;
        let schema = DFSchema::try_from(columns.clone())?;
        let inputs = Inputs { conventions: self.conventions.clone(), ..Inputs::default() };
        let bound = Binder::new(self, &inputs).row_expr(&expr, &schema)?;
        Ok(optimize::simplify(bound, &schema)?.data)
    }
}
