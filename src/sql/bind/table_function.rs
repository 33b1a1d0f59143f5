//! `range` and `generate_series` in `FROM`.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::TableFunctionArgs;
use datafusion::logical_expr::Expr;
use sqlparser::ast::{FunctionArg, FunctionArgExpr};

use super::{Binder, Relation};
use crate::error::{Result, invalid};
use crate::sql::typing::{self, Typed};

/// The name of the one column.
const VALUE: &str = "value";

impl Binder<'_> {
    /// With constant bounds the rows are made as they are read. Otherwise each series is an array first.
    pub(super) fn series(&mut self, name: &str, args: &[FunctionArg]) -> Result<Relation> {
        let usage =
            || invalid!("call it as {name}([start,] stop [, step]), with numbers or times").about(name);
        let Some(function) = self.state.table_functions().get(name) else {
            return Err(invalid!("the table function {name} cannot have LATERAL before it; leave that out")
                .about(name));
        };
        let mut constant_rows = None;
        let computed = self.rows_of(|binder| {
            let mut bounds = Vec::new();
            for arg in args {
                let FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) = arg else { return Err(usage()) };
                bounds.push(as_bound(binder.expr(arg)?)?);
            }
            let literals: Vec<Expr> = bounds.iter().map(|bound| bound.expr.clone()).collect();
            if literals.iter().all(|bound| bound.as_literal().is_some()) {
                let rows =
                    function.create_table_provider_with_args(TableFunctionArgs::new(&literals, binder.state));
                constant_rows = Some(rows.map_err(|_| usage())?);
                return Ok(Vec::new());
            }
            let array = binder.call_named(name, bounds)?;
            Ok(vec![(VALUE.to_owned(), binder.elements_of(array)?)])
        })?;
        match constant_rows {
            Some(rows) => self.table(name, &rows),
            None => Ok(computed),
        }
    }
}

/// DataFusion's series take only `BIGINT`, and times only in nanoseconds.
fn as_bound(value: Typed) -> Result<Typed> {
    let value = match value.data_type.clone() {
        DataType::Timestamp(_, zone) => {
            typing::cast(value, &DataType::Timestamp(TimeUnit::Nanosecond, zone))?
        }
        integer if integer.is_integer() => typing::cast(value, &DataType::Int64)?,
        _ => value,
    };
    Ok(value.folded())
}
