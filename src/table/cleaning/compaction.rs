//! Kafka's three zones, by segment: clean, dirty, and the tail that is too recent to compact.
//!
//! Files never change, so all the tombstones of one were first kept by the same pass. A file that
//! anything but compaction rewrites is dirty again, and its tombstones start their time anew.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Compaction, age, times_of};
use crate::error::Result;
use crate::table::{Definition, Segment, Snapshot};
use crate::time::Instant;

/// The clean segments, as the manifest keeps them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compacted {
    /// The key, order and tombstone that they were compacted by. Under others, all are dirty.
    by: String,
    /// By path.
    pub segments: BTreeMap<String, Seen>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen {
    /// When a pass first kept the segment's tombstones; `None` if it has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tombstones_since: Option<Instant>,
}

impl Compacted {
    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub(in crate::table) fn keep_only(&mut self, used: &HashSet<&str>) {
        self.segments.retain(|path, _| used.contains(path.as_str()));
    }
}

/// The zones of one version's used segments, at one moment.
pub struct Zones<'a> {
    base: &'a Snapshot,
    policy: &'a Compaction,
    pub now: Instant,
    pub clean: Compacted,
}

impl<'a> Zones<'a> {
    pub async fn of(base: &'a Snapshot, policy: &'a Compaction) -> Result<Self> {
        let stored = &base.manifest().await?.compacted;
        let by = describe(policy, &base.definition);
        let clean = if stored.by == by { stored.clone() } else { Compacted { by, ..Compacted::default() } };
        Ok(Self { base, policy, now: base.table.clock.now(), clean })
    }

    pub fn seen(&self, segment: &Segment) -> Option<Seen> {
        self.clean.segments.get(segment.path()).copied()
    }

    /// Its rows neither lose nor make others lose, yet.
    pub fn is_in_tail(&self, segment: &Segment) -> bool {
        self.policy.min_lag > 0
            && self.seen(segment).is_none()
            && times_of(segment, &self.base.definition)
                .is_some_and(|times| age(*times.end(), self.now) < self.policy.min_lag)
    }

    /// Whether its tombstones have been kept for long enough.
    pub fn has_spent_tombstones(&self, segment: &Segment) -> bool {
        let since = self.seen(segment).and_then(|seen| seen.tombstones_since);
        since.is_some_and(|since| age(since, self.now) >= self.policy.tombstone_life)
    }

    /// Whether hiding it could let a row that one of its tombstones deletes stand for its key.
    pub fn may_guard_a_key(&self, segment: &Segment) -> bool {
        self.policy.tombstone.is_some()
            && self.seen(segment).is_none_or(|seen| seen.tombstones_since.is_some())
            && self.base.segments.iter().any(|other| self.seen(other).is_none())
    }

    /// Whether the dirty ratio, the greatest lag or a spent tombstone calls for a pass.
    pub fn is_due(&self) -> bool {
        let cleanable = || self.base.segments.iter().filter(|segment| !self.is_in_tail(segment));
        let dirty = || cleanable().filter(|segment| self.seen(segment).is_none());
        let (dirty_bytes, all_bytes): (u64, u64) =
            (dirty().map(|segment| segment.size()).sum(), cleanable().map(|segment| segment.size()).sum());
        let has_waited = |segment: &Segment| {
            times_of(segment, &self.base.definition)
                .is_some_and(|times| age(*times.start(), self.now) > self.policy.max_lag)
        };
        dirty_bytes as f64 / all_bytes as f64 > self.policy.dirty_ratio
            || dirty().any(|segment| has_waited(segment))
            || cleanable().any(|segment| self.has_spent_tombstones(segment))
    }
}

fn describe(policy: &Compaction, definition: &Definition) -> String {
    let name = |column: &usize| definition.fields[*column].name.as_str();
    let key: Vec<&str> = policy.key.iter().chain(&policy.partition).map(name).collect();
    let order: Vec<&str> = policy.order.iter().map(name).collect();
    serde_json::json!([key, order, policy.tombstone]).to_string()
}
