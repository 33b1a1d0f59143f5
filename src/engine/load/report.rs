//! What a load answers, and what it leaves in `sys.loads` and `sys.load_errors`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::options::LoadOptions;
use super::rows::Tally;
use crate::engine::catalog::LoadRecord;
use crate::engine::listing::Listing;
use crate::engine::{Context, Output};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::sql::LoadSource;
use crate::table::{Table, Version};

#[derive(Clone, Copy)]
pub enum Phase {
    Begin,
    Plan,
    Read,
    Write,
    Receive,
    Commit,
}

/// Doris's name for the time of each [`Phase`].
const PHASE_NAMES: [&str; 6] = [
    "BeginTxnTimeMs",
    "StreamLoadPutTimeMs",
    "ReadDataTimeMs",
    "WriteDataTimeMs",
    "ReceiveDataTimeMs",
    "CommitAndPublishTimeMs",
];

pub struct Report {
    pub tally: Arc<Mutex<Tally>>,
    pub bytes: u64,
    record: LoadRecord,
    comment: String,
    started: Instant,
    phase_started: Instant,
    phases: [Duration; 6],
}

impl Report {
    pub fn new(
        context: &Context,
        table: &Table,
        source: &LoadSource,
        options: &LoadOptions,
        started: Instant,
    ) -> Self {
        let source = if let LoadSource::Files(pattern) = source { pattern } else { "STDIN" };
        let label = options.label.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let record =
            LoadRecord::new(table.to_string(), label, source.to_owned(), context.catalog().clock.now());
        Self {
            tally: Arc::default(),
            bytes: 0,
            record,
            comment: options.comment.clone(),
            started,
            phase_started: started,
            phases: Default::default(),
        }
    }

    /// Counts the time since the last call towards `phase`.
    pub fn end(&mut self, phase: Phase) {
        self.phases[phase as usize] += std::mem::replace(&mut self.phase_started, Instant::now()).elapsed();
    }

    pub fn already_loaded(mut self, version: Version) -> Result<Output> {
        self.end(Phase::Begin);
        let message =
            format!("Label [{}] has already been used, relate to txn [{version}]", self.record.label);
        self.answer(None, "Label Already Exists", Some("FINISHED"), &message)
    }

    /// `outcome` is the version that was committed, if there was anything to commit.
    pub async fn finish(mut self, context: &Context, outcome: Result<Option<Version>>) -> Result<Output> {
        if let Some(conflict) = outcome.as_ref().err().filter(|error| error.kind() == ErrorKind::Conflict) {
            return Err(conflict.clone());
        }
        let (record, job) = (&mut self.record, &context.job);
        let first_nulled = {
            let mut tally = self.tally.lock();
            (record.loaded, record.filtered, record.unselected) =
                (tally.loaded, tally.filtered, tally.unselected);
            record.rejects = std::mem::take(&mut tally.rejects);
            tally.first_nulled.take().map(|first| (tally.nulled, first))
        };
        (record.bytes, record.duration_ms) = (self.bytes, self.started.elapsed().as_millis() as i64);
        (record.version, record.error) =
            (outcome.clone().ok().flatten(), outcome.as_ref().err().map(ToString::to_string));
        if let Err(cause) = context.catalog().record(record).await {
            job.warn(format!("the load is missing from sys.loads: {cause}"));
        }
        let version = outcome?;
        if let Some(first) = record.rejects.first() {
            job.warn(format!(
                "filtered {}; see sys.load_errors. The first: {}",
                counted(record.filtered, "row"),
                Error::from(first)
            ));
        }
        if let Some((count, first)) = first_nulled {
            job.warn(format!(
                "stored NULL for {} that did not fit, because strict_mode is off. The first: {}",
                counted(count, "value"),
                Error::from(&first)
            ));
        }
        self.answer(version, "Success", None, "OK")
    }

    fn answer(
        &self,
        version: Option<Version>,
        status: &str,
        existing: Option<&str>,
        message: &str,
    ) -> Result<Output> {
        let tally = self.tally.lock();
        let row = Listing::row()
            .number("TxnId", |()| version.map_or(-1, i64::from))
            .text("Label", |()| &self.record.label)
            .text("Comment", |()| &self.comment)
            .text("TwoPhaseCommit", |()| false)
            .text("Status", |()| status)
            .maybe_text("ExistingJobStatus", |()| existing)
            .text("Message", |()| message)
            .count("NumberTotalRows", tally.total())
            .count("NumberLoadedRows", tally.loaded)
            .count("NumberFilteredRows", tally.filtered)
            .count("NumberUnselectedRows", tally.unselected)
            .count("LoadBytes", self.bytes)
            .count("LoadTimeMs", self.started.elapsed().as_millis() as u64);
        PHASE_NAMES
            .into_iter()
            .zip(self.phases)
            .fold(row, |row, (name, time)| row.count(name, time.as_millis() as u64))
            .output()
    }
}
