//! Searches the files of writes that commit after an erasure, or never.

use std::sync::Arc;

use super::condition::Condition;
use crate::engine::session::Context;
use crate::error::Result;
use crate::table::upkeep::Inventory;
use crate::table::{Add, LogPath, Snapshot};

/// `is_logged` tells the files of earlier versions. Returns how many others there are.
pub async fn warn_of_matches(
    context: &Context,
    condition: &Condition,
    latest: &Arc<Snapshot>,
    is_logged: impl Fn(&str) -> bool,
) -> Result<usize> {
    // The values of partition columns are not in the files.
    if !latest.definition.layout.partition_columns.is_empty() {
        return Ok(0);
    }
    let spare = Inventory::of(latest).await?.spare;
    let files: Vec<Add> = (spare.iter())
        .filter(|file| file.path.ends_with(".parquet") && !is_logged(&file.path))
        .map(|file| Add { path: LogPath::of_new_file(&file.path), size: file.size as i64, ..Add::default() })
        .collect();
    let has_match = async |files: &[Add]| {
        condition.in_files(context, latest, files.iter().collect()).await.map(|found| found.len() > 0)
    };
    let mut is_found = false;
    match has_match(&files).await {
        Ok(found) => is_found = found,
        // A write that is under way may take a file back at any moment. The others still count.
        Err(_) => {
            for file in files.chunks(1) {
                is_found |= has_match(file).await.unwrap_or(false);
            }
        }
    }
    if is_found {
        context.job.warn(format!(
            "matching rows are in the files of a write to {} that had not committed by version {}. Stop whatever writes them, and run the statement again",
            latest.table, latest.version
        ));
    }
    Ok(files.len())
}
