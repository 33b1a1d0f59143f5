//! `percentile_cont`, in place of DataFusion's, which keeps only six digits of the way between two values.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;

use crate::error::bail;

pub fn udaf() -> AggregateUDF {
    let signature = Signature::exact(vec![DataType::Float64; 2], Volatility::Immutable);
    AggregateUDF::new_from_impl(Percentile { signature }).with_aliases(["quantile_cont"])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Percentile {
    signature: Signature,
}

impl AggregateUDFImpl for Percentile {
    fn name(&self) -> &str {
        "percentile_cont"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list = DataType::new_list(DataType::Float64, true);
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "values"), list, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match args.exprs[1].downcast_ref::<Literal>().map(Literal::value) {
            Some(&ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => {
                Ok(Box::new(Values { fraction, is_distinct: args.is_distinct, values: Vec::new() }))
            }
            _ => bail!("the fraction of PERCENTILE_CONT must be a constant from 0 to 1"),
        }
    }
}

/// The values of one group. The planner has made their NaNs and zeros alike.
#[derive(Debug)]
struct Values {
    fraction: f64,
    is_distinct: bool,
    values: Vec<f64>,
}

impl Values {
    fn percentile(&mut self) -> Option<f64> {
        if self.is_distinct {
            self.values.sort_unstable_by(f64::total_cmp);
            self.values.dedup_by_key(|value| value.to_bits());
        }
        let position = self.fraction * self.values.len().checked_sub(1)? as f64;
        let (_, &mut below, greater) = self.values.select_nth_unstable_by(position as usize, f64::total_cmp);
        let above = greater.iter().copied().min_by(f64::total_cmp).unwrap_or(below);
        let way = position.fract();
        Some(if way == 0.0 || below == above { below } else { below * (1.0 - way) + above * way })
    }
}

impl Accumulator for Values {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.extend(values[0].as_primitive::<Float64Type>().iter().flatten());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = Arc::new(Float64Array::from(self.values.clone()));
        Ok(vec![SingleRowListArrayBuilder::new(values).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.percentile()))
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<f64>()
    }
}
