//! The local file system, with writes that survive a power cut.
//!
//! `object_store` never syncs a local file, and one torn commit makes a table unreadable. Here a
//! file is written under a temporary name, synced, linked into place, and its folder synced. So it
//! is either absent or whole, and durable once the call returns. Small reads and those of a scan are done on the calling thread.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path as FsPath, PathBuf};
use std::sync::Arc;
use std::{fmt, mem};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use tempfile::NamedTempFile;

/// Is told of each file and folder that has just been synced.
pub type SyncObserver = dyn Fn(&FsPath) + Send + Sync;

/// The changes to the file system. Each is durable once it returns.
#[derive(Clone)]
pub struct Disk(Option<Arc<SyncObserver>>);

impl Disk {
    pub(super) fn observed_by(observer: Option<Arc<SyncObserver>>) -> Self {
        Self(observer)
    }

    /// Fills a temporary file with `write`, then gives it the name `path`.
    pub fn persist<T, E: From<io::Error>>(
        &self,
        path: &FsPath,
        overwrite: bool,
        write: impl FnOnce(&mut File) -> Result<T, E>,
    ) -> Result<T, E> {
        let folder = path.parent().unwrap_or(path);
        let mut file = self.temporary_file(folder)?;
        let value = write(file.as_file_mut())?;
        self.sync(file.as_file(), file.path())?;
        let linked = if overwrite { file.persist(path) } else { file.persist_noclobber(path) };
        linked.map_err(|failure| failure.error)?;
        self.sync_folder(folder)?;
        Ok(value)
    }

    /// After `file` is deleted, removes the folders that are left empty, up to `top`. An erased file
    /// must not come back after a power cut.
    pub(super) fn settle_deletion(&self, file: &FsPath, top: &FsPath) -> io::Result<()> {
        for folder in file.ancestors().skip(1) {
            if folder.starts_with(top) && fs::remove_dir(folder).is_ok() {
                continue;
            }
            match self.sync_folder(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                synced => return synced,
            }
        }
        Ok(())
    }

    pub(super) fn rename(&self, from: &FsPath, to: &FsPath) -> io::Result<()> {
        self.create_folder(to.parent().unwrap_or(to))?;
        fs::rename(from, to)?;
        self.sync_folder(from.parent().unwrap_or(from))
    }

    /// As [`Self::rename`], for a folder that must also be found at its new place after a power cut.
    pub(super) fn move_folder(&self, from: &FsPath, to: &FsPath) -> io::Result<()> {
        fs::rename(from, to)?;
        self.sync_folder(to.parent().unwrap_or(to))?;
        self.sync_folder(from.parent().unwrap_or(from))
    }

    /// Moves the file `from` over `to`, and gives it the modification time that `to` had.
    pub(super) fn replace(&self, from: &FsPath, to: &FsPath) -> io::Result<()> {
        match fs::metadata(to) {
            Ok(replaced) => File::options().write(true).open(from)?.set_modified(replaced.modified()?)?,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        fs::rename(from, to)?;
        self.sync_folder(to.parent().unwrap_or(to))?;
        self.sync_folder(from.parent().unwrap_or(from))
    }

    /// Removes the folders named `key=value` under `folder` that hold no file.
    pub(super) fn remove_empty_partitions(&self, folder: &FsPath) -> io::Result<()> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => entries?,
        };
        for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            self.remove_empty_partitions(&entry.path())?;
            if entry.file_name().to_string_lossy().contains('=') && fs::remove_dir(entry.path()).is_ok() {
                self.settle_deletion(&entry.path(), &entry.path())?;
            }
        }
        Ok(())
    }

    /// Deletes every folder inside `folder`.
    pub(super) fn empty(&self, folder: &FsPath) -> io::Result<()> {
        for entry in fs::read_dir(folder)? {
            match fs::remove_dir_all(entry?.path()) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.sync_folder(folder)
    }

    fn temporary_file(&self, folder: &FsPath) -> io::Result<NamedTempFile> {
        let create = |path: &FsPath| File::options().write(true).create_new(true).open(path);
        // Another process may remove the folder for being empty, between the two steps.
        let mut tries = 0;
        loop {
            match tempfile::Builder::new().prefix(".").suffix(".tmp").rand_bytes(12).make_in(folder, create) {
                Err(error) if error.kind() == ErrorKind::NotFound && tries < 8 => {
                    match self.create_folder(folder) {
                        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                        _ => tries += 1,
                    }
                }
                result => return result,
            }
        }
    }

    fn create_folder(&self, folder: &FsPath) -> io::Result<()> {
        let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
        self.create_folder(parent)?;
        match fs::create_dir(folder) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => self.sync_folder(parent),
        }
    }

    fn sync_folder(&self, folder: &FsPath) -> io::Result<()> {
        // Only Unix lets a folder be opened, and only there does it need to be.
        if cfg!(unix) { self.sync(&File::open(folder)?, folder) } else { Ok(()) }
    }

    fn sync(&self, file: &File, path: &FsPath) -> io::Result<()> {
        file.sync_all().map(|()| self.0.iter().for_each(|observer| observer(path)))
    }
}

impl fmt::Debug for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Disk")
    }
}

#[derive(Debug)]
pub struct DurableStore(LocalFileSystem, Disk);

impl DurableStore {
    pub fn on(disk: Disk) -> Self {
        Self(LocalFileSystem::new(), disk)
    }
}

fn read_ranges(path: &FsPath, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let read = |range: &Range<u64>| {
        let length = range
            .end
            .checked_sub(range.start)
            .filter(|_| range.end <= size)
            .ok_or(ErrorKind::UnexpectedEof)?;
        let mut bytes = Vec::with_capacity(length as usize);
        file.seek(SeekFrom::Start(range.start))?;
        (&mut file).take(length).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    };
    ranges.iter().map(read).collect()
}

async fn put(disk: Disk, path: PathBuf, parts: Vec<PutPayload>, overwrite: bool) -> Result<PutResult> {
    let name = path.display().to_string();
    let write = move |file: &mut File| parts.iter().flatten().try_for_each(|bytes| file.write_all(bytes));
    match tokio::task::spawn_blocking(move || disk.persist(&path, overwrite, write)).await? {
        Ok(()) => Ok(PutResult { e_tag: None, version: None }),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Err(Error::AlreadyExists { path: name, source: error.into() })
        }
        Err(error) => Err(Error::Generic { store: "local", source: error.into() }),
    }
}

/// Holds the parts until the upload completes. Only checkpoints are written this way.
#[derive(Debug)]
struct Upload {
    disk: Disk,
    path: PathBuf,
    parts: Vec<PutPayload>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.push(data);
        Box::pin(std::future::ready(Ok(())))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        put(self.disk.clone(), self.path.clone(), mem::take(&mut self.parts), true).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.parts.clear();
        Ok(())
    }
}

#[async_trait]
impl ObjectStore for DurableStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let overwrite = options.mode == PutMode::Overwrite;
        put(self.1.clone(), self.0.path_to_filesystem(path)?, vec![payload], overwrite).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Upload {
            disk: self.1.clone(),
            path: self.0.path_to_filesystem(path)?,
            parts: Vec::new(),
        }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        // Each statement asks for a commit that is not there yet. To hand that question to another
        // thread, as `LocalFileSystem` does, takes far longer than to answer it.
        if let Err(cause) = fs::metadata(self.0.path_to_filesystem(path)?)
            && cause.kind() == ErrorKind::NotFound
        {
            let path = self.0.path_to_filesystem(path)?.display().to_string();
            return Err(Error::NotFound { path, source: cause.into() });
        }
        self.0.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        // A scan keeps every thread busy, so one that reads for it would have to wait for its turn.
        match read_ranges(&self.0.path_to_filesystem(path)?, ranges) {
            Ok(parts) => Ok(parts),
            // This words the error, and gives what there is of a range that goes past the end.
            Err(_) => self.0.get_ranges(path, ranges).await,
        }
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}

impl fmt::Display for DurableStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the local file system")
    }
}
