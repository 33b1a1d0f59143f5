//! Runs a statement.
//!
//! Each try at a statement gets a [`Context`], which pins one version of every table that it
//! touches. If the commit finds that another writer has changed what the statement relied on, the
//! statement is run again in a new context. One that commits in steps must be safe to repeat.

mod catalog;
mod changes;
mod clean;
mod context;
mod habits;
mod listing;
mod load;
mod losses;
mod physical;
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

pub use catalog::{RecordId, TaskRecord};
pub use habits::Habits;
pub use load::{MAX_TIMEOUT_SECONDS, Reply, is_option as is_load_option};
pub use settings::Resources;
pub use spool::compact;
pub use vocabulary::Wanted;

use self::catalog::{Catalog, Object};
use self::context::Context;
use self::settings::Settings;
use crate::cluster::Cluster;
use crate::error::{ErrorKind, Result, bail};
use crate::job::Job;
use crate::sql::{self, Statement, TableRef};
use crate::storage::{Cache, Folder};
use crate::table::{Snapshot, back_off};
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
    is_read_only: bool,
    cluster: Option<Arc<Cluster>>,
    /// Whether `LOAD STDIN` may read standard input.
    is_stdin_free: AtomicBool,
}

impl Engine {
    pub fn new(
        lake: Folder,
        resources: Resources,
        is_read_only: bool,
        clock: Clock,
        cluster: Option<Cluster>,
    ) -> Result<Self> {
        Ok(Self {
            catalog: Catalog::new(lake, Cache::new(resources.cache_bytes()), clock),
            settings: Mutex::new(Settings::new(resources)?),

            is_read_only,
            cluster: cluster.map(Arc::new),
            is_stdin_free: AtomicBool::new(false),
        })
    }

    /// An engine for one of a server's requests. It shares the caches, and nothing that it sets reaches another.
    pub fn fork(&self) -> Self {
        Self {
            catalog: self.catalog.fork(),
            settings: Mutex::new(self.settings.lock().fork()),

            is_read_only: self.is_read_only,
            cluster: self.cluster.clone(),
            is_stdin_free: AtomicBool::new(false),
        }
    }

    /// Makes `information_schema` name its schemas as Druid's clients expect.
    pub fn speak_druid(&self) {
        self.settings.lock().switches.speaks_druid = true;
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only {
            bail!("the statement writes, and the lake is open read-only; start lakesh without --read-only");
        }
        Ok(())
    }

    pub async fn snapshot(self: Arc<Self>, table: TableRef, job: Job) -> Result<Arc<Snapshot>> {
        Context::new(&self, &job).snapshot(&table).await
    }

    /// The tables in the lake's top level that can be read.
    pub async fn tables(self: Arc<Self>, job: Job) -> Result<Vec<Arc<Snapshot>>> {
        let objects =
            system::objects_at(&Context::new(&self, &job), self.catalog.places_in(None).await?).await;
        Ok(objects
            .into_iter()
            .filter_map(
                |(_, object)| if let Object::Table { snapshot, .. } = object { Some(snapshot) } else { None },
            )
            .collect())
    }

    /// Lets one `LOAD STDIN` read standard input.
    pub fn offer_stdin(&self) {
        self.is_stdin_free.store(true, Ordering::Relaxed);
    }

    fn take_stdin(&self) -> Result<()> {
        if !self.is_stdin_free.swap(false, Ordering::Relaxed) {
            bail!(
                "standard input holds the statements, has been read already, or was not sent; pipe the data to lakesh -e \"LOAD STDIN …\""
            );
        }
        Ok(())
    }

    pub fn set(&self, key: &str, value: Option<&str>) -> Result<()> {
        self.settings.lock().set(key, value)
    }

    pub fn escapes_formulas(&self) -> bool {
        self.settings.lock().switches.escape_formulas
    }

    pub async fn execute(self: Arc<Self>, text: String, job: Job) -> Result<Output> {
        self.run(sql::parse(&text)?, job).await
    }

    pub async fn run(self: Arc<Self>, statement: Statement, job: Job) -> Result<Output> {
        let drops_temporary =
            matches!(&statement, Statement::Drop { table, .. } if self.catalog.is_temporary(table));
        if !statement.writes() || drops_temporary {
            return statements::run(&Context::new(&self, &job), statement).await;
        }
        self.check_writable()?;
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
