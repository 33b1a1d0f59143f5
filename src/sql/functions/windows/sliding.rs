//! Aggregates over a window frame whose start moves.
//!
//! DataFusion takes a row out of a frame by subtracting it. With floats that is no inverse: one NaN,
//! infinity or huge value spoils every later frame. Most other aggregates cannot do it at all.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::PhysicalExpr;

/// `function`, computed afresh for each frame. The cost is the number of rows times a frame's width.
pub fn recomputed(function: Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Recomputed(function)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Recomputed(Arc<AggregateUDF>);

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn return_field(&self, given: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(given)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame {
            function: self.0.clone(),
            result: args.return_field.clone(),
            schema: args.schema.clone(),
            ignores_nulls: args.ignore_nulls,
            is_distinct: args.is_distinct,
            exprs: args.exprs.to_vec(),
            fields: args.expr_fields.to_vec(),
            rows: VecDeque::new(),
        }))
    }
}

/// The rows of a frame, and what it takes to start the function on them.
#[derive(Debug)]
struct Frame {
    function: Arc<AggregateUDF>,
    result: FieldRef,
    schema: Schema,
    ignores_nulls: bool,
    is_distinct: bool,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    fields: Vec<FieldRef>,
    /// Runs of rows, oldest first, each with an array for each argument.
    rows: VecDeque<Vec<ArrayRef>>,
}

/// A run is joined to the one before while that is shorter than this, to spare calls of the function.
const RUN_ROWS: usize = 256;

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match self.rows.back_mut().filter(|run| run[0].len() < RUN_ROWS) {
            Some(run) => {
                for (earlier, later) in run.iter_mut().zip(values) {
                    *earlier = arrow::compute::concat(&[earlier, later])?;
                }
            }
            None => self.rows.push_back(values.to_vec()),
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut leaving = values[0].len();
        while let Some(run) = self.rows.pop_front() {
            let length = run[0].len();
            if length > leaving {
                self.rows
                    .push_front(run.iter().map(|array| array.slice(leaving, length - leaving)).collect());
                break;
            }
            leaving -= length;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut fresh = self.function.accumulator(AccumulatorArgs {
            return_field: self.result.clone(),
            schema: &self.schema,
            ignore_nulls: self.ignores_nulls,
            order_bys: &[],
            is_reversed: false,
            name: self.function.name(),
            is_distinct: self.is_distinct,
            exprs: &self.exprs,
            expr_fields: &self.fields,
        })?;
        self.rows.iter().try_for_each(|run| fresh.update_batch(run))?;
        fresh.evaluate()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.rows.iter().flatten().map(|array| array.get_array_memory_size()).sum::<usize>()
    }
}

/// The sum of the floats in a frame, with no subtraction and in constant time a row on average.
///
/// New values pile up in `newer`. When a value must leave and `older` is empty, they all move there,
/// each as the sum of itself and those after it.
#[derive(Debug, Default)]
pub struct FloatSum {
    older: Vec<f64>,
    newer: Vec<f64>,
    newer_sum: f64,
}

impl Accumulator for FloatSum {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for value in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.newer.push(value);
            self.newer_sum += value;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for _ in 0..values[0].len() - values[0].null_count() {
            if self.older.is_empty() {
                let mut sum = 0.0;
                for value in self.newer.drain(..).rev() {
                    sum += value;
                    self.older.push(sum);
                }
                self.newer_sum = 0.0;
            }
            self.older.pop();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let is_empty = self.older.is_empty() && self.newer.is_empty();
        Ok(ScalarValue::Float64((!is_empty).then(|| self.older.last().unwrap_or(&0.0) + self.newer_sum)))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }

    fn size(&self) -> usize {
        size_of::<Self>() + (self.older.capacity() + self.newer.capacity()) * size_of::<f64>()
    }
}
