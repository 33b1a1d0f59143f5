//! `_moments(double)`: the count, the mean, and the sums of the second, third and fourth powers of the
//! distances from the mean. `skewness` and `kurtosis` are defined by them.
//!
//! Sums of plain powers would cancel where the mean is large, as that of times is. These are updated
//! by the formulas of Pébay ("Formulas for Robust, One-Pass Parallel Computation of Covariances", 2008).

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::Aggregate;

pub static MOMENTS: Aggregate = Aggregate {
    name: "_moments",
    result: |_| DataType::new_list(DataType::Float64, true),
    state: |_| DataType::new_list(DataType::Float64, true),
    accumulator: |_| Ok(Box::<Moments>::default()),
    groups_accumulator: None,
};

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    mean: f64,
    m2: f64,
    m3: f64,
    m4: f64,
}

impl Moments {
    fn add(&mut self, b: Self) {
        if b.count == 0.0 {
            return;
        }
        let a = *self;
        let count = a.count + b.count;
        let (share_a, share_b) = (a.count / count, b.count / count);
        let delta = b.mean - a.mean;
        let between = delta * delta * a.count * share_b;
        self.count = count;
        self.mean += delta * share_b;
        self.m2 += b.m2 + between;
        self.m3 +=
            b.m3 + between * delta * (share_a - share_b) + 3.0 * delta * (share_a * b.m2 - share_b * a.m2);
        self.m4 += b.m4
            + between * delta * delta * (share_a * share_a - share_a * share_b + share_b * share_b)
            + 6.0 * delta * delta * (share_a * share_a * b.m2 + share_b * share_b * a.m2)
            + 4.0 * delta * (share_a * b.m3 - share_b * a.m3);
    }
}

impl Accumulator for Moments {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for mean in values[0].as_primitive::<Float64Type>().iter().flatten() {
            self.add(Self { count: 1.0, mean, ..Self::default() });
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for state in states[0].as_list::<i32>().iter().flatten() {
            if let [count, mean, m2, m3, m4] = state.as_primitive::<Float64Type>().values()[..] {
                self.add(Self { count, mean, m2, m3, m4 });
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let parts = Float64Array::from(vec![self.count, self.mean, self.m2, self.m3, self.m4]);
        Ok(SingleRowListArrayBuilder::new(Arc::new(parts)).build_list_scalar())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
