//! An advisory lease, which lets a writer that keeps being overtaken have the next commit.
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
    held: Mutex<Option<Held>>,
    /// The table in which the statement last met another writer.
    contested: Mutex<Option<Folder>>,
}

struct Held {
    table: Folder,
    claim: Bytes,
    until: Instant,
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
        let held = self.held.lock();
        held.as_ref().is_some_and(|held| held.table.url() == table.url() && Instant::now() < held.until)
    }

    /// Holds other writers back, for work that last took `expected`.
    pub async fn claim(&self, table: &Folder, expected: Duration) {
        if self.is_claimed(table) {
            return;
        }
        self.release().await;
        let length = Self::LONGEST.min(2 * expected + Duration::from_secs(1));
        let claim = Claim { id: uuid::Uuid::new_v4().to_string(), length };
        let Ok(claim) = serde_json::to_vec(&claim).map(Bytes::from) else { return };
        let started = Instant::now();
        while started.elapsed() < Self::LONGEST {
            let waited = Self::wait_for_others(table).await;
            if !waited.is_zero() {
                // Appends that waited for the last claim get a moment to commit before the next one.
                tokio::time::sleep(2 * pause_after(waited)).await;
            }
            match table.put_new(Self::PATH, claim.clone()).await {
                Ok(true) => {
                    *self.held.lock() =
                        Some(Held { table: table.clone(), claim, until: Instant::now() + length });
                    return;
                }
                Ok(false) => {}
                Err(_) => return,
            }
        }
    }

    /// Whether a file of a table is the claim, or the temporary file from which one is made.
    pub fn is_claim(path: &str) -> bool {
        let is_temporary = |name: &str| name.ends_with(".tmp") && !name.contains('/');
        path == Self::PATH || path.strip_prefix("_lakesh/").is_some_and(is_temporary)
    }

    pub fn note_rival(&self, table: &Folder) {
        *self.contested.lock() = Some(table.clone());
    }

    pub fn forget_rival(&self) {
        *self.contested.lock() = None;
    }

    /// Claims the turn in the table of [`Self::note_rival`], if there is one.
    pub async fn claim_if_contested(&self, expected: Duration) {
        let contested = self.contested.lock().clone();
        if let Some(table) = contested {
            self.claim(&table, expected).await;
        }
    }

    pub async fn release(&self) {
        let held = self.held.lock().take();
        let Some(Held { table, claim, until }) = held else { return };
        // Once it has run out, another writer's claim may have taken its place.
        if Instant::now() < until || table.get(Self::PATH).await.is_ok_and(|found| found == Some(claim)) {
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
