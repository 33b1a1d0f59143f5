//! The one function that writes the log.
//!
//! A commit is a compare-and-swap: it creates the next commit file, or finds it taken. Before each
//! try it catches up with the table and checks that the [`Change`] still holds. If it does not,
//! the error is an [`ErrorKind::Conflict`] and the statement runs again from the start.
//!
//! Data is durable before the commit, and the commit before the answer or any deletion.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use deltalake_core::kernel::{Add, AddCDCFile, Remove};
use serde_json::json;

use super::log::{self, Action, kernel};
use super::manifest::{self, Manifest};
use super::numbering::Numbering;
use super::segment::FileKey;
use super::transactions::label_action;
use super::{Change, Definition, NewFile, Reads, Segment, Snapshot, Table, Unused, Version, protocol};
use crate::error::{Error, ErrorKind, Result, bail, damaged};
use crate::job::{Job, Receipt, Undo};
use crate::time::Instant;

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 50;

/// Commits `change`, which was planned on `base`; with no base it creates the table.
pub async fn commit(
    table: &Table,
    base: Option<&Arc<Snapshot>>,
    mut change: Change,
    job: &Job,
) -> Result<Version> {
    let mut current = base.cloned();
    for lost_races in 0.. {
        current = match &current {
            Some(current) => current.refresh().await?,
            None => table.load().await?,
        };
        revalidate(table, base.map(Arc::as_ref), current.as_deref(), &mut change, job).await?;
        job.begin_commit()?;
        let draft = Draft::new(table, current.as_deref(), &change).await?;
        if draft.publish(job).await? {
            job.add_receipt(Receipt::new(&table.quoted, draft.version.0, draft.undo(&change)));
            draft.checkpoint_if_due(job).await;
            return Ok(draft.version);
        }
        job.abandon_commit();
        back_off(lost_races).await;
    }
    Err(conflict(table, "kept committing first"))
}

/// Waits a random time that grows with the number of races lost.
pub async fn back_off(lost_races: u32) {
    let ceiling = 2000u64 << lost_races.min(7);
    tokio::time::sleep(Duration::from_micros(uuid::Uuid::new_v4().as_u64_pair().1 % ceiling)).await;
}

fn conflict(table: &Table, what: &str) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("cannot write to {table}: another writer {what}; run the statement again"),
    )
}

/// Checks that what was planned on `base` means the same on `current`.
async fn revalidate(
    table: &Table,
    base: Option<&Snapshot>,
    current: Option<&Snapshot>,
    change: &mut Change,
    job: &Job,
) -> Result<()> {
    if let (Some(current), Some(label)) = (current, &change.label)
        && current.version_of_label(label).await?.is_some()
    {
        return Err(conflict(table, &format!("used the label {label}")));
    }
    if let (Some(current), Some(advance)) = (current, &change.advance)
        && current.offsets(&advance.stream).await? != advance.from
    {
        return Err(conflict(table, &format!("moved its offsets in the topic {}", advance.stream.topic)));
    }
    let (base, current) = match (base, current) {
        (None, None) => return Ok(()),
        (Some(base), Some(current)) if base.definition.table_id() == current.definition.table_id() => {
            (base, current)
        }
        (Some(_), _) => return Err(conflict(table, "dropped it")),
        (None, Some(current)) => {
            let planned = change.definition.as_ref().filter(|_| change.may_join_creator);
            if !planned.is_some_and(|planned| current.definition.has_shape_of(planned)) {
                return Err(conflict(table, "created it first"));
            }
            return check_staged_files(current, job).await;
        }
    };
    if base.version == current.version {
        return Ok(());
    }
    if base.definition != current.definition {
        return Err(conflict(table, "altered it"));
    }
    if base.manifest_path != current.manifest_path {
        if change.touches_manifest() || matches!(change.reads, Reads::Everything) {
            return Err(conflict(table, "changed its unused segments"));
        }
        check_staged_files(current, job).await?;
    }
    let by_key = |snapshot: &Snapshot| -> HashMap<FileKey, Arc<Segment>> {
        snapshot.segments.iter().map(|segment| (segment.key(), segment.clone())).collect()
    };
    let (before, now) = (by_key(base), by_key(current));
    let mut moved = (before.iter().filter(|(key, _)| !now.contains_key(key)))
        .chain(now.iter().filter(|(key, _)| !before.contains_key(key)));
    let read_moved = match &change.reads {
        Reads::Nothing => false,
        Reads::Segments(was_read) => moved.any(|(_, segment)| was_read(segment)),
        Reads::Everything => moved.next().is_some(),
    };
    if read_moved
        || change.remove.iter().any(|segment| !now.contains_key(&segment.key()))
        || change.add.iter().any(|segment| now.contains_key(&segment.key()))
    {
        return Err(conflict(table, &format!("changed the same rows by version {}", current.version)));
    }
    Ok(())
}

/// A `VACUUM` may have taken this writer's files for orphans.
async fn check_staged_files(current: &Snapshot, job: &Job) -> Result<()> {
    if current.manifest_path.is_none() || current.missing_paths(job.staged_paths()).await?.is_empty() {
        return Ok(());
    }
    Err(conflict(&current.table, "vacuumed the files of this write"))
}

/// One try at a commit: the bytes of the next commit file.
struct Draft<'a> {
    table: &'a Table,
    current: Option<&'a Snapshot>,
    definition: Arc<Definition>,
    version: Version,
    bytes: bytes::Bytes,
    new_manifest: Option<String>,
}

impl<'a> Draft<'a> {
    async fn new(table: &'a Table, current: Option<&'a Snapshot>, change: &Change) -> Result<Self> {
        let existing = current.map(|current| &current.definition);
        let joins_creator = |planned: &&Arc<Definition>| {
            existing.is_some_and(|existing| existing.table_id() != planned.table_id())
        };
        let Some(definition) =
            change.definition.as_ref().filter(|planned| !joins_creator(planned)).or(existing).cloned()
        else {
            bail!("there is no table {table}");
        };
        if let Some(existing) = existing {
            protocol::check_writable(&table.name, existing)?;
            if existing.is_on("delta.appendOnly") && !change.remove.is_empty() && !change.only_rearranges {
                bail!(
                    "cannot remove rows from {table}: it is append-only. Unset its property delta.appendOnly first"
                );
            }
        }
        let now = commit_time(table, current).await?;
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

        let mut new_manifest = None;
        if change.touches_manifest() {
            let mut doomed = change.doom.clone();
            let listed: HashSet<&str> = change.doom.iter().map(|file| file.path.as_str()).collect();
            for file in old.doomed.iter().filter(|file| !listed.contains(file.path.as_str())) {
                if table.folder.head(&file.path).await?.is_some() {
                    doomed.push(file.clone());
                }
            }
            let mut compacted = change.compacted.clone().unwrap_or_else(|| old.compacted.clone());
            compacted.keep_only(&used_after(current, change, &added));
            new_manifest = Some(Manifest { unused, doomed, compacted }.write(table).await?);
        }

        let mut actions = vec![Action {
            commit_info: Some(commit_info(change, current, &definition, now)),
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
        let mut bytes = Vec::new();
        let version = current.map_or(Version::FIRST, |current| current.version.next());
        let transactions = (change.rewound.iter().cloned())
            .chain(change.advance.iter().flat_map(|advance| advance.actions(now)))
            .chain(change.label.iter().map(|label| label_action(label, version, now)));
        actions.extend(transactions.map(|txn| Action { txn: Some(txn), ..Action::default() }));
        actions.extend(files);
        actions.extend(change.feed_files.iter().map(feed_action));
        for action in &actions {
            serde_json::to_writer(&mut bytes, action)?;
            bytes.push(b'\n');
        }
        Ok(Self { table, current, definition, version, bytes: bytes.into(), new_manifest })
    }

    /// Returns whether this commit won its version.
    async fn publish(&self, job: &Job) -> Result<bool> {
        let (folder, path) = (&self.table.folder, self.version.commit_path());
        let put = folder.put_new(&path, self.bytes.clone()).await;
        // An error can come back after the file has landed. Its bytes hold a UUID, so they tell.
        let landed = match &put {
            Ok(true) => Ok(true),
            _ => folder.get(&path).await.map(|found| found.as_ref() == Some(&self.bytes)),
        };
        match landed {
            Ok(true) => {
                job.finish_commit();
                self.confirm().await.map(|()| true)
            }
            Ok(false) => {
                if let Some(manifest) = &self.new_manifest {
                    folder.delete(manifest).await.ok();
                }
                put.map(|_| false)
            }
            Err(cause) => {
                job.finish_commit();
                Err(self.unknown_outcome(put.err().unwrap_or(cause)))
            }
        }
    }

    /// The name of the commit file may have been free only because the log was removed or cleaned
    /// a moment ago. No reader would ever see such a commit.
    async fn confirm(&self) -> Result<()> {
        let Some(current) = self.current else { return Ok(()) };
        if current.is_in_log().await.unwrap_or(true) {
            return Ok(());
        }
        let log = self.table.folder.list(log::FOLDER).await.unwrap_or_default();
        if log.len() == 1 {
            self.table.folder.delete(&self.version.commit_path()).await.ok();
        }
        Err(self
            .unknown_outcome(damaged!("the table was dropped, or its log was cleaned, during the commit")))
    }

    fn undo(&self, change: &Change) -> Undo {
        if !change.doom.is_empty() || change.operation == super::upkeep::purge::OPERATION {
            Undo::Never
        } else if self.current.is_some() && self.definition.is_on("delta.appendOnly") {
            Undo::Unknown
        } else {
            Undo::Restore
        }
    }

    fn unknown_outcome(&self, cause: Error) -> Error {
        let (table, version) = (self.table, self.version);
        let message = format!(
            "the outcome is unknown: version {version} of {table} may or may not have been committed ({cause}). Look at the table before running the statement again"
        );
        Error::new(ErrorKind::OutcomeUnknown, message)
    }

    async fn checkpoint_if_due(&self, job: &Job) {
        let interval =
            self.definition.property("delta.checkpointInterval").and_then(|text| text.parse().ok());
        if self.version != Version::FIRST
            && self.version.0.is_multiple_of(interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL))
            && let Err(cause) = kernel::write_checkpoint(&self.table.folder, self.version).await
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

/// Now, or later if the table promises that its commit times rise.
async fn commit_time(table: &Table, current: Option<&Snapshot>) -> Result<Instant> {
    let now = table.clock.now();
    let Some(current) = current.filter(|current| current.definition.is_on("delta.enableInCommitTimestamps"))
    else {
        return Ok(now);
    };
    let previous = log::read_commit(table, current.version).await?.unwrap_or_default();
    let millis =
        previous.iter().find_map(|action| action.commit_info.as_ref()?["inCommitTimestamp"].as_i64());
    Ok(millis.map_or(now, |millis| now.max(Instant::from_millis(millis + 1))))
}

fn commit_info(
    change: &Change,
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
        "isBlindAppend": matches!(change.reads, Reads::Nothing) && change.remove.is_empty(),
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
    let Add { path, size, partition_values, .. } = file.add.clone();
    Action {
        cdc: Some(Box::new(AddCDCFile { path, size, partition_values, data_change: false, tags: None })),
        ..Action::default()
    }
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
    let (before, after) = (keys(was_unused), keys(unused));
    let moved: HashSet<FileKey> = change.remove.iter().chain(added).map(|segment| segment.key()).collect();
    let removed = change.remove.iter().map(|segment| (segment, !change.only_rearranges));
    let restamped =
        was_unused.iter().chain(unused).map(|each| (&each.segment, false)).filter(|(segment, _)| {
            let key = segment.key();
            before.contains(&key) != after.contains(&key) && !moved.contains(&key)
        });
    let removes = removed.chain(restamped).map(|(segment, data_change)| {
        let add = segment.add.clone();
        let remove = Remove {
            path: add.path,
            data_change,
            deletion_timestamp: Some(if after.contains(&segment.key()) { KEPT_UNTIL } else { now }.millis()),
            extended_file_metadata: Some(true),
            partition_values: Some(add.partition_values),
            size: Some(add.size),
            tags: add.tags,
            deletion_vector: add.deletion_vector,
            ..Remove::default()
        };
        Action { remove: Some(Box::new(remove)), ..Action::default() }
    });
    let adds =
        added.iter().map(|segment| Add { data_change: !change.only_rearranges, ..segment.add.clone() });
    removes.chain(adds.map(|add| Action { add: Some(Box::new(add)), ..Action::default() })).collect()
}

/// 9999-01-01.
pub(super) const KEPT_UNTIL: Instant = Instant::from_millis(253_370_764_800_000);
