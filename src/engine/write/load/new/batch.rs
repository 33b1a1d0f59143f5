//! One try at one commit of `LOAD NEW`, and the search for the files that make it fail.

use std::ops::Range;
use std::str::FromStr;

use super::choice::{Choice, retry_fingerprint};
use crate::engine::session::{Context, Target};
use crate::engine::write::commit::commit_to;
use crate::engine::write::load::options::LoadOptions;
use crate::engine::write::load::report::{Phase, Report};
use crate::engine::write::load::stage::stage;
use crate::error::{Error, ErrorKind, Result, bail, invalid};
use crate::ingest::{Feed, Input, ListedFile};
use crate::sql::Load;
use crate::table::Change;
use crate::table::loaded_files::NewEntries;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    Fail,
    SkipFile,
}

impl FromStr for OnError {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "fail" => Ok(Self::Fail),
            "skip_file" => Ok(Self::SkipFile),
            _ => bail!("'{text}' is not 'fail' or 'skip_file'; to pass over bad rows, give max_filter_ratio"),
        }
    }
}

pub struct Batch<'a> {
    pub load: &'a Load,
    pub options: &'a LoadOptions,
    pub on_error: OnError,
    /// The report of the whole statement.
    pub total: &'a Report,
    pub files: &'a [ListedFile],
}

pub struct Outcome {
    pub report: Report,
    pub loaded_files: u64,
    /// Files that could not share the commit, and need one of their own.
    pub put_off: Vec<ListedFile>,
}

struct OpenFile {
    listed: ListedFile,
    input: Input,
}

/// A file that cannot be loaded even alone.
struct BadFile {
    listed: ListedFile,
    error: Error,
    report: Report,
}

/// The files of one try, by what becomes of them.
#[derive(Default)]
struct SortedFiles {
    good: Vec<OpenFile>,
    bad: Vec<BadFile>,
    put_off: Vec<ListedFile>,
}

impl Batch<'_> {
    pub async fn commit(&self, context: Context) -> Result<Outcome> {
        let context = &context;
        let target = context.target(&self.load.table).await?;
        let unchanged = Vec::from_iter(self.files.iter().filter(|file| !file.has_changed()).cloned());
        // Another loader may have taken some since they were listed.
        let Choice { record, new, .. } = Choice::among(&unchanged, target.base.as_deref(), self.load).await?;
        let mut report = self.total.next_load(context);
        if new.is_empty() {
            return Ok(Outcome { report, loaded_files: 0, put_off: Vec::new() });
        }

        let mut sorted = SortedFiles::default();
        let staged = self.options.in_time(self.stage(context, &target, &new, &mut sorted, &mut report)).await;
        if let Some(file) = new.iter().find(|file| file.has_changed()) {
            // Whether it was taken for good or for bad, only a part was read. The next try leaves it out.
            let message = format!("{} changed while it was read; run the statement again", file.name());
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let SortedFiles { good, bad, put_off } = sorted;
        let outcome = async {
            let mut change = staged?;
            let definition = change.definition.as_ref().or(target.base.as_ref().map(|base| &base.definition));
            // With only bad files and no table, there is nothing to record them in.
            let Some(definition) = definition else { return Ok(None) };
            let skipped_under = Some(retry_fingerprint(self.load, definition));
            let loaded = good.iter().map(|file| file.listed.entry(None));
            let files = loaded.chain(bad.iter().map(|file| file.listed.entry(skipped_under))).collect();
            change.loaded_files = Some(NewEntries { checked_in: record, files });
            change.metrics.insert("numSourceFiles", good.len() as u64);
            commit_to(context, &target, change).await.map(|committed| Some(committed.version))
        };
        let outcome = outcome.await;
        report.end(Phase::Commit);
        let is_notable = !good.is_empty() || outcome.is_err();
        report.settle(context, &target.table, outcome, is_notable).await?;
        for BadFile { listed, error, mut report } in bad {
            context.job.warn(format!("skipped {}, until it changes: {error}", listed.name()));
            report.set_source(listed.name());
            report.settle(context, &target.table, Err(error), true).await.ok();
        }
        Ok(Outcome { report, loaded_files: good.len() as u64, put_off })
    }

    /// Stages the rows of the good ones among `files`.
    async fn stage(
        &self,
        context: &Context,
        target: &Target,
        files: &[ListedFile],
        sorted: &mut SortedFiles,
        report: &mut Report,
    ) -> Result<Change> {
        let job = &context.job;
        let inputs = ListedFile::open_all(files, context.catalog().stores()).await?;
        sorted.good =
            files.iter().cloned().zip(inputs).map(|(listed, input)| OpenFile { listed, input }).collect();
        let _share = job.budget.memory.admit_load().await;
        report.end(Phase::Receive);
        let earlier_warnings = job.warning_count();
        while !sorted.good.is_empty() {
            let error = match self.stage_files(context, target, &sorted.good, report).await {
                Err(error) if error.is_bad_input() => error,
                staged => return staged,
            };
            if self.on_error == OnError::Fail {
                return Err(error.note("To load the other files, give the option on_error = 'skip_file'"));
            }
            let bad = self.find_bad(context, target, &sorted.good).await?;
            if bad.is_empty() && sorted.good.len() == 1 {
                return Err(error);
            }
            if bad.is_empty() {
                // They disagree only with each other, as when a column has two types. The earlier ones decide.
                let later = sorted.good.split_off(sorted.good.len() / 2);
                sorted.put_off.splice(..0, later.into_iter().map(|file| file.listed));
            }
            sorted.good.retain(|file| bad.iter().all(|bad| bad.listed.address != file.listed.address));
            sorted.bad.extend(bad);
            job.forget_warnings_after(earlier_warnings);
            *report = self.total.next_load(context);
        }
        Ok(Change::new("WRITE").parameter("mode", "Append"))
    }

    async fn stage_files(
        &self,
        context: &Context,
        target: &Target,
        files: &[OpenFile],
        report: &mut Report,
    ) -> Result<Change> {
        report.bytes = files.iter().map(|file| file.listed.size).sum();
        let feed = Feed::Files(files.iter().map(|file| file.input.clone()).collect());
        stage(context, target, self.load, feed, &mut self.options.clone(), report).await
    }

    /// Tries halves of `files`, and halves of those that fail. It leaves nothing staged.
    async fn find_bad(&self, context: &Context, target: &Target, files: &[OpenFile]) -> Result<Vec<BadFile>> {
        let halves = |Range { start, end }| [(start + end) / 2..end, start..(start + end) / 2];
        let mut untried = Vec::from(halves(0..files.len()));
        let mut bad = Vec::new();
        context.job.discard_staged().await;
        while let Some(range) = untried.pop() {
            if range.is_empty() {
                continue;
            }
            let mut report = self.total.next_load(context);
            let staged = self.stage_files(context, target, &files[range.clone()], &mut report).await;
            context.job.discard_staged().await;
            match (staged, &files[range.clone()]) {
                (Ok(_), _) => {}
                (Err(error), _) if !error.is_bad_input() && error.kind() != ErrorKind::Invalid => {
                    return Err(error);
                }
                (Err(error), [file]) => {
                    // If its bytes are out of reach, the fault is not the file's, and may pass.
                    let name = file.listed.name();
                    let read = file.input.check_readable(&context.catalog().host()).await;
                    read.map_err(|cause| invalid!("{name} is not skipped, since it may be sound: {cause}"))?;
                    bad.push(BadFile { listed: file.listed.clone(), error, report });
                }
                (Err(_), _) => untried.extend(halves(range)),
            }
        }
        // What fails on every file, and is not known to be a file's fault, is the statement's.
        match bad.iter().find(|file| !file.error.is_bad_input()) {
            Some(file) if bad.len() == files.len() => Err(file.error.clone()),
            _ => Ok(bad),
        }
    }
}
