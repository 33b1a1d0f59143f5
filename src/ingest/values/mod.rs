//! From cells of text to typed values.
//!
//! A [`Survey`] of every row settles each column's type, and how it spells numbers and dates. Only
//! then are cells converted. So a late row can widen a type, and `25/12/2024` on the last line
//! settles `03/04/2024` on the first.

mod convert;
mod date;
mod number;
mod survey;

pub use convert::{convert, parse_documents};
pub use survey::Survey;

use arrow::array::timezone::Tz;

use crate::time::TimeFormat;

/// How one column spells what could be read in two ways. `None` means that nothing tells.
#[derive(Clone, Debug, Default)]
pub struct Spelling {
    pub decimal_comma: Option<bool>,
    pub day_first: Option<bool>,
    pub date_format: Option<TimeFormat>,
    pub timezone: Option<Tz>,
}

/// What text means under each of two conventions: a decimal point or comma, or month or day first.
#[derive(Clone, Copy, Debug)]
struct Readings<T> {
    first: Option<T>,
    second: Option<T>,
}

/// The two readings differ, and nothing says which is meant.
struct Ambiguous;

impl<T: PartialEq> Readings<T> {
    fn differ(&self) -> bool {
        self.first.is_some() && self.second.is_some() && self.first != self.second
    }

    /// The reading that `takes_second` picks, or with no choice made, the only one there is.
    fn choose(self, takes_second: Option<bool>) -> Result<Option<T>, Ambiguous> {
        match takes_second {
            Some(true) => Ok(self.second),
            Some(false) => Ok(self.first),
            None if self.differ() => Err(Ambiguous),
            None => Ok(self.first.or(self.second)),
        }
    }
}

/// Whether text is a number or a date, and so hardly the name of a column.
pub fn is_plainly_data(text: &str) -> bool {
    is_number(text) || is_date(text)
}

/// Whether text is a number, with a decimal point or a decimal comma.
pub fn is_number(text: &str) -> bool {
    let readings = number::read(text);
    readings.first.or(readings.second).is_some()
}

/// Whether text is a date or a time, with the month or the day first.
pub fn is_date(text: &str) -> bool {
    let readings = date::read(text, None);
    readings.first.or(readings.second).is_some()
}
