//! The files of a glob as a listing shows them, for a load that opens only those which are new.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use futures::{StreamExt, TryStreamExt};

use super::Input;
use super::pattern::Matches;
use crate::error::{Result, bail, invalid};
use crate::job::Job;
use crate::storage::{FileInfo, Folder, Stores};
use crate::table::Version;
use crate::table::loaded_files::FileEntry;
use crate::time::Instant;

#[derive(Clone, Debug)]
pub struct ListedFile {
    /// Its absolute path with all links followed, or its URL.
    pub address: String,
    pub size: u64,
    pub modified: Instant,
    origin: Origin,
}

#[derive(Clone, Debug)]
enum Origin {
    /// The path as the glob gave it.
    Disk(PathBuf),
    Bucket(Arc<Folder>, FileInfo),
}

impl ListedFile {
    /// The files that `pattern` names, in order. One that links give several paths comes once.
    pub async fn all(pattern: &str, stores: &Arc<Stores>, job: &Job) -> Result<Vec<Self>> {
        match Matches::of(pattern, stores, job).await? {
            Matches::Disk(paths) => Self::on_disk(paths),
            Matches::Bucket(folder, files) => {
                let prefix = folder.to_string();
                let listed = |file: FileInfo| Self {
                    address: format!("{prefix}/{}", file.path),
                    size: file.size,
                    modified: file.modified,
                    origin: Origin::Bucket(folder.clone(), file),
                };
                Ok(files.into_iter().map(listed).collect())
            }
        }
    }

    fn on_disk(paths: Vec<PathBuf>) -> Result<Vec<Self>> {
        let mut real_folders = HashMap::new();
        let mut seen = HashSet::with_capacity(paths.len());
        let mut files = Vec::with_capacity(paths.len());
        for path in paths {
            let (real, metadata) = match follow(&path, &mut real_folders) {
                // Whatever wrote it has renamed it since the search.
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                found => found.map_err(|cause| invalid!("cannot read '{}': {cause}", path.display()))?,
            };
            if !metadata.is_file() {
                bail!(
                    "'{}' is a folder or a stream; name files, with a glob such as 'in/*.csv'",
                    path.display()
                );
            }
            let address = real.to_string_lossy().into_owned();
            if seen.insert(real.into_os_string()) {
                let modified = modified(&metadata)?;
                files.push(Self { address, size: metadata.len(), modified, origin: Origin::Disk(path) });
            }
        }
        Ok(files)
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        match &self.origin {
            Origin::Disk(path) => path.display().to_string(),
            Origin::Bucket(..) => self.address.clone(),
        }
    }

    /// Only such a file can be seen half written. An object appears whole.
    pub fn is_local(&self) -> bool {
        matches!(self.origin, Origin::Disk(_))
    }

    fn e_tag(&self) -> Option<&str> {
        match &self.origin {
            Origin::Disk(_) => None,
            Origin::Bucket(_, file) => file.e_tag(),
        }
    }

    /// Whether a local file has been written to, or has gone, since it was listed.
    pub fn has_changed(&self) -> bool {
        let Origin::Disk(path) = &self.origin else { return false };
        let is_same =
            |now: Metadata| now.len() == self.size && modified(&now).is_ok_and(|at| at == self.modified);
        !path.metadata().is_ok_and(is_same)
    }

    /// Whether it is as it was when `entry` was recorded.
    pub fn is_as_in(&self, entry: &FileEntry) -> bool {
        let is_same = match self.e_tag().zip(entry.e_tag.as_deref()) {
            Some((now, then)) => now == then,
            None => self.modified == entry.modified,
        };
        is_same && self.size == entry.size
    }

    pub fn entry(&self, skipped_under: Option<u32>) -> FileEntry {
        FileEntry {
            address: self.address.clone(),
            size: self.size,
            modified: self.modified,
            e_tag: self.e_tag().map(str::to_owned),
            skipped_under,
            version: Version::FIRST,
            time: Instant::MIN,
        }
    }

    /// Readies `files` for reading. Text in a bucket is fetched.
    pub async fn open_all(files: &[Self], stores: &Stores) -> Result<Vec<Input>> {
        let open = |at: usize| async move {
            match &files[at].origin {
                Origin::Disk(path) => Input::file(path, stores),
                Origin::Bucket(folder, file) => Input::object(Folder::clone(folder), file.clone()).await,
            }
        };
        futures::stream::iter(0..files.len()).map(open).buffered(8).try_collect().await
    }
}

/// The file that a path leads to. To follow each path from the root would take longer than the listing,
/// so that is done once for a folder.
fn follow(path: &Path, real_folders: &mut HashMap<PathBuf, PathBuf>) -> std::io::Result<(PathBuf, Metadata)> {
    let metadata = path.symlink_metadata()?;
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| !metadata.is_symlink()) else {
        return Ok((path.canonicalize()?, path.metadata()?));
    };
    if !real_folders.contains_key(folder) {
        real_folders.insert(folder.to_owned(), Path::new(".").join(folder).canonicalize()?);
    }
    Ok((real_folders[folder].join(name), metadata))
}

fn modified(metadata: &Metadata) -> Result<Instant> {
    let since_1970 = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    Ok(Instant::from_micros(since_1970.as_micros() as i64))
}
