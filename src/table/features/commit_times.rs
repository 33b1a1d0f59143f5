//! In-commit timestamps: each commit states its own time, and every tool goes by that rather than by the file's.

use crate::error::Result;
use crate::table::definition::is_on;
use crate::table::{Definition, Properties, Snapshot, Version};
use crate::time::Instant;

pub const PROPERTY: &str = "delta.enableInCommitTimestamps";
/// The first commit that has one, and its time, unless that is the table's first.
pub const SINCE_VERSION: &str = "delta.inCommitTimestampEnablementVersion";
pub const SINCE_TIME: &str = "delta.inCommitTimestampEnablementTimestamp";

/// The time that the commit after `current` records. Those times rise with versions, so that one
/// commit tells its time without the commits before it.
pub async fn next(current: Option<&Snapshot>, definition: &Definition, clock: Instant) -> Result<Instant> {
    let Some(current) = current else { return Ok(clock) };
    let turns_on = definition.is_on(PROPERTY) && !current.definition.is_on(PROPERTY);
    // Other tools take the commit before that one to be as old as its file.
    let written = current.commit_file.as_ref().filter(|_| turns_on).map(|file| file.modified);
    let previous = current.recorded_time().await?.max(written);
    Ok(previous.map_or(clock, |previous| clock.max(previous.plus_micros(1000))))
}

/// Makes the `properties` of a commit say since when the table has had such times without a break.
pub fn record_start(properties: &mut Properties, before: &Properties, version: Version, time: Instant) {
    let starts = [(SINCE_VERSION, version.to_string()), (SINCE_TIME, time.millis().to_string())];
    for (key, start) in starts {
        properties.remove(key);
        if is_on(properties, PROPERTY) {
            let value = if is_on(before, PROPERTY) { before.get(key).cloned() } else { Some(start) };
            properties.extend(value.map(|value| (key.to_owned(), value)));
        }
    }
}
