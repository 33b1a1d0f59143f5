//! Druid's approximate quantiles, over one sketch.
//!
//! The sketch keeps values in levels, and one at level `n` stands for `2^n` inputs. A full level is
//! sorted and every second value moves up. So a small group is answered exactly, and memory grows
//! with the logarithm of a large one.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, UInt8Array};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, UInt8Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;

use crate::error::bail;

const LEVEL_VALUES: usize = 2048;

pub fn udafs() -> [AggregateUDF; 2] {
    let signature = || Signature::exact(vec![DataType::Float64; 2], Volatility::Immutable);
    [false, true]
        .map(|interpolates| AggregateUDF::new_from_impl(Quantile { interpolates, signature: signature() }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Quantile {
    interpolates: bool,
    signature: Signature,
}

impl AggregateUDFImpl for Quantile {
    fn name(&self) -> &str {
        if self.interpolates { "approx_quantile" } else { "approx_quantile_ds" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list = |name, element| {
            Arc::new(Field::new(format_state_name(args.name, name), DataType::new_list(element, true), true))
        };
        Ok(vec![list("values", DataType::Float64), list("levels", DataType::UInt8)])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.is_distinct {
            bail!("{} does not take DISTINCT", self.name().to_uppercase());
        }
        match args.exprs[1].downcast_ref::<Literal>().map(Literal::value) {
            Some(&ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => {
                Ok(Box::new(Sketch { fraction, interpolates: self.interpolates, levels: Vec::new() }))
            }
            _ => bail!("the fraction of {} must be a constant from 0 to 1", self.name().to_uppercase()),
        }
    }
}

#[derive(Debug, Default)]
struct Level {
    values: Vec<f64>,
    /// Which of each pair moves up next. It alternates, so that the errors cancel.
    promotes_second: bool,
}

#[derive(Debug)]
struct Sketch {
    fraction: f64,
    interpolates: bool,
    levels: Vec<Level>,
}

impl Sketch {
    fn add(&mut self, value: f64, height: usize) {
        if self.levels.len() <= height {
            self.levels.resize_with(height + 1, Level::default);
        }
        let level = &mut self.levels[height];
        level.values.push(value);
        if level.values.len() == LEVEL_VALUES {
            level.values.sort_unstable_by(f64::total_cmp);
            level.promotes_second = !level.promotes_second;
            // Both ends stay, which keeps the least and the greatest input.
            let inner = level.values.drain(1..LEVEL_VALUES - 1);
            let promoted: Vec<f64> = inner.skip(level.promotes_second.into()).step_by(2).collect();
            promoted.into_iter().for_each(|value| self.add(value, height + 1));
        }
    }

    fn entries(&self) -> impl Iterator<Item = (f64, u8)> {
        self.levels
            .iter()
            .zip(0..)
            .flat_map(|(level, height)| level.values.iter().map(move |value| (*value, height)))
    }

    fn quantile(&self) -> Option<f64> {
        let mut weighted: Vec<(f64, f64)> =
            self.entries().map(|(value, height)| (value, (1u64 << height) as f64)).collect();
        weighted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let rank = self.fraction * weighted.iter().map(|(_, weight)| weight).sum::<f64>();
        let (mut below, mut previous) = (0.0, weighted.first()?.0);
        for (value, weight) in weighted {
            if below + weight > rank {
                let between = previous + (value - previous) * (rank - below) / weight;
                return Some(match (self.interpolates, between.is_finite()) {
                    (true, true) => between,
                    (true, false) if rank == below => previous,
                    _ => value,
                });
            }
            (below, previous) = (below + weight, value);
        }
        Some(previous)
    }
}

impl Accumulator for Sketch {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<Float64Type>().iter().flatten();
        values.filter(|value| !value.is_nan()).for_each(|value| self.add(value, 0));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let lists = |at: usize| states[at].as_list::<i32>().iter().flatten();
        for (values, heights) in lists(0).zip(lists(1)) {
            let (values, heights) =
                (values.as_primitive::<Float64Type>(), heights.as_primitive::<UInt8Type>());
            for (value, height) in values.values().iter().zip(heights.values()) {
                self.add(*value, (*height).into());
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let (values, heights): (Vec<f64>, Vec<u8>) = self.entries().unzip();
        let arrays: [ArrayRef; 2] =
            [Arc::new(Float64Array::from(values)), Arc::new(UInt8Array::from(heights))];
        Ok(arrays.map(|array| SingleRowListArrayBuilder::new(array).build_list_scalar()).into())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.quantile()))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.levels.iter().map(|level| level.values.capacity() * size_of::<f64>()).sum::<usize>()
    }
}
