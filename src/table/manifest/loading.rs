//! Finds the manifest of a version, and mends it where other tools have overtaken it.

use std::collections::HashSet;
use std::sync::Arc;

use super::pointer::{APPLICATION, GUARD_PATH};
use super::{KEPT_UNTIL, Manifest, ManifestId, Mark, Mending, Pointer, Reason, Unused};
use crate::error::Result;
use crate::table::redaction::Plan;
use crate::table::segment::file_key;
use crate::table::{Add, Segment, Snapshot};

impl Snapshot {
    pub(in crate::table) async fn manifest_pointer(&self) -> Result<Pointer> {
        let id = self.transactions().await?.get(APPLICATION).and_then(ManifestId::named_by);
        Ok(Pointer { property: self.manifest_property.clone(), id })
    }

    pub(in crate::table) async fn manifest_path(&self) -> Result<Option<String>> {
        Ok(self.manifest_pointer().await?.path())
    }

    pub(in crate::table) async fn read_manifest(&self) -> Result<Manifest> {
        let Some(path) = self.manifest_path().await? else { return Ok(Manifest::default()) };
        if let Some(manifest) = Manifest::read(&self.table, &path, &self.definition).await? {
            return Ok(self.without_used_files(manifest));
        }
        let can_rebuild = self.lacks_own_files().await?;
        // A later `VACUUM` or `ERASE` deletes the manifests that the table no longer needs.
        self.check_not_overtaken().await?;
        if can_rebuild {
            self.rebuild_manifest().await
        } else {
            Err(Manifest::damage(&self.table, &path, "is missing"))
        }
    }

    /// Another tool's `RESTORE` brings files back, and leaves the manifest as it is.
    fn without_used_files(&self, mut manifest: Manifest) -> Manifest {
        let listed = manifest.unused.len() + manifest.doomed.len();
        if listed > 0 {
            let folder = &self.table.folder;
            let used: HashSet<&str> =
                self.segments.iter().map(|segment| folder.relative(segment.path())).collect();
            manifest.unused.retain(|each| !used.contains(folder.relative(each.segment.path())));
            manifest.doomed.retain(|file| !used.contains(file.path.as_str()));
        }
        if manifest.unused.len() + manifest.doomed.len() < listed {
            manifest.mending = Some(Mending::Trimmed);
        }
        manifest
    }

    /// Whether the table looks like a clone, or like a copy that left `_lakesh/` out.
    async fn lacks_own_files(&self) -> Result<bool> {
        Ok(self.table.folder.head(GUARD_PATH).await?.is_none() && !Plan::is_any_staged(&self.table).await?)
    }

    /// The tombstones of unused segments never expire, so they tell which there are, though not why.
    /// Each counts as replaced, the reason under which it cannot come back beside a copy of its rows.
    async fn rebuild_manifest(&self) -> Result<Manifest> {
        let mark = Mark { reason: Reason::Replaced, since: self.table.clock.now(), after: self.version };
        let mut seen: HashSet<_> = self.segments.iter().map(|segment| segment.key()).collect();
        let mut unused = Vec::new();
        for remove in self.tombstones().await? {
            let is_newest = seen.insert(file_key(&remove.path, &remove.deletion_vector));
            if is_newest
                && remove.deletion_timestamp == Some(KEPT_UNTIL.millis())
                && let Some(file) = self.table.folder.head(remove.path.decoded()).await?
            {
                let add = Add {
                    size: file.size as i64,
                    modification_time: file.modified.millis(),
                    ..remove.as_add()
                };
                unused.push(Unused { segment: Arc::new(Segment::new(add, &self.definition)), mark });
            }
        }
        Ok(Manifest { unused, mending: Some(Mending::Rebuilt), ..Manifest::default() })
    }
}
