//! Runs a write again when another writer has changed what it relied on.
//!
//! The second try claims its [`Turn`], so that other writers wait for it and there is seldom a third.

use std::borrow::Borrow;
use std::time::Instant;

use crate::engine::session::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::job::Turn;
use crate::table::back_off;

/// How often a statement is run again after losing to other writers.
const MAX_TRIES: u32 = 200;

/// Fewer for a storage error, which may well have another cause.
const MAX_STORAGE_TRIES: u32 = 20;

/// Fewer again for a statement that takes longer than other writers will wait.
const MAX_LONG_TRIES: u32 = 3;

/// Runs `write` in `context`, and in a fresh context each time that it loses to another writer. A write
/// that commits more than once must be safe to repeat.
pub async fn retry_on_conflict<T, E: Borrow<Error>, F: Future<Output = Result<T, E>>>(
    mut context: Context,
    mut write: impl FnMut(Context) -> F,
) -> Result<T, E> {
    let job = context.job.clone();
    let earlier_warnings = job.warning_count();
    let mut lost_races = 0;
    let mut storage_errors = 0;
    loop {
        let started = Instant::now();
        let result = write(context.clone()).await;
        let took = started.elapsed();
        job.clean_up().await;
        let failure = result.as_ref().err().map(|error| error.borrow().kind());
        let is_lost_race = match failure {
            Some(ErrorKind::Conflict) => true,
            // A later version's VACUUM, KILL or ERASE may have taken a file that it was reading.
            Some(ErrorKind::Storage) => {
                storage_errors += 1;
                storage_errors <= MAX_STORAGE_TRIES && !job.has_committed() && context.is_outdated().await
            }
            _ => false,
        };
        let max_tries = if took > Turn::LONGEST { MAX_LONG_TRIES } else { MAX_TRIES };
        if !is_lost_race || lost_races >= max_tries {
            return result;
        }
        job.forget_warnings_after(earlier_warnings);
        back_off(lost_races).await;
        job.turn.claim_if_contested(took).await;
        lost_races += 1;
        context = context.afresh();
    }
}
