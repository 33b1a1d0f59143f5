//! Groups and aggregates the rows of a scan, by integer codes in place of their keys.
//!
//! 1. Each thread takes its share of the scan's parts ([`worker`]).
//! 2. Each key of each row gets a code ([`keys`]). For a text column that is its number in a
//!    [`dictionary`] of the whole table. The codes of a stripe are cached ([`text_codes`]), so a
//!    later query neither decodes nor hashes the texts.
//! 3. The codes of a row are the address of its group ([`groups`]), and DataFusion's accumulators
//!    do the rest ([`table`]). A distinct count is a set of groups that have the operand as one more key.
//! 4. The threads' groups are merged, a share by each thread ([`merge`]).
//! 5. Only the keys of the groups that are wanted are turned back into values.
//!
//! Nothing here spills. If the groups do not fit in memory, or the keys do not fit the codes, it gives
//! way to the plain plan, before it has given any row.

mod call;
mod dictionary;
mod exec;
mod groups;
mod keys;
mod merge;
mod plan;
mod table;
mod text_codes;
mod worker;

use arrow::error::ArrowError;
use datafusion::common::DataFusionError;

pub use exec::{Fallback, ScanAggregateExec};

use crate::error::Error;

/// Stands for a key's value. Equal values have equal codes.
type Code = u32;

const NULL_CODE: Code = 0;

/// Why an aggregation ended early.
#[derive(Debug)]
enum Stop {
    /// The plain plan must do it, for this reason.
    GiveWay(&'static str),
    Failed(Error),
}

type Attempt<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<DataFusionError> for Stop {
    fn from(error: DataFusionError) -> Self {
        Self::Failed(error.into())
    }
}

impl From<ArrowError> for Stop {
    fn from(error: ArrowError) -> Self {
        Self::Failed(error.into())
    }
}
