//! The library's front door: open a lake, run SQL, get Arrow batches.
//!
//! A session owns the threads that run its statements. Its methods block, and while they wait they
//! watch for an interrupt or a timeout; so even a busy statement gives way at once.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use crate::engine::{Engine, Output, Resources, Wanted};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::job::{Consent, Job, Question};
use crate::storage::{Hooks, StoreWrapper, Stores, SyncObserver};
use crate::time::{self, Clock};

/// Planning recurses over a statement, and this much stack holds the deepest that is allowed.
pub(crate) const STACK_BYTES: usize = 256 << 20;

const MIN_MEMORY_BYTES: usize = 8 << 20;
const MAX_THREADS: usize = 1024;

/// How to open a lake.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Refuse every statement that writes.
    pub read_only: bool,
    /// Bytes for caches, sorts, joins, aggregates and writes. By default, three quarters of the
    /// machine's memory.
    pub memory_limit: Option<usize>,
    /// By default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// How long one statement may take, up to its last row.
    pub timeout: Option<Duration>,
}

/// What a session takes from the world around it. Tests put their own in. It is not a stable API.
#[doc(hidden)]
#[derive(Default)]
pub struct Surroundings {
    /// Gives microseconds since 1970.
    pub clock: Option<Box<dyn Fn() -> i64 + Send + Sync>>,
    /// Wraps each object store.
    pub store: Option<Box<StoreWrapper>>,
    /// Is told of each local file and folder that has been synced.
    pub on_sync: Option<Arc<SyncObserver>>,
    /// Stands in for the environment, from which S3 takes its settings.
    pub variables: Option<Vec<(String, String)>>,
}

/// Is called many times a second, on the thread that waits for a statement.
pub(crate) trait Watcher: Send + Sync {
    fn tick(&self, job: &Job);

    /// Whether it has somebody to ask before a statement does what cannot be undone.
    fn asks(&self) -> bool;

    fn agrees_to(&self, question: &Question) -> bool;
}

/// An open lake, with its own settings and temporary views.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let lake = folder.path().to_str().unwrap();
/// let session = lakesh::Session::open(lake, &lakesh::Options::default())?;
/// session.execute("CREATE TABLE t AS SELECT 1 AS id")?;
/// let batches = session.execute("SELECT id FROM t")?.collect::<Result<Vec<_>, _>>()?;
/// assert_eq!(batches[0].num_rows(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Session {
    engine: Arc<Engine>,
    /// `None` only while the session is dropped.
    runtime: Option<Runtime>,
    timeout: Option<Duration>,
    interrupt: Arc<AtomicBool>,
    last_job: Mutex<Job>,
    pub(crate) watcher: Option<Arc<dyn Watcher>>,
}

impl Session {
    /// Opens the lake in a folder or at `s3://bucket/prefix`. The first write creates it.
    pub fn open(lake: &str, options: &Options) -> Result<Self, Error> {
        Self::open_in(lake, options, Surroundings::default())
    }

    #[doc(hidden)]
    pub fn open_in(lake: &str, options: &Options, surroundings: Surroundings) -> Result<Self, Error> {
        let threads = options
            .threads
            .or_else(|| std::thread::available_parallelism().ok())
            .map_or(1, NonZeroUsize::get)
            .min(MAX_THREADS);
        let memory_bytes = options.memory_limit.unwrap_or_else(default_memory_limit);
        if memory_bytes < MIN_MEMORY_BYTES {
            bail!("the memory limit must be at least {} MB", MIN_MEMORY_BYTES >> 20);
        }
        let Surroundings { clock, store, on_sync, variables } = surroundings;
        let folder = Stores::new(Hooks { wrap: store, on_sync, variables }).folder(lake)?;
        let clock = clock.map(|now| Clock::new(move || time::Instant::from_micros(now())));
        let engine = Arc::new(Engine::new(
            folder,
            Resources { threads, memory_bytes },
            options.read_only,
            clock.unwrap_or_default(),
        )?);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()?;
        Ok(Self {
            last_job: Mutex::new(engine.new_job()),
            engine,
            runtime: Some(runtime),
            timeout: options.timeout,
            interrupt: Arc::default(),
            watcher: None,
        })
    }

    /// Runs one statement. A write has committed when this returns; a query runs as its answer is read.
    pub fn execute(&self, statement: &str) -> Result<Answer<'_>, Error> {
        let mut job = self.engine.new_job();
        job.consent = Arc::new(Consent::new(self.watcher.as_ref().is_some_and(|watcher| watcher.asks())));
        *self.last_job.lock() = job.clone();
        self.interrupt.store(false, Ordering::Relaxed);
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut answer = Answer { session: self, job: job.clone(), deadline, schema: None, rows: None };
        if let Output::Rows(rows) = answer.wait(self.engine.clone().execute(statement.to_owned(), job))? {
            (answer.schema, answer.rows) = (Some(rows.schema()), Some(rows));
        }
        Ok(answer)
    }

    /// Takes the warnings of the last statement. A query may add more until its last row is read.
    pub fn take_warnings(&self) -> Vec<String> {
        self.last_job.lock().take_warnings()
    }

    /// Names for completion, or none if finding them takes longer than `patience`.
    pub(crate) fn names(&self, wanted: Wanted, patience: Duration) -> Vec<String> {
        let (job, (sender, receiver)) = (self.engine.new_job(), channel());
        let lookup = self.engine.clone().names(wanted, job.clone());
        // A table that is slow to open goes on opening, and is ready the next time.
        self.runtime.as_ref().map(|runtime| runtime.spawn(async move { sender.send(lookup.await).ok() }));
        let names = receiver.recv_timeout(patience);
        job.cancel();
        names.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub(crate) fn last_job(&self) -> Job {
        self.last_job.lock().clone()
    }

    /// Setting this flag cancels the running statement, unless it has begun to commit. One that
    /// follows a topic first gets the chance to commit what it has read.
    pub(crate) fn interrupt_flag(&self) -> Arc<AtomicBool> {
        self.interrupt.clone()
    }

    pub(crate) fn escapes_formulas(&self) -> bool {
        self.engine.escapes_formulas()
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A cancelled statement may still be busy, and nobody wants to wait for it.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn default_memory_limit() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (total as usize / 4 * 3).max(256 << 20)
}

/// What a statement answers: batches of rows, or none.
pub struct Answer<'a> {
    session: &'a Session,
    job: Job,
    deadline: Option<Instant>,
    schema: Option<SchemaRef>,
    rows: Option<SendableRecordBatchStream>,
}

impl Answer<'_> {
    /// The columns, or `None` for a statement that answers nothing, such as `SET`.
    pub fn schema(&self) -> Option<SchemaRef> {
        self.schema.clone()
    }

    /// Adds to an error in printing the answer whether the statement was committed.
    pub(crate) fn explain(&self, error: Error) -> Error {
        if self.job.has_committed() { self.job.explain(error) } else { error }
    }

    /// Why the statement should stop now, if it should.
    fn reason_to_stop(&self) -> Option<String> {
        if self.session.interrupt.load(Ordering::Relaxed) {
            return Some("the statement was cancelled".into());
        }
        let timeout = self
            .session
            .timeout
            .filter(|_| self.deadline.is_some_and(|deadline| Instant::now() >= deadline))?;
        Some(format!(
            "the statement timed out after {} s; raise --timeout to give it longer",
            timeout.as_secs_f64()
        ))
    }

    /// Gives the watcher its turn. The time that a person takes to answer is not the statement's.
    fn attend(&mut self) {
        let Some(watcher) = &self.session.watcher else { return };
        watcher.tick(&self.job);
        if let Some(question) = self.job.consent.take_question() {
            let asked = Instant::now();
            if watcher.agrees_to(&question) {
                question.agree();
            }
            self.deadline = self.deadline.map(|deadline| deadline + asked.elapsed());
        }
    }

    /// Runs `work` on the session's threads.
    fn wait<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let Some(runtime) = &self.session.runtime else { bail!("the session is closed") };
        let (sender, receiver) = channel();
        let task = runtime.spawn(async move { sender.send(work.await).ok() });
        let result = loop {
            if self.session.interrupt.load(Ordering::Relaxed) && self.job.ask_to_stop() {
                self.session.interrupt.store(false, Ordering::Relaxed);
            }
            self.attend();
            if let Some(reason) = self.reason_to_stop().filter(|_| self.job.cancel()) {
                task.abort();
                // Not on a worker, all of which may still be busy.
                let (job, handle) = (self.job.clone(), runtime.handle().clone());
                futures::executor::block_on(
                    runtime.spawn_blocking(move || handle.block_on(job.discard_staged())),
                )
                .ok();
                break Err(Error::new(ErrorKind::Interrupted, reason));
            }
            match receiver.recv_timeout(Duration::from_millis(20)) {
                Ok(result) => break result,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    break Err(futures::executor::block_on(task)
                        .err()
                        .map_or(Error::new(ErrorKind::Internal, "the statement vanished"), Error::from));
                }
            }
        };
        result.map_err(|error| self.job.explain(error))
    }
}

impl Iterator for Answer<'_> {
    type Item = Result<RecordBatch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut rows = self.rows.take()?;
        let next = self.wait(async move { Ok(rows.try_next().await?.map(|batch| (batch, rows))) });
        let next = next.transpose().or_else(|| self.job.take_verdict().map(Err))?;
        Some(next.map(|(batch, rest)| {
            self.rows = Some(rest);
            batch
        }))
    }
}

impl Drop for Answer<'_> {
    fn drop(&mut self) {
        self.job.cancel();
        let _inside = self.session.runtime.as_ref().map(Runtime::enter);
        self.rows.take();
    }
}
