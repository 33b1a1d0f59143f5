//! Counts a load's rows by their fate, and applies its rule for bad ones.

use crate::error::{Error, Result, invalid};
use crate::ingest::Reject;

#[derive(Debug, Default)]
pub struct Tally {
    pub loaded: u64,
    pub filtered: u64,
    pub unselected: u64,
    /// Values in loaded rows that did not fit and are NULL, and why the first did not.
    pub nulled: u64,
    pub first_nulled: Option<Reject>,
    /// The first of the filtered rows.
    pub rejects: Vec<Reject>,
    pub earlier: Earlier,
}

/// The rows of a stream's earlier batches, which count towards its ratio.
#[derive(Clone, Copy, Debug, Default)]
pub struct Earlier {
    pub loaded: u64,
    pub filtered: u64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.loaded += other.loaded;
        self.filtered += other.filtered;
        self.unselected += other.unselected;
        self.nulled += other.nulled;
        self.first_nulled = self.first_nulled.take().or(other.first_nulled);
        self.rejects.extend(other.rejects.into_iter().take(Reject::MAX_KEPT - self.rejects.len()));
    }

    pub fn total(&self) -> u64 {
        self.loaded + self.filtered + self.unselected
    }

    /// Refuses a load that has filtered too large a share of its rows.
    pub fn check_ratio(&self, max_filter_ratio: f64) -> Result<()> {
        let filtered = self.earlier.filtered + self.filtered;
        let selected = self.earlier.loaded + self.loaded + filtered;
        match self.rejects.first() {
            Some(first) if filtered as f64 / selected as f64 > max_filter_ratio => Err(invalid!(
                "too many filtered rows: {filtered} of {selected}, and max_filter_ratio is {max_filter_ratio}. The first: {}. sys.load_errors lists them; mend them, or raise the ratio",
                Error::from(first)
            ).in_input()),
            _ => Ok(()),
        }
    }
}
