//! Tells which rows can still be among the first few of a sort, by its first key alone.
//!
//! Rows that tie on that key all stay. The sort itself still runs, on what is left.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, BooleanArray, Scalar, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use arrow::compute::{SortOptions, filter, sort_limit, take};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExprRef;

use crate::error::Result;
use crate::table::Bounds;

/// Of many values, one in this many is sorted first, for a threshold that most of the others fail.
const SAMPLE_STEP: usize = 16;

#[derive(Clone, Debug)]
pub struct TopK {
    /// An expression on the columns of the step that gives the rows.
    pub key: PhysicalExprRef,
    pub options: SortOptions,
    /// How many rows the sort keeps. It is not 0.
    pub count: usize,
}

impl TopK {
    pub fn supports(key: &DataType) -> bool {
        key.is_numeric()
            || key.is_string()
            || matches!(key, DataType::Boolean | DataType::Date32 | DataType::Timestamp(..))
    }

    /// The first [`Self::count`] values, in order.
    pub(super) fn best(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let mut values = values.clone();
        if values.len() > self.count.max(64) * SAMPLE_STEP {
            let positions = UInt32Array::from_iter_values((0..values.len() as u32).step_by(SAMPLE_STEP));
            if let Some(threshold) = self.threshold(&self.best(&take(&values, &positions, None)?)?)? {
                values = filter(&values, &BooleanArray::new(self.contenders(&values, &threshold)?, None))?;
            }
        }
        Ok(sort_limit(&values, Some(self.options), Some(self.count))?)
    }

    /// The last of the [`Self::best`] values, if there are enough of them.
    pub(super) fn threshold(&self, best: &ArrayRef) -> Result<Option<ScalarValue>> {
        let last = (best.len() == self.count).then(|| ScalarValue::try_from_array(best, self.count - 1));
        Ok(last.transpose()?)
    }

    /// Which values do not come after `threshold`.
    pub(super) fn contenders(&self, values: &ArrayRef, threshold: &ScalarValue) -> Result<BooleanBuffer> {
        let present =
            values.nulls().map_or(BooleanBuffer::new_set(values.len()), |nulls| nulls.inner().clone());
        if threshold.is_null() {
            return Ok(if self.options.nulls_first {
                !&present
            } else {
                BooleanBuffer::new_set(values.len())
            });
        }
        let compare = if self.options.descending { gt_eq } else { lt_eq };
        let compared = compare(values, &Scalar::new(threshold.to_array()?))?;
        Ok(if self.options.nulls_first {
            compared.values() | &!&present
        } else {
            compared.values() & &present
        })
    }

    /// The value within `bounds` that would come first, if they tell.
    pub(super) fn best_within(&self, bounds: Bounds) -> Option<ScalarValue> {
        let best = if self.options.descending { bounds.max } else { bounds.min };
        best.filter(|_| !(bounds.may_have_null && self.options.nulls_first))
    }

    /// How two values come in the sort.
    pub(super) fn compare(&self, a: &ScalarValue, b: &ScalarValue) -> Ordering {
        let (order, is_reversed) = match (a.is_null(), b.is_null()) {
            (false, false) => (a.partial_cmp(b).unwrap_or(Ordering::Equal), self.options.descending),
            (a_is_null, b_is_null) => (a_is_null.cmp(&b_is_null), self.options.nulls_first),
        };
        if is_reversed { order.reverse() } else { order }
    }
}
