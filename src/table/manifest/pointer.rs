//! How a version names its manifest.
//!
//! A `txn` action does, because a change of a table's properties would fail the appends that other
//! tools have under way. Format 1 used the property `lakesh.manifest`. That now names the *guard*: a
//! file that tells an older release to refuse the table, since it would take the unused segments for orphans.

use deltalake_core::kernel::Transaction;

use super::FOLDER;
use crate::table::attachment::ContentId;
use crate::table::log::{Action, Metadata};

pub const PROPERTY: &str = "lakesh.manifest";
pub const GUARD_PATH: &str = "_lakesh/format.json";
pub const GUARD_TEXT: &str = r#"{"format":2}"#;

/// The `appId` of the `txn` action.
pub const APPLICATION: &str = "lakesh.manifest";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ManifestId(ContentId);

impl ManifestId {
    pub(super) fn random_for(bytes: &[u8]) -> Self {
        Self(ContentId::random_for(bytes))
    }

    pub fn named_by(txn: &Transaction) -> Option<Self> {
        (txn.app_id == APPLICATION).then_some(Self(ContentId(txn.version)))
    }

    pub fn path(self) -> String {
        format!("{FOLDER}/{}.json", self.0)
    }

    pub fn action(self) -> Action {
        Action::of_txn(self.0.transaction(APPLICATION))
    }
}

/// The two places in a version that can name a manifest.
#[derive(Clone, Debug, Default)]
pub struct Pointer {
    pub property: Option<String>,
    pub id: Option<ManifestId>,
}

/// What a commit does about the manifest.
pub struct Update {
    pub writes_manifest: bool,
    pub sets_guard: bool,
}

impl Pointer {
    /// For the next commit, given whether it changes the manifest, whether that would then need the guard, and whether
    /// it changes the metadata anyway. Such a change fails other tools' running writes, so none is made that can wait.
    pub fn update(&self, is_changed: bool, needs_guard: bool, alters_metadata: bool) -> Update {
        if self.format_1_path().is_some() {
            // The guard takes the place of the manifest's name, so the manifest gets a new one.
            let migrates = is_changed || alters_metadata;
            return Update { writes_manifest: migrates, sets_guard: migrates };
        }
        Update {
            writes_manifest: is_changed,
            sets_guard: !self.is_guarded() && (needs_guard || alters_metadata),
        }
    }

    /// What the actions of one commit or checkpoint say, with no regard to those before.
    pub fn in_actions(actions: &[Action]) -> Self {
        let mut pointer = Self::default();
        pointer.apply(actions);
        pointer
    }

    pub fn apply(&mut self, actions: &[Action]) {
        for action in actions {
            if let Some(metadata) = &action.meta_data {
                self.property = property_in(metadata);
            }
            self.id = action.txn.as_ref().and_then(ManifestId::named_by).or(self.id);
        }
    }

    /// The property wins where it names a manifest: an older release has written since, or another
    /// tool has restored a version of format 1.
    pub fn path(&self) -> Option<String> {
        self.format_1_path().or(self.id.map(ManifestId::path))
    }

    /// Every manifest that it names, also one that does not count.
    pub fn paths(&self) -> impl Iterator<Item = String> + use<> {
        self.format_1_path().into_iter().chain(self.id.map(ManifestId::path))
    }

    pub fn format_1_path(&self) -> Option<String> {
        self.property.clone().filter(|_| !self.is_guarded())
    }

    pub fn is_guarded(&self) -> bool {
        self.property.as_deref() == Some(GUARD_PATH)
    }
}

pub fn property_in(metadata: &Metadata) -> Option<String> {
    metadata.configuration.get(PROPERTY).cloned()
}
