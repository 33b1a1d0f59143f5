//! The forms of expression whose meaning is left to DataFusion's planner, such as `SUBSTRING(… FROM …)`,
//! `INTERVAL '1' DAY` or `a || b`.
//!
//! It is given one step at a time, with a column in place of each operand. So it never sees a
//! table, a subquery or a name of the user's.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result as DfResult, TableReference, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use sqlparser::ast::{self, Value, VisitMut, VisitorMut};

use super::Binder;
use crate::error::{Error, Result, excerpt, invalid};
use crate::sql::plan::Col;
use crate::sql::typing::{self, Typed};
use crate::sql::{build, types};

impl Binder<'_> {
    pub(super) fn by_library(&mut self, expr: &ast::Expr) -> Result<Typed> {
        let mut step = expr.clone();
        let mut taker = OperandTaker::default();
        // An interval's number is a part of the literal.
        if !matches!(step, ast::Expr::Interval(_)) {
            let _ = step.visit(&mut taker);
        }
        let operands = taker.operands.iter().map(|operand| self.expr(operand)).collect::<Result<Vec<_>>>()?;
        self.step_by_library(step, operands, &excerpt(&expr.to_string()))
    }

    /// `step` has [`operand`] in place of each of `operands`. `what` names it in an error.
    pub(super) fn step_by_library(&self, step: ast::Expr, operands: Vec<Typed>, what: &str) -> Result<Typed> {
        let types: Vec<DataType> = operands.iter().map(|operand| operand.data_type.clone()).collect();
        let fields = types.iter().enumerate().map(|(at, it)| Col::new(&at.to_string(), it).field()).collect();
        let schema = DFSchema::from_unqualified_fields(fields, Default::default())?;
        let planned = typing::by_signature(operands, |operands| {
            let planned = SqlToRel::new(&Functions(self.state)).sql_to_expr(
                step,
                &schema,
                &mut PlannerContext::new(),
            )?;
            let filled = planned.transform_up(|part| {
                match part.try_as_col().and_then(|it| it.name.parse::<usize>().ok()) {
                    Some(at) => Ok(Transformed::yes(operands[at].clone())),
                    None => Ok(Transformed::no(part)),
                }
            });
            Ok(filled?.data)
        });
        let planned = planned.map_err(|error: Error| match error.is_foreign() {
            true if types.is_empty() => invalid!("{what} is not a value that lakesh can read"),
            true => typing::mismatch(what, &types),
            false => error,
        });
        typing::in_own_types(planned?)
    }

    /// The type that a name in `CAST` stands for.
    pub(super) fn data_type(&self, declared: &ast::DataType) -> Result<DataType> {
        let null = build::cast(ast::Expr::value(Value::Null), declared.clone());
        match SqlToRel::new(&Functions(self.state)).sql_to_expr(
            null,
            &DFSchema::empty(),
            &mut PlannerContext::new(),
        ) {
            Ok(Expr::Cast(cast)) => Ok(cast.field.data_type().clone()),
            _ => Err(types::unknown(declared)),
        }
    }
}

/// What stands for an operand, by its position.
pub fn operand(position: usize) -> ast::Expr {
    ast::Expr::Identifier(build::ident(position.to_string()))
}

/// Takes the operands out of one step of an expression.
#[derive(Default)]
struct OperandTaker {
    operands: Vec<ast::Expr>,
    is_inside: bool,
}

impl VisitorMut for OperandTaker {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        // `value AS name` in a struct is not an operand, though its value is.
        if self.is_inside && !matches!(expr, ast::Expr::Named { .. }) {
            self.operands.push(std::mem::replace(expr, operand(self.operands.len())));
        }
        self.is_inside = true;
        ControlFlow::Continue(())
    }
}

/// What DataFusion's planner may know: the scalar functions and the types.
struct Functions<'a>(&'a SessionState);

impl ContextProvider for Functions<'_> {
    fn get_table_source(&self, name: TableReference) -> DfResult<Arc<dyn TableSource>> {
        plan_err!("the table {name} cannot be read here")
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        SessionState::expr_planners(self.0)
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(types::TableTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.0.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, _: &str) -> Option<Arc<AggregateUDF>> {
        None
    }

    fn get_window_meta(&self, _: &str) -> Option<Arc<WindowUDF>> {
        None
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.0.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}
