//! What a version holds besides its definition and its files: `txn` actions, metadata domains and
//! tombstones. A query needs none of it, so it is read only when asked for.

use std::collections::{HashMap, HashSet};

use deltalake_core::kernel::Transaction;

use super::Snapshot;
use super::log::{Action, Domain, Remove, kernel};
use super::manifest::KEPT_UNTIL;
use crate::error::Result;

/// The newest `txn` action of each application.
pub type Transactions = HashMap<String, Transaction>;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    transactions: Transactions,
    /// The newest action on each domain, which may be its removal.
    domains: HashMap<String, Domain>,
}

impl Ledger {
    /// Whether an action changes it.
    pub fn takes(action: &Action) -> bool {
        action.txn.is_some() || action.domain_metadata.is_some()
    }

    /// `actions` come oldest first.
    pub fn apply<'a>(&mut self, actions: impl Iterator<Item = &'a Action>) {
        for action in actions {
            self.transactions.extend(action.txn.iter().map(|txn| (txn.app_id.clone(), txn.clone())));
            self.domains
                .extend(action.domain_metadata.iter().map(|each| (each.domain.clone(), each.clone())));
        }
    }
}

impl Snapshot {
    async fn ledger(&self) -> Result<&Ledger> {
        let read = async || {
            let mut ledger = Ledger::default();
            ledger.apply(self.actions_of(&["txn", "domainMetadata"]).await?.iter().rev());
            Ok(ledger)
        };
        self.ledger.get_or_try_init(read).await
    }

    pub(super) async fn transactions(&self) -> Result<&Transactions> {
        Ok(&self.ledger().await?.transactions)
    }

    /// The configuration of a metadata domain, if the table has it.
    pub(super) async fn domain(&self, name: &str) -> Result<Option<&str>> {
        let domain = self.ledger().await?.domains.get(name).filter(|domain| !domain.removed);
        Ok(domain.map(|domain| domain.configuration.as_str()))
    }

    /// Those in the last checkpoint and since, newest first, also any that a later action has cancelled.
    pub(super) async fn tombstones(&self) -> Result<Vec<Remove>> {
        let actions = self.actions_of(&["remove"]).await?;
        Ok(actions.into_iter().filter_map(|action| Some(*action.remove?)).collect())
    }

    /// The paths that have a tombstone which expires. The `VACUUM` of delta-rs deletes such a file
    /// unless it is used, whatever later tombstones say. So none of them can be an unused segment's.
    pub(super) async fn once_superseded_paths(&self) -> Result<HashSet<String>> {
        let expires = |remove: &Remove| remove.deletion_timestamp != Some(KEPT_UNTIL.millis());
        let tombstones = self.tombstones().await?.into_iter().filter(expires);
        Ok(tombstones.map(|remove| remove.path.decoded().to_owned()).collect())
    }

    async fn actions_of(&self, kinds: &'static [&'static str]) -> Result<Vec<Action>> {
        let actions = kernel::actions_of(&self.table.folder, self.version, kinds).await;
        if actions.is_err() {
            // An erasure may have cut this version from the log.
            self.check_not_overtaken().await?;
        }
        actions
    }
}
