//! Picks the files that `LOAD NEW` takes: those that are not in the record, and have stopped growing.

use std::time::Duration;

use crate::error::{Result, counted, some_of};
use crate::ingest::ListedFile;
use crate::job::Job;
use crate::sql::Load;
use crate::table::attachment::ContentId;
use crate::table::loaded_files::LoadedFiles;
use crate::table::{Definition, Snapshot};
use crate::time::Clock;

/// A file that needs longer than this to settle is left for the next run.
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Choice {
    /// The record that it went by.
    pub record: Option<ContentId>,
    pub new: Vec<ListedFile>,
    /// Those that differ from what was loaded.
    changed: Vec<ListedFile>,
    /// Those that could not be loaded, and would fail in the same way.
    still_bad: Vec<ListedFile>,
}

impl Choice {
    pub async fn among(files: &[ListedFile], base: Option<&Snapshot>, load: &Load) -> Result<Self> {
        let addresses = Vec::from_iter(files.iter().map(|file| file.address.as_str()));
        let record = match base {
            Some(base) => base.loaded_files_among(&addresses).await?,
            None => LoadedFiles::default(),
        };
        let known = record.by_address();
        let retry_fingerprint = base.map(|base| retry_fingerprint(load, &base.definition));
        let mut choice = Self { record: record.id, ..Self::default() };
        for file in files {
            match known.get(file.address.as_str()) {
                Some(entry) if entry.is_loaded() && file.is_as_in(entry) => {}
                Some(entry) if entry.is_loaded() => choice.changed.push(file.clone()),
                Some(entry) if entry.skipped_under == retry_fingerprint && file.is_as_in(entry) => {
                    choice.still_bad.push(file.clone())
                }
                // A writer may create its file long before it has anything to put in it.
                _ if file.size == 0 => {}
                _ => choice.new.push(file.clone()),
            }
        }
        Ok(choice)
    }

    pub fn warn(&self, job: &Job) {
        let reasons = [
            (&self.changed, "changed after being loaded", "Give new rows a new file"),
            (&self.still_bad, "could not be loaded before", "sys.loads says why; mend or remove each"),
        ];
        for (files, reason, remedy) in reasons.into_iter().filter(|(files, ..)| !files.is_empty()) {
            let names = some_of(files.iter().map(ListedFile::name));
            job.warn(format!(
                "skipped {} that {reason}: {names}. {remedy}",
                counted(files.len() as u64, "file")
            ));
        }
    }
}

/// A checksum of all that decides whether a file can be loaded, besides its bytes. The fault may have been
/// the statement's or the table's, so a skipped file is tried again when this changes.
pub fn retry_fingerprint(load: &Load, table: &Definition) -> u32 {
    let condition = load.condition.as_ref().map(ToString::to_string);
    let columns: Vec<_> = table.fields.iter().map(|it| (&it.name, &it.data_type, it.nullable)).collect();
    let constraints: Vec<_> = table.constraints().collect();
    crc32fast::hash(serde_json::json!([load.options, condition, columns, constraints]).to_string().as_bytes())
}

/// Waits until `files` have been unchanged for `settle`. Returns those that have, and the others.
pub async fn settled(files: Vec<ListedFile>, settle: Duration) -> (Vec<ListedFile>, Vec<ListedFile>) {
    let now = Clock::default().now();
    // A file whose time is in the future counts as just written.
    let time_to_go = |file: &ListedFile| {
        let age = u64::try_from(now.micros() - file.modified.micros()).unwrap_or(0);
        if file.is_local() { settle.saturating_sub(Duration::from_micros(age)) } else { Duration::ZERO }
    };
    if let Some(wait) = files.iter().map(time_to_go).filter(|wait| *wait <= MAX_WAIT).max() {
        tokio::time::sleep(wait).await;
    }
    files.into_iter().partition(|file| time_to_go(file) <= MAX_WAIT && !file.has_changed())
}
