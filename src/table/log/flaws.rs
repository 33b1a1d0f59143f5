//! Finds the files of a log that are missing or damaged. The kernel's own errors do not name them.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use serde_json::Value;

use super::checkpoint::HINT;
use super::{FOLDER, Version, commits_in};
use crate::error::{Error, Result, damaged};
use crate::storage::{FileInfo, Folder};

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
    let for_checkpoint = if is_complete {
        "delete its checkpoint and _last_checkpoint: the commits hold all that it did"
    } else {
        RESTORE
    };
    let checkpoints = &checkpoints;
    let held = &listing.iter().map(|file| file.path.as_str()).collect::<HashSet<_>>();
    let reads = futures::stream::iter(listing.to_vec()).map(|FileInfo { path, .. }| async move {
        let Some(kind) = Kind::of(&path) else { return Ok(Vec::new()) };
        let Some(bytes) = folder.get(&path).await? else { return Ok(Vec::new()) };
        let (needed, remedy) = match kind {
            Kind::Commit => (super::decode(&bytes).map(|_| Vec::new()), RESTORE),
            Kind::Parquet => (decode_checkpoint(bytes).map(|()| other_parts(&path)), for_checkpoint),
            Kind::JsonCheckpoint => (sidecars_in(&bytes), for_checkpoint),
            Kind::Hint => {
                (check_hint(&bytes, checkpoints).map(|()| Vec::new()), "delete it: it is only a hint")
            }
        };
        Ok::<_, Error>(match needed {
            Ok(needed) => needed
                .into_iter()
                .filter(|path| !held.contains(path.as_str()))
                .map(|path| missing(path, remedy))
                .collect(),
            Err(problem) => vec![Flaw { path, problem: problem.to_string(), remedy }],
        })
    });
    flaws.extend(reads.buffered(16).try_concat().await?);
    flaws.sort_by(|a, b| a.path.cmp(&b.path));
    flaws.dedup_by(|a, b| a.path == b.path);
    Ok(flaws)
}

enum Kind {
    Commit,
    /// A checkpoint, a part of one, or a sidecar.
    Parquet,
    JsonCheckpoint,
    Hint,
}

impl Kind {
    fn of(path: &str) -> Option<Self> {
        match Version::of_log_file(path).map(|(_, rest)| rest) {
            Some(".json") => Some(Self::Commit),
            Some(rest) if rest.starts_with(".checkpoint") && rest.ends_with(".json") => {
                Some(Self::JsonCheckpoint)
            }
            _ if path.ends_with(".parquet") => Some(Self::Parquet),
            _ => (path == HINT).then_some(Self::Hint),
        }
    }
}

fn missing(path: String, remedy: &'static str) -> Flaw {
    Flaw { path, problem: "it is missing".into(), remedy }
}

/// A log may have lost its front to cleaning, as long as a checkpoint stands in for it.
fn gaps(commits: &[Version], checkpoints: &BTreeSet<Version>) -> Vec<Flaw> {
    let is_covered =
        |start: Version| start == Version::FIRST || checkpoints.iter().any(|version| version.next() >= start);
    let starts = commits.chunk_by(|a, b| a.next() == *b).map(|run| run[0]).enumerate();
    let before = starts.filter(|(at, start)| *at > 0 || !is_covered(*start)).map(|(_, start)| {
        let remedy = if is_covered(start) {
            "restore it from a backup, or give up the versions before it by deleting their commits"
        } else {
            RESTORE
        };
        missing(Version(start.0 - 1).commit_path(), remedy)
    });
    let end = checkpoints.last().filter(|newest| Some(*newest) > commits.last());
    before
        .chain(
            end.map(|newest| {
                missing(newest.commit_path(), "restore it from a backup, with any later commits")
            }),
        )
        .collect()
}

/// Every part, if `path` is one of `VERSION.checkpoint.PART.PARTS.parquet`.
fn other_parts(path: &str) -> Vec<String> {
    let [version, "checkpoint", _, parts, "parquet"] = path.split('.').collect::<Vec<_>>()[..] else {
        return Vec::new();
    };
    (1..=parts.parse::<u16>().unwrap_or(0))
        .map(|part| format!("{version}.checkpoint.{part:010}.{parts}.parquet"))
        .collect()
}

fn sidecars_in(bytes: &[u8]) -> Result<Vec<String>> {
    let lines: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(bytes).into_iter().collect();
    let lines = lines.map_err(|cause| damaged!("it is malformed ({cause})"))?;
    let names = lines.iter().filter_map(|line| line["sidecar"]["path"].as_str()?.rsplit('/').next());
    Ok(names.map(|name| format!("{FOLDER}/_sidecars/{name}")).collect())
}

fn decode_checkpoint(bytes: Bytes) -> Result<()> {
    let read = || {
        ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()?.try_for_each(|batch| Ok(batch.map(drop)?))
    };
    read().map_err(|cause: Error| damaged!("it cannot be decoded ({cause})"))
}

fn check_hint(bytes: &[u8], checkpoints: &BTreeSet<Version>) -> Result<()> {
    // Readers ignore a hint that is malformed.
    let named = serde_json::from_slice::<Value>(bytes).ok().and_then(|hint| hint["version"].as_u64());
    match named.filter(|version| !checkpoints.contains(&Version(*version))) {
        Some(version) => Err(damaged!("it names the checkpoint of version {version}, which is missing")),
        None => Ok(()),
    }
}
