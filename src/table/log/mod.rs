//! The Delta log: its actions, its commit files, and the history that they tell.

mod actions;
mod history;
pub mod kernel;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use actions::{Action, Metadata};
pub use history::History;

use super::Table;
use crate::error::{Result, damaged};

pub const FOLDER: &str = "_delta_log";

/// The number of a commit, and of the state of the table after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

impl Version {
    pub const FIRST: Self = Self(0);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn commit_path(self) -> String {
        format!("{FOLDER}/{:020}.json", self.0)
    }

    /// The version that a file in the log belongs to, and the rest of its name (`.json`).
    pub fn of_log_file(path: &str) -> Option<(Self, &str)> {
        let (digits, rest) = path.strip_prefix(FOLDER)?.strip_prefix('/')?.split_at_checked(20)?;
        Some((Self(digits.parse().ok()?), rest))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl From<Version> for i64 {
    fn from(version: Version) -> Self {
        version.0 as i64
    }
}

/// The actions of one commit, or `None` if the log does not hold it.
pub async fn read_commit(table: &Table, version: Version) -> Result<Option<Vec<Action>>> {
    let path = version.commit_path();
    let Some(bytes) = table.folder.get(&path).await? else { return Ok(None) };
    let actions: Result<_, _> = serde_json::Deserializer::from_slice(&bytes).into_iter().collect();
    actions.map(Some).map_err(|cause| {
        damaged!("the commit {}/{path} is damaged ({cause}); restore it from a backup", table.folder)
    })
}
