//! Runs a statement.
//!
//! Each try at a statement gets a [`Context`], which pins one version of every table that it
//! touches. If the commit finds that another writer has changed what the statement relied on, the
//! statement is run again in a new context. One that commits in steps must be safe to repeat.

mod catalog;
mod changes;
mod clean;
mod context;
mod interrupt;
mod listing;
mod load;
mod losses;
mod properties;
mod query;
mod settings;
mod sink;
mod sources;
mod spool;
mod statements;
mod system;
mod versions;
mod vocabulary;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use parking_lot::Mutex;

pub use settings::Resources;
pub use spool::compact;
pub use vocabulary::Wanted;

use self::catalog::Catalog;
use self::context::Context;
use self::settings::Settings;
use crate::error::{ErrorKind, Result, bail};
use crate::job::{Budget, Job};
use crate::sql::{self, Statement};
use crate::storage::{Cache, Folder};
use crate::table::back_off;
use crate::time::Clock;

/// How often a statement is run again after losing to other writers.
const MAX_TRIES: u32 = 200;

/// Fewer for a storage error, which may well have another cause.
const MAX_STORAGE_TRIES: u32 = 20;

/// What a statement answers.
pub enum Output {
    Nothing,
    Rows(SendableRecordBatchStream),
}

impl From<RecordBatch> for Output {
    fn from(batch: RecordBatch) -> Self {
        Self::Rows(Box::pin(RecordBatchStreamAdapter::new(
            batch.schema(),
            futures::stream::iter([Ok(batch)]),
        )))
    }
}

pub struct Engine {
    catalog: Catalog,
    settings: Mutex<Settings>,
    budget: Budget,
    is_read_only: bool,
    /// Whether `LOAD STDIN` may read standard input.
    is_stdin_free: AtomicBool,
}

impl Engine {
    pub fn new(lake: Folder, resources: Resources, is_read_only: bool, clock: Clock) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::new(lake, Cache::new(resources.cache_bytes()), clock),
            settings: Mutex::new(Settings::new(resources)?),
            budget: resources.budget(),
            is_read_only,
            is_stdin_free: AtomicBool::new(false),
        })
    }

    /// Lets one `LOAD STDIN` read standard input.
    pub fn offer_stdin(&self) {
        self.is_stdin_free.store(true, Ordering::Relaxed);
    }

    fn take_stdin(&self) -> Result<()> {
        if !self.is_stdin_free.swap(false, Ordering::Relaxed) {
            bail!(
                "standard input holds the statements, or has been read already; pipe the data to lakesh -e \"LOAD STDIN …\""
            );
        }
        Ok(())
    }

    pub fn new_job(&self) -> Job {
        Job::new(self.budget)
    }

    pub fn set(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.settings.lock().set(key, value)
    }

    pub fn escapes_formulas(&self) -> bool {
        self.settings.lock().switches.escape_formulas
    }

    pub async fn execute(self: Arc<Self>, text: String, job: Job) -> Result<Output> {
        let statement = sql::parse(&text)?;
        let drops_temporary =
            matches!(&statement, Statement::Drop { table, .. } if self.catalog.is_temporary(table));
        if !statement.writes() || drops_temporary {
            return statements::run(&Context::new(&self, &job), statement).await;
        }
        if self.is_read_only {
            bail!("the statement writes, and the lake is open read-only; start lakesh without --read-only");
        }
        job.will_write();
        if statement.commits_in_steps() {
            return statements::run(&Context::new(&self, &job), statement).await;
        }
        let statement = &statement;
        self.until_it_lands(&job, |context| async move { statements::run(&context, statement.clone()).await })
            .await
    }

    /// Runs a write, in a new context each time that it loses to another writer.
    async fn until_it_lands<T, F: Future<Output = Result<T>>>(
        self: &Arc<Self>,
        job: &Job,
        mut write: impl FnMut(Context) -> F,
    ) -> Result<T> {
        let (mut lost_races, earlier_warnings) = (0, job.warning_count());
        loop {
            let context = Context::new(self, job);
            let result = write(context.clone()).await;
            job.discard_staged().await;
            let is_lost_race = match result.as_ref().map_err(crate::Error::kind) {
                Err(ErrorKind::Conflict) => true,
                // A later version's VACUUM, KILL or ERASE may have taken a file that it was reading.
                Err(ErrorKind::Storage) => {
                    lost_races < MAX_STORAGE_TRIES && !job.has_committed() && context.is_outdated().await
                }
                _ => false,
            };
            if !is_lost_race || lost_races == MAX_TRIES {
                return result;
            }
            job.forget_warnings_after(earlier_warnings);
            back_off(lost_races).await;
            lost_races += 1;
        }
    }
}
