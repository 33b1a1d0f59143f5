//! The times at which erasures and retention have taken rows, kept in the manifest for materialized views.
//!
//! A view finds what has changed by comparing two versions of its source. That cannot tell it why rows
//! went, and shows nothing at all once a redaction has rewritten both versions.

use serde::{Deserialize, Serialize};

use super::Version;
use crate::time::{Interval, IntervalSet};

/// How many entries of one cause are kept. Beyond that the oldest two are merged, which may cost a view
/// that is so far behind some needless recomputing.
const MAX_ENTRIES: usize = 32;
const MAX_INTERVALS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Erasure,
    /// Retention hid segments, which earlier versions still have.
    Expiry,
    /// Strict retention took rows out of every version.
    Purge,
}

/// The chunks of the table's time column in which one commit took rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Removal {
    pub cause: Cause,
    pub times: IntervalSet,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    version: Version,
    #[serde(flatten)]
    removal: Removal,
}

/// Oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Removals(Vec<Entry>);

impl Removals {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn record(&mut self, version: Version, removal: &Removal) {
        self.0
            .push(Entry { version, removal: Removal { times: bounded(removal.times.clone()), ..*removal } });
        let alike: Vec<usize> =
            (0..self.0.len()).filter(|at| self.0[*at].removal.cause == removal.cause).collect();
        if alike.len() > MAX_ENTRIES {
            let times = self.0[alike[0]].removal.times.union(&self.0[alike[1]].removal.times);
            self.0[alike[1]].removal.times = bounded(times);
            self.0.remove(alike[0]);
        }
    }

    /// What the commits after `version` took for one cause. `None` if there was no such commit.
    pub fn since(&self, version: Version, cause: Cause) -> Option<IntervalSet> {
        let entries = self.0.iter().filter(|entry| entry.version > version && entry.removal.cause == cause);
        entries.map(|entry| entry.removal.times.clone()).reduce(|all, more| all.union(&more))
    }
}

fn bounded(times: IntervalSet) -> IntervalSet {
    if times.iter().len() <= MAX_INTERVALS {
        times
    } else {
        times.iter().reduce(Interval::span).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Instant;

    #[test]
    fn merging_old_entries_forgets_no_time() {
        let day = |n: u64| {
            Interval::new(Instant::from_millis(n as i64 * 2), Instant::from_millis(n as i64 * 2 + 1))
        };
        let mut removals = Removals::default();
        removals.record(Version(1), &Removal { cause: Cause::Erasure, times: IntervalSet::default() });
        for n in 2..1000 {
            removals
                .record(Version(n), &Removal { cause: Cause::Expiry, times: day(n).into_iter().collect() });
        }
        assert_eq!(removals.0.len(), MAX_ENTRIES + 1);
        assert_eq!(removals.since(Version(998), Cause::Expiry), Some(day(999).into_iter().collect()));
        let since_early = removals.since(Version(5), Cause::Expiry).unwrap();
        assert!((6..1000).all(|n| since_early.covers(day(n).unwrap())));
        assert!(removals.since(Version(0), Cause::Erasure).is_some());
        assert!(removals.since(Version(1), Cause::Erasure).is_none());
    }
}
