//! Finds the files of a log that are missing or damaged. The kernel's own errors do not name them.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{FOLDER, Version, commits_in};
use crate::error::{Error, Result, damaged};
use crate::storage::{FileInfo, Folder};

const HINT: &str = "_last_checkpoint";
const RESTORE: &str = "restore it from a backup";

#[derive(Debug)]
pub struct Flaw {
    pub path: String,
    pub problem: String,
    pub remedy: &'static str,
}

/// Reads every file in `listing`, which is that of the log.
pub async fn find(folder: &Folder, listing: &[FileInfo]) -> Result<Vec<Flaw>> {
    let commits: Vec<Version> = commits_in(listing).collect();
    let checkpoints: BTreeSet<Version> = (listing.iter().filter_map(|file| Version::of_log_file(&file.path)))
        .filter_map(|(version, rest)| rest.starts_with(".checkpoint").then_some(version))
        .collect();
    let mut flaws = gaps(&commits, &checkpoints);
    let is_complete = flaws.is_empty() && commits.first() == Some(&Version::FIRST);
    let checkpoints = &checkpoints;
    let reads = futures::stream::iter(listing.to_vec()).map(|FileInfo { path, .. }| async move {
        let rest = Version::of_log_file(&path).map(|(_, rest)| rest);
        let is_checkpoint =
            rest.is_some_and(|rest| rest.starts_with(".checkpoint") && rest.ends_with(".parquet"));
        let is_read = is_checkpoint || rest == Some(".json") || path == format!("{FOLDER}/{HINT}");
        let Some(bytes) = (if is_read { folder.get(&path).await? } else { None }) else { return Ok(None) };
        let (checked, remedy) = match rest {
            Some(".json") => (super::decode(&bytes).map(drop), RESTORE),
            Some(_) if is_complete => {
                (decode_checkpoint(bytes), "delete it and _last_checkpoint: the commits hold all that it did")
            }
            Some(_) => (decode_checkpoint(bytes), RESTORE),
            None => (check_hint(&bytes, checkpoints), "delete it: it is only a hint"),
        };
        Ok::<_, Error>(checked.err().map(|problem| Flaw { path, problem: problem.to_string(), remedy }))
    });
    flaws.extend(reads.buffered(16).try_collect::<Vec<_>>().await?.into_iter().flatten());
    Ok(flaws)
}

/// A log may have lost its front to cleaning, as long as a checkpoint stands in for it.
fn gaps(commits: &[Version], checkpoints: &BTreeSet<Version>) -> Vec<Flaw> {
    let runs: Vec<&[Version]> = commits.chunk_by(|a, b| a.next() == *b).collect();
    let is_covered =
        |start: Version| start == Version::FIRST || checkpoints.iter().any(|version| version.next() >= start);
    let starts = runs.iter().enumerate().map(|(at, run)| (at, run[0]));
    let broken = starts.filter(|(at, start)| *at > 0 || !is_covered(*start));
    broken
        .map(|(_, start)| Flaw {
            path: Version(start.0 - 1).commit_path(),
            problem: "it is missing".into(),
            remedy: RESTORE,
        })
        .collect()
}

fn decode_checkpoint(bytes: Bytes) -> Result<()> {
    let read = || {
        ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()?.try_for_each(|batch| Ok(batch.map(drop)?))
    };
    read().map_err(|cause: Error| damaged!("it cannot be decoded ({cause})"))
}

fn check_hint(bytes: &[u8], checkpoints: &BTreeSet<Version>) -> Result<()> {
    // Readers ignore a hint that is malformed.
    let named =
        serde_json::from_slice::<serde_json::Value>(bytes).ok().and_then(|hint| hint["version"].as_u64());
    match named.filter(|version| !checkpoints.contains(&Version(*version))) {
        Some(version) => Err(damaged!("it names the checkpoint of version {version}, which is missing")),
        None => Ok(()),
    }
}
