//! The rows of a stripe that are still in question, and the columns that have been read for them.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;

use crate::cpu::{count_ones, set_positions};
use crate::error::Result;
use crate::index::Rows;
use crate::table::{SegmentReader, Stripe};

/// To drop rows means to copy the others. So while more than one in this many is left, they are only marked.
const DENSE: usize = 4;

pub struct StripeRows {
    pub reader: Arc<SegmentReader>,
    pub stripe: Stripe,
    /// Positions in the stripe, ascending. `None` is every row.
    pub offsets: Option<UInt32Array>,
    /// Which of those rows have passed, if some that failed have not been dropped yet.
    passed: Option<BooleanBuffer>,
    held: Vec<(usize, ArrayRef)>,
}

impl StripeRows {
    /// `selected` count from the stripe's start. `None` is every row.
    pub fn new(reader: Arc<SegmentReader>, stripe: Stripe, selected: Option<Rows>) -> Result<Self> {
        let mut rows = Self { reader, stripe, offsets: None, passed: None, held: Vec::new() };
        match selected {
            Some(Rows::Listed(offsets)) => rows.offsets = Some(offsets.into()),
            Some(Rows::Bits(bits)) => rows.mark(bits)?,
            None => {}
        }
        Ok(rows)
    }

    pub fn len(&self) -> usize {
        self.offsets.as_ref().map_or(self.stripe.rows.len(), UInt32Array::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn find(&self, column: usize) -> Option<&ArrayRef> {
        self.held.iter().find_map(|(held, array)| (*held == column).then_some(array))
    }

    /// These rows' values of some of the table's columns.
    pub async fn columns(&mut self, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let missing: Vec<usize> =
            columns.iter().copied().filter(|column| self.find(*column).is_none()).collect();
        let arrays = self.reader.read(&self.stripe, &missing, self.offsets.as_ref()).await?;
        self.held.extend(missing.into_iter().zip(arrays));
        Ok(columns.iter().filter_map(|column| self.find(*column).cloned()).collect())
    }

    /// Lets go of the columns that are no longer needed.
    pub fn retain_columns(&mut self, is_needed: impl Fn(usize) -> bool) {
        self.held.retain(|(column, _)| is_needed(*column));
    }

    /// Notes which rows have passed a test. The others may stay until [`Self::drop_failed`].
    pub fn mark(&mut self, passed: BooleanBuffer) -> Result<()> {
        let passed = match self.passed.take() {
            Some(earlier) => &earlier & &passed,
            None => passed,
        };
        if count_ones(&passed) * DENSE <= self.len() {
            return self.keep(passed);
        }
        self.passed = Some(passed);
        Ok(())
    }

    pub fn drop_failed(&mut self) -> Result<()> {
        self.passed.take().map_or(Ok(()), |passed| self.keep(passed))
    }

    /// Drops the other rows at once. No rows may be marked.
    pub fn keep(&mut self, passed: BooleanBuffer) -> Result<()> {
        let count = count_ones(&passed);
        if count == self.len() {
            return Ok(());
        }
        let positions = UInt32Array::from(set_positions(&passed, count));
        for (_, array) in &mut self.held {
            *array = take(array, &positions, None)?;
        }
        self.offsets = Some(match &self.offsets {
            Some(offsets) => positions.unary(|row| offsets.value(row as usize)),
            None => positions,
        });
        Ok(())
    }
}
