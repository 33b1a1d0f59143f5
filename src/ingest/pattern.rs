//! Finds the files that a path or a glob names, on disk or in a bucket.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::walk::{Found, WILDCARDS, walk};
use crate::error::{Result, bail, invalid, some_of};
use crate::job::Job;
use crate::storage::{FileInfo, Folder, Location, Stores};

/// The files of a pattern, in order of their paths.
pub enum Matches {
    /// A path with no wildcard is here even if it names nothing.
    Disk(Vec<PathBuf>),
    /// Their paths start at the folder.
    Bucket(Arc<Folder>, Vec<FileInfo>),
}

impl Matches {
    /// The file at `pattern` or, if there is none, those that it matches as a glob.
    pub async fn of(pattern: &str, stores: &Arc<Stores>, job: &Job) -> Result<Self> {
        if !pattern.contains("://") {
            return on_disk(pattern, stores, Some(job)).map(Self::Disk);
        }
        match stores.locate(pattern)? {
            Location::Disk(path) => on_disk(&path.to_string_lossy(), stores, Some(job)).map(Self::Disk),
            location => in_bucket(&location.to_string(), stores, job).await,
        }
    }
}

async fn in_bucket(pattern: &str, stores: &Arc<Stores>, job: &Job) -> Result<Matches> {
    let fixed = &pattern[..pattern.find(WILDCARDS).unwrap_or(pattern.len())];
    let Some((address, _)) = fixed.rsplit_once('/').filter(|(address, _)| address.contains("://")) else {
        bail!("'{pattern}' is a bucket; name its files with a glob, such as '{pattern}/*.csv'");
    };
    let folder = stores.folder(address)?;
    let name = &pattern[address.len() + 1..];
    let mut files = Vec::from_iter(
        folder.head(name).await.or_else(|cause| if fixed == pattern { Err(cause) } else { Ok(None) })?,
    );
    if files.is_empty() && fixed == pattern {
        // Unlike the request before, this one also tells a missing bucket.
        if folder.child(name)?.children().await? != Default::default() {
            bail!(
                "'{pattern}' is a folder; name its files with a glob, or a Delta table as delta.`{pattern}`"
            );
        }
    } else if files.is_empty() {
        let glob =
            glob::Pattern::new(name).map_err(|cause| invalid!("'{pattern}' is not a glob: {}", cause.msg))?;
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            require_literal_separator: true,
            ..glob::MatchOptions::new()
        };
        let is_match = |path: &str| glob.matches_with(path, options);
        let others: Vec<FileInfo>;
        (files, others) = folder.list("").await?.into_iter().partition(|file| is_match(&file.path));
        let folders =
            others.iter().flat_map(|file| file.path.match_indices('/').map(|(at, _)| &file.path[..at]));
        let folders = folders.filter(|folder| is_match(folder)).map(Path::new);
        warn_of_unread_folders(pattern, folders, files.iter().map(|file| Path::new(&file.path)), job);
    }
    Ok(Matches::Bucket(Arc::new(folder), files))
}

/// `job` is warned of folders that match.
pub fn on_disk(pattern: &str, stores: &Stores, job: Option<&Job>) -> Result<Vec<PathBuf>> {
    // The search itself must stay within the fence, or its errors would tell what is outside.
    let (fixed, wild) = pattern.split_at(pattern.find(WILDCARDS).unwrap_or(pattern.len()));
    if stores.fence().is_some() && !wild.is_empty() {
        stores.admit(&Location::of_path(Path::new(&format!("{fixed}*")))?)?;
        if wild.split('/').any(|part| part == "..") {
            bail!("'{pattern}' has .. after a wildcard, which a server does not follow");
        }
    }
    if Path::new(pattern).exists() || wild.is_empty() {
        stores.admit(&Location::of_path(Path::new(pattern))?)?;
        return Ok(vec![pattern.into()]);
    }
    let is_admitted = |path: &Path| {
        stores.fence().is_none() || Location::of_path(path).is_ok_and(|place| stores.admit(&place).is_ok())
    };
    let mut files = Vec::new();
    let mut folders = Vec::new();
    for Found { path, is_folder } in walk(pattern)? {
        match (is_folder, is_admitted(&path)) {
            (false, true) => files.push(path),
            (false, false) => bail!("'{pattern}' matches a link that leads outside what the server allows"),
            (true, true) => folders.push(path),
            (true, false) => {}
        }
    }
    if let Some(job) = job.filter(|_| !folders.is_empty() && !files.is_empty()) {
        warn_of_unread_folders(
            pattern,
            folders.iter().map(AsRef::as_ref),
            files.iter().map(AsRef::as_ref),
            job,
        );
    }
    Ok(files)
}

/// Warns of the `folders` that a glob matches and that hold none of the `files` that it matches.
/// Spark writes `sales.parquet` as a folder of parts, which `*.parquet` would otherwise pass over.
fn warn_of_unread_folders<'a>(
    pattern: &str,
    folders: impl Iterator<Item = &'a Path>,
    files: impl Iterator<Item = &'a Path>,
    job: &Job,
) {
    let entered: HashSet<&Path> = files.flat_map(Path::ancestors).collect();
    let unread: BTreeSet<&Path> = folders.filter(|folder| !entered.contains(folder)).collect();
    if !unread.is_empty() {
        job.warn(format!(
            "'{pattern}' also matches folders, which are not read: {}; to read the files in them, use a glob with /**/",
            some_of(unread.iter().map(|folder| folder.display()))
        ));
    }
}
