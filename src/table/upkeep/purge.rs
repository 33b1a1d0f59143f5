//! The last step of a plain `ERASE`: gives up a table's past, so that its log starts at one version.

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::error::{Result, damaged};
use crate::job::Job;
use crate::storage::Folder;
use crate::table::log::{self, checkpoint, kernel};
use crate::table::manifest::{self, KEPT_UNTIL};
use crate::table::{Snapshot, Table, Version};

/// The manifests, and the files in the log that belong to no version. They must be listed before the
/// closing commit, because any that come later are in use.
pub struct Past(Vec<String>);

impl Past {
    pub async fn of(table: &Table) -> Result<Self> {
        let manifests = table.folder.list(manifest::FOLDER).await?;
        let log_files = table.folder.list(log::FOLDER).await?;
        let paths = manifests.into_iter().chain(log_files).map(|file| file.path);
        let is_loose = |path: &String| Version::of_log_file(path).is_none() && path != checkpoint::HINT;
        Ok(Self(paths.filter(is_loose).collect()))
    }

    /// Makes the log start at `closed`, and returns how many files went.
    pub async fn truncate_log(self, closed: &Snapshot, job: &Job) -> Result<u64> {
        let folder = &closed.table.folder;
        kernel::write_checkpoint(folder, closed.version).await?;
        drop_tombstones(folder, closed.version).await?;
        // Later checkpoints are built on this one, so other writers were kept waiting for it.
        job.turn.release().await;
        // One that did not wait has copied the tombstones into its own.
        let listing = folder.list(log::FOLDER).await?;
        let later: Vec<Version> = log::checkpoints_in(&listing).filter(|at| *at > closed.version).collect();
        for version in later {
            drop_tombstones(folder, version).await?;
        }
        let count = self.0.len() as u64;
        folder.delete_all(self.0).await?;
        // Last, so that a log which still has a past shows that the work is unfinished.
        Ok(count + log::cut_before(folder, closed.version).await?)
    }
}

/// A checkpoint keeps recent tombstones, each with its path and partition values. Only those that
/// protect unused segments may stay.
async fn drop_tombstones(folder: &Folder, version: Version) -> Result<()> {
    let path = version.checkpoint_path();
    let written =
        folder.get(&path).await?.ok_or_else(|| damaged!("the checkpoint {folder}/{path} is missing"))?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(written)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), reader.schema().clone(), None)?;
    for batch in reader.build()? {
        let batch = batch?;
        let removes = batch.column_by_name("remove").and_then(|removes| removes.as_struct_opt());
        let times = removes.and_then(|removes| {
            removes.column_by_name("deletionTimestamp")?.as_primitive_opt::<arrow::datatypes::Int64Type>()
        });
        let stays = |row| {
            removes.is_none_or(|removes| removes.is_null(row))
                || times.is_some_and(|times| times.value(row) == KEPT_UNTIL.millis())
        };
        let kept = filter_record_batch(
            &batch,
            &BooleanArray::from((0..batch.num_rows()).map(stays).collect::<Vec<_>>()),
        )?;
        writer.write(&kept)?;
    }
    checkpoint::put(folder, version, writer.into_inner()?.into()).await
}
