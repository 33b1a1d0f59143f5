//! The list of a table's unused segments, of the files that are about to be deleted, of the
//! segments that key compaction has seen, and of its [removals](super::removals).
//!
//! The log cannot hold it: tombstones expire and lose their tags. So it is an immutable file under
//! `_lakesh/`, which the same commit [names](pointer).

mod loading;
mod pointer;

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

pub use self::pointer::{GUARD_PATH, GUARD_TEXT, ManifestId, PROPERTY, Pointer, Update, property_in};

pub(super) use super::attachment::KEPT_UNTIL;
use super::cleaning::Compacted;
use super::redaction::{ErasureId, Purpose};
use super::removals::Removals;
use super::{Add, Definition, Segment, Table, Version};
use crate::error::{Error, Result, bail, damaged};
use crate::time::Instant;

pub const FOLDER: &str = "_lakesh/manifests";
const FORMAT: u32 = 1;
/// The format of a manifest that has a [`Marker`]. A release that would delete a redaction's files
/// as orphans refuses it.
const FORMAT_WITH_MARKER: u32 = 2;

/// Why a segment is unused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// By `MARK UNUSED`.
    Marked,
    /// By retention.
    Expired,
    /// By an overwrite. It may hold the same rows as segments of other versions.
    Replaced,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Self::Marked => "marked",
            Self::Expired => "expired",
            Self::Replaced => "replaced",
        }
    }
}

/// Why a segment is unused, and since when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub reason: Reason,
    pub since: Instant,
    /// The last table version that the statement which hid it had seen.
    pub after: Version,
}

#[derive(Clone, Debug)]
pub struct Unused {
    pub segment: Arc<Segment>,
    pub mark: Mark,
}

/// A file that no version may use again. It is listed before it is deleted, so that nothing can
/// revive it meanwhile, and so that a deletion which was cut short can be finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Doomed {
    pub path: String,
    /// The id of the killed segment whose data file this is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub segment: Option<String>,
}

/// Says that a [redaction](super::redaction) has committed, and is not finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marker {
    pub id: ErasureId,
    pub purpose: Purpose,
    /// The version of its first commit.
    pub version: Version,
}

/// How a manifest in memory differs from its file. The next commit stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mending {
    /// It has lost the files that are used again.
    Trimmed,
    /// Its file is missing, so it was made from the log.
    Rebuilt,
}

#[derive(Debug, Default)]
pub struct Manifest {
    pub unused: Vec<Unused>,
    pub doomed: Vec<Doomed>,
    pub compacted: Compacted,
    pub removals: Removals,
    pub redaction: Option<Marker>,
    pub mending: Option<Mending>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// Makes the checksum, and so the whole name, random.
    #[serde(default)]
    id: uuid::Uuid,
    unused: Vec<StoredUnused>,
    doomed: Vec<Doomed>,
    #[serde(default, skip_serializing_if = "Compacted::is_empty")]
    compacted: Compacted,
    #[serde(default, skip_serializing_if = "Removals::is_empty")]
    removals: Removals,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    redaction: Option<Marker>,
}

#[derive(Serialize, Deserialize)]
struct StoredUnused {
    add: Add,
    mark: Mark,
}

/// A wrong path in a manifest would give the right one to `VACUUM`. So its name may hold its CRC-32.
fn checksum_in(path: &str) -> Option<u32> {
    u32::from_str_radix(path.strip_suffix(".json")?.rsplit_once('.')?.1, 16).ok()
}

impl Manifest {
    /// `None` if there is no such file.
    pub(super) async fn read(table: &Table, path: &str, definition: &Definition) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Format {
            format: u32,
            redaction: Option<IgnoredAny>,
        }
        let Some(bytes) = table.folder.get(path).await? else { return Ok(None) };
        let malformed = |cause| Self::damage(table, path, &format!("is damaged ({cause})"));
        let Format { format, redaction } = serde_json::from_slice(&bytes).map_err(malformed)?;
        if format > if redaction.is_some() { FORMAT_WITH_MARKER } else { FORMAT } {
            bail!("{table} has format {format}, in a form that this release does not read; upgrade lakesh");
        }
        if checksum_in(path).is_some_and(|checksum| checksum != crc32fast::hash(&bytes)) {
            return Err(Self::damage(table, path, "has changed since it was written"));
        }
        let stored: Stored = serde_json::from_slice(&bytes).map_err(malformed)?;
        let unused = |each: StoredUnused| Unused {
            segment: Arc::new(Segment::new(each.add, definition)),
            mark: each.mark,
        };
        Ok(Some(Self {
            unused: stored.unused.into_iter().map(unused).collect(),
            doomed: stored.doomed,
            compacted: stored.compacted,
            removals: stored.removals,
            redaction: stored.redaction,
            mending: None,
        }))
    }

    pub(super) fn damage(table: &Table, path: &str, problem: &str) -> Error {
        damaged!(
            "the list of the unused segments of {table}, {}/{path}, {problem}; restore it from a backup",
            table.folder
        )
    }

    /// Whether a release of format 1, which would not find it, could lose rows by that.
    pub(super) fn needs_guard(&self) -> bool {
        !self.unused.is_empty() || self.redaction.is_some()
    }

    /// Writes it under a new name.
    pub(super) async fn write(&self, table: &Table) -> Result<ManifestId> {
        let unused =
            self.unused.iter().map(|each| StoredUnused { add: each.segment.add.clone(), mark: each.mark });
        let stored = Stored {
            format: if self.redaction.is_some() { FORMAT_WITH_MARKER } else { FORMAT },
            id: uuid::Uuid::new_v4(),
            unused: unused.collect(),
            doomed: self.doomed.clone(),
            compacted: self.compacted.clone(),
            removals: self.removals.clone(),
            redaction: self.redaction,
        };
        let bytes = serde_json::to_vec(&stored)?;
        let id = ManifestId::random_for(&bytes);
        table.folder.put(&id.path(), bytes).await.map(|()| id)
    }
}
