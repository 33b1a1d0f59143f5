//! Takes one column of some rows out of the batches that they came in.

use arrow::array::ArrayRef;
use arrow::compute::interleave;

use super::buffer::Position;
use crate::error::Result;

/// Where the rows of one row group are.
pub enum RowGroup<'a> {
    Scattered(&'a [Position]),
    /// In long runs, as input in order is. They need not be copied.
    Runs(Vec<&'a [Position]>),
}

impl<'a> RowGroup<'a> {
    pub fn of(rows: &'a [Position]) -> Self {
        const LONG_RUN: usize = 512;
        let most = rows.len() / LONG_RUN;
        let runs: Vec<_> = rows.chunk_by(|a, b| *b == (a.0, a.1 + 1)).take(most + 1).collect();
        if runs.len() > most { Self::Scattered(rows) } else { Self::Runs(runs) }
    }

    /// `arrays` are one column of each batch.
    pub fn values(&self, arrays: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        Ok(match self {
            Self::Scattered(rows) => vec![gather(arrays, rows)?],
            Self::Runs(runs) => runs.iter().map(|run| arrays[run[0].0].slice(run[0].1, run.len())).collect(),
        })
    }
}

pub fn gather(arrays: &[ArrayRef], rows: &[Position]) -> Result<ArrayRef> {
    Ok(interleave(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)), rows)?)
}
