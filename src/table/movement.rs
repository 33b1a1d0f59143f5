//! What other writers have done to a table while a statement ran.

use std::collections::HashSet;
use std::sync::Arc;

use super::log::kernel::deletion_vector_path;
use super::log::read_commit;
use super::{Segment, Snapshot, Version};
use crate::error::{Error, ErrorKind, Result};
use crate::index;

/// The difference between two versions of a table.
pub struct Movement {
    pub before: Arc<Snapshot>,
    pub now: Arc<Snapshot>,
    /// The segments that are used now, and were not before. One with a new deletion vector has
    /// both departed and arrived.
    pub arrived: Vec<Arc<Segment>>,
    pub departed: Vec<Arc<Segment>>,
}

impl Movement {
    pub fn between(before: &Arc<Snapshot>, now: &Arc<Snapshot>) -> Self {
        Self {
            arrived: now.segments_not_in(before),
            departed: before.segments_not_in(now),
            before: before.clone(),
            now: now.clone(),
        }
    }

    /// The error that makes a statement start again, because another writer did `what`.
    pub fn conflict(&self, what: &str) -> Error {
        let Snapshot { table, version, .. } = self.now.as_ref();
        let message = format!(
            "cannot write to {table}: by version {version} another writer {what}; run the statement again"
        );
        Error::new(ErrorKind::Conflict, message)
    }
}

impl Snapshot {
    /// Every file that the commits after `seen` name, up to this version: also one that came and went again.
    pub async fn paths_named_after(&self, seen: Version) -> Result<HashSet<String>> {
        let folder = &self.table.folder;
        let mut paths = HashSet::new();
        for version in (seen.next().0..=self.version.0).map(Version) {
            let Some(actions) = read_commit(&self.table, version).await? else {
                let message = format!(
                    "cannot write to {}: another writer cut its log; run the statement again",
                    self.table
                );
                return Err(Error::new(ErrorKind::Conflict, message));
            };
            for action in &actions {
                let added = action.add.iter().map(|add| (&add.path, &add.deletion_vector));
                let removed = action.remove.iter().map(|remove| (&remove.path, &remove.deletion_vector));
                for (path, vector) in added.chain(removed) {
                    paths.insert(path.decoded().to_owned());
                    paths.insert(index::path_for(path.decoded()));
                    paths.extend(vector.as_ref().and_then(|vector| deletion_vector_path(folder, vector)));
                }
                paths.extend(action.cdc.iter().map(|feed_file| feed_file.path.decoded().to_owned()));
            }
        }
        Ok(paths.iter().map(|path| folder.relative(path).to_owned()).collect())
    }
}
