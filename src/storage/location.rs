//! Where a file or folder is: on this machine, or under a key in a bucket.

use std::fmt;
use std::path::{Component, Path as FsPath, PathBuf};

use object_store::path::Path;
use url::Url;

use super::cloud::BucketName;
use crate::error::{Context, Result, bail, invalid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// An absolute path.
    Disk(PathBuf),
    Object {
        bucket: BucketName,
        key: Path,
    },
}

impl Location {
    /// Reads a path, a `file://` URL, or a bucket's URL, whose key is taken as it is written. Links are
    /// followed. `default_account` serves an Azure URL that names no account.
    pub(super) fn parse(text: &str, default_account: impl FnOnce() -> Result<String>) -> Result<Self> {
        let path = match text.split_once("://") {
            None => PathBuf::from(text),
            Some(("file", _)) => (Url::parse(text).ok())
                .and_then(|url| url.to_file_path().ok())
                .ok_or_else(|| invalid!("'{text}' is not a file URL"))?,
            Some((_, rest)) if is_signed(rest) => bail!(
                "a URL cannot hold a signature; leave out the part from the ?, and put that in AZURE_STORAGE_SAS_TOKEN if it is Azure's"
            ),
            Some((scheme, rest)) => {
                let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
                let bucket = BucketName::parse(scheme, authority, default_account);
                let object = bucket.and_then(|bucket| Self::in_bucket(bucket, key));
                return object.context(|| format!("cannot use '{text}'"));
            }
        };
        Self::of_path(&path)
    }

    pub fn of_path(path: &FsPath) -> Result<Self> {
        let absolute = std::path::absolute(path).context(|| format!("cannot use '{}'", path.display()))?;
        Ok(Self::Disk(resolve(&absolute)))
    }

    fn in_bucket(bucket: BucketName, key: &str) -> Result<Self> {
        if matches!(bucket, BucketName::Azure { .. }) && key.contains('\\') {
            bail!("a key in Azure cannot have a backslash, which Azure takes for a slash");
        }
        let key = Path::parse(key)
            .map_err(|_| invalid!("a key cannot have an empty part, '.', '..' or a control character"))?;
        Ok(Self::Object { bucket, key })
    }

    /// What is at the relative `path` in this folder.
    pub fn join(&self, path: &str) -> Result<Self> {
        match self {
            Self::Disk(folder) => Self::of_path(&folder.join(path)),
            Self::Object { bucket, key } => Self::in_bucket(bucket.clone(), &format!("{key}/{path}"))
                .context(|| format!("cannot use '{self}/{path}'")),
        }
    }

    pub fn on_disk(&self) -> Option<&FsPath> {
        if let Self::Disk(path) = self { Some(path) } else { None }
    }

    /// What its store calls it.
    pub(super) fn key(&self) -> Option<Path> {
        match self {
            Self::Disk(path) => Path::from_absolute_path(path).ok(),
            Self::Object { key, .. } => Some(key.clone()),
        }
    }

    /// Ends with a slash.
    pub(super) fn folder_url(&self) -> Option<Url> {
        let Self::Object { bucket, key } = self else {
            return Url::from_directory_path(self.on_disk()?).ok();
        };
        let mut url = Url::parse(&format!("{bucket}/")).ok()?;
        url.path_segments_mut().ok()?.pop_if_empty().extend(key.parts()).push("");
        Some(url)
    }

    /// The same store, at the path `key`.
    pub(super) fn with_key(&self, key: Path) -> Self {
        match self {
            Self::Disk(_) => Self::Disk(FsPath::new("/").join(key.as_ref())),
            Self::Object { bucket, .. } => Self::Object { bucket: bucket.clone(), key },
        }
    }

    pub(super) fn is_under(&self, root: &Self) -> bool {
        match (self, root) {
            (Self::Disk(path), Self::Disk(root)) => path.starts_with(root),
            (Self::Object { bucket, key }, Self::Object { bucket: own, key: root }) => {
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
            Self::Object { bucket, key } if key.as_ref().is_empty() => write!(f, "{bucket}"),
            Self::Object { bucket, key } => write!(f, "{bucket}/{key}"),
        }
    }
}

/// Whether a URL ends with a secret, as one that a cloud's console gives out does.
fn is_signed(url: &str) -> bool {
    let query = url.split_once('?').map_or("", |(_, query)| query).to_lowercase();
    query.split('&').any(|pair| pair.starts_with("sig=") || pair.contains("signature="))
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
