//! What window functions need of each column of their input.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::utils::{evaluate_partition_ranges, get_row_at_idx};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::WindowExpr;

/// Takes from each batch what the functions need. Every column keeps its place, so they can be evaluated
/// on the result.
pub struct Operands {
    /// For each column of the input.
    needs: Vec<Need>,
    partition_by: Vec<PhysicalSortExpr>,
}

impl Operands {
    pub fn new(functions: &[Arc<dyn WindowExpr>], input: &Schema, knows_columns: bool) -> Self {
        let needs = match knows_columns {
            true => needs_of(functions, input),
            false => vec![Need::Values; input.fields().len()],
        };
        // The functions of one operator have the same partitions.
        let keys = functions.iter().take(1).flat_map(|function| function.partition_by());
        Self { needs, partition_by: keys.cloned().map(PhysicalSortExpr::new_default).collect() }
    }

    /// Must be given each row once, and in order.
    pub fn of(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut fields = Vec::new();
        let mut columns = Vec::new();
        for (at, need) in self.needs.iter_mut().enumerate() {
            let column = need.operand(batch.column(at))?;
            fields.push(Field::new(batch.schema_ref().field(at).name(), column.data_type().clone(), true));
            columns.push(column);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
    }

    /// The rows of each partition in a batch.
    pub fn partitions(&self, batch: &RecordBatch) -> Result<Vec<Range<usize>>> {
        let keys = self.partition_by.iter().map(|key| key.evaluate_to_sort_column(batch));
        evaluate_partition_ranges(batch.num_rows(), &keys.collect::<Result<Vec<_>>>()?)
    }

    /// What tells a row's partition from the others.
    pub fn partition_key(&self, batch: &RecordBatch, row: usize) -> Result<Vec<ScalarValue>> {
        let row = batch.slice(row, 1);
        let keys = self.partition_by.iter().map(|key| key.expr.evaluate(&row)?.into_array(1));
        get_row_at_idx(&keys.collect::<Result<Vec<_>>>()?, 0)
    }
}

#[derive(Clone)]
enum Need {
    Nothing,
    /// Text that only orders the rows. They come sorted, so all that matters is which neighbours tie.
    Ties(RunNumbers),
    Values,
}

fn needs_of(functions: &[Arc<dyn WindowExpr>], input: &Schema) -> Vec<Need> {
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
    fn operand(&mut self, column: &ArrayRef) -> Result<ArrayRef> {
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
struct RunNumbers {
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
