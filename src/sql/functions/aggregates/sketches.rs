//! `ds_hll`, `ds_theta` and `ds_quantiles_sketch`: a [sketch](crate::sketch) of values, or of other sketches.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::Accumulator;
use datafusion::logical_expr::function::AccumulatorArgs;

use super::{Aggregate, constant};
use crate::error::{Context, Result, bail};
use crate::render::Values;
use crate::sketch::{Builder, Family, Item, SketchConfig};

const fn aggregate(
    name: &'static str,
    accumulator: fn(&AccumulatorArgs) -> DfResult<Box<dyn Accumulator>>,
) -> Aggregate {
    Aggregate {
        name,
        result: |_| DataType::Binary,
        state: |_| DataType::Binary,
        accumulator,
        groups_accumulator: None,
    }
}

pub static HLL: Aggregate = aggregate("_ds_hll", |args| Sketching::start(Family::Hll, args));
pub static THETA: Aggregate = aggregate("_ds_theta", |args| Sketching::start(Family::Theta, args));
pub static QUANTILES: Aggregate =
    aggregate("_ds_quantiles_sketch", |args| Sketching::start(Family::Quantiles, args));

#[derive(Debug)]
struct Sketching {
    builder: Builder,
    name: &'static str,
}

impl Sketching {
    /// The arguments after the value are its size, and for HLL its type.
    fn start(family: Family, args: &AccumulatorArgs) -> DfResult<Box<dyn Accumulator>> {
        let config = || {
            if (1..args.exprs.len()).any(|at| constant(args, at).is_none()) {
                bail!("the size and type of a sketch must be constants");
            }
            let size = constant(args, 1).map(|size| size.cast_to(&DataType::Int64)).transpose()?;
            let size = if let Some(ScalarValue::Int64(size)) = size { size } else { None };
            SketchConfig::new(family, size, constant(args, 2).and_then(|kind| kind.try_as_str()?))
        };
        let name = family.aggregate();
        Ok(Box::new(Self { builder: Builder::new(config().context(|| name)?), name }))
    }

    fn add(&mut self, values: &ArrayRef) -> Result<()> {
        let builder = &mut self.builder;
        match values.data_type() {
            DataType::Null => Ok(()),
            DataType::Dictionary(_, plain) => self.add(&cast(values, plain)?),
            DataType::UInt64 => {
                let mut numbers = values.as_primitive::<UInt64Type>().iter().flatten();
                numbers.try_for_each(|number| builder.add(Item::Integer(number as i64)))
            }
            whole if whole.is_integer() => {
                let numbers = cast(values, &DataType::Int64)?;
                numbers
                    .as_primitive::<Int64Type>()
                    .iter()
                    .flatten()
                    .try_for_each(|it| builder.add(Item::Integer(it)))
            }
            float if float.is_floating() => {
                let numbers = cast(values, &DataType::Float64)?;
                numbers
                    .as_primitive::<Float64Type>()
                    .iter()
                    .flatten()
                    .try_for_each(|it| builder.add(Item::Double(it)))
            }
            text if text.is_string() => {
                let texts = cast(values, &DataType::Utf8View)?;
                texts
                    .as_string_view()
                    .iter()
                    .flatten()
                    .try_for_each(|it| builder.add(Item::Bytes(it.as_bytes())))
            }
            binary if binary.is_binary() => {
                let binaries = cast(values, &DataType::BinaryView)?;
                binaries.as_binary_view().iter().flatten().try_for_each(|bytes| builder.add_binary(bytes))
            }
            // Other libraries have no rule for these.
            _ => {
                let texts = Values::new(values)?;
                let mut text = String::new();
                for row in (0..values.len()).filter(|row| !texts.is_null(*row)) {
                    text.clear();
                    texts.write_text(row, &mut text)?;
                    builder.add(Item::Bytes(text.as_bytes()))?;
                }
                Ok(())
            }
        }
    }
}

impl Accumulator for Sketching {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DfResult<()> {
        let name = self.name;
        Ok(self.add(&values[0]).context(|| name)?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        Ok(states[0].as_binary::<i32>().iter().flatten().try_for_each(|bytes| self.builder.merge(bytes))?)
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        Ok(ScalarValue::Binary(Some(self.builder.bytes()?)))
    }

    fn size(&self) -> usize {
        self.builder.size()
    }
}
