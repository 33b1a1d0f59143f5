//! Searches a view for the values of an erasure that found nothing in its source.
//!
//! A condition on a source's rows cannot be tested on what a query has made of them. But a mistyped one
//! must not cost a view its history, so that goes only if one of the values shows in it.

use std::sync::Arc;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::engine::write::erase::Clues;
use crate::error::Result;
use crate::job::Job;
use crate::table::{History, Snapshot};

/// Whether the table has had rows that no search can find any more.
pub async fn has_unsearchable_versions(latest: &Arc<Snapshot>) -> Result<bool> {
    let readable = History::load(latest).await?.readable().await?;
    Ok(readable.len() as u64 <= latest.version.0)
}

/// Whether a value shows in a file of any version of `view`, or in what its log says of one.
pub async fn may_show(view: &Arc<Snapshot>, clues: &Clues, job: &Job) -> Result<bool> {
    let folder = &view.table.folder;
    for file in History::load(view).await?.every_file().await? {
        let mut described = file.add.partition_values.values().flatten().chain(&file.add.stats);
        if described.any(|text| clues.are_named_in(text)) {
            return Ok(true);
        }
    }
    for file in folder.list("").await?.into_iter().filter(|file| is_data_file(&file.path)) {
        let Some(bytes) = folder.get(&file.path).await? else { continue };
        for batch in ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()? {
            job.check()?;
            if clues.are_named_among(batch?.columns())? {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn is_data_file(path: &str) -> bool {
    path.ends_with(".parquet") && !path.starts_with("_delta_log/") && !path.starts_with("_lakesh/")
}
