//! Lists all that a table's log says: its commits, manifests and columns, and each file that they name.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use deltalake_core::kernel::DeletionVectorDescriptor;
use futures::{StreamExt, TryStreamExt};

use crate::error::{Error, Result, damaged};
use crate::storage::FileInfo;
use crate::table::diff::conflict;
use crate::table::log::{self, Action, Commit, Metadata, checkpoint};
use crate::table::manifest::{Manifest, Pointer};
use crate::table::segment::{FileKey, file_key};
use crate::table::{Add, Definition, History, Segment, Snapshot, Version};

/// A run of versions that have the same columns.
pub struct Era {
    pub since: Version,
    pub definition: Arc<Definition>,
    /// The operation that began it.
    pub operation: String,
    /// If that was a `RESTORE`, the version that it went back to.
    pub restored: Option<Version>,
}

/// A data file, or one of the change feed.
pub struct LoggedFile {
    /// Without a deletion vector.
    pub segment: Arc<Segment>,
    /// The position of the era whose columns it has. `None` if it left the table before the log starts.
    pub era: Option<usize>,
    /// The first version that names it.
    pub since: Version,
    pub is_feed: bool,
    pub(super) exists: bool,
}

impl LoggedFile {
    /// If not, no version that names it can be read, and nobody can tell which rows it had.
    pub fn is_searchable(&self) -> bool {
        self.exists && self.era.is_some()
    }

    /// A tombstone need not tell the size of its file.
    fn found(&mut self, size: u64) {
        self.exists = true;
        if self.segment.size() == 0 {
            self.segment = Arc::new(Segment::of_file(Add { size: size as i64, ..self.segment.add.clone() }));
        }
    }
}

/// A file as one action names it.
pub(super) struct Reference {
    /// Its position among the files.
    pub file: usize,
    pub vector: Option<DeletionVectorDescriptor>,
}

pub struct Survey {
    pub latest: Arc<Snapshot>,
    /// Oldest first.
    pub eras: Vec<Era>,
    /// In the order in which the log first names them.
    pub files: Vec<LoggedFile>,
    /// The version that the kept log starts from, with its state. `None` if it starts from nothing.
    pub(super) root: Option<(Version, Vec<Action>)>,
    /// From the root's own on.
    pub(super) commits: Vec<Commit>,
    /// Those that still exist, by path.
    pub(super) manifests: HashMap<String, Manifest>,
    pub(super) references: HashMap<FileKey, Reference>,
    pub(super) log_listing: Vec<FileInfo>,
    /// The position of each file, by its path in the table.
    positions: HashMap<String, usize>,
    /// The version whose actions are being noted.
    reading: Version,
}

impl Survey {
    /// A plain `ERASE` that was cut short has given up the versions before it, so those are left out.
    pub async fn of(latest: &Arc<Snapshot>) -> Result<Self> {
        log::read_patiently(&latest.table.folder, || Self::read(latest)).await
    }

    async fn read(latest: &Arc<Snapshot>) -> Result<Self> {
        let table = &latest.table;
        let history = History::load(latest).await?;
        let (log_listing, others): (Vec<_>, Vec<_>) =
            table.folder.list("").await?.into_iter().partition(|file| file.path.starts_with(log::FOLDER));
        let start = match history.unfinished_erasure(&log_listing) {
            Some(commit) => commit.version,
            None if latest.unfinished_redaction().await?.is_some() => history.earliest(),
            None => check_no_gap(&history, latest, &log_listing).map(|()| history.earliest())?,
        };
        let mut commits = history.commits;
        commits.retain(|commit| commit.version >= start);
        let mut survey = Self {
            latest: latest.clone(),
            eras: Vec::new(),
            files: Vec::new(),
            root: None,
            commits: Vec::new(),
            manifests: HashMap::new(),
            references: HashMap::new(),
            log_listing,
            positions: HashMap::new(),
            reading: start,
        };
        if commits.first().is_none_or(|first| first.version != Version::FIRST) {
            let state = checkpoint::state_at(table, start).await?;
            survey.note_root(&state).await?;
            survey.root = Some((start, state));
        }
        for commit in commits {
            survey.note_commit(commit).await?;
        }
        // A manifest that was rebuilt has no file.
        survey.note_unused(latest.manifest().await?);
        survey.find_existing(0, others.into_iter().map(|file| (file.path, file.size)).collect()).await?;
        Ok(survey)
    }

    /// Adds the commits up to `now`.
    pub(super) async fn extend_to(&mut self, now: &Arc<Snapshot>) -> Result<()> {
        let known_files = self.files.len();
        for version in (self.latest.version.next().0..=now.version.0).map(Version) {
            let commit = Commit::read(&now.table, version).await?;
            self.note_commit(commit.ok_or_else(|| conflict(&now.table, "cut its log"))?).await?;
        }
        self.latest = now.clone();
        self.find_existing(known_files, HashMap::new()).await
    }

    /// The first and the last version of an era.
    pub fn versions_of(&self, era: usize) -> (Version, Version) {
        let last = self.eras.get(era + 1).map_or(self.latest.version, |next| Version(next.since.0 - 1));
        (self.eras[era].since, last)
    }

    /// The position of a file among [`Self::files`].
    pub fn position_of(&self, path: &str) -> Option<usize> {
        self.positions.get(self.latest.table.folder.relative(path)).copied()
    }

    /// Whether the log has files from before the root, which no version needs.
    pub(super) fn has_stale_front(&self) -> bool {
        let mut versions = self.log_listing.iter().filter_map(|file| Version::of_log_file(&file.path));
        self.root.as_ref().is_some_and(|(root, _)| versions.any(|(version, _)| version < *root))
    }

    async fn note_root(&mut self, state: &[Action]) -> Result<()> {
        for metadata in state.iter().filter_map(|action| action.meta_data.as_deref()) {
            self.note_metadata(metadata, None)?;
        }
        self.note_manifests(state).await?;
        self.note_data_files(state, None);
        Ok(())
    }

    async fn note_commit(&mut self, commit: Commit) -> Result<()> {
        self.reading = commit.version;
        let metadata = commit.actions.iter().find_map(|action| action.meta_data.as_deref());
        let is_root = self.root.as_ref().is_some_and(|(root, _)| *root == commit.version);
        if let Some(metadata) = metadata.filter(|_| !is_root) {
            self.note_metadata(metadata, Some(&commit))?;
        }
        self.note_manifests(&commit.actions).await?;
        let era = self.eras.len().checked_sub(1);
        // What the root's own commit removes has the columns of the version before, which it may have changed.
        self.note_data_files(&commit.actions, era.filter(|_| !is_root || metadata.is_none()));
        for add in commit.feed_files() {
            self.note_file(Add { modification_time: commit.timestamp.millis(), ..add }, era, true);
        }
        self.commits.push(commit);
        Ok(())
    }

    fn note_metadata(&mut self, metadata: &Metadata, by: Option<&Commit>) -> Result<()> {
        let definition = Arc::new(self.latest.definition.as_of(metadata)?);
        let is_same = |era: &Era| {
            era.definition.fields == definition.fields && era.definition.layout == definition.layout
        };
        if !self.eras.last().is_some_and(is_same) {
            let operation = by.and_then(Commit::operation).unwrap_or_default().to_owned();
            let restored = by.filter(|_| operation == "RESTORE").and_then(restored_version);
            self.eras.push(Era { since: self.reading, definition, operation, restored });
        }
        Ok(())
    }

    async fn note_manifests(&mut self, actions: &[Action]) -> Result<()> {
        let latest = self.latest.clone();
        for path in Pointer::in_actions(actions).paths() {
            if !self.manifests.contains_key(&path)
                && let Some(manifest) = Manifest::read(&latest.table, &path, &latest.definition).await?
            {
                self.note_unused(&manifest);
                self.manifests.insert(path, manifest);
            }
        }
        Ok(())
    }

    fn note_unused(&mut self, manifest: &Manifest) {
        for unused in &manifest.unused {
            self.note_file(unused.segment.add.clone(), self.eras.len().checked_sub(1), false);
        }
    }

    /// `removed_in` is the era of a file that only a tombstone has named so far.
    fn note_data_files(&mut self, actions: &[Action], removed_in: Option<usize>) {
        for add in actions.iter().filter_map(|action| action.add.as_deref()) {
            self.note_file(add.clone(), self.eras.len().checked_sub(1), false);
        }
        for remove in actions.iter().filter_map(|action| action.remove.as_deref()) {
            let known = self.position_of(remove.path.decoded());
            self.note_file(remove.as_add(), known.map_or(removed_in, |file| self.files[file].era), false);
        }
    }

    fn note_file(&mut self, mut add: Add, era: Option<usize>, is_feed: bool) {
        let key = file_key(&add.path, &add.deletion_vector);
        let vector = add.deletion_vector.take();
        let path = self.latest.table.folder.relative(add.path.decoded()).to_owned();
        let position = *self.positions.entry(path).or_insert(self.files.len());
        self.references.entry(key).or_insert(Reference { file: position, vector });

        let Some(known) = self.files.get(position) else {
            let segment = self.segment_of(add, era);
            return self.files.push(LoggedFile { segment, era, is_feed, since: self.reading, exists: false });
        };
        // A tombstone has no time of writing, and tells less than an add. So a later add takes its place,
        // as does one that gives its rows ids.
        let is_tombstone = |add: &Add| add.modification_time == 0;
        let gives_ids = known.segment.add.base_row_id.is_none() && add.base_row_id.is_some();
        if known.era.is_none() || ((is_tombstone(&known.segment.add) || gives_ids) && !is_tombstone(&add)) {
            let era = known.era.or(era);
            self.files[position] = LoggedFile { segment: self.segment_of(add, era), era, ..*known };
        }
    }

    fn segment_of(&self, add: Add, era: Option<usize>) -> Arc<Segment> {
        Arc::new(match era {
            Some(era) => Segment::new(add, &self.eras[era].definition),
            None => Segment::of_file(add),
        })
    }

    /// Finds out which of the files from position `from` on exist. Those in `listed`, by their sizes, need no request.
    async fn find_existing(&mut self, from: usize, listed: HashMap<String, u64>) -> Result<()> {
        let latest = self.latest.clone();
        let folder = &latest.table.folder;
        let doomed: HashSet<&str> =
            latest.manifest().await?.doomed.iter().map(|file| file.path.as_str()).collect();
        // One that the latest version has lost must fail the search, and not be written off.
        let needed: HashSet<&str> = latest.used_and_unused().await?.map(|segment| segment.path()).collect();
        let mut unsure = Vec::new();
        for (position, file) in self.files.iter_mut().enumerate().skip(from) {
            let path = &folder.relative(file.segment.path()).to_owned();
            file.exists = needed.contains(file.segment.path());
            if let Some(size) = listed.get(path).filter(|_| !doomed.contains(path.as_str())) {
                file.found(*size);
            }
            if !file.exists && !doomed.contains(path.as_str()) && !path.starts_with(GONE) {
                unsure.push((position, path.to_owned()));
            }
        }
        let looks = futures::stream::iter(unsure)
            .map(|(position, path)| async move { Ok::<_, Error>((position, folder.head(&path).await?)) });
        for (position, info) in looks.buffered(32).try_collect::<Vec<_>>().await? {
            info.into_iter().for_each(|info| self.files[position].found(info.size));
        }
        Ok(())
    }
}

/// A cleaned log names each file that is gone by a path under this, where there is nothing.
pub(super) const GONE: &str = "_lakesh/gone/";

/// lakesh records it as text, and other tools as a number.
fn restored_version(commit: &Commit) -> Option<Version> {
    let version = &commit.info("operationParameters")?["version"];
    version.as_u64().or_else(|| version.as_str()?.parse().ok()).map(Version)
}

/// Versions before a gap in the log may be readable, and would be lost with the log's stale front.
fn check_no_gap(history: &History, latest: &Snapshot, log_listing: &[FileInfo]) -> Result<()> {
    let commits: HashSet<Version> = log::commits_in(log_listing).collect();
    let files = log_listing.iter().filter_map(|file| Version::of_log_file(&file.path));
    let starts =
        files.filter(|(version, rest)| *version == Version::FIRST || rest.starts_with(".checkpoint"));
    let mut cut_off = starts.map(|(version, _)| version).filter(|version| *version < history.earliest());
    match cut_off.find(|version| commits.contains(version)) {
        Some(version) => Err(damaged!(
            "the log of {} has a gap between versions {version} and {}. CHECK TABLE {} says how to mend it",
            latest.table,
            history.earliest(),
            latest.table.quoted
        )),
        None => Ok(()),
    }
}
