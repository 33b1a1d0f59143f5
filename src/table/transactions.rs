//! Load labels, kept as Delta's `txn` actions so that they commit with the rows.
//!
//! Delta cannot remove such an action, so a label is freed by writing a version that means absent.

use std::collections::HashMap;

use deltalake_core::kernel::Transaction;

use super::log::kernel;
use super::{Definition, Snapshot, Version};
use crate::error::Result;
use crate::time::Instant;

const LABEL_PREFIX: &str = "lakesh.label/";
const ABSENT: i64 = -1;

/// The newest `txn` action of each application.
pub type Transactions = HashMap<String, Transaction>;

pub fn label_action(label: &str, version: Version, now: Instant) -> Transaction {
    Transaction::new_with_last_update(format!("{LABEL_PREFIX}{label}"), version.into(), Some(now.millis()))
}

impl Snapshot {
    async fn transactions(&self) -> Result<&Transactions> {
        self.transactions.get_or_try_init(|| kernel::transactions(&self.table.folder, self.version)).await
    }

    /// The version that committed a label, unless it has been freed or has expired.
    pub async fn version_of_label(&self, label: &str) -> Result<Option<Version>> {
        let lifetime = self
            .definition
            .property("delta.setTransactionRetentionDuration")
            .and_then(Definition::duration_micros);
        let has_expired = |action: &Transaction| {
            action.last_updated.zip(lifetime).is_some_and(|(millis, lifetime)| {
                Instant::from_millis(millis).plus_micros(lifetime) <= self.table.clock.now()
            })
        };
        let action = self
            .transactions()
            .await?
            .get(&format!("{LABEL_PREFIX}{label}"))
            .filter(|action| !has_expired(action));
        Ok(action.and_then(|action| action.version.try_into().ok()).map(Version))
    }

    /// The actions that put the labels back as they were in `earlier`, or with none, free them all.
    pub async fn labels_back_to(&self, earlier: Option<&Self>) -> Result<Vec<Transaction>> {
        let none = Transactions::new();
        let (now, then) = (
            self.transactions().await?,
            if let Some(earlier) = earlier { earlier.transactions().await? } else { &none },
        );
        let version =
            |actions: &Transactions, id: &String| actions.get(id).map_or(ABSENT, |action| action.version);
        let ids = now.keys().chain(then.keys().filter(|id| !now.contains_key(*id)));
        let changed = ids.filter(|id| id.starts_with(LABEL_PREFIX) && version(now, id) != version(then, id));
        let freed = |id: &String| {
            Transaction::new_with_last_update(id, ABSENT, Some(self.table.clock.now().millis()))
        };
        Ok(changed.map(|id| then.get(id).cloned().unwrap_or_else(|| freed(id))).collect())
    }
}
