//! Waits for a statement and its rows, and meanwhile watches for an interrupt or a timeout; so even
//! a busy statement gives way at once.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::Session;
use crate::engine::Output;
use crate::error::{Error, ErrorKind, Result};
use crate::job::Job;

/// What a statement answers: batches of rows, or none.
pub struct Answer<'a> {
    session: &'a Session,
    job: Job,
    deadline: Option<Instant>,
    schema: Option<SchemaRef>,
    rows: Option<SendableRecordBatchStream>,
}

impl<'a> Answer<'a> {
    pub(super) fn new(session: &'a Session, job: Job) -> Self {
        let deadline = session.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { session, job, deadline, schema: None, rows: None }
    }

    pub(super) fn with(mut self, output: Output) -> Self {
        if let Output::Rows(rows) = output {
            (self.schema, self.rows) = (Some(rows.schema()), Some(rows));
        }
        self
    }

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
    pub(super) fn wait<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let runtime = &self.session.threads.handle;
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
                let (job, handle) = (self.job.clone(), runtime.clone());
                futures::executor::block_on(runtime.spawn_blocking(move || handle.block_on(job.clean_up())))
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
        let _inside = self.session.threads.handle.enter();
        self.rows.take();
    }
}
