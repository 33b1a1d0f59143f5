//! One aggregate function of the query, and its accumulators.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, make_array};
use arrow::compute::filter;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};

use crate::scan::integers::extremes;

/// The functions whose two kinds of accumulator are known to take each other's states.
const MERGE_RUNS: [&str; 5] = ["count", "sum", "avg", "min", "max"];

#[derive(Debug)]
pub struct Call {
    /// For a distinct count, a plain count, to which each distinct value adds 1.
    pub function: Arc<AggregateFunctionExpr>,
    pub filter: Option<PhysicalExprRef>,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `count(*)` with no `FILTER`.
    RowCount,
    /// With the position of its operand among the aggregation's coded values.
    DistinctCount(usize),
    Other,
}

impl Call {
    pub fn accumulator(&self, has_keys: bool) -> Result<Box<dyn GroupsAccumulator>> {
        let function = self.function.clone();
        if !has_keys {
            Ok(Box::new(OnlyGroup(function.create_accumulator()?)))
        } else if function.groups_accumulator_supported() {
            function.create_groups_accumulator()
        } else {
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
        }
    }

    pub fn passing_rows(&self, batch: &RecordBatch) -> Result<Option<BooleanArray>> {
        let evaluate = |filter: &PhysicalExprRef| filter.evaluate(batch)?.into_array(batch.num_rows());
        Ok(self.filter.as_ref().map(evaluate).transpose()?.map(|passes| passes.as_boolean().clone()))
    }

    /// Adds the rows of `batch`, whose groups are `numbers`. `run_ends` are as [`Groups::assign`] gives them.
    ///
    /// [`Groups::assign`]: super::groups::Groups::assign
    pub fn accumulate(
        &self,
        accumulator: &mut dyn GroupsAccumulator,
        batch: &RecordBatch,
        numbers: &[usize],
        run_ends: Option<&[usize]>,
        group_count: usize,
    ) -> Result<()> {
        let evaluate = |operand: &PhysicalExprRef| operand.evaluate(batch)?.into_array(batch.num_rows());
        let operands: Vec<ArrayRef> =
            self.function.expressions().iter().map(evaluate).collect::<Result<_>>()?;
        let passing = self.passing_rows(batch)?;
        let takes_runs = passing.is_none()
            && MERGE_RUNS.contains(&self.function.fun().name())
            && operands.iter().all(|operand| operand.logical_null_count() == 0);
        if numbers.is_empty() && takes_runs {
            return accumulator.update_batch(&self.shortened(operands)?, numbers, None, group_count);
        }
        let Some(ends) = run_ends.filter(|_| takes_runs) else {
            return accumulator.update_batch(&operands, numbers, passing.as_ref(), group_count);
        };

        // A run is summed up alone, which takes no lookups and can use vector instructions.
        let mut states = Vec::new();
        for (start, end) in [0].iter().chain(ends).zip(ends) {
            let mut run = self.function.create_accumulator()?;
            let slices = operands.iter().map(|operand| operand.slice(*start, end - start));
            run.update_batch(&self.shortened(slices.collect())?)?;
            states.push(run.state()?);
        }
        let field = |at: usize| ScalarValue::iter_to_array(states.iter().map(|state| state[at].clone()));
        let fields: Vec<ArrayRef> =
            (0..states.first().map_or(0, Vec::len)).map(field).collect::<Result<_>>()?;
        let numbers: Vec<usize> = ends.iter().map(|end| numbers[end - 1]).collect();
        accumulator.merge_batch(&fields, &numbers, group_count)
    }

    /// For `min` and `max` of numbers in one group, just the extremes. Arrow finds them without vector instructions.
    fn shortened(&self, operands: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        let values = &operands[0];
        if matches!(self.function.fun().name(), "min" | "max")
            && values.data_type().primitive_width() == Some(size_of::<i64>())
            && let Some((least, greatest)) = extremes(std::slice::from_ref(values))
        {
            let both = Int64Array::from(vec![least, greatest]).into_data().into_builder();
            return Ok(vec![make_array(both.data_type(values.data_type().clone()).build()?)]);
        }
        Ok(operands)
    }
}

/// Where there are no keys, the accumulator of one group is the faster kind.
struct OnlyGroup(Box<dyn Accumulator>);

impl GroupsAccumulator for OnlyGroup {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        _: &[usize],
        passing: Option<&BooleanArray>,
        _: usize,
    ) -> Result<()> {
        let Some(passing) = passing else { return self.0.update_batch(values) };
        let passed = values.iter().map(|values| filter(values, passing));
        self.0.update_batch(&passed.collect::<Result<Vec<_>, _>>()?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], _: &[usize], _: usize) -> Result<()> {
        self.0.merge_batch(states)
    }

    fn state(&mut self, _: EmitTo) -> Result<Vec<ArrayRef>> {
        self.0.state()?.iter().map(ScalarValue::to_array).collect()
    }

    fn evaluate(&mut self, _: EmitTo) -> Result<ArrayRef> {
        self.0.evaluate()?.to_array()
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        internal_err!("the rows of one group are always accumulated")
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
