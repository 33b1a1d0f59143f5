//! The functions in `FROM` that the binder itself knows: series, and generators such as `explode`.

use datafusion::catalog::TableFunctionArgs;
use datafusion::logical_expr::Expr;
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::unnest::Numbering;
use super::{Binder, Relation};
use crate::error::{Result, invalid};
use crate::sql::build;
use crate::sql::functions::catalog;
use crate::sql::typing;

/// The name of a series' one column.
const VALUE: &str = "value";

impl Binder<'_> {
    pub(super) fn table_function(
        &mut self,
        name: &str,
        args: &[FunctionArg],
        numbering: Numbering<'_>,
    ) -> Result<Relation> {
        let mut operands = Vec::new();
        for arg in args {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(operand)) = arg else {
                return Err(invalid!("{name} cannot take {arg}; give its arguments in order").about(name));
            };
            operands.push(operand.clone());
        }
        match build::call(name, operands.clone()) {
            ast::Expr::Function(call) if catalog::is_generator(name) => self.rows_of(numbering, |binder| {
                let columns = binder.generate(&call).map_err(|error| error.about(name))?;
                Ok(columns.into_iter().map(|column| (column.name, column.value)).collect())
            }),
            _ if name == "unnest" => self.unnest_table(&operands, numbering),
            _ => self.series(name, &operands, numbering),
        }
    }

    /// With constant bounds the rows are made as they are read. Otherwise each series is an array first.
    fn series(&mut self, name: &str, operands: &[ast::Expr], numbering: Numbering<'_>) -> Result<Relation> {
        let usage =
            || invalid!("call it as {name}([start,] stop [, step]), with numbers or times").about(name);
        let Some(function) = self.state.table_functions().get(name) else {
            return Err(invalid!("the table function {name} cannot have LATERAL before it; leave that out")
                .about(name));
        };
        let mut constant_rows = None;
        let computed = self.rows_of(numbering, |binder| {
            let given = binder.exprs(operands)?;
            let bounds = typing::series_bounds(given.clone())?;
            let literals: Vec<Expr> = bounds.iter().map(|bound| bound.expr.clone()).collect();
            let is_in_zone = given.iter().any(|bound| bound.zone.is_some() && bound.data_type.is_temporal());
            if numbering.is_none() && !is_in_zone && literals.iter().all(|bound| bound.as_literal().is_some())
            {
                let rows =
                    function.create_table_provider_with_args(TableFunctionArgs::new(&literals, binder.state));
                constant_rows = Some(rows.map_err(|_| usage())?);
                return Ok(Vec::new());
            }
            let array = binder.call_named(name, given)?;
            Ok(vec![(VALUE.to_owned(), binder.elements_of(array)?)])
        })?;
        match constant_rows {
            Some(rows) => self.table(name, &rows),
            None => Ok(computed),
        }
    }
}
