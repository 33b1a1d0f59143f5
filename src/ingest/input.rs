//! A file to read, and how it is opened as a stream of UTF-8.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::UNIX_EPOCH;

use encoding_rs_io::DecodeReaderBytesBuilder;
use futures::{StreamExt, TryStreamExt};

use super::copy::TemporaryCopy;
use super::pattern::{self, Matches};
use super::upload::{Arrival, Upload};
use super::{Codec, Format, ReadOptions, ipc};
use crate::error::{Context, Result, bail, invalid};
use crate::job::{Job, Metered, Progress};
use crate::storage::{FileInfo, Folder, Location, Stores};
use crate::table::Table;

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

impl Input {
    /// The file at `pattern` or, if there is none, those that it matches as a glob, in order.
    pub async fn expand(pattern: &str, stores: &Arc<Stores>, job: &Job) -> Result<Vec<Self>> {
        match Matches::of(pattern, stores, job).await? {
            Matches::Disk(paths) => Self::files(pattern, &paths, stores),
            Matches::Bucket(_, files) if files.is_empty() => bail!("no file matches '{pattern}'"),
            Matches::Bucket(folder, files) => {
                Self::objects(files.into_iter().map(|file| (Folder::clone(&folder), file)).collect()).await
            }
        }
    }

    /// Files in buckets, each with the folder that its path starts at.
    pub async fn objects(files: Vec<(Folder, FileInfo)>) -> Result<Vec<Self>> {
        let inputs = futures::stream::iter(files).map(|(folder, file)| Self::object(folder, file));
        inputs.buffered(8).try_collect().await
    }

    /// Parquet is read where it is, in ranges. Text is read more than once, so it is fetched.
    pub(super) async fn object(folder: Folder, file: FileInfo) -> Result<Self> {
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
        Self::files(pattern, &pattern::on_disk(pattern, stores, None)?, stores)
    }

    /// The `paths` that `pattern` has matched.
    fn files(pattern: &str, paths: &[PathBuf], stores: &Stores) -> Result<Vec<Self>> {
        if paths.is_empty() {
            bail!("no file matches '{pattern}'; a relative path starts at the current folder");
        }
        paths.iter().map(|path| Self::file(path, stores)).collect()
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

    /// Reads all its bytes, and makes nothing of them. `host` lends its stores.
    pub async fn check_readable(&self, host: &Table) -> Result<()> {
        match &self.location {
            Location::Disk(_) => _ = io::copy(&mut self.open_file()?, &mut io::sink())?,
            object => _ = host.folder.copy_to(&object.to_string(), &mut io::sink()).await?,
        }
        Ok(())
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
