//! The local file system, with writes that survive a power cut.
//!
//! `object_store` never syncs a local file, and one torn commit makes a table unreadable. Here a
//! file is written under a temporary name, synced, linked into place, and its folder synced. So it
//! is either absent or whole, and durable once the call returns. Reads go straight through.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path as FsPath, PathBuf};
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

#[derive(Debug, Default)]
pub struct DurableStore(LocalFileSystem);

/// Fills a temporary file with `write`, then durably gives it the name `path`.
pub fn persist<T, E: From<io::Error>>(
    path: &FsPath,
    overwrite: bool,
    write: impl FnOnce(&mut File) -> Result<T, E>,
) -> Result<T, E> {
    let folder = path.parent().unwrap_or(path);
    let mut file = temporary_file(folder)?;
    let value = write(file.as_file_mut())?;
    file.as_file().sync_all()?;
    let linked = if overwrite { file.persist(path) } else { file.persist_noclobber(path) };
    linked.map_err(|failure| failure.error)?;
    sync_folder(folder)?;
    Ok(value)
}

fn temporary_file(folder: &FsPath) -> io::Result<NamedTempFile> {
    let create = |path: &FsPath| File::options().write(true).create_new(true).open(path);
    // Another process may remove the folder for being empty, between the two steps.
    let mut tries = 0;
    loop {
        match tempfile::Builder::new().prefix(".").suffix(".tmp").rand_bytes(12).make_in(folder, create) {
            Err(error) if error.kind() == ErrorKind::NotFound && tries < 8 => match create_folder(folder) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => tries += 1,
            },
            result => return result,
        }
    }
}

fn create_folder(folder: &FsPath) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_folder(parent),
    }
}

pub(super) fn sync_folder(folder: &FsPath) -> io::Result<()> {
    // Only Unix lets a folder be opened, and only there does it need to be.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

async fn put(path: PathBuf, parts: Vec<PutPayload>, overwrite: bool) -> Result<PutResult> {
    let name = path.display().to_string();
    let write = move |file: &mut File| parts.iter().flatten().try_for_each(|bytes| file.write_all(bytes));
    match tokio::task::spawn_blocking(move || persist(&path, overwrite, write)).await? {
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
        put(self.path.clone(), mem::take(&mut self.parts), true).await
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
        put(self.0.path_to_filesystem(path)?, vec![payload], overwrite).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Upload { path: self.0.path_to_filesystem(path)?, parts: Vec::new() }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(path, ranges).await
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
