//! The folder of a partitioned `COPY`: what may become of the files that it has, and how it gets the new ones.
//!
//! Every partition is encoded, into one temporary file, before the folder is touched. So only a failure of
//! storage can leave it half written. `OVERWRITE` deletes the old files last.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use tokio::runtime::Handle;

use super::encode::Encoder;
use super::options::{CopyOptions, Existing};
use super::partitions::Partitioner;
use super::target;
use crate::error::{Context, ErrorKind, Result, bail, counted, some_of};
use crate::storage::{Folder, Location, Stores};
use crate::table::schema::same_name;

pub struct TargetFolder {
    folder: Folder,
    location: Location,
    /// What each partition's file is called.
    file_name: String,
    /// The files that `OVERWRITE` deletes, unless new ones take their names.
    outdated: Vec<String>,
}

/// One partition's file, which waits in the temporary file.
struct StagedFile {
    path: String,
    location: Location,
    size: u64,
}

impl TargetFolder {
    /// `first_key` is the column that names the outermost folders.
    pub async fn open(
        path: &str,
        first_key: &str,
        stores: &Arc<Stores>,
        options: &CopyOptions,
    ) -> Result<Self> {
        if path.is_empty() {
            bail!("it names no folder");
        }
        let location = stores.locate(path)?;
        if location.on_disk().is_some_and(|path| path.exists() && !path.is_dir()) {
            bail!("it is a file, and PARTITION_BY needs a folder; choose another path");
        }
        let stem = match options.existing {
            Existing::Append => uuid::Uuid::new_v4().to_string(),
            _ => "data_0".to_owned(),
        };
        let file_name = format!("{stem}.{}", options.suffix());
        stores.admit(&location)?;
        target::check_outside_tables(&location.join(&file_name)?, stores).await?;
        let folder = Folder::at(location.clone(), stores)?;
        let outdated = match options.existing {
            Existing::Keep | Existing::Append => Vec::new(),
            Existing::Refuse if folder.list("").await?.is_empty() => Vec::new(),
            Existing::Refuse => bail!(
                "the folder is not empty; give the option OVERWRITE to replace its partitions, or APPEND to add to them"
            ),
            Existing::Delete => partition_files(&folder, first_key).await?,
        };
        Ok(Self { folder, location, file_name, outdated })
    }

    /// Returns the number of rows. It blocks, so it must not run on an async thread.
    pub fn write(self, partitioner: &Partitioner, encoder: &Encoder) -> Result<u64> {
        let mut staging = tempfile::tempfile()?;
        let mut files = Vec::new();
        let mut count = 0;
        for (name, partition) in partitioner.partitions() {
            let path = format!("{name}/{}", self.file_name);
            let location = self.location.join(&path)?;
            // A partition's folder may be a link, or a table of its own.
            if location.on_disk().is_some() {
                Handle::current().block_on(target::check_outside_tables(&location, self.folder.stores()))?;
            }
            let start = staging.stream_position()?;
            count += encoder
                .write(&partitioner.schema, partitioner.rows_of(partition), &mut staging)
                .context(|| name)?;
            files.push(StagedFile { path, location, size: staging.stream_position()? - start });
        }
        encoder.job.begin_commit()?;
        self.publish(&files, &mut staging, encoder).map(|()| count)
    }

    fn publish(mut self, files: &[StagedFile], staging: &mut File, encoder: &Encoder) -> Result<()> {
        staging.rewind()?;
        for (done, file) in files.iter().enumerate() {
            let fill = |out: &mut File| Ok(io::copy(&mut staging.take(file.size), out)?);
            let outcome = target::put(&file.location, self.folder.stores(), fill).context(|| &file.path);
            match outcome {
                Err(error) if done > 0 => {
                    let progress = format!("It wrote {done} of {}", counted(files.len() as u64, "file"));
                    return Err(error.of_kind(ErrorKind::OutcomeUnknown).note(progress));
                }
                other => other?,
            };
        }
        encoder.job.finish_commit();
        let written: HashSet<&String> = files.iter().map(|file| &file.path).collect();
        self.outdated.retain(|path| !written.contains(path));
        let deleted = Handle::current().block_on(self.folder.delete_all(self.outdated));
        deleted.map_err(|error| error.note("Old files remain beside the new ones; run the statement again"))
    }
}

/// The files in a folder's partitions. Refuses a folder that has others, or partitions by another key, so that
/// a mistyped path cannot cost them. Markers such as `_SUCCESS` and hidden files are left alone.
async fn partition_files(folder: &Folder, first_key: &str) -> Result<Vec<String>> {
    let is_in_partition = |path: &String| {
        let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
        let key = percent_decode_str(folders.split('=').next().unwrap_or_default()).decode_utf8_lossy();
        same_name(&key, first_key)
            && folders.split('/').all(|name| name.contains('='))
            && folder.can_delete(path)
    };
    let is_hidden = |path: &String| path.rsplit('/').next().is_some_and(|name| name.starts_with(['.', '_']));
    let paths = folder.list("").await?.into_iter().map(|file| file.path).filter(|path| !is_hidden(path));
    let (own, others): (Vec<_>, Vec<_>) = paths.partition(is_in_partition);
    if !others.is_empty() {
        bail!(
            "OVERWRITE replaces only {first_key}=value folders, and the folder has other files ({}); move them, or choose another folder",
            some_of(others)
        );
    }
    Ok(own)
}
