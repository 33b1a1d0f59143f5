//! Turns a change into the next commit file, and tries to create that file.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::json;

use super::log::{self, Action, Add, Cdc, Remove, checkpoint};
use super::manifest::{self, KEPT_UNTIL, Manifest, Marker};
use super::numbering::Numbering;
use super::redaction::Step;
use super::segment::FileKey;
use super::transactions::label_action;
use super::{Change, Definition, NewFile, Segment, Snapshot, Table, Unused, Version, protocol};
use crate::error::{Error, ErrorKind, Result, bail, damaged};
use crate::job::{Job, Undo};
use crate::time::Instant;

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 50;

/// One try at a commit: the bytes of the next commit file.
pub struct Draft<'a> {
    table: &'a Table,
    current: Option<&'a Snapshot>,
    definition: Arc<Definition>,
    pub version: Version,
    bytes: bytes::Bytes,
    new_manifest: Option<String>,
    /// The data files that only this commit adds.
    new_paths: HashSet<String>,
    /// Whether a redaction is unfinished in the version that it makes.
    is_redacting: bool,
}

impl<'a> Draft<'a> {
    pub async fn new(
        table: &'a Table,
        current: Option<&'a Snapshot>,
        change: &Change,
        is_blind_append: bool,
        job: &Job,
    ) -> Result<Self> {
        let existing = current.map(|current| &current.definition);
        let joins_creator = |planned: &&Arc<Definition>| {
            existing.is_some_and(|existing| existing.table_id() != planned.table_id())
        };
        let Some(definition) =
            change.definition.as_ref().filter(|planned| !joins_creator(planned)).or(existing).cloned()
        else {
            bail!("there is no table {table}");
        };
        if let Some(existing) = existing.filter(|_| change.operation != Change::DROP_TABLE) {
            protocol::check_writable(&table.name, existing)?;
            if existing.is_on("delta.appendOnly") && !change.remove.is_empty() && !change.only_rearranges {
                bail!(
                    "cannot remove rows from {table}: it is append-only. Unset its property delta.appendOnly first"
                );
            }
        }
        let clock = table.clock.now();
        // Recorded times rise with versions, so that one commit tells its time without those before it.
        let previous = match current {
            Some(current) => current.recorded_time().await?,
            None => None,
        };
        let recorded = previous.map_or(clock, |previous| clock.max(previous.plus_micros(1000)));
        let now = if definition.is_on("delta.enableInCommitTimestamps") { recorded } else { clock };
        let no_manifest = Manifest::default();
        let old = match current {
            Some(current) => current.manifest().await?,
            None => &no_manifest,
        };

        let used = current.iter().flat_map(|current| &current.segments).map(Arc::as_ref);
        let mut numbering = Numbering::new(used, &old.unused, now);
        let mut unused = change.unused.clone().unwrap_or_else(|| old.unused.clone());
        let mut added = change.add.clone();
        for file in &change.new_files {
            let tags = Some(
                numbering
                    .next_id(file)
                    .tags(file.is_indexed)
                    .into_iter()
                    .chain(file.add.tags.clone().unwrap_or_default())
                    .collect(),
            );
            let segment = Arc::new(Segment::new(Add { tags, ..file.add.clone() }, &definition));
            match file.mark {
                Some(mark) => unused.push(Unused { segment, mark }),
                None => added.push(segment),
            }
        }
        let files = file_actions(change, &added, &old.unused, &unused, now);

        let version = current.map_or(Version::FIRST, |current| current.version.next());
        let redaction = match change.redaction {
            Some(Step::Start(id, purpose)) => Some(Marker { id, purpose, version }),
            Some(Step::Finish(..)) => None,
            None => old.redaction,
        };
        let mut new_manifest = None;
        if change.touches_manifest() {
            let mut doomed = change.doom.clone();
            let listed: HashSet<&str> = change.doom.iter().map(|file| file.path.as_str()).collect();
            // A path can hold an erased value, so a redaction lists these in its plan instead.
            let inherited = if change.redaction.is_some() { &[][..] } else { &old.doomed };
            for file in inherited.iter().filter(|file| !listed.contains(file.path.as_str())) {
                if table.folder.head(&file.path).await?.is_some() {
                    doomed.push(file.clone());
                }
            }
            let mut compacted = change.compacted.clone().unwrap_or_else(|| old.compacted.clone());
            compacted.keep_only(&used_after(current, change, &added));
            new_manifest = Some(Manifest { unused, doomed, compacted, redaction }.write(table).await?);
        }

        let mut actions = vec![Action {
            commit_info: Some(commit_info(change, is_blind_append, current, &definition, recorded)),
            ..Action::default()
        }];
        if existing.is_none_or(|existing| existing.protocol != definition.protocol) {
            actions.push(Action { protocol: Some(definition.protocol.clone()), ..Action::default() });
        }
        if new_manifest.is_some() || existing.is_none_or(|existing| existing.metadata != definition.metadata)
        {
            let mut metadata = definition.metadata.clone();
            let path = new_manifest.clone().or_else(|| current?.manifest_path.clone());
            metadata.configuration.extend(path.map(|path| (manifest::PROPERTY.to_owned(), path)));
            actions.push(Action { meta_data: Some(Box::new(metadata)), ..Action::default() });
        }

        let new_paths = change.new_files.iter().map(|file| file.path().to_owned()).collect();
        let transactions = (change.rewound.iter().cloned())
            .chain(change.advance.iter().flat_map(|advance| advance.actions(now)))
            .chain(change.label.iter().map(|label| label_action(label, version, now)));
        actions.extend(transactions.map(|txn| Action { txn: Some(txn), ..Action::default() }));
        // Once the earlier commits name the stand-ins, this one must not name what they replaced.
        if let Some(Step::Start(id, _)) = change.redaction {
            job.stage(&table.folder, &id.own_commit_path())?;
            table.folder.put(&id.own_commit_path(), log::encode(actions.clone())?).await?;
        }
        actions.extend(files);
        actions.extend(change.feed_files.iter().map(feed_action));
        Ok(Self {
            table,
            current,
            definition,
            version,
            bytes: log::encode(actions)?,
            new_manifest,
            new_paths,
            is_redacting: redaction.is_some(),
        })
    }

    /// Returns whether this commit won its version.
    pub async fn publish(&self, job: &Job) -> Result<bool> {
        let folder = &self.table.folder;
        let path = self.version.commit_path();
        // The bytes hold a UUID, which tells this commit from any other.
        let outcome = match folder.put_new(&path, self.bytes.clone()).await {
            Ok(true) => self.confirm().await.map_err(|cause| cause.of_kind(ErrorKind::OutcomeUnknown)),
            other => other,
        };
        match outcome {
            Ok(true) => {
                job.finish_commit();
                Ok(true)
            }
            Err(cause) if cause.kind() == ErrorKind::OutcomeUnknown => {
                job.finish_commit();
                Err(self.unknown_outcome(cause))
            }
            lost => {
                if let Some(manifest) = &self.new_manifest {
                    folder.delete(manifest).await.ok();
                }
                lost
            }
        }
    }

    /// The name of the commit file may have been free only because the log was cleaned or removed a
    /// moment ago. No reader would see such a commit, so it is taken back, and the answer is false.
    async fn confirm(&self) -> Result<bool> {
        let Some(current) = self.current else { return Ok(true) };
        if current.is_in_log().await.unwrap_or(true) {
            return Ok(true);
        }
        let folder = &self.table.folder;
        // The parent may have been replaced by its clean copy. Its redaction is that commit or a later one.
        let grandparent = Version(current.version.0.saturating_sub(1));
        if log::is_rewritten_since(self.table, grandparent).await? {
            return Ok(true);
        }
        let path = self.version.commit_path();
        let listing = folder.list(log::FOLDER).await?;
        let (own, later): (Vec<_>, Vec<_>) = (listing.iter())
            .filter(|file| {
                Version::of_log_file(&file.path).is_some_and(|(version, _)| version >= self.version)
            })
            .partition(|file| file.path == path);
        // Had this commit landed in the live log, every later commit would have been written after it.
        // So it is a stray if one is older, or if there is none although its parent is gone.
        let is_stray = own
            .first()
            .is_some_and(|own| later.is_empty() || later.iter().any(|file| file.modified < own.modified));
        if is_stray && folder.get(&path).await?.as_ref() == Some(&self.bytes) {
            return folder.delete(&path).await.map(|_| false);
        }
        // It landed first, if the table still has a file of it.
        let latest = self
            .table
            .load()
            .await?
            .filter(|latest| latest.definition.table_id() == self.definition.table_id());
        if latest.is_some_and(|latest| {
            latest.segments.iter().any(|segment| self.new_paths.contains(segment.path()))
        }) {
            return Ok(true);
        }
        Err(damaged!("the table was dropped, or its log was cleaned, during the commit"))
    }

    pub fn undo(&self, change: &Change) -> Undo {
        if !change.doom.is_empty() || change.operation == Change::ERASE || change.redaction.is_some() {
            Undo::Never
        } else if self.current.is_some() && self.definition.is_on("delta.appendOnly") {
            Undo::Unknown
        } else {
            Undo::Restore
        }
    }

    fn unknown_outcome(&self, cause: Error) -> Error {
        let table = self.table;
        let version = self.version;
        let message = format!("version {version} of {table} may or may not have been committed: {cause}");
        Error::new(ErrorKind::OutcomeUnknown, message)
    }

    pub async fn checkpoint_if_due(&self, job: &Job) {
        let interval =
            self.definition.property("delta.checkpointInterval").and_then(|text| text.parse().ok());
        // During a redaction, a checkpoint could inherit the tombstones of the replaced files.
        if self.version != Version::FIRST
            && !self.is_redacting
            && self.version.0.is_multiple_of(interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL))
            && let Err(cause) = checkpoint::write(self.table, self.version, self.version).await
        {
            job.warn(format!(
                "version {} of {} is committed, but its checkpoint failed: {cause}",
                self.version, self.table
            ));
        }
    }
}

/// The paths of the segments that are used once `change` has landed.
fn used_after<'a>(
    current: Option<&'a Snapshot>,
    change: &Change,
    added: &'a [Arc<Segment>],
) -> HashSet<&'a str> {
    let removed: HashSet<&str> = change.remove.iter().map(|segment| segment.path()).collect();
    let before = current.iter().flat_map(|current| &current.segments).map(|segment| segment.path());
    before.filter(|path| !removed.contains(path)).chain(added.iter().map(|segment| segment.path())).collect()
}

fn commit_info(
    change: &Change,
    is_blind_append: bool,
    current: Option<&Snapshot>,
    definition: &Definition,
    now: Instant,
) -> serde_json::Value {
    let metrics: serde_json::Map<_, _> =
        change.metrics.iter().map(|(name, value)| (name.to_string(), value.to_string().into())).collect();
    let mut info = json!({
        "timestamp": now.millis(),
        "operation": change.operation,
        "operationParameters": change.parameters,
        "operationMetrics": metrics,
        "isBlindAppend": is_blind_append,
        "engineInfo": concat!("lakesh/", env!("CARGO_PKG_VERSION")),
        "txnId": uuid::Uuid::new_v4().to_string(),
    });
    if let Some(current) = current {
        info["readVersion"] = current.version.0.into();
    }
    if definition.is_on("delta.enableInCommitTimestamps") {
        info["inCommitTimestamp"] = now.millis().into();
    }
    info
}

fn feed_action(file: &NewFile) -> Action {
    Action { cdc: Some(Box::new(Cdc::of(file.add.clone()))), ..Action::default() }
}

/// The `remove` and `add` actions.
///
/// An unused segment's tombstone is dated in the year 9999, which keeps other tools' `VACUUM` off
/// its file. When it stops being unused, a tombstone of today replaces that one.
fn file_actions(
    change: &Change,
    added: &[Arc<Segment>],
    was_unused: &[Unused],
    unused: &[Unused],
    now: Instant,
) -> Vec<Action> {
    let keys =
        |unused: &[Unused]| -> HashSet<FileKey> { unused.iter().map(|each| each.segment.key()).collect() };
    let before = keys(was_unused);
    let after = keys(unused);
    let moved: HashSet<FileKey> = change.remove.iter().chain(added).map(|segment| segment.key()).collect();
    let removed = change.remove.iter().map(|segment| (segment, !change.only_rearranges));
    let restamped =
        was_unused.iter().chain(unused).map(|each| (&each.segment, false)).filter(|(segment, _)| {
            let key = segment.key();
            before.contains(&key) != after.contains(&key) && !moved.contains(&key)
        });
    let removes = removed.chain(restamped).map(|(segment, data_change)| {
        let deleted = if after.contains(&segment.key()) { KEPT_UNTIL } else { now };
        let remove = Remove::of(segment.add.clone(), data_change, Some(deleted.millis()));
        Action { remove: Some(Box::new(remove)), ..Action::default() }
    });
    let adds =
        added.iter().map(|segment| Add { data_change: !change.only_rearranges, ..segment.add.clone() });
    removes.chain(adds.map(|add| Action { add: Some(Box::new(add)), ..Action::default() })).collect()
}
