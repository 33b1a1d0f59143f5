//! Runs one statement for the shell, and shows how it went.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::output::{Format, with_readable_durations};
use super::{Flow, Shell, headers, report, say};
use crate::engine::WARN_OF_FRACTIONS;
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
        for warning in job.take_warnings() {
            if warning == sql::FRACTION_HINT && self.is_prompt {
                report("Hint", &warning);
                self.watch_for_fractions(false);
            } else {
                report("Warning", &warning);
            }
        }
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

    /// Whether a division that drops a fraction is to give a hint. A server is not asked for one.
    pub(super) fn watch_for_fractions(&self, is_on: bool) {
        if let Ok(engine) = self.session.engine() {
            engine.set(WARN_OF_FRACTIONS, is_on.then_some("true")).ok();
        }
    }

    /// Whether results go to a person at the prompt, and not to a file or in a format that programs read.
    pub(super) fn is_for_reader(&self) -> bool {
        let is_display = matches!(self.printer.format, Format::Table | Format::Vertical);
        self.is_prompt && self.printer.out.is_terminal && is_display
    }

    fn answer(&mut self, text: &str, started: Instant) -> Result<()> {
        let is_for_reader = self.is_for_reader();
        let Self { session, printer, watch, results, .. } = self;
        printer.escapes_formulas = session.escapes_formulas();
        let answer = session.execute(text);
        results.forget_if_erased(text, answer.as_ref().err());
        let mut answer = answer?;
        let Some(mut schema) = answer.schema() else { return Ok(()) };
        if is_for_reader {
            schema = headers::by_expression(text, schema);
        }
        // The rows are printed whole before it.
        let verdict = session.last_job().take_verdict();
        let mut last = results.start(schema.clone());
        let batches = answer.by_ref().inspect(|batch| batch.iter().for_each(|batch| last.add(batch)));

        let starts = |words: &[&str]| {
            pieces(text).take(words.len()).zip(words).filter(|(piece, word)| piece.is(word)).count()
                == words.len()
        };
        let is_boxed = is_for_reader && printer.format == Format::Table;
        // A plan or a definition is read whole, and so is a picture or a list of columns.
        let printed = if is_boxed && (starts(&["EXPLAIN"]) || starts(&["SHOW", "CREATE"])) {
            printer.print_lines(batches.inspect(|_| watch.stop()))
        } else if is_boxed {
            let is_list = starts(&["SHOW", "TIMELINE COLUMNS"]) || starts(&["SUMMARIZE DESCRIBE DESC CHECK"]);
            printer.print_fitted(&schema, batches, started, if is_list { 400 } else { 0 }, || watch.stop())
        } else if printer.format == Format::Arrow && session.last_job().is_write() {
            printer.print_aside(&schema, batches.inspect(|_| watch.stop()))
        } else {
            let batches =
                batches.map(|batch| if is_for_reader { with_readable_durations(&batch?) } else { batch });
            printer.print(&schema, batches.inspect(|_| watch.stop()), Some(started))
        };
        printed.map_err(|error| answer.explain(error))?;
        results.keep(last);
        verdict.map_or(Ok(()), Err)
    }
}
