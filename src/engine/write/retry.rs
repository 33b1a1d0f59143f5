//! Runs a write again when another writer has changed what it relied on.

use std::borrow::Borrow;

use crate::engine::session::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::table::back_off;

/// How often a statement is run again after losing to other writers.
const MAX_TRIES: u32 = 200;

/// Fewer for a storage error, which may well have another cause.
const MAX_STORAGE_TRIES: u32 = 20;

/// Runs `write` in `context`, and in a fresh context each time that it loses to another writer. A write
/// that commits more than once must be safe to repeat.
pub async fn retry_on_conflict<T, E: Borrow<Error>, F: Future<Output = Result<T, E>>>(
    mut context: Context,
    mut write: impl FnMut(Context) -> F,
) -> Result<T, E> {
    let job = context.job.clone();
    let earlier_warnings = job.warning_count();
    let mut lost_races = 0;
    loop {
        let result = write(context.clone()).await;
        job.discard_staged().await;
        let failure = result.as_ref().err().map(|error| error.borrow().kind());
        let is_lost_race = match failure {
            Some(ErrorKind::Conflict) => true,
            // A later version's VACUUM, KILL or ERASE may have taken a file that it was reading.
            Some(ErrorKind::Storage) => {
                lost_races < MAX_STORAGE_TRIES && !job.has_committed() && context.is_outdated().await
            }
            _ => false,
        };
        if !is_lost_race || lost_races == MAX_TRIES {
            return result;
        }
        job.forget_warnings_after(earlier_warnings);
        back_off(lost_races).await;
        lost_races += 1;
        context = context.afresh();
    }
}
