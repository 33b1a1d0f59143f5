//! Where `COPY` may write, and how a file gets there whole.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::error::{Result, bail};
use crate::storage::{Folder, Location, Stores};

const IS_A_FOLDER: &str = "it is a folder; name a file, or give PARTITION_BY";

/// Gives the file at `location` what `fill` writes. It blocks, so it must not run on an async thread.
pub fn put<T>(
    location: &Location,
    stores: &Arc<Stores>,
    fill: impl FnOnce(&mut File) -> Result<T>,
) -> Result<T> {
    match location {
        Location::Disk(file) if file.is_dir() => bail!("{IS_A_FOLDER}"),
        // A device or a pipe must be written to, not replaced.
        Location::Disk(file) if file.exists() && !file.is_file() => {
            fill(&mut File::options().write(true).open(file)?)
        }
        Location::Disk(file) => stores.disk.persist(file, true, fill),
        Location::Object { key, .. } => {
            let (Some(parent), Some(name)) = (location.parent(), key.filename()) else {
                bail!("it names no file")
            };
            // Whoever may only write there cannot tell.
            let inside = Handle::current().block_on(Folder::at(location.clone(), stores)?.children());
            if inside.is_ok_and(|(folders, files)| !folders.is_empty() || !files.is_empty()) {
                bail!("{IS_A_FOLDER}");
            }
            let mut copy = tempfile::tempfile()?;
            let value = fill(&mut copy)?;
            copy.rewind()?;
            Handle::current().block_on(Folder::at(parent, stores)?.upload(name, &copy)).map(|()| value)
        }
    }
}

/// Standard output. It remembers that its reader has left, which is no error.
#[derive(Default)]
pub struct StandardOutput {
    pub is_closed: bool,
}

impl StandardOutput {
    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}

pub async fn check_outside_tables(file: &Location, stores: &Arc<Stores>) -> Result<()> {
    stores.admit(file)?;
    if stores.fence().is_some()
        && file.to_string().split('/').any(|part| ["_delta_log", "_lakesh"].contains(&part))
    {
        bail!("a request cannot write among the lake's own files; choose another folder");
    }
    for folder in std::iter::successors(file.parent(), Location::parent)
        .take_while(|folder| stores.admit(folder).is_ok())
    {
        let is_table = match folder.on_disk() {
            Some(path) => path.join("_delta_log").is_dir(),
            None => match Folder::at(folder.clone(), stores)?.child("_delta_log")?.children().await {
                Ok((_, files)) => !files.is_empty(),
                // Keys may be allowed only part of a bucket.
                Err(_) if Some(&folder) != file.parent().as_ref() => false,
                Err(cause) => return Err(cause),
            },
        };
        if is_table {
            bail!("it is inside the table {folder}; choose a path outside it");
        }
    }
    Ok(())
}
