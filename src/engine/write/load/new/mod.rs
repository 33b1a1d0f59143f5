//! `LOAD NEW`: a load of the files that the table's [record](crate::table::loaded_files) lacks.
//!
//! The commit that adds a file's rows also records it, and lands only while no other has. So after a
//! crash, a rival loader or a commit of unknown outcome, the same statement loads just what is left.
//!
//! [`choice`] picks the files, and [`batch`] loads them in one commit.

mod batch;
mod choice;

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;

use self::batch::{Batch, OnError};
use self::choice::Choice;
use super::options::{LoadOptions, NEW_FILE_OPTIONS};
use super::report::{Phase, Report};
use crate::engine::listing::Listing;
use crate::engine::session::Context;
use crate::engine::write::retry::retry_on_conflict;
use crate::error::{Context as _, Result, bail, counted, invalid, some_of};
use crate::ingest::ListedFile;
use crate::render::grouped;
use crate::sql::Load;

const DEFAULT_SETTLE: Duration = Duration::from_secs(1);
const MAX_SETTLE_SECONDS: f64 = 86_400.0;

/// The least time from one listing to the next, for a load that follows.
const PAUSE: Duration = Duration::from_secs(1);

/// Each file from a bucket is fetched to a temporary file, which stays open until its commit.
const MAX_FETCHED_FILES: usize = 200;

/// Answers as `LOAD` does, and with the number of files.
pub async fn load_new(
    context: &Context,
    mut load: Load,
    pattern: &str,
    follows: bool,
) -> Result<RecordBatch> {
    if follows && context.catalog().stores().fence().is_some() {
        bail!(
            "a server runs no statement that has no end; run LOAD NEW … FOLLOW from a shell on the same lake"
        );
    }
    let [on_error, settle] = NEW_FILE_OPTIONS.map(|name| take_option(&mut load, name));
    let mut options = LoadOptions::of(&load)?;
    if options.label.is_some() {
        bail!("LOAD NEW takes no label: its record of files already keeps each from loading twice");
    }
    options.read.leaves_nulls_untyped = true;
    let context = options.limit_memory(context);
    let table = context.target(&load.table).await?.table;
    let mut loader = Loader {
        total: Report::new(&context, &table, &load.source, &options, Instant::now()),
        on_error: on_error
            .map_or(Ok(OnError::Fail), |text| text.parse())
            .context(|| "the option on_error")?,
        settle: settle.map_or(Ok(DEFAULT_SETTLE), |text| seconds(&text)).context(|| "the option settle")?,
        pattern,
        context,
        load,
        options,
        table_id: None,
        loaded_files: 0,
    };
    let result = if follows { loader.follow().await } else { loader.load_once().await };
    result.context(|| format!("cannot load into {table}"))?;
    Listing::row()
        .columns_of(&loader.total.reply(None)?.row)
        .count("NumberFiles", loader.loaded_files)
        .batch()
}

fn take_option(load: &mut Load, name: &str) -> Option<String> {
    let (_, value) = load.options.extract_if(.., |(given, _)| given.eq_ignore_ascii_case(name)).next()?;
    Some(value).filter(|value| !value.is_empty())
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=MAX_SETTLE_SECONDS).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or_else(|| invalid!("'{text}' is not a number of seconds from 0 to {MAX_SETTLE_SECONDS}"))
}

struct Loader<'a> {
    context: Context,
    load: Load,
    pattern: &'a str,
    options: LoadOptions,
    on_error: OnError,
    /// How long a local file must have been unchanged.
    settle: Duration,
    table_id: Option<String>,
    total: Report,
    loaded_files: u64,
}

impl Loader<'_> {
    async fn load_once(&mut self) -> Result<()> {
        let files = self.new_files().await?;
        let (settled, growing) = choice::settled(files, self.settle).await;
        if !growing.is_empty() {
            self.context.job.warn(format!(
                "left {} for the next run, as perhaps still being written: {}",
                counted(growing.len() as u64, "file"),
                some_of(growing.iter().map(ListedFile::name))
            ));
        }
        self.load_all(settled).await
    }

    async fn follow(&mut self) -> Result<()> {
        let job = self.context.job.clone();
        job.follow();
        while !job.is_asked_to_stop() {
            let started = Instant::now();
            let files = self.new_files().await?;
            // A long listing gets a long pause, so that waiting takes little of a core.
            let next_listing = started + PAUSE.max(started.elapsed() * 5);
            let (settled, _) = choice::settled(files, self.settle).await;
            self.load_all(settled).await?;
            let rows = grouped(self.total.tally.lock().loaded);
            job.progress
                .set_status(format!("{rows} rows loaded from {}", counted(self.loaded_files, "file")));
            while Instant::now() < next_listing && !job.is_asked_to_stop() {
                tokio::time::sleep(PAUSE / 20).await;
            }
        }
        Ok(())
    }

    /// Lists the files, and warns of those that it passes over.
    async fn new_files(&mut self) -> Result<Vec<ListedFile>> {
        let (context, pattern, load) = (&self.context, self.pattern, &self.load);
        let job = &context.job;
        let listed = &ListedFile::all(pattern, context.catalog().stores(), job).await?;
        let choose = |context: Context| async move {
            let base = context.target(&load.table).await?.base;
            base.iter().try_for_each(|base| base.check_is_no_view())?;
            let choice = Choice::among(listed, base.as_deref(), load).await?;
            Ok::<_, crate::Error>((base, choice))
        };
        let (base, choice) = retry_on_conflict(context.afresh(), choose).await?;
        let id = base.as_ref().map(|base| base.definition.table_id().to_owned());
        if self.table_id.is_some() && self.table_id != id {
            bail!("it was dropped or renamed during the load");
        }
        self.table_id = id;
        if listed.is_empty() {
            job.warn(format!("no file matches '{}' yet", self.pattern));
        }
        if choice.record.is_none() && !choice.new.is_empty() && base.is_some_and(|it| !it.segments.is_empty())
        {
            job.warn(format!(
                "{} has rows that LOAD NEW did not load. It knows nothing of their files, and loads any that match again",
                self.load.table
            ));
        }
        choice.warn(job);
        self.total.end(Phase::Begin);
        Ok(choice.new)
    }

    async fn load_all(&mut self, mut files: Vec<ListedFile>) -> Result<()> {
        while let Some(first) = files.first() {
            let most = match first.is_local() {
                // Files that share a commit share their columns, and each of these sets only its own.
                _ if self.options.is_partial => 1,
                true => usize::MAX,
                false => MAX_FETCHED_FILES,
            };
            let taken: Vec<ListedFile> = files.drain(..files.len().min(most)).collect();
            let Self { load, options, on_error, total, .. } = &*self;
            let batch = &Batch { load, options, on_error: *on_error, total, files: &taken };
            let outcome = retry_on_conflict(self.context.afresh(), |context| batch.commit(context)).await?;
            self.context.job.end_step();
            self.total.add(&outcome.report);
            self.loaded_files += outcome.loaded_files;
            files.splice(..0, outcome.put_off);
        }
        Ok(())
    }
}
