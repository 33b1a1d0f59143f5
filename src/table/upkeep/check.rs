//! `CHECK TABLE`: reads all that the latest version needs, trusting no cache, and changes nothing.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::Inventory;
use crate::error::{Error, ErrorKind, Result, counted, damaged};
use crate::index;
use crate::job::Job;
use crate::storage::Cache;
use crate::table::attachment::Attachment;
use crate::table::log::{self, kernel};
use crate::table::segment::all_paths;
use crate::table::{History, Segment, SegmentReader, Snapshot, Table, manifest};

const CACHE_BYTES: usize = 64 << 20;
/// A table that changes meanwhile may lose files rightly, so damage is looked for again.
const TRIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Damaged,
    /// A deletion was cut short.
    Unfinished,
    /// No version names the file.
    Orphan,
    Sound,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Damaged => "damaged",
            Self::Unfinished => "unfinished",
            Self::Orphan => "orphan",
            Self::Sound => "ok",
        }
    }
}

#[derive(Debug)]
pub struct Finding {
    pub status: Status,
    pub part: &'static str,
    pub path: String,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(
        status: Status,
        part: &'static str,
        path: &str,
        detail: impl ToString,
        remedy: impl ToString,
    ) -> Self {
        Self {
            status,
            part,
            path: path.to_owned(),
            detail: detail.to_string(),
            remedy: Some(remedy.to_string()),
        }
    }
}

/// The findings, worst first. A table with no damage ends with one that says so. `None` if there is no table.
pub async fn check(table: &Table, job: &Job) -> Result<Option<Vec<Finding>>> {
    let mut tries = 0;
    loop {
        let table = Table { cache: Cache::new(CACHE_BYTES), ..table.clone() };
        let listing = table.folder.list(log::FOLDER).await?;
        let flaws = log::flaws::find(&table.folder, &listing).await?.into_iter();
        let mut findings: Vec<_> = flaws
            .map(|flaw| Finding::new(Status::Damaged, "log", &flaw.path, flaw.problem, flaw.remedy))
            .collect();
        match table.load().await {
            Ok(Some(latest)) => match check_version(&latest, &mut findings, job).await {
                // Another statement has rewritten the history meanwhile, or deleted the manifest.
                Err(error) if error.kind() == ErrorKind::Conflict => continue,
                checked => checked?,
            },
            Ok(None) | Err(_) if !findings.is_empty() => {}
            Ok(None) => return Ok(None),
            Err(cause) if cause.kind() == ErrorKind::Storage => {
                findings.push(Finding::new(
                    Status::Damaged,
                    "log",
                    log::FOLDER,
                    cause,
                    "restore the log from a backup",
                ));
            }
            Err(refusal) => return Err(refusal),
        }
        findings.sort_by_key(|finding| finding.status);
        tries += 1;
        let is_damaged = findings.first().is_some_and(|worst| worst.status == Status::Damaged);
        if !is_damaged || tries == TRIES || table.folder.list(log::FOLDER).await? == listing {
            return Ok(Some(findings));
        }
    }
}

async fn check_version(latest: &Arc<Snapshot>, findings: &mut Vec<Finding>, job: &Job) -> Result<()> {
    let mut segments: Vec<_> = latest.segments.iter().map(|segment| (segment.clone(), true)).collect();
    match latest.manifest().await {
        Ok(manifest) => segments.extend(manifest.unused.iter().map(|each| (each.segment.clone(), false))),
        Err(cause) if cause.kind() == ErrorKind::Storage => {
            let path = &latest.manifest_path().await?.unwrap_or_default();
            findings.push(Finding::new(
                Status::Damaged,
                "manifest",
                path,
                cause,
                "restore it from a backup, or copy the used rows to a new table with CREATE TABLE … AS SELECT",
            ));
        }
        Err(refusal) => return Err(refusal),
    }
    let count = segments.len() as u64;
    let can_list = findings.is_empty();
    job.progress.rows.expect(segments.iter().filter_map(|(segment, _)| segment.physical_rows()).sum());
    let checks = futures::stream::iter(segments).map(|(segment, is_used)| async move {
        let findings = check_segment(latest, &segment, is_used).await;
        job.progress.rows.advance(segment.physical_rows().unwrap_or(0));
        findings
    });
    findings.extend(checks.buffered(job.budget.threads).try_concat().await?);
    findings.extend(check_attachments(latest).await?);
    let is_sound = findings.is_empty();
    if can_list {
        findings.extend(leftovers(latest).await?);
    }
    if is_sound {
        let detail = format!("version {}, with {}, is sound", latest.version, counted(count, "segment"));
        findings.push(Finding {
            status: Status::Sound,
            part: "table",
            path: latest.table.folder.to_string(),
            detail,
            remedy: None,
        });
    }
    Ok(())
}

async fn check_attachments(latest: &Snapshot) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for kind in Attachment::ALL {
        let Some(id) = latest.attachment(kind).await? else { continue };
        let read = match kind {
            Attachment::LOADED_FILES => latest.loaded_files().await.map(drop),
            _ => latest.read_attachment(kind, id).await.map(drop),
        };
        match read {
            Err(cause) if cause.kind() == ErrorKind::Storage => {
                let remedy = format!("restore it from a backup, or {}", kind.way_out);
                findings.push(Finding::new(Status::Damaged, "record", kind.folder, cause, remedy));
            }
            read => read?,
        }
    }
    Ok(findings)
}

async fn check_segment(latest: &Snapshot, segment: &Arc<Segment>, is_used: bool) -> Result<Vec<Finding>> {
    let table = &latest.table;
    let mut findings = Vec::new();
    let named = format!("{} SEGMENTS ('{}')", table.quoted, latest.id_of(segment).replace('\'', "''"));
    // Hiding a segment with a deletion vector reads it, unless one of its files is gone.
    let give_up = match (is_used, &segment.add.deletion_vector) {
        (false, _) => format!("give up its rows with KILL {named}"),
        (true, None) => format!("give up its rows with MARK UNUSED {named} and KILL"),
        (true, Some(_)) => format!("delete it, and give up its rows with MARK UNUSED {named} and KILL"),
    };
    let remedy = format!("restore it from a backup, or {give_up}");
    if let Some(problem) = problem_of_data(latest, segment).await? {
        findings.push(Finding::new(Status::Damaged, "data file", segment.path(), problem, &remedy));
    }
    if let Some(vector) = &segment.add.deletion_vector {
        let path = kernel::deletion_vector_path(&table.folder, vector).unwrap_or(segment.path().to_owned());
        let problem = match kernel::read_deletion_vector(&table.folder, vector).await {
            Ok(rows) if rows.len() == segment.deleted_rows() => None,
            Ok(rows) => Some(format!(
                "it hides {}, and the log says {}",
                counted(rows.len(), "row"),
                segment.deleted_rows()
            )),
            Err(cause) => Some(cause.to_string()),
        };
        let remedy =
            "restore it from a backup, or RESTORE a version from before the deletion and delete again";
        findings.extend(
            problem.map(|problem| Finding::new(Status::Damaged, "deletion vector", &path, problem, remedy)),
        );
    }
    let path = index::path_for(segment.path());
    let problem = match table.folder.get(&path).await? {
        Some(bytes) => (!index::is_sound(&bytes, &segment.data_file(), &[]))
            .then_some("it is cut short, corrupt or of another file"),
        None => segment.expects_index().then_some("it is missing"),
    };
    let remedy = format!("no row is lost: OPTIMIZE {} builds it again", table.quoted);
    findings.extend(problem.map(|problem| Finding::new(Status::Damaged, "index", &path, problem, remedy)));
    Ok(findings)
}

async fn problem_of_data(latest: &Snapshot, segment: &Arc<Segment>) -> Result<Option<String>> {
    let folder = &latest.table.folder;
    let path = segment.path();
    let file = match folder.head(path).await {
        Err(cause) if !folder.holds(path) => return Ok(Some(cause.to_string())),
        file => file?,
    };
    let Some(file) = file else { return Ok(Some("it is missing".into())) };
    if file.size != segment.size() {
        return Ok(Some(format!("it has {} bytes, and the log says {}", file.size, segment.size())));
    }
    if !latest.table.is_intact(segment).await? {
        return Ok(Some("its bytes have changed since it was written".into()));
    }
    let table = latest.table.clone();
    let columns = latest.definition.columns.clone();
    let segment = segment.clone();
    let decode = async move {
        let reader = SegmentReader::open(&table, &columns, &segment).await?;
        if segment.checksum().is_some() {
            return Ok(());
        }
        reader.rows_except(Arc::default()).try_for_each(async |_| Ok(())).await
    };
    // On a task of its own, so that a decoder which gives way is a finding too.
    let decoded = tokio::spawn(decode).await.map_err(|_| damaged!("it cannot be decoded")).flatten();
    Ok(decoded.err().as_ref().map(Error::to_string))
}

/// The files that no version needs. They harm nothing.
async fn leftovers(latest: &Arc<Snapshot>) -> Result<Vec<Finding>> {
    let table = &latest.table;
    // Until it is finished, the log does not tell which files the earlier versions need.
    if let Some(marker) = latest.unfinished_redaction().await? {
        let operation = marker.purpose.operation();
        let detail = format!(
            "the {operation} of version {} was cut short, or is still under way: files may still hold its rows, and earlier versions cannot be read",
            marker.version
        );
        let remedy = format!("run that {operation} again; VACUUM {} also finishes it", table.quoted);
        return Ok(vec![Finding::new(Status::Unfinished, "log", log::FOLDER, detail, remedy)]);
    }
    let inventory = Inventory::of(latest).await?;
    let history = History::load(latest).await?;
    let mut named: HashSet<String> =
        history.every_file().await?.iter().flat_map(|file| all_paths(&table.folder, file)).collect();
    named.extend(history.manifests_in_use().await?);
    for commit in &history.commits {
        named.extend(commit.feed_files().map(|file| table.folder.relative(file.path.decoded()).to_owned()));
        named.extend(manifest::Pointer::in_actions(&commit.actions).paths());
        let kind = Attachment::DELETED_KEYS;
        named.extend(commit.actions.iter().filter_map(|action| Some(kind.path(kind.named_by(action)?))));
    }
    let doomed: HashSet<&str> =
        latest.manifest().await?.doomed.iter().map(|file| file.path.as_str()).collect();
    let vacuum = format!("VACUUM {}", table.quoted);
    let mut findings = Vec::new();
    if history.unfinished_erasure(&inventory.log).is_some() {
        findings.push(Finding::new(
            Status::Unfinished,
            "log",
            log::FOLDER,
            "an ERASE was cut short, and older versions may still hold its rows",
            "run that ERASE again",
        ));
    }
    for file in &inventory.spare {
        if doomed.contains(file.path.as_str()) {
            findings.push(Finding::new(
                Status::Unfinished,
                "file",
                &file.path,
                "its deletion was cut short",
                &vacuum,
            ));
        } else if !named.contains(&file.path) && !file.path.ends_with(".crc") {
            let detail = match history.earliest().0 {
                0 => "no version names it: its write failed, or is still under way",
                _ => {
                    "no version names it: its versions were dropped, or its write failed or is still under way"
                }
            };
            findings.push(Finding::new(
                Status::Orphan,
                "file",
                &file.path,
                detail,
                format!("{vacuum} deletes it once it is old enough"),
            ));
        }
    }
    Ok(findings)
}
