//! A folder in an object store, whose files are named by relative paths.
//!
//! A relative path cannot leave the folder: `..` is refused, and so is deleting through a link.

use std::fmt;
use std::ops::Range;
use std::path::{Component, Path as FsPath, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

use super::durable::sync_folder;
use crate::error::{Context, Result, bail, damaged, invalid};
use crate::time::Instant;

/// A file, as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileInfo {
    pub path: String,
    pub size: u64,
    pub modified: Instant,
    e_tag: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Folder {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    /// Ends with a slash.
    url: Url,
    local: PathBuf,
}

impl Folder {
    /// The folder at a path or `file://` URL, which need not exist yet.
    pub fn open(location: &str, store: Arc<dyn ObjectStore>) -> Result<Self> {
        let path = match location.split_once("://") {
            None => PathBuf::from(location),
            Some(("file", _)) => (Url::parse(location).ok())
                .and_then(|url| url.to_file_path().ok())
                .ok_or_else(|| invalid!("'{location}' is not a file URL"))?,
            Some((scheme, _)) => {
                bail!("cannot open '{location}': {scheme}:// storage is not built yet; use a local folder")
            }
        };
        let absolute = std::path::absolute(&path).context(|| format!("cannot open '{location}'"))?;
        Self::at(resolve(&absolute), store)
    }

    fn at(local: PathBuf, store: Arc<dyn ObjectStore>) -> Result<Self> {
        let unusable = || invalid!("'{}' cannot be used as a folder's path", local.display());
        let url = Url::from_directory_path(&local).map_err(|()| unusable())?;
        let prefix = Path::from_url_path(url.path()).map_err(|_| unusable())?;
        Ok(Self { store, prefix, url, local })
    }

    /// Another folder in the same store.
    pub fn elsewhere(&self, location: &str) -> Result<Self> {
        Self::open(location, self.store.clone())
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        self.inside(name)?;
        Self::at(self.local.join(name), self.store.clone())
    }

    /// The last part of the folder's path.
    pub fn name(&self) -> &str {
        self.prefix.filename().unwrap_or_default()
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The store, whose paths start at its root rather than at this folder.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    /// Whether the folder is known not to exist.
    pub fn is_absent(&self) -> bool {
        matches!(self.local.try_exists(), Ok(false))
    }

    /// Whether `path` names something under the folder. A Delta log may also name files elsewhere.
    pub fn holds(&self, path: &str) -> bool {
        self.inside(path).is_ok()
    }

    /// `path`, made relative if it is the absolute path of something under the folder.
    pub fn relative<'a>(&self, path: &'a str) -> &'a str {
        let absolute = path
            .strip_prefix("file:")
            .unwrap_or(path)
            .strip_prefix('/')
            .map(|rest| rest.trim_start_matches('/'));
        absolute.and_then(|rest| rest.strip_prefix(self.prefix.as_ref())?.strip_prefix('/')).unwrap_or(path)
    }

    /// Whether `path` is under the folder, and not reached through a link that leads out of it.
    pub fn can_delete(&self, path: &str) -> bool {
        let file = self.local.join(path);
        self.holds(path) && resolve(file.parent().unwrap_or(&file)).starts_with(resolve(&self.local))
    }

    fn inside(&self, path: &str) -> Result<Path> {
        let joined = Path::parse(format!("{}/{path}", self.prefix));
        let relative = !path.is_empty() && !path.starts_with('/') && !path.starts_with("file:/");
        joined.ok().filter(|_| relative).ok_or_else(|| damaged!("the path '{path}' leads outside {self}"))
    }

    /// For reading, an absolute path is followed too: a shallow clone names its files that way.
    fn readable(&self, path: &str) -> Result<Path> {
        match path.strip_prefix("file:").unwrap_or(path) {
            absolute if absolute.starts_with('/') => Path::parse(absolute.trim_start_matches('/'))
                .map_err(|_| damaged!("the path '{path}' is malformed")),
            _ => self.inside(path),
        }
    }

    fn info(&self, meta: ObjectMeta) -> FileInfo {
        let whole = meta.location.as_ref();
        let path = whole.strip_prefix(self.prefix.as_ref()).unwrap_or(whole).trim_start_matches('/');
        let modified = Instant::from_micros(meta.last_modified.timestamp_micros());
        FileInfo { path: path.to_owned(), size: meta.size, modified, e_tag: meta.e_tag }
    }

    fn describe(&self, action: &str, path: &str) -> String {
        format!("cannot {action} {}", self.local.join(path).display())
    }

    /// A file's size and time, or `None` if it is missing.
    pub async fn head(&self, path: &str) -> Result<Option<FileInfo>> {
        let meta = found(self.store.head(&self.readable(path)?).await);
        Ok(meta.context(|| self.describe("read", path))?.map(|meta| self.info(meta)))
    }

    /// A whole file, or `None` if it is missing.
    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let location = self.readable(path)?;
        let bytes = async { self.store.get(&location).await?.bytes().await };
        found(bytes.await).context(|| self.describe("read", path))
    }

    /// Parts of a file. A range that runs past the end is an error.
    pub async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = self.store.get_ranges(&self.readable(path)?, ranges).await;
        parts.context(|| self.describe("read", path))
    }

    /// Writes a file whole and durably, over any that is there.
    pub async fn put(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        let written = self.store.put(&self.inside(path)?, bytes.into().into()).await;
        written.map(drop).context(|| self.describe("write", path))
    }

    /// Writes a file unless there is one. Of several racing writers, exactly one gets `true`.
    pub async fn put_new(&self, path: &str, bytes: impl Into<Bytes>) -> Result<bool> {
        match self.store.put_opts(&self.inside(path)?, bytes.into().into(), PutMode::Create.into()).await {
            Err(StoreError::AlreadyExists { .. }) => Ok(false),
            written => written.map(|_| true).context(|| self.describe("write", path)),
        }
    }

    /// Deletes a file, and the folders that this leaves empty. Returns whether it was there.
    pub async fn delete(&self, path: &str) -> Result<bool> {
        let location = self.inside(path)?;
        let file = self.local.join(path);
        if !self.can_delete(path) {
            return Err(damaged!("the path '{path}' leads outside {self} through a link"));
        }
        let deleted = found(self.store.delete(&location).await).context(|| self.describe("delete", path))?;
        for parent in file.ancestors().skip(1).take_while(|parent| parent.starts_with(&self.local)) {
            if std::fs::remove_dir(parent).is_err() {
                break;
            }
        }
        Ok(deleted.is_some())
    }

    /// Every file under `subfolder`, or under the folder itself if that is empty, sorted by path.
    pub async fn list(&self, subfolder: &str) -> Result<Vec<FileInfo>> {
        let prefix = if subfolder.is_empty() { self.prefix.clone() } else { self.inside(subfolder)? };
        let listing = self.store.list(Some(&prefix));
        let present = listing.filter_map(|entry| std::future::ready(found(entry).transpose()));
        let files = present.map_ok(|meta| self.info(meta)).try_collect::<Vec<_>>().await;
        let mut files = files.context(|| self.describe("list", subfolder))?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// The names of the folders and of the files directly inside.
    pub async fn children(&self) -> Result<(Vec<String>, Vec<String>)> {
        let listing = self.store.list_with_delimiter(Some(&self.prefix)).await;
        let listing = listing.context(|| self.describe("list", ""))?;
        let name = |path: &Path| path.filename().map(str::to_owned);
        let folders = listing.common_prefixes.iter().filter_map(name).collect();
        Ok((folders, listing.objects.iter().filter_map(|meta| name(&meta.location)).collect()))
    }

    /// Moves the folder `name`, in one durable step, to a new name inside the folder `into`.
    pub async fn move_child(&self, name: &str, into: &str) -> Result<()> {
        let (parent, child, into) = (self.local.clone(), self.child(name)?.local, self.child(into)?.local);
        let rename = move || {
            std::fs::create_dir_all(&into)?;
            std::fs::rename(&child, into.join(uuid::Uuid::new_v4().to_string()))?;
            sync_folder(&parent)
        };
        tokio::task::spawn_blocking(rename).await?.context(|| self.describe("remove", name))
    }

    /// Deletes every folder inside. A link is removed, not followed.
    pub async fn remove_children(&self) -> Result<()> {
        let folder = self.local.clone();
        let remove = move || {
            std::fs::read_dir(folder)?.try_for_each(|entry| match std::fs::remove_dir_all(entry?.path()) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error),
                _ => Ok(()),
            })
        };
        tokio::task::spawn_blocking(remove).await?.context(|| self.describe("empty", ""))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.local.display().fmt(f)
    }
}

fn found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(StoreError::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// An absolute path with its links and `..` followed, as far as it exists.
fn resolve(path: &FsPath) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let mut parts = path.components();
    match parts.next_back() {
        Some(Component::Normal(name)) => resolve(parts.as_path()).join(name),
        Some(Component::ParentDir) => resolve(parts.as_path()).parent().unwrap_or(path).to_owned(),
        _ => path.to_owned(),
    }
}
