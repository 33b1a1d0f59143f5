//! Where a file or folder is: on this machine, or under a key in a bucket.

use std::fmt;
use std::path::{Component, Path as FsPath, PathBuf};

use object_store::path::Path;
use url::Url;

use crate::error::{Context, Result, bail, invalid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// An absolute path.
    Disk(PathBuf),
    S3 {
        bucket: String,
        key: Path,
    },
}

impl Location {
    /// Reads a path, a `file://` URL, or `s3://bucket/key`, whose key is taken as it is written.
    /// Links are followed.
    pub fn parse(text: &str) -> Result<Self> {
        let path = match text.split_once("://") {
            None => PathBuf::from(text),
            Some(("file", _)) => (Url::parse(text).ok())
                .and_then(|url| url.to_file_path().ok())
                .ok_or_else(|| invalid!("'{text}' is not a file URL"))?,
            Some((scheme, rest)) if ["s3", "s3a"].contains(&scheme.to_lowercase().as_str()) => {
                return Self::in_s3(rest).context(|| format!("cannot use '{text}'"));
            }
            Some((scheme, _)) => {
                bail!("cannot use '{text}': {scheme}:// is not supported; use a local path or s3://")
            }
        };
        Self::of_path(&path)
    }

    pub fn of_path(path: &FsPath) -> Result<Self> {
        let absolute = std::path::absolute(path).context(|| format!("cannot use '{}'", path.display()))?;
        Ok(Self::Disk(resolve(&absolute)))
    }

    fn in_s3(text: &str) -> Result<Self> {
        let (bucket, key) = text.split_once('/').unwrap_or((text, ""));
        // The name becomes part of a URL, perhaps of its host.
        if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        {
            bail!("a bucket's name has only letters, digits, dots and hyphens; write s3://BUCKET/KEY");
        }
        let key = Path::parse(key)
            .map_err(|_| invalid!("a key cannot have an empty part, '.', '..' or a control character"))?;
        Ok(Self::S3 { bucket: bucket.to_owned(), key })
    }

    pub fn on_disk(&self) -> Option<&FsPath> {
        if let Self::Disk(path) = self { Some(path) } else { None }
    }

    /// What its store calls it.
    pub(super) fn key(&self) -> Option<Path> {
        match self {
            Self::Disk(path) => Path::from_absolute_path(path).ok(),
            Self::S3 { key, .. } => Some(key.clone()),
        }
    }

    /// Ends with a slash.
    pub(super) fn folder_url(&self) -> Option<Url> {
        let Self::S3 { bucket, key } = self else { return Url::from_directory_path(self.on_disk()?).ok() };
        let mut url = Url::parse(&format!("s3://{bucket}/")).ok()?;
        url.path_segments_mut().ok()?.pop_if_empty().extend(key.parts()).push("");
        Some(url)
    }

    /// The same store, at the path `key`.
    pub(super) fn with_key(&self, key: Path) -> Self {
        match self {
            Self::Disk(_) => Self::Disk(FsPath::new("/").join(key.as_ref())),
            Self::S3 { bucket, .. } => Self::S3 { bucket: bucket.clone(), key },
        }
    }

    pub(super) fn is_under(&self, root: &Self) -> bool {
        match (self, root) {
            (Self::Disk(path), Self::Disk(root)) => path.starts_with(root),
            (Self::S3 { bucket, key }, Self::S3 { bucket: own, key: root }) => {
                bucket == own && key.prefix_matches(root)
            }
            _ => false,
        }
    }

    pub fn parent(&self) -> Option<Self> {
        let key = self.key().filter(|key| !key.as_ref().is_empty())?;
        Some(self.with_key(Path::parse(key.as_ref().rsplit_once('/').map_or("", |(parent, _)| parent)).ok()?))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::S3 { bucket, key } if key.as_ref().is_empty() => write!(f, "s3://{bucket}"),
            Self::S3 { bucket, key } => write!(f, "s3://{bucket}/{key}"),
        }
    }
}

/// An absolute path with its links and `..` followed, as far as it exists.
pub(super) fn resolve(path: &FsPath) -> PathBuf {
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
