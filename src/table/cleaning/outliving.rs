//! Where expired rows outlive a `CLEAN` that is not strict, as far as the log tells.

use std::collections::HashSet;
use std::sync::Arc;

use super::times_of;
use crate::error::{Result, counted};
use crate::table::{History, Reason, Segment, Snapshot, feed};
use crate::time::{Interval, IntervalSet};

/// Counts of the files that may hold an expired row.
pub struct Outliving {
    used: u64,
    /// Marked or replaced. An expired segment is only waiting for its kill.
    unused: u64,
    superseded: u64,
    /// Deleted, but with their statistics still in the log.
    logged: u64,
    has_feed: bool,
}

impl Outliving {
    pub async fn of(latest: &Arc<Snapshot>, expired: &IntervalSet) -> Result<Self> {
        let is_old = |segment: &&Segment| {
            let span = times_of(segment, &latest.definition)
                .and_then(|it| Interval::new(*it.start(), it.end().plus_micros(1)));
            span.is_some_and(|span| expired.overlaps(span))
        };
        let unused =
            latest.manifest().await?.unused.iter().filter(|each| each.mark.reason != Reason::Expired);
        let mut seen: HashSet<&str> = latest.used_and_unused().await?.map(|segment| segment.path()).collect();
        let files = History::load(latest).await?.every_file().await?;
        let earlier =
            files.iter().filter(is_old).filter(|file| file.add.stats.is_some() && seen.insert(file.path()));
        let folder = &latest.table.folder;
        let existing: HashSet<String> = folder.list("").await?.into_iter().map(|file| file.path).collect();
        let (superseded, logged): (Vec<_>, Vec<_>) =
            earlier.partition(|file| existing.contains(folder.relative(file.path())));
        Ok(Self {
            used: latest.segments.iter().map(Arc::as_ref).filter(is_old).count() as u64,
            unused: unused.map(|each| &*each.segment).filter(is_old).count() as u64,
            superseded: superseded.len() as u64,
            logged: logged.len() as u64,
            has_feed: existing.iter().any(|path| path.starts_with(feed::FOLDER)),
        })
    }

    /// Each place in words.
    pub fn places(&self) -> Vec<String> {
        let places = [
            (self.used, counted(self.used, "used segment")),
            (self.unused, counted(self.unused, "marked or replaced segment")),
            (self.superseded, format!("{} of earlier versions", counted(self.superseded, "file"))),
            (self.logged, format!("the log's statistics on {}", counted(self.logged, "deleted file"))),
        ];
        let mut places: Vec<String> =
            places.into_iter().filter(|(count, _)| *count > 0).map(|(_, place)| place).collect();
        if self.has_feed && !places.is_empty() {
            places.push("perhaps the change feed".into());
        }
        places
    }
}
