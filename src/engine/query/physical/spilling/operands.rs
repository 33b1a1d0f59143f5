//! What window functions need of each column of their input.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, NullArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::WindowExpr;

#[derive(Clone)]
pub enum Need {
    Nothing,
    /// Text that only orders the rows. They come sorted, so all that matters is which neighbours tie.
    Ties(RunNumbers),
    Values,
}

pub fn needs_of(functions: &[Arc<dyn WindowExpr>], input: &Schema) -> Vec<Need> {
    let mut needs = vec![Need::Nothing; input.fields().len()];
    let mut read = Vec::new();
    for function in functions {
        read.extend(function.expressions());
        read.extend(function.partition_by().iter().cloned());
        for key in function.order_by() {
            let column = key.expr.downcast_ref::<Column>().map(Column::index);
            let step = if key.options.descending { -1 } else { 1 };
            match column.filter(|at| input.field(*at).data_type().is_string()).map(|at| &mut needs[at]) {
                Some(need @ Need::Nothing) => *need = Need::Ties(RunNumbers { step, number: 0, text: None }),
                Some(Need::Ties(runs)) if runs.step == step => {}
                _ => read.push(key.expr.clone()),
            }
        }
    }
    for column in read.iter().flat_map(collect_columns) {
        needs[column.index()] = Need::Values;
    }
    needs
}

impl Need {
    /// What stands for the next rows of the column.
    pub fn operand(&mut self, column: &ArrayRef) -> Result<ArrayRef> {
        Ok(match self {
            Self::Nothing => Arc::new(NullArray::new(column.len())),
            Self::Values => column.clone(),
            Self::Ties(runs) => {
                let texts = cast(column, &DataType::Utf8View)?;
                Arc::new(Int64Array::from_iter_values(
                    texts.as_string_view().iter().map(|text| runs.next(text)),
                ))
            }
        })
    }
}

/// Gives each run of equal texts a number, and those numbers sort as the rows do.
#[derive(Clone)]
pub struct RunNumbers {
    step: i64,
    number: i64,
    /// That of the present run.
    text: Option<String>,
}

impl RunNumbers {
    fn next(&mut self, text: Option<&str>) -> i64 {
        if self.text.as_deref() != text {
            self.text = text.map(str::to_owned);
            self.number += self.step;
        }
        self.number
    }
}
