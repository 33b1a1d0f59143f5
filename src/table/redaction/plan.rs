//! What a redaction keeps under `_lakesh/` from before its first commit until it is finished.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Result, damaged};
use crate::storage::FileInfo;
use crate::table::{Change, Table, Version, log};

pub const FOLDER: &str = "_lakesh/redactions";
const PLAN: &str = "plan.json";

/// Names one erasure of one table: its staged files, its commits, and its row in `sys.erasures`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErasureId(uuid::Uuid);

impl ErasureId {
    /// The parameter of a commit that holds it.
    pub const PARAMETER: &str = "erasure";

    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4())
    }

    pub(super) fn folder(self) -> String {
        format!("{FOLDER}/{self}")
    }

    pub(super) fn plan_path(self) -> String {
        format!("{}/{PLAN}", self.folder())
    }

    pub(super) fn commit_path(self, version: Version) -> String {
        format!("{}/{version}.json", self.folder())
    }

    pub(super) fn root_path(self) -> String {
        format!("{}/root.parquet", self.folder())
    }

    pub(super) fn barrier_path(self) -> String {
        format!("{}/barrier.json", self.folder())
    }

    /// The clean copy of the redaction's own first commit.
    pub(in crate::table) fn own_commit_path(self) -> String {
        format!("{}/own.json", self.folder())
    }
}

impl fmt::Display for ErasureId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The statement that a redaction works for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    Erasure,
    Retention,
}

impl Purpose {
    pub fn operation(self) -> &'static str {
        match self {
            Self::Erasure => Change::ERASE,
            Self::Retention => "CLEAN",
        }
    }
}

/// One of a redaction's two commits.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Start(ErasureId, Purpose),
    Finish(ErasureId, Purpose),
}

impl Step {
    pub(super) fn change(self) -> Change {
        let step = match self {
            Self::Start(..) => log::FIRST_STEP,
            Self::Finish(..) => (log::FIRST_STEP.0, "finish"),
        };
        let (Self::Start(id, purpose) | Self::Finish(id, purpose)) = self;
        // A reader that follows the table must not take the stand-ins for new rows.
        let change =
            Change { redaction: Some(self), only_rearranges: true, ..Change::new(purpose.operation()) };
        change
            .parameter(log::KEPT_HISTORY.0, log::KEPT_HISTORY.1)
            .parameter(step.0, step.1)
            .parameter(ErasureId::PARAMETER, id)
    }
}

/// All that it takes to finish a redaction. It names no row and no condition.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// The files to delete.
    pub doomed: Vec<String>,
    /// The version whose checkpoint the log starts from, or `None` if it starts from version 0's commit.
    pub(super) root: Option<Version>,
    /// The CRC-32 of that checkpoint's clean copy, if it has one.
    pub(super) root_copy: Option<u32>,
    /// The CRC-32 of each commit's clean copy.
    pub(super) commits: BTreeMap<Version, u32>,
    /// The first commit after the root whose version changes. It has a clean copy.
    pub(super) barrier: Option<Version>,
    /// The checkpoints to write again at the end.
    pub(super) checkpoints: Vec<Version>,
}

impl Plan {
    /// A plan that keeps no version before `root`, and copies nothing.
    pub(super) fn starting_at(root: Version) -> Self {
        Self { root: Some(root), ..Self::default() }
    }

    /// Whether the log, as listed, still starts where it did when the copies were made.
    pub(super) fn fits(&self, log_listing: &[FileInfo]) -> bool {
        let files = || log_listing.iter().filter_map(|file| Version::of_log_file(&file.path));
        let first_commit = log::commits_in(log_listing).next();
        let Some(root) = self.root else { return first_commit == Some(Version::FIRST) };
        let has_checkpoint =
            files().any(|(version, rest)| version == root && rest.starts_with(".checkpoint"));
        first_commit <= Some(root.next()) && (has_checkpoint || self.root_copy.is_some())
    }

    /// The staged file that is moved into the log before any other.
    pub(super) fn first_to_move(&self, id: ErasureId) -> String {
        match (self.barrier, self.root_copy) {
            (Some(_), _) => id.barrier_path(),
            (None, Some(_)) => id.root_path(),
            (None, None) => id.own_commit_path(),
        }
    }

    /// Whether any redaction has staged its plan, and so relies on the log's front as it is.
    pub async fn is_any_staged(table: &Table) -> Result<bool> {
        Ok(table.folder.list(FOLDER).await?.iter().any(|file| file.path.ends_with(PLAN)))
    }

    /// `None` once all of it has been done.
    pub async fn read(table: &Table, id: ErasureId) -> Result<Option<Self>> {
        let path = id.plan_path();
        let Some(bytes) = table.folder.get(&path).await? else { return Ok(None) };
        serde_json::from_slice(&bytes).map(Some).map_err(|cause| {
            damaged!(
                "the plan of an unfinished erasure, {}/{path}, is damaged ({cause}); restore it from a backup",
                table.folder
            )
        })
    }
}
