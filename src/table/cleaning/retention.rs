//! Which used segments expire.
//!
//! Segments are taken in the order of their newest times, where Kafka goes by offset. So a segment
//! with a time in the future shields no other.

use std::sync::Arc;

use super::policy::{Limit, Retention};
use super::{age, times_of};
use crate::error::some_of;
use crate::job::Job;
use crate::table::{Segment, Snapshot};
use crate::time::{Instant, Interval, IntervalSet};

#[derive(Debug)]
pub struct Expiry {
    pub segment: Arc<Segment>,
    pub why: String,
}

impl Retention {
    /// The times that the rules and the time limit would take, if every row were a segment of its own.
    pub fn expired_times(&self, now: Instant) -> IntervalSet {
        let mut times = IntervalSet::default();
        // The first rule that matches decides, so it is applied last.
        for rule in self.rules.iter().rev() {
            let span = IntervalSet::from_iter(rule.span(now));
            times = if rule.drops { times.union(&span) } else { times.intersection(&span.complement()) };
        }
        let oldest_kept = |limit: &Limit| {
            Instant::from_millis(now.millis()).plus_micros(limit.amount.saturating_mul(-1000))
        };
        let too_old = self.millis.as_ref().and_then(|limit| Interval::new(Instant::MIN, oldest_kept(limit)));
        times.union(&too_old.into_iter().collect())
    }

    /// Oldest first. The rules go first, and the limits apply to what they leave.
    pub fn expired(&self, base: &Snapshot, now: Instant, job: &Job) -> Vec<Expiry> {
        let mut dated = Vec::new();
        let mut undated = Vec::new();
        for segment in &base.segments {
            match times_of(segment, &base.definition) {
                Some(times) => dated.push((*times.end(), segment)),
                None => undated.push(base.id_of(segment)),
            }
        }
        if !undated.is_empty() {
            job.warn(format!(
                "retention leaves the segments whose times the log does not give: {}. OPTIMIZE with a layout records them",
                some_of(undated)
            ));
        }
        dated.sort_by_key(|(newest, segment)| (*newest, segment.id));
        if self.keeps_active {
            dated.pop();
        }

        let mut expired = Vec::new();
        dated.retain(|&(_, segment)| {
            let rule = self.rules.iter().find(|rule| rule.matches(segment.id.interval, now));
            let why = rule.filter(|rule| rule.drops).map(|rule| format!("it matches {}", rule.name));
            why.map(|why| expired.push(Expiry { segment: segment.clone(), why })).is_none()
        });
        let mut total: i64 = base.segments.iter().map(|segment| segment.add.size).sum::<i64>()
            - expired.iter().map(|each| each.segment.add.size).sum::<i64>();
        for (newest, segment) in dated {
            total -= segment.add.size;
            let too_old = self.millis.as_ref().filter(|limit| age(newest, now) > limit.amount);
            let too_much = self.bytes.as_ref().filter(|limit| total >= limit.amount);
            let why = match (too_old, too_much) {
                (Some(limit), _) => {
                    format!("its newest time, {newest}, is older than {} allows", limit.source)
                }
                (_, Some(limit)) => format!("the {total} bytes left without it still reach {}", limit.source),
                (None, None) => break,
            };
            expired.push(Expiry { segment: segment.clone(), why });
        }
        expired
    }
}
