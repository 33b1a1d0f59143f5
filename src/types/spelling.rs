//! Text that can be read in two ways, and the conventions that settle it.
//!
//! `1,234` depends on the decimal separator, and `03/04/2024` on whether the day or the month comes first.

use arrow::array::timezone::Tz;

use super::DateFormats;
use crate::time::TimeFormat;

/// How one column spells what could be read in two ways. `None` means that nothing tells.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    pub decimal_comma: Option<bool>,
    pub day_first: Option<bool>,
    pub date_format: Option<TimeFormat>,
    pub formats: DateFormats,
    pub timezone: Option<Tz>,
}

/// What text means under each of two conventions: a decimal point or comma, or month or day first.
#[derive(Clone, Copy, Debug)]
pub struct Readings<T> {
    pub first: Option<T>,
    pub second: Option<T>,
}

/// The two readings differ, and nothing says which is meant.
pub struct Ambiguous;

impl<T: PartialEq> Readings<T> {
    pub fn differ(&self) -> bool {
        self.first.is_some() && self.second.is_some() && self.first != self.second
    }

    /// The reading that `takes_second` picks, or with no choice made, the only one there is.
    pub fn choose(self, takes_second: Option<bool>) -> Result<Option<T>, Ambiguous> {
        match takes_second {
            Some(true) => Ok(self.second),
            Some(false) => Ok(self.first),
            None if self.differ() => Err(Ambiguous),
            None => Ok(self.first.or(self.second)),
        }
    }
}
