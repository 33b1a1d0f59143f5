//! Runs one statement for the shell, and shows how it went.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::output::{Format, LastResult};
use super::{Flow, Shell, report, say};
use crate::error::{Error, ErrorKind, Result};
use crate::sql::{self, pieces::pieces};

impl Shell {
    pub(super) fn run_statement(&mut self, text: &str) -> Result<Flow> {
        let started = Instant::now();
        let was_idle = self.is_idle.swap(false, Ordering::Relaxed);
        self.is_between_statements.store(false, Ordering::Relaxed);
        self.session.interrupt_flag().store(false, Ordering::Relaxed);
        self.watch.start(self.is_prompt && self.includes == 0 && !self.says_yes);
        let result = self.answer(text, started);
        self.watch.stop();
        self.printer.out.flush().ok();
        self.is_between_statements.store(true, Ordering::Relaxed);
        self.is_idle.store(was_idle, Ordering::Relaxed);

        let (elapsed, job) = (started.elapsed(), self.session.last_job());
        job.take_warnings().iter().for_each(|warning| report("Warning", warning));
        if self.is_prompt {
            job.receipts().iter().for_each(|receipt| say(&receipt.to_string()));
        }
        if self.shows_timing {
            report("Time", &format!("{:.3} ms", elapsed.as_secs_f64() * 1000.0));
        }
        result.map_err(|error| Error::new(error.kind(), sql::explain(&error, text)))?;
        // Ctrl-C came too late for this statement, and must still stop those after it.
        if self.session.interrupt_flag().load(Ordering::Relaxed) {
            return Err(Error::new(
                ErrorKind::Interrupted,
                "interrupted; the statement had already finished",
            ));
        }
        Ok(if job.is_asked_to_stop() { Flow::Stop } else { Flow::Continue })
    }

    fn answer(&mut self, text: &str, started: Instant) -> Result<()> {
        let Self { session, printer, watch, .. } = self;
        printer.escapes_formulas = session.escapes_formulas();
        let mut answer = session.execute(text)?;
        let Some(schema) = answer.schema() else { return Ok(()) };
        self.last = None;
        // The rows are printed whole before it.
        let verdict = session.last_job().take_verdict();
        let mut last = LastResult::new(schema.clone(), self.is_prompt);
        let batches = answer.by_ref().inspect(|batch| batch.iter().for_each(|batch| last.add(batch)));

        let starts = |words: &[&str]| {
            pieces(text).take(words.len()).zip(words).filter(|(piece, word)| piece.is(word)).count()
                == words.len()
        };
        let is_boxed = self.is_prompt && printer.out.is_terminal && printer.format == Format::Table;
        // A plan or a definition is read whole, and so is a picture or a list of columns.
        let printed = if is_boxed && (starts(&["EXPLAIN"]) || starts(&["SHOW", "CREATE"])) {
            printer.print_lines(batches.inspect(|_| watch.stop()))
        } else if is_boxed {
            let is_list = starts(&["SHOW", "TIMELINE COLUMNS"]) || starts(&["SUMMARIZE DESCRIBE DESC CHECK"]);
            printer.print_fitted(&schema, batches, started, if is_list { 400 } else { 0 }, || watch.stop())
        } else if printer.format == Format::Arrow && session.last_job().is_write() {
            printer.print_aside(&schema, batches.inspect(|_| watch.stop()))
        } else {
            printer.print(&schema, batches.inspect(|_| watch.stop()), Some(started))
        };
        printed.map_err(|error| answer.explain(error))?;
        self.last = Some(last);
        verdict.map_or(Ok(()), Err)
    }
}
