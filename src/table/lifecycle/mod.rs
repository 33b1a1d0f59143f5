//! Druid's segment lifecycle: a used segment is hidden, and then brought back or killed.
//!
//! | Step | The log | The [manifest](super::manifest) | The files |
//! |---|---|---|---|
//! | `MARK UNUSED`, expiry, an overwrite | Removes it, with a tombstone that never expires | Lists it as unused | Stay |
//! | `MARK USED` | Adds it again | Drops it | Stay |
//! | `KILL` | Dates its tombstone today | Lists its files as doomed | Are deleted after the commit |
//!
//! The log and the manifest change in one commit, and two commits that both change the manifest
//! conflict. So a segment is never both revived and killed. A doomed file counts as gone from that
//! commit on, and whichever `KILL` or `VACUUM` comes next finishes a deletion that was cut short.
//!
//! Each step is planned as a [`Change`](super::Change) on one snapshot, so a dry run is the same
//! plan, not committed.

mod kill;
mod mark;
mod warnings;

use std::collections::HashSet;
use std::fmt;

pub use kill::{Kill, check_erasable, delete_doomed, warn_of_versioning};
pub(super) use mark::hide;
pub use mark::{Revival, expire, expire_rows, list_as_unused, mark_unused, partly_expired, used_in};

use super::{Segment, Snapshot};
use crate::error::{Result, invalid, some_of};
use crate::job::Job;
use crate::time::Interval;

/// The segments that a statement names.
#[derive(Clone, Debug)]
pub enum Scope {
    All,
    /// Those wholly inside.
    Interval(Interval),
    Ids(HashSet<String>),
}

impl Scope {
    /// Refuses an id that is neither a segment of the table nor among `also_known`.
    async fn check_ids(&self, base: &Snapshot, also_known: &[&str]) -> Result<()> {
        let Self::Ids(ids) = self else { return Ok(()) };

        let known: HashSet<String> =
            base.used_and_unused().await?.map(|segment| base.id_of(segment)).collect();
        let mut unknown: Vec<&String> =
            ids.iter().filter(|id| !known.contains(*id) && !also_known.contains(&id.as_str())).collect();
        unknown.sort();
        if !unknown.is_empty() {
            let table = &base.table;
            let ids = some_of(unknown.iter().map(|id| format!("'{id}'")));
            return Err(invalid!("{table} has no segment {ids}; SHOW SEGMENTS lists the ids")
                .blame(|culprit| culprit.is_segment = true));
        }
        Ok(())
    }

    /// The `candidates` that it names. Those that an interval only overlaps get a warning.
    fn select<'a, T>(
        &self,
        base: &Snapshot,
        candidates: &'a [T],
        segment: impl Fn(&T) -> &Segment,
        job: &Job,
    ) -> Vec<&'a T> {
        if let Self::Interval(interval) = self {
            let straddles =
                |each: &&Segment| interval.overlaps(each.id.interval) && !interval.covers(each.id.interval);
            let ids: Vec<String> =
                candidates.iter().map(&segment).filter(straddles).map(|each| base.id_of(each)).collect();
            if !ids.is_empty() {
                job.warn(format!(
                    "the interval {interval} takes only segments wholly inside it, and so leaves {}",
                    some_of(ids)
                ));
            }
        }
        let is_named = |each: &&T| match self {
            Self::All => true,
            Self::Interval(interval) => interval.covers(segment(each).id.interval),
            Self::Ids(ids) => ids.contains(&base.id_of(segment(each))),
        };
        candidates.iter().filter(is_named).collect()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Interval(interval) => interval.fmt(f),
            Self::Ids(ids) => f.write_str(&some_of(ids.iter().collect::<std::collections::BTreeSet<_>>())),
        }
    }
}
