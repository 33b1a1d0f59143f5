//! `unnest(array)`, which makes a row of each element: in the select list, and in `FROM`.

use arrow::datatypes::DataType;
use datafusion::common::{NullHandling, UnnestOptions};
use sqlparser::ast;

use super::scope::{Clause, Namespace, Scope};
use super::stage::Stage;
use super::{Binder, Output, Relation};
use crate::error::{Result, invalid};
use crate::sql::functions;
use crate::sql::plan::{Col, has_column, operators};
use crate::sql::typing::{self, Typed};
use crate::table::schema::sql_type;

/// The operand, if `expr` is a call of `unnest` with just one.
pub fn operand(expr: &ast::Expr) -> Option<&ast::Expr> {
    let ast::Expr::Function(call) = expr else { return None };
    let [operand] = functions::arguments(call)?[..] else { return None };
    call.name.to_string().eq_ignore_ascii_case("unnest").then_some(operand)
}

impl Binder<'_> {
    /// The column that is to hold the elements of `array`.
    pub(super) fn elements_of(&mut self, array: Typed) -> Result<Typed> {
        let element = match &array.data_type {
            DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                element.data_type().clone()
            }
            DataType::Null => {
                return self.elements_of(Typed::null(&DataType::new_list(DataType::Null, true))?);
            }
            other => return Err(invalid!("unnest takes an array, and this is {}", sql_type(other))),
        };
        if let Some((_, known)) = self.scope().unnests.iter().find(|(known, _)| *known == array.expr) {
            return Ok(Typed::from(known));
        }
        let column = self.names.fresh("unnest", &element);
        self.scope().unnests.push((array.expr, column.clone()));
        Ok(Typed::from(&column))
    }

    /// Takes apart the scope's arrays: all that are left, or only as many as give the `wanted` columns.
    /// Arrays that do not depend on each other go side by side, and the shorter are filled with NULL.
    pub(super) fn unnest(&mut self, stage: &mut Stage, wanted: Option<Vec<Col>>) -> Result<()> {
        let mut waiting = self.scope().unnests.clone();
        if let Some(mut wanted) = wanted {
            // An array is noted after those that it is made from.
            for (array, column) in waiting.iter().rev() {
                if wanted.contains(column) {
                    wanted.extend(self.inputs_of(array));
                }
            }
            waiting.retain(|(_, column)| wanted.contains(column));
        }
        let keeps_empty = self.scope().keeps_empty_arrays;
        let nulls = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        while !waiting.is_empty() {
            let pending: Vec<Col> = waiting.iter().map(|(_, column)| column.clone()).collect();
            let (ready, later): (Vec<_>, Vec<_>) = waiting
                .into_iter()
                .partition(|(array, _)| !self.inputs_of(array).iter().any(|column| pending.contains(column)));
            let ready = self.place_all(stage, ready)?;
            stage.then(|plan| {
                operators::unnest(plan, ready, UnnestOptions::new().with_null_handling(nulls))
            })?;
            waiting = later;
        }
        self.scope().unnests.retain(|(_, column)| !has_column(&stage.plan, column));
        Ok(())
    }

    /// `FROM UNNEST(array, …)`.
    pub(super) fn unnest_table(&mut self, operands: &[ast::Expr]) -> Result<Relation> {
        self.rows_of(|binder| {
            let mut columns = Vec::new();
            for (number, operand) in (1..).zip(operands) {
                let value = binder.expr(operand)?;
                if matches!(value.data_type, DataType::Struct(_)) {
                    columns
                        .extend(binder.fields_of(value)?.into_iter().map(|field| (field.name, field.value)));
                } else {
                    let name = if number == 1 { "unnest".to_owned() } else { format!("unnest{number}") };
                    columns.push((name, binder.elements_of(value).map_err(|error| error.about("unnest"))?));
                }
            }
            Ok(columns)
        })
    }

    /// The rows of some named values that need no table, though they may take arrays apart.
    pub(super) fn rows_of(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<Vec<(String, Typed)>>,
    ) -> Result<Relation> {
        self.within(Scope::new(Namespace::default(), Clause::From), |binder| {
            let values = bind(binder)?;
            let mut stage = Stage::new(operators::one_row());
            binder.unnest(&mut stage, None)?;
            let mut outputs = Vec::new();
            let mut results = Vec::new();
            for (name, value) in values {
                let value = typing::in_own_types(value)?;
                let column = binder.names.fresh(&name, &value.data_type);
                results.push((binder.place(&mut stage, value.expr)?, column.clone()));
                outputs.push(Output::new(name, column));
            }
            Ok(Relation::unordered(operators::project(stage.plan, results)?, outputs))
        })
    }
}
