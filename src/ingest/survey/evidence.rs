//! What a column's values tell about a spelling that has two conventions, such as the decimal separator.

use crate::types::Readings;

/// Which of two conventions the values allowed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub only_first: bool,
    pub only_second: bool,
}

impl Evidence {
    pub fn note<T>(&mut self, readings: &Readings<T>) {
        self.only_first |= readings.first.is_some() && readings.second.is_none();
        self.only_second |= readings.first.is_none() && readings.second.is_some();
    }

    pub fn merged(self, other: Self) -> Self {
        Self {
            only_first: self.only_first || other.only_first,
            only_second: self.only_second || other.only_second,
        }
    }

    pub fn is_silent(self) -> bool {
        !self.only_first && !self.only_second
    }

    pub fn takes_second(self) -> Option<bool> {
        (self.only_first != self.only_second).then_some(self.only_second)
    }
}
