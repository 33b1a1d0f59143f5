//! The one function that writes the log.
//!
//! A commit is a compare-and-swap: it creates the next commit file, or finds it taken. It goes in rounds:
//!
//! 1. Wait, if another writer has claimed its [`Turn`].
//! 2. Catch up with the log, and look only at what came and went since the last round.
//! 3. If that upsets what the [`Change`] relied on, fail with a conflict. The statement starts again.
//! 4. If the change can be [amended](super::Amend) for it, do so and go round again. Each round has
//!    only the commits of the round before to deal with, so it is shorter.
//! 5. Create the commit file. If it is taken, go round again.
//!
//! A writer that is still going round after a few rounds claims its turn, so that it finishes beside
//! any rate of lakesh's appends. Data is durable before the commit, and the commit before the answer or
//! any deletion.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::conflict;
use super::draft::Draft;
use super::{Change, Snapshot, SnapshotDiff, Table, Version};
use crate::error::Result;
use crate::job::{Job, Receipt, Turn};
use crate::storage::CacheKey;

/// The rounds that a writer goes before it claims its turn. An append's rounds are short, and seldom need that.
const ROUNDS_BEFORE_CLAIM: u32 = 3;
const APPEND_ROUNDS_BEFORE_CLAIM: u32 = 10;

/// Only another tool, which knows nothing of turns, can keep a writer amending for this many rounds.
const MAX_AMENDING_ROUNDS: u32 = 100;

pub struct Committed {
    pub version: Version,
    /// As it was committed, with any amendments.
    pub change: Change,
    /// The version that the change applies to. `None` if it created the table.
    pub parent: Option<Arc<Snapshot>>,
}

impl Committed {
    /// The outcome of a change that leaves `latest` as it is.
    pub fn nothing(latest: &Arc<Snapshot>, change: Change) -> Self {
        Self { version: latest.version, change, parent: Some(latest.clone()) }
    }
}

/// Commits `change`, which was planned on `base`; with no base it creates the table.
pub async fn commit(
    table: &Table,
    base: Option<&Arc<Snapshot>>,
    mut change: Change,
    job: &Job,
) -> Result<Committed> {
    let is_blind_append = change.is_blind_append();
    let rounds_before_claim = if is_blind_append { APPEND_ROUNDS_BEFORE_CLAIM } else { ROUNDS_BEFORE_CLAIM };
    let mut amender = change.amender.take();
    // The version that the change is right for.
    let mut seen = base.cloned();
    if let Some(base) = base {
        // Read once here, it is carried from version to version. If that fails, the draft tries again.
        base.manifest().await.ok();
    }
    let mut last_round = Duration::ZERO;
    let mut round = 0;
    loop {
        if round >= rounds_before_claim {
            job.turn.claim(&table.folder, last_round).await;
        }
        round += 1;
        let mut place_in_queue = None;
        if !job.turn.is_claimed(&table.folder) {
            // A claim of its own that has run out must not keep it waiting.
            job.turn.release().await;
            place_in_queue = Some(queue_of(table).lock_owned().await);
            Turn::wait_for_others(&table.folder).await;
        }
        let started = Instant::now();
        let latest = match &seen {
            Some(seen) => seen.refresh().await?,
            None => table.load().await?,
        };
        conflict::check_same_table(table, seen.as_deref(), latest.as_deref(), &change, job).await?;

        if let (Some(before), Some(now)) = (&seen, &latest)
            && before.version != now.version
        {
            job.turn.note_rival(&table.folder);
            let diff = SnapshotDiff::between(before, now);
            conflict::check_diff(&diff, &change, job).await?;
            seen = latest.clone();
            if let Some(amender) = amender.as_mut().filter(|amender| amender.is_needed(&diff)) {
                drop(place_in_queue);
                if round > MAX_AMENDING_ROUNDS {
                    return Err(diff.conflict("kept committing faster than this statement could catch up"));
                }
                amender.amend(&mut change, &diff).await?;
                if change.is_empty() {
                    return Ok(Committed::nothing(now, change));
                }
                last_round = started.elapsed();
                continue;
            }
        }

        job.begin_commit()?;
        let draft = Draft::new(table, latest.as_deref(), &change, is_blind_append, job).await?;
        if draft.publish(job).await? {
            drop(place_in_queue);
            // A plain erasure commits more than once, and gives up its turn itself.
            if change.operation != Change::ERASE || change.redaction.is_some() {
                job.turn.release().await;
            }
            let version = draft.version;
            if change.operation != Change::DROP_TABLE {
                job.add_receipt(Receipt::new(&table.quoted, version.0, draft.undo(&change)));
                draft.tidy_up(job).await;
            }
            return Ok(Committed { version, change, parent: latest });
        }
        job.abandon_commit();
        last_round = started.elapsed();
        back_off(round - 1).await;
    }
}

/// Lets the writers in one process commit one by one, rather than all race for each version. Nothing
/// but speed depends on it, so it can live in the cache.
fn queue_of(table: &Table) -> Arc<Mutex<()>> {
    let key = CacheKey { file: table.folder.url().as_str().into(), kind: "commit queue", part: (0, 0) };
    table.cache.get(&key).unwrap_or_else(|| table.cache.insert(key, Mutex::new(()), 0))
}

/// Waits a random time that grows with the number of races lost.
pub async fn back_off(lost_races: u32) {
    let ceiling = 2000u64 << lost_races.min(7);
    tokio::time::sleep(Duration::from_micros(uuid::Uuid::new_v4().as_u64_pair().1 % ceiling)).await;
}
