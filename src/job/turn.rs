//! Lets a writer that keeps being overtaken have the next commit.
//!
//! It claims its turn by creating one file in the table, which says how long it needs. Other writers
//! look for that file before they commit, and wait until it is gone or its time is up. Only speed
//! depends on this: a commit is safe without it, so other tools need not know of it, and a storage
//! error here is ignored.

use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::storage::Folder;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What one statement has claimed.
#[derive(Default)]
pub struct Turn {
    /// The table, and when the claim runs out.
    claimed: Mutex<Option<(Folder, Instant)>>,
    /// The table in which the statement last met another writer.
    contested: Mutex<Option<Folder>>,
}

#[derive(Serialize, Deserialize)]
struct Claim {
    /// Tells one claim from the next.
    id: String,
    length: Duration,
}

impl Turn {
    pub const PATH: &str = "_lakesh/turn";

    /// No claim lasts longer, and no writer waits longer for others.
    pub const LONGEST: Duration = Duration::from_secs(60);

    pub fn is_claimed(&self, table: &Folder) -> bool {
        let claimed = self.claimed.lock();
        claimed.as_ref().is_some_and(|(folder, end)| folder.url() == table.url() && Instant::now() < *end)
    }

    /// Holds other writers back, for work that last took `expected`.
    pub async fn claim(&self, table: &Folder, expected: Duration) {
        if self.is_claimed(table) {
            return;
        }
        let length = Self::LONGEST.min(2 * expected + Duration::from_secs(1));
        let claim = Claim { id: uuid::Uuid::new_v4().to_string(), length };
        let Ok(claim) = serde_json::to_vec(&claim).map(Bytes::from) else { return };
        let started = Instant::now();
        while started.elapsed() < Self::LONGEST {
            let waited = Self::wait_for_others(table).await;
            if !waited.is_zero() {
                // Those who waited only to commit go first.
                tokio::time::sleep(2 * pause_after(waited)).await;
            }
            match table.put_new(Self::PATH, claim.clone()).await {
                Ok(true) => return *self.claimed.lock() = Some((table.clone(), Instant::now() + length)),
                Ok(false) => {}
                Err(_) => return,
            }
        }
    }

    pub fn note_rival(&self, table: &Folder) {
        *self.contested.lock() = Some(table.clone());
    }

    /// Claims the turn in the table of [`Self::note_rival`], if there is one.
    pub async fn claim_if_contested(&self, expected: Duration) {
        let contested = self.contested.lock().clone();
        if let Some(table) = contested {
            self.claim(&table, expected).await;
        }
    }

    pub async fn release(&self) {
        let claimed = self.claimed.lock().take();
        if let Some((table, _)) = claimed {
            table.delete(Self::PATH).await.ok();
        }
    }

    /// Waits while the table is claimed, and returns for how long. No two clocks are compared: a claim
    /// has run out, and is deleted, when this writer has itself watched it for its length.
    pub async fn wait_for_others(table: &Folder) -> Duration {
        let started = Instant::now();
        let mut waited = Duration::ZERO;
        let mut watched = Bytes::new();
        let mut watched_since = started;
        while waited < Self::LONGEST
            && let Ok(Some(claim)) = table.get(Self::PATH).await
        {
            if claim != watched {
                watched = claim;
                watched_since = Instant::now();
            }
            let length = serde_json::from_slice(&watched).map_or(Duration::ZERO, |claim: Claim| claim.length);
            tokio::time::sleep(pause_after(waited)).await;
            waited = started.elapsed();
            if watched_since.elapsed() >= length.min(Self::LONGEST) {
                table.delete(Self::PATH).await.ok();
                break;
            }
        }
        waited
    }
}

fn pause_after(waited: Duration) -> Duration {
    (waited / 16).clamp(FIRST_PAUSE, LONGEST_PAUSE)
}
