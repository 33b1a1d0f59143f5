//! Finds the files that a path or glob names, and opens them as streams of UTF-8.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::UNIX_EPOCH;

use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{StreamExt, TryStreamExt};

use super::copy::TemporaryCopy;
use super::upload::{Arrival, Upload};
use super::{Codec, Format, ReadOptions, ipc};
use crate::error::{Context, Result, bail, invalid, some_of};
use crate::job::{Job, Metered, Progress};
use crate::storage::{FileInfo, Folder, Location, Stores};

/// One file to read. It can be read more than once.
#[derive(Clone, Debug)]
pub struct Input {
    /// What messages call it.
    pub name: Arc<str>,
    pub location: Location,
    pub size: u64,
    /// Changes whenever the file does, for the cache's sake.
    pub stamp: i64,
    /// Keeps alive the copy of a stream.
    _spooled: Option<Arc<TemporaryCopy>>,
    /// Set while the file may still grow.
    arrival: Option<Arrival>,
}

const WILDCARDS: [char; 3] = ['*', '?', '['];

impl Input {
    /// The file at `pattern` or, if there is none, those that it matches as a glob, in order.
    pub async fn expand(pattern: &str, stores: &Arc<Stores>, job: &Job) -> Result<Vec<Self>> {
        if !pattern.contains("://") {
            return Self::search_disk(pattern, stores, Some(job));
        }
        match stores.locate(pattern)? {
            Location::Disk(path) => Self::search_disk(&path.to_string_lossy(), stores, Some(job)),
            location => Self::in_bucket(&location.to_string(), stores, job).await,
        }
    }

    async fn in_bucket(pattern: &str, stores: &Arc<Stores>, job: &Job) -> Result<Vec<Self>> {
        let fixed = &pattern[..pattern.find(WILDCARDS).unwrap_or(pattern.len())];
        let Some((address, _)) = fixed.rsplit_once('/').filter(|(address, _)| address.contains("://")) else {
            bail!("'{pattern}' is a bucket; name its files with a glob, such as '{pattern}/*.csv'");
        };
        let (folder, name) = (stores.folder(address)?, &pattern[address.len() + 1..]);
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
            let glob = glob::Pattern::new(name)
                .map_err(|cause| invalid!("'{pattern}' is not a glob: {}", cause.msg))?;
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
        if files.is_empty() {
            bail!("no file matches '{pattern}'");
        }
        Self::objects(files.into_iter().map(|file| (folder.clone(), file)).collect()).await
    }

    /// Files in buckets, each with the folder that its path starts at.
    pub async fn objects(files: Vec<(Folder, FileInfo)>) -> Result<Vec<Self>> {
        let inputs = futures::stream::iter(files).map(|(folder, file)| Self::object(folder, file));
        inputs.buffered(8).try_collect().await
    }

    /// Parquet is read where it is, in ranges. Text is read more than once, so it is fetched.
    async fn object(folder: Folder, file: FileInfo) -> Result<Self> {
        let name = format!("{folder}/{}", file.path);
        if matches!(Codec::of_file(&name), Ok((Codec::Plain, suffix)) if matches!(Format::named(suffix), Ok(Some(Format::Parquet))))
        {
            let location = folder.stores().locate(&name)?;
            return Ok(Self {
                name: name.into(),
                location,
                size: file.size,
                stamp: file.stamp(),
                _spooled: None,
                arrival: None,
            });
        }
        let mut copy = TemporaryCopy::new()?;
        folder.copy_to(&file.path, &mut copy.file).await?;
        Self::of_copy(&name, copy)
    }

    /// As [`Self::expand`], for a local path.
    pub fn on_disk(pattern: &str, stores: &Stores) -> Result<Vec<Self>> {
        Self::search_disk(pattern, stores, None)
    }

    /// `job` is warned of folders that match.
    fn search_disk(pattern: &str, stores: &Stores, job: Option<&Job>) -> Result<Vec<Self>> {
        // The search itself must stay within the fence, or its errors would tell what is outside.
        let (fixed, wild) = pattern.split_at(pattern.find(WILDCARDS).unwrap_or(pattern.len()));
        if stores.fence().is_some() && !wild.is_empty() {
            stores.admit(&Location::of_path(Path::new(&format!("{fixed}*")))?)?;
            if wild.split('/').any(|part| part == "..") {
                bail!("'{pattern}' has .. after a wildcard, which a server does not follow");
            }
        }
        if Path::new(pattern).exists() || !pattern.contains(WILDCARDS) {
            return Ok(vec![Self::file(Path::new(pattern), stores)?]);
        }
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let mut inputs = Vec::new();
        let mut folders = Vec::new();
        for path in glob::glob_with(pattern, options)
            .map_err(|cause| invalid!("'{pattern}' is not a glob: {}", cause.msg))?
        {
            let path = path.map_err(|cause| invalid!("cannot search for '{pattern}': {cause}"))?;
            if !path.is_dir() {
                stores.admit(&Location::of_path(&path)?).map_err(|_| {
                    invalid!("'{pattern}' matches a link that leads outside what the server allows")
                })?;
                inputs.push(Self::file(&path, stores)?);
            } else if Location::of_path(&path).is_ok_and(|folder| stores.admit(&folder).is_ok()) {
                folders.push(path);
            }
        }
        if inputs.is_empty() {
            bail!("no file matches '{pattern}'; a relative path starts at the current folder");
        }
        if let Some(job) = job {
            let files = inputs.iter().map(|input| Path::new(&*input.name));
            warn_of_unread_folders(pattern, folders.iter().map(AsRef::as_ref), files, job);
        }
        Ok(inputs)
    }

    pub fn file(path: &Path, stores: &Stores) -> Result<Self> {
        let (name, location) = (path.display().to_string(), Location::of_path(path)?);
        stores.admit(&location)?;
        let metadata = path.metadata().map_err(|cause| invalid!("cannot read '{name}': {cause}"))?;
        if metadata.is_dir() {
            bail!("'{name}' is a folder; name its files with a glob, or a Delta table as delta.`{name}`");
        }
        if !metadata.is_file() {
            return Self::spool(&name, File::open(path).context(|| format!("cannot read '{name}'"))?);
        }
        let stamp = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
        Ok(Self { name: name.into(), location, size: metadata.len(), stamp, _spooled: None, arrival: None })
    }

    /// Copies a stream to a temporary file.
    pub fn spool(name: &str, mut stream: impl Read) -> Result<Self> {
        let copy =
            TemporaryCopy::new().and_then(|mut copy| io::copy(&mut stream, &mut copy.file).map(|_| copy));
        Self::of_copy(name, copy.context(|| format!("cannot copy {name} to a temporary file"))?)
    }

    /// A temporary file, which lasts as long as the input does.
    fn of_copy(name: &str, copy: TemporaryCopy) -> Result<Self> {
        // A later copy may get the same path.
        static COPIES: AtomicI64 = AtomicI64::new(1);
        Ok(Self {
            name: name.into(),
            location: Location::Disk(copy.path.clone()),
            size: copy.file.metadata()?.len(),
            stamp: COPIES.fetch_add(1, Ordering::Relaxed),
            _spooled: Some(Arc::new(copy)),
            arrival: None,
        })
    }

    /// A file that can be read while the returned [`Upload`] is still filling it.
    pub fn arriving(name: &str) -> Result<(Self, Upload)> {
        let copy = TemporaryCopy::new()?;
        let (upload, arrival) = Upload::to(copy.file.try_clone()?);
        Ok((Self { arrival: Some(arrival), ..Self::of_copy(name, copy)? }, upload))
    }

    /// Waits until all of it is there.
    pub async fn whole(self) -> Result<Self> {
        let Some(mut arrival) = self.arrival.clone() else { return Ok(self) };
        Ok(Self { size: arrival.end().await?, arrival: None, ..self })
    }

    /// The format that the options give, or else the file's name.
    pub fn format(&self, options: &ReadOptions) -> Result<Format> {
        let format = options.format.map_or_else(|| self.format_by_name(), Ok)?;
        options.check_for(format).context(|| format!("cannot read {}", self.name))?;
        Ok(format)
    }

    fn format_by_name(&self) -> Result<Format> {
        let (_, suffix) = Codec::of_file(&self.name).context(|| format!("cannot read {}", self.name))?;
        Format::named(suffix).context(|| format!("cannot read {}", self.name))?.ok_or_else(|| {
            invalid!("the name of {} does not tell its format; give the option format = 'csv', 'tsv', 'json', 'parquet', 'arrow' or 'xlsx'", self.name)
        })
    }

    /// Whether its first bytes are those of Arrow IPC. Input that is still arriving is not waited for.
    pub fn starts_as_arrow(&self) -> bool {
        let mut start = [0; 8];
        let is_read = self.open_file().is_ok_and(|mut file| file.read_exact(&mut start).is_ok());
        self.arrival.is_none() && is_read && ipc::has_signature(&start)
    }

    pub fn codec(&self, options: &ReadOptions) -> Result<Codec> {
        options.codec.map_or_else(|| Codec::of_file(&self.name).map(|(codec, _)| codec), Ok)
    }

    /// The file as it is stored.
    pub fn open_file(&self) -> Result<File> {
        let Some(path) = self.location.on_disk() else {
            bail!("{} is named as Parquet, and can only be read as that", self.name)
        };
        File::open(path).context(|| format!("cannot read {}", self.name))
    }

    /// The file's bytes, decompressed.
    pub fn open(&self, options: &ReadOptions, progress: &Arc<Progress>) -> Result<Box<dyn Read + Send>> {
        let codec = self.codec(options)?;
        let file = self.open_file()?;
        let decoder = match self.arrival.clone() {
            Some(arrival) => codec.decoder(Metered(arrival.follow(file), progress.clone())),
            None => codec.decoder(Metered(file, progress.clone())),
        };
        decoder.context(|| format!("cannot read {}", self.name))
    }

    /// The file's text. Bytes that are not valid UTF-8 pass through, to be rejected by row.
    pub fn open_text(&self, options: &ReadOptions, progress: &Arc<Progress>) -> Result<Box<dyn Read + Send>> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(options.encoding).utf8_passthru(true).strip_bom(true).bom_override(true);
        Ok(Box::new(decoder.build(self.open(options, progress)?)))
    }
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
