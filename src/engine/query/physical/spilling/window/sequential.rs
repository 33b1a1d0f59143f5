//! [`Sequential`] functions, a batch at a time. The cost does not depend on how many partitions there are.

use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::operands::Operands;
use crate::sql::Sequential;

pub struct InSequence {
    functions: Vec<(Arc<dyn WindowExpr>, Sequential)>,
    /// Only tells the partitions apart.
    operands: Operands,
    /// That of the last row so far.
    partition: Option<Vec<ScalarValue>>,
    schema: SchemaRef,
}

/// The function that `expr` calls, unless that is an aggregate.
pub fn function_of(expr: &dyn WindowExpr) -> Option<&WindowUDFExpr> {
    let standard = expr.as_any().downcast_ref::<StandardWindowExpr>()?;
    standard.get_standard_func_expr().as_any().downcast_ref()
}

impl InSequence {
    /// `None` unless all the functions are of that kind.
    pub fn new(exprs: &[Arc<dyn WindowExpr>], input: &SchemaRef, schema: SchemaRef) -> Option<Self> {
        let start = |expr: &Arc<dyn WindowExpr>| {
            Some((expr.clone(), Sequential::of(function_of(expr.as_ref())?.fun())?))
        };
        let functions = exprs.iter().map(start).collect::<Option<_>>()?;
        Some(Self { functions, operands: Operands::new(exprs, input, false), partition: None, schema })
    }

    /// The next rows, with their results.
    pub fn next(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(last_row) = batch.num_rows().checked_sub(1) else {
            return Ok(RecordBatch::new_empty(self.schema.clone()));
        };
        let mut starts = BooleanBufferBuilder::new(batch.num_rows());
        starts.append_n(batch.num_rows(), false);
        self.operands.partitions(&batch)?.iter().for_each(|rows| starts.set_bit(rows.start, true));
        let previous = self.partition.replace(self.operands.partition_key(&batch, last_row)?);
        starts.set_bit(0, previous != Some(self.operands.partition_key(&batch, 0)?));
        let starts = starts.finish();

        let mut columns = batch.columns().to_vec();
        for (expr, function) in &mut self.functions {
            columns.push(function.next(&expr.evaluate_args(&batch)?, &starts)?);
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
