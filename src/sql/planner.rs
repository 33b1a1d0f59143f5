//! Hands a prepared query to DataFusion's planner.
//!
//! DataFusion sees no catalog, only the sources that the engine opened for this statement, and is
//! only ever given queries. So nothing can fall through to its own DML or in-memory tables.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Column, DFSchema, Result as DfResult, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder, SessionStateDefaults};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannerResult, RawFieldAccessExpr, TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, GetFieldAccess, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource,
    WindowUDF, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use sqlparser::ast;

use super::names::Resolver;
use super::sources::position_of_placeholder;
use super::{functions, limits, lists, rewrite, timestamps, types};
use crate::error::{Result, bail, invalid};
use crate::table::schema::find_field;

/// DataFusion, set up for lakesh's language.
pub fn session_state(mut config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Result<SessionState> {
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.collect_spans = true;
    options.execution.time_zone = Some("UTC".into());
    options.catalog.create_default_catalog_and_schema = false;
    let mut expr_planners = SessionStateDefaults::default_expr_planners();
    expr_planners.insert(0, Arc::new(FieldNames));
    expr_planners.insert(0, Arc::new(functions::SignedDifferences));
    let builder =
        SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
    let mut state =
        builder.with_expr_planners(expr_planners).with_analyzer_rule(functions::overflow_rule()).build();
    state.register_function_rewrite(Arc::new(timestamps::InMicroseconds))?;
    state.register_function_rewrite(Arc::new(lists::NullsInLists))?;
    functions::register(&mut state)?;
    Ok(state)
}

pub struct Planner<'a> {
    pub state: &'a SessionState,
    /// What each placeholder of [`take_sources`](super::take_sources) stands for.
    pub sources: &'a [Arc<dyn TableProvider>],
}

impl Planner<'_> {
    fn schemas(&self) -> Vec<SchemaRef> {
        self.sources.iter().map(|source| source.schema()).collect()
    }

    pub fn query(&self, mut query: Box<ast::Query>) -> Result<LogicalPlan> {
        limits::check_query(&query)?;
        rewrite::rewrite(&mut query)?;
        Resolver::new(&self.schemas()).query(&mut query, None)?;
        let plan = SqlToRel::new(self).sql_statement_to_plan(ast::Statement::Query(query))?;
        limits::check_plan(&plan)?;
        Ok(timestamps::unify_unions(plan)?)
    }

    /// An expression over one row of `columns`, coerced and simplified. It can have no subquery.
    pub fn row_expr(&self, mut expr: ast::Expr, columns: &SchemaRef) -> Result<Expr> {
        rewrite::rewrite(&mut expr)?;
        Resolver::new(&[]).row_expr(&mut expr, None, columns)?;
        let schema = Arc::new(DFSchema::try_from(columns.clone())?);
        let planned = SqlToRel::new(self).sql_to_expr(expr, &schema, &mut PlannerContext::new())?;
        self.simplify(planned, &schema)
    }

    fn simplify(&self, expr: Expr, schema: &Arc<DFSchema>) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(schema.clone())
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let coerced = simplifier.coerce(timestamps::rewrite_all(expr, schema)?, schema)?;
        Ok(simplifier.simplify(functions::check_arithmetic(coerced, schema)?)?)
    }
}

impl ContextProvider for Planner<'_> {
    fn get_table_source(&self, name: TableReference) -> DfResult<Arc<dyn TableSource>> {
        let source = position_of_placeholder(name.table()).and_then(|position| self.sources.get(position));
        Ok(provider_as_source(
            source.ok_or_else(|| invalid!("the table {name} cannot be read here"))?.clone(),
        ))
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> DfResult<Arc<dyn TableSource>> {
        let Some(function) = self.state.table_functions().get(name) else {
            bail!("there is no table function {name}")
        };
        let args = args
            .into_iter()
            .map(|arg| self.simplify(arg, &Arc::new(DFSchema::empty())))
            .collect::<Result<Vec<_>>>()?;
        // DataFusion's series take only nanoseconds.
        let in_nanos = |arg: Expr| match arg.as_literal() {
            Some(time @ ScalarValue::TimestampMicrosecond(_, zone)) => {
                time.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())).map(lit)
            }
            _ => Ok(arg),
        };
        let args = args.into_iter().map(in_nanos).collect::<DfResult<Vec<_>>>()?;
        Ok(provider_as_source(
            function.create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))?,
        ))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> DfResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        SessionState::expr_planners(self.state)
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(types::TableTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned().map(timestamps::lenient)
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        functions::function_names(self.state)
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}

/// Finds the fields of structs whatever their case.
#[derive(Debug)]
struct FieldNames;

/// The field of a struct that `name` means.
fn field_of<'a>(data_type: &'a DataType, name: &str) -> Option<&'a Field> {
    let DataType::Struct(fields) = data_type else { return None };
    find_field(fields, name).map(|at| fields[at].as_ref())
}

impl ExprPlanner for FieldNames {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> DfResult<PlannerResult<RawFieldAccessExpr>> {
        if let GetFieldAccess::NamedStructField { name } = &mut access.field_access
            && let Ok(data_type) = access.expr.get_type(schema)
            && let Some(field) = name.try_as_str().flatten().and_then(|name| field_of(&data_type, name))
        {
            *name = ScalarValue::from(field.name().as_str());
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_compound_identifier(
        &self,
        column: &Field,
        table: Option<&TableReference>,
        names: &[String],
    ) -> DfResult<PlannerResult<Vec<Expr>>> {
        let (mut expr, mut data_type) = (Expr::Column(Column::from((table, column))), column.data_type());
        for name in names {
            let field = field_of(data_type, name);
            expr = get_field(expr, field.map_or(name, Field::name).as_str());
            data_type = field.map_or(&DataType::Null, Field::data_type);
        }
        Ok(PlannerResult::Planned(expr))
    }
}
