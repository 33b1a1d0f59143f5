//! Attends to the user while a statement runs: a progress bar on a terminal, the warnings of a load
//! that never ends, and the question before what cannot be undone.

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::prompt::{Keyboard, Mode};
use super::{report, say};
use crate::job::{Job, Question};
use crate::session::Watcher;

/// Work that is quicker than this shows no bar.
const PATIENCE: Duration = Duration::from_secs(1);

const ROWS: &str = "{wide_bar} {percent:>3}%  {human_pos} of {human_len} rows, {eta} left";
const BYTES: &str = "{wide_bar} {percent:>3}%  {bytes} of {total_bytes}, {eta} left";
const WORDS: &str = "{spinner} {elapsed} {wide_msg}";

#[derive(Default)]
pub struct Watch {
    running: Mutex<Option<Running>>,
    asks: AtomicBool,
    /// Set at the prompt.
    pub keyboard: OnceLock<Arc<Keyboard>>,
}

struct Running {
    started: Instant,
    /// With the template that it has now.
    bar: Option<(ProgressBar, &'static str)>,
}

impl Watch {
    pub fn start(&self, asks: bool) {
        self.asks.store(asks, Ordering::Relaxed);
        *self.running.lock() =
            io::stderr().is_terminal().then(|| Running { started: Instant::now(), bar: None });
    }

    /// Takes the bar off the screen, until the next [`Self::start`].
    pub fn stop(&self) {
        if let Some((bar, _)) = self.running.lock().take().and_then(|running| running.bar) {
            bar.finish_and_clear();
        }
    }

    /// Runs another program's turn on the terminal, in the mode that the shell found it in.
    pub fn lend_terminal<T>(&self, work: impl FnOnce() -> T) -> T {
        let set_mode =
            |mode| self.keyboard.get().into_iter().for_each(|keyboard| keyboard.terminal.set_mode(mode));
        set_mode(Mode::Original);
        let outcome = work();
        set_mode(Mode::Running);
        outcome
    }

    /// Runs something that uses the terminal, with the bar out of its way.
    fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        let bar = self.running.lock().as_ref().and_then(|running| running.bar.clone());
        match bar {
            Some((bar, _)) => bar.suspend(work),
            None => work(),
        }
    }

    fn draw(&self, job: &Job) {
        let mut running = self.running.lock();
        let Some(running) = running.as_mut().filter(|running| running.started.elapsed() >= PATIENCE) else {
            return;
        };
        let (progress, status) = (&job.progress, job.progress.status());
        let meters = [(BYTES, progress.bytes.read()), (ROWS, progress.rows.read())];
        // Work that has read all of its input, such as a large join, has nothing left to measure.
        let open = meters.into_iter().find(|(_, (done, total))| done < total && status.is_none());
        let (template, (done, total)) = open.unwrap_or((WORDS, (0, 0)));
        let (bar, shown) = running
            .bar
            .get_or_insert_with(|| (ProgressBar::no_length().with_elapsed(running.started.elapsed()), ""));
        bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        if std::mem::replace(shown, template) != template
            && let Ok(style) = ProgressStyle::with_template(template)
        {
            bar.set_style(style);
        }
        bar.set_message(format!("{}; Ctrl-C stops it", status.as_deref().unwrap_or("working")));
    }
}

impl Watcher for Watch {
    fn tick(&self, job: &Job) {
        if job.follows() {
            job.take_warnings().iter().for_each(|warning| self.aside(|| report("Warning", warning)));
        }
        self.draw(job);
    }

    fn asks(&self) -> bool {
        self.asks.load(Ordering::Relaxed)
    }

    fn agrees_to(&self, question: &Question) -> bool {
        self.stop();
        let ask = |keyboard: &Arc<Keyboard>| {
            keyboard.confirm(|| say(&question.text), "It cannot be undone. Go on? [y/N] ")
        };
        let agrees = self.keyboard.get().is_some_and(ask);
        self.start(true);
        agrees
    }
}
