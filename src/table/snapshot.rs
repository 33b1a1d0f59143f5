//! One version of a table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::features::{self, clustering};
use super::ledger::Ledger;
use super::log::{self, Action, Erasing, checkpoint, kernel};
use super::manifest::{self, Manifest, Marker, Pointer};
use super::redaction::Plan;
use super::segment::{FileKey, file_key, required_paths};
use super::{Definition, History, Reads, Segment, Table, Version, dropping};
use crate::error::{Context, Error, ErrorKind, Result, bail, damaged};
use crate::storage::FileInfo;
use crate::time::Instant;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub table: Table,
    pub version: Version,
    pub definition: Arc<Definition>,
    /// The used segments, in the order of their ids, which is by time.
    pub segments: Vec<Arc<Segment>>,
    pub(super) manifest_property: Option<String>,
    manifest: Arc<OnceCell<Manifest>>,
    pub(super) ledger: Arc<OnceCell<Ledger>>,
    /// The commit file as it was when read. If it differs later, the table was dropped or replaced.
    pub(super) commit_file: Option<FileInfo>,
    recorded_time: OnceCell<Option<Instant>>,
    /// For an earlier version, the one that was the latest when it was read.
    read_from: Option<Version>,
}

impl Table {
    /// The latest version, or `None` if there is no table here.
    pub async fn load(&self) -> Result<Option<Arc<Snapshot>>> {
        let replayed = match self.replay_latest().await {
            Err(_) => self.replay_again().await,
            replayed => replayed,
        };
        let latest = replayed.context(|| format!("cannot read the log of {self}"))?;
        Ok(latest.filter(|latest| !latest.definition.is_on(dropping::PROPERTY)))
    }

    /// A redaction writes a checkpoint and its hint, and then replaces the commits before them. A replay
    /// that began before that may have read some of each kind, and the hint has then changed meanwhile.
    async fn replay_latest(&self) -> Result<Option<Arc<Snapshot>>> {
        let hint = self.folder.head(checkpoint::HINT).await?;
        let latest = self.replay(None).await?;
        if self.folder.head(checkpoint::HINT).await? == hint { Ok(latest) } else { self.replay(None).await }
    }

    /// Drops all that this process has cached of the table's files.
    pub fn forget_cached(&self) {
        self.cache.remove_under(self.folder.url().as_str());
    }

    /// The front of the log may have been cleaned between listing it and reading it, or the table
    /// dropped. Otherwise the error names the file that is at fault.
    async fn replay_again(&self) -> Result<Option<Arc<Snapshot>>> {
        let listing = self.folder.list(log::FOLDER).await?;
        if dropping::mark_in(self, &listing).await?.is_some() {
            return Ok(None);
        }
        let error = match self.replay_latest().await {
            Err(error) => error,
            replayed => return replayed,
        };
        let flaw = log::flaws::find(&self.folder, &listing).await.unwrap_or_default().pop();
        Err(flaw.map_or(error, |flaw| {
            damaged!("{}/{}: {}; {}", self.folder, flaw.path, flaw.problem, flaw.remedy)
        }))
    }

    /// One version, whether or not its files are still there.
    pub async fn at(&self, version: Version) -> Result<Option<Arc<Snapshot>>> {
        self.replay(Some(version)).await
    }

    async fn replay(&self, version: Option<Version>) -> Result<Option<Arc<Snapshot>>> {
        let Some(replayed) = kernel::replay(&self.folder, version).await? else { return Ok(None) };
        let manifest_property = manifest::property_in(&replayed.metadata);
        let definition = Arc::new(Definition::from_log(replayed.metadata, replayed.protocol)?);
        let mut segments: Vec<_> =
            replayed.files.into_iter().map(|add| Arc::new(Segment::new(add, &definition))).collect();
        segments.sort_by_key(|segment| segment.id);
        let mut snapshot = Snapshot {
            table: self.clone(),
            version: replayed.version,
            definition,
            segments,
            manifest_property,
            manifest: Arc::default(),
            ledger: Arc::default(),
            recorded_time: OnceCell::new(),
            read_from: None,
            commit_file: self.folder.head(&replayed.version.commit_path()).await?,
        };
        if snapshot.definition.protocol.supports(clustering::FEATURE)
            && let Some(configuration) = snapshot.domain(clustering::DOMAIN).await?
        {
            let columns = clustering::columns_in(configuration)?;
            Arc::make_mut(&mut snapshot.definition).clustering = columns;
        }
        Ok(Some(Arc::new(snapshot)))
    }
}

impl Snapshot {
    /// The latest version, or `None` if the table is gone. When nothing has changed, this costs
    /// two requests.
    pub async fn refresh(self: &Arc<Self>) -> Result<Option<Arc<Self>>> {
        let mut version = self.version;
        let mut commits = Vec::new();
        while let Some(actions) = log::read_commit(&self.table, version.next()).await? {
            commits.push(actions);
            version = version.next();
        }
        // Checked last, and logs are cleaned from the front: so no later commit can be missing.
        let is_erased =
            !self.is_in_log().await? || commits.iter().any(|commit| Erasing::of(commit).is_some());
        if is_erased {
            self.table.forget_cached();
        }
        if is_erased || self.commit_file.is_none() {
            return self.table.load().await;
        }
        if commits.is_empty() {
            return Ok(Some(self.clone()));
        }
        match self.after(commits)? {
            Some(mut next) => {
                next.version = version;
                next.commit_file = self.table.folder.head(&version.commit_path()).await?;
                Ok(Some(Arc::new(next)))
            }
            None => self.table.load().await,
        }
    }

    /// The time that this version's commit gives for itself.
    pub(super) async fn recorded_time(&self) -> Result<Option<Instant>> {
        let read = || async {
            let actions = log::read_commit(&self.table, self.version).await?;
            Ok(actions.and_then(|actions| log::recorded_time(&actions)))
        };
        self.recorded_time.get_or_try_init(read).await.copied()
    }

    /// Whether the log still has the very commit that this version was read from.
    pub async fn is_in_log(&self) -> Result<bool> {
        Ok(self.table.folder.head(&self.version.commit_path()).await? == self.commit_file)
    }

    /// Applies commits. `None` if they change the definition, which takes a full replay: the kernel
    /// must vet a new protocol, and untagged segments depend on the layout.
    fn after(&self, commits: Vec<Vec<Action>>) -> Result<Option<Self>> {
        let mut next = Self { read_from: None, ..self.clone() };
        next.recorded_time = OnceCell::from(commits.last().and_then(|last| log::recorded_time(last)));
        let mut changed: HashMap<FileKey, Option<Segment>> = HashMap::new();
        if commits.iter().flatten().any(Ledger::takes) {
            let mut known = self.ledger.get().cloned();
            known.iter_mut().for_each(|known| known.apply(commits.iter().flatten()));
            next.ledger = Arc::new(OnceCell::new_with(known));
        }
        if !self.keeps_manifest_after(&commits) {
            next.manifest = Arc::default();
        }
        for actions in commits {
            for remove in actions.iter().filter_map(|action| action.remove.as_ref()) {
                changed.insert(file_key(&remove.path, &remove.deletion_vector), None);
            }
            for action in actions {
                let reclusters = action.domain_metadata.is_some_and(|each| each.domain == clustering::DOMAIN);
                if action.protocol.is_some() || reclusters {
                    return Ok(None);
                }
                if let Some(metadata) = action.meta_data {
                    next.manifest_property = manifest::property_in(&metadata);
                    let definition = Definition::from_log(*metadata, self.definition.protocol.clone())?;
                    if definition.metadata != self.definition.metadata {
                        return Ok(None);
                    }
                }
                if let Some(segment) = action.add.map(|add| Segment::new(*add, &self.definition)) {
                    changed.insert(segment.key(), Some(segment));
                }
            }
        }
        next.segments.retain(|segment| !changed.contains_key(&segment.key()));
        next.segments.extend(changed.into_values().flatten().map(Arc::new));
        next.segments.sort_by_key(|segment| segment.id);
        Ok(Some(next))
    }

    /// Whether the manifest is in memory, and is still right once `commits` have been applied.
    fn keeps_manifest_after(&self, commits: &[Vec<Action>]) -> bool {
        let Some(manifest) = self.manifest.get().filter(|manifest| manifest.mending.is_none()) else {
            return false;
        };
        let actions = || commits.iter().flatten();
        let added: HashSet<&str> =
            actions().filter_map(|action| Some(action.add.as_ref()?.path.decoded())).collect();
        let unused = manifest.unused.iter().map(|each| each.segment.path());
        let mut listed = unused.chain(manifest.doomed.iter().map(|file| file.path.as_str()));
        !listed.any(|path| added.contains(path))
            && actions().all(|action| action.meta_data.is_none())
            && commits.iter().all(|actions| Pointer::in_actions(actions).id.is_none())
    }

    /// The unused segments and doomed files. A query on the table itself never needs them.
    pub async fn manifest(&self) -> Result<&Manifest> {
        self.manifest.get_or_try_init(|| self.read_manifest()).await
    }

    /// For a file of this version that could not be read. It is a conflict, and not damage, if anything
    /// has been committed since this was read, or the table dropped.
    pub(super) async fn check_not_overtaken(&self) -> Result<()> {
        let next = self.read_from.unwrap_or(self.version).next();
        if self.table.folder.head(&next.commit_path()).await?.is_some() || !self.is_in_log().await? {
            let message = format!("files of {} have just been deleted; run the statement again", self.table);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    /// As [`Self::refresh`], and with the manifest in memory, since another writer may delete its file.
    pub async fn refresh_whole(self: &Arc<Self>) -> Result<Option<Arc<Self>>> {
        loop {
            let Some(latest) = self.refresh().await? else { return Ok(None) };
            match latest.manifest().await {
                Ok(_) => return Ok(Some(latest)),
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub async fn unfinished_redaction(&self) -> Result<Option<Marker>> {
        Ok(self.manifest().await?.redaction)
    }

    /// Refuses to read an earlier version while its commits are being replaced.
    pub(super) async fn check_not_being_redacted(&self, earlier: Version) -> Result<()> {
        match self.unfinished_redaction().await? {
            Some(marker) if earlier < marker.version => bail!(
                "the versions of {} before {} cannot be read until {} has finished with them. If it was cut short, run it again",
                self.table,
                marker.version,
                marker.purpose.operation()
            ),
            _ => Ok(()),
        }
    }

    /// Whether a redaction has started in a later version.
    pub async fn is_rewritten(&self) -> Result<bool> {
        log::is_rewritten_since(&self.table, self.version).await
    }

    /// Refuses what was just read of earlier commits, if a redaction may have replaced some meanwhile.
    pub(super) async fn check_not_rewritten(&self) -> Result<()> {
        if self.is_rewritten().await? {
            let message = format!(
                "an erasure has just rewritten the history of {}; run the statement again",
                self.table
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(())
    }

    /// The used segments, then the unused ones.
    pub async fn used_and_unused(&self) -> Result<impl Iterator<Item = &Arc<Segment>>> {
        Ok(self.segments.iter().chain(self.manifest().await?.unused.iter().map(|each| &each.segment)))
    }

    /// The same segments, read as if the table had another definition.
    pub fn with_definition(&self, definition: Arc<Definition>) -> Self {
        Self { definition, ..self.clone() }
    }

    /// The same version, as if it had only these used segments.
    pub fn with_segments(&self, segments: Vec<Arc<Segment>>) -> Arc<Self> {
        Arc::new(Self { segments, manifest: Arc::default(), ..self.clone() })
    }

    /// The used segments that another version lacks.
    pub fn segments_not_in(&self, other: &Self) -> Vec<Arc<Segment>> {
        let shared: HashSet<FileKey> = other.segments.iter().map(|segment| segment.key()).collect();
        self.segments.iter().filter(|segment| !shared.contains(&segment.key())).cloned().collect()
    }

    /// For a change that relies on the segments there are, used or unused, and that later appends
    /// cannot upset.
    pub async fn reads_only_these(&self) -> Result<Reads> {
        let known: HashSet<FileKey> = self.used_and_unused().await?.map(|segment| segment.key()).collect();
        Ok(Reads::Segments(Arc::new(move |segment| known.contains(&segment.key()))))
    }

    /// The rows that queries see in some of this table's segments.
    pub async fn count_rows(&self, segments: &[Arc<Segment>]) -> Result<u64> {
        let mut rows = 0;
        for segment in segments {
            rows += self.table.count_rows(segment, &self.definition.columns).await?;
        }
        Ok(rows)
    }

    /// Refuses a table that has a feature which a write would break.
    pub fn check_writable(&self) -> Result<()> {
        features::check_writable(&self.table.name, &self.definition)
    }

    /// Druid's id for one of this table's segments.
    pub fn id_of(&self, segment: &Segment) -> String {
        segment.id.in_table(&self.table.name)
    }

    /// An earlier version of this, the latest one. It is an error if any of its files is gone.
    pub async fn at_version(self: &Arc<Self>, version: Version) -> Result<Arc<Self>> {
        if version == self.version {
            return Ok(self.clone());
        }
        if version > self.version {
            let readable = History::load(self).await?.what_can_be_read().await?;
            bail!("{} has no version {version}: its latest is {}. {readable}", self.table, self.version);
        }
        self.check_not_being_redacted(version).await?;
        let replayed = self.table.at(version).await;
        self.check_not_rewritten().await?;
        if let Ok(Some(earlier)) = &replayed
            && self.missing_files(&earlier.segments).await?.is_empty()
        {
            return Ok(Arc::new(Self { read_from: Some(self.version), ..Self::clone(earlier) }));
        }
        let history = History::load(self).await?;
        match replayed {
            Err(error) if version >= history.earliest() => {
                Err(error.context(format!("cannot read version {version} of {}", self.table)))
            }
            _ => Err(history.unreadable(version).await),
        }
    }

    /// The files that `segments` need and that are gone or doomed, as of this, the latest version.
    pub async fn missing_files(&self, segments: &[Arc<Segment>]) -> Result<Vec<String>> {
        let folder = &self.table.folder;
        let used: HashSet<FileKey> = self.segments.iter().map(|segment| segment.key()).collect();
        let unsure = segments.iter().filter(|segment| !used.contains(&segment.key()));
        self.missing_paths(unsure.flat_map(|segment| required_paths(folder, &segment.add)).collect()).await
    }

    pub(super) async fn missing_paths(&self, paths: Vec<String>) -> Result<Vec<String>> {
        let manifest = self.manifest().await?;
        let mut doomed: HashSet<String> = manifest.doomed.iter().map(|file| file.path.clone()).collect();
        if let Some(marker) = manifest.redaction
            && let Some(plan) = Plan::read(&self.table, marker.id).await?
        {
            doomed.extend(plan.doomed);
        }
        let doomed = &doomed;
        let checks = futures::stream::iter(paths).map(|path| async move {
            let is_missing = doomed.contains(&path) || self.table.folder.head(&path).await?.is_none();
            Ok(is_missing.then_some(path))
        });
        checks.buffered(32).try_filter_map(|missing| std::future::ready(Ok(missing))).try_collect().await
    }
}
