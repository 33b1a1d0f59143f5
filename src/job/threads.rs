//! The threads that lakesh starts. Each is joined, and none is ever detached.
//!
//! Dropping a thread's handle calls `pthread_detach`. In glibc 2.36 that call races with the
//! thread's exit, and can crash the process after a write has committed. Tokio's
//! `shutdown_background` and `shutdown_timeout` drop handles, and so does `thread::scope` for each
//! thread that its closure does not join. Start threads through this module instead.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::Result;

/// How long a dropped pool waits for its threads. Idle ones end at once, but one may be busy with a
/// cancelled statement, or blocked on standard input for ever.
const SHUTDOWN_WAIT: Duration = Duration::from_millis(250);

/// The shutdowns that outlasted [`SHUTDOWN_WAIT`]. A later one joins those that have ended.
static SLOW_SHUTDOWNS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// A Tokio runtime that can be dropped anywhere, even in async code, and that joins its threads.
pub struct ThreadPool {
    pub handle: Handle,
    /// `None` only while the pool is dropped.
    runtime: Option<Runtime>,
}

impl ThreadPool {
    pub fn start(workers: usize, stack_bytes: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_stack_size(stack_bytes)
            .enable_all()
            .build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for ThreadPool {
    /// Dropping a runtime joins its threads, but waits without limit and panics in async code. So
    /// a thread of its own does that.
    fn drop(&mut self) {
        // If that thread cannot start, the runtime is leaked rather than dropped here.
        let runtime = ManuallyDrop::new(self.runtime.take());
        let (is_running, has_ended) = channel::<()>();
        let shut_down = move || {
            drop(ManuallyDrop::into_inner(runtime));
            drop(is_running);
        };
        let Ok(shutdown) = thread::Builder::new().name("shutdown".into()).spawn(shut_down) else { return };
        if has_ended.recv_timeout(SHUTDOWN_WAIT) == Err(RecvTimeoutError::Timeout) {
            SLOW_SHUTDOWNS.lock().push(shutdown);
        } else {
            shutdown.join().ok();
        }
        for ended in SLOW_SHUTDOWNS.lock().extract_if(.., |shutdown| shutdown.is_finished()) {
            ended.join().ok();
        }
    }
}

/// Runs `work` on up to `count` threads at once, this one included, and gives each one's result.
/// Fewer run if the system has no more to give, so `work` should drain a shared queue.
pub fn run_on_threads<T: Send>(count: usize, work: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    let outcomes: Vec<_> = thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..count).filter_map(|_| thread::Builder::new().spawn_scoped(scope, &work).ok()).collect();
        // An error or a panic must wait until every helper has been joined.
        let own = catch_unwind(AssertUnwindSafe(&work));
        std::iter::once(own).chain(helpers.into_iter().map(|helper| helper.join())).collect()
    });
    outcomes.into_iter().map(|outcome| outcome.unwrap_or_else(|panic| resume_unwind(panic))).collect()
}

/// Runs `work` on this thread and `helper` on another, and waits for both. So the end of `work`, even by
/// a panic, must make `helper` end.
pub fn run_beside<T>(work: impl FnOnce() -> T, helper: impl FnOnce() + Send) -> std::io::Result<T> {
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, helper)?;
        let own = catch_unwind(AssertUnwindSafe(work));
        let outcome = helper.join().and(own);
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

/// Runs `work` on a thread that has this much stack, and waits for it.
pub fn run_with_stack<T: Send>(stack_bytes: usize, work: impl FnOnce() -> T + Send) -> std::io::Result<T> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().stack_size(stack_bytes).spawn_scoped(scope, work)?;
        Ok(worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}
