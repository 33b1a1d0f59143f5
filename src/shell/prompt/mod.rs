//! The prompt: reads a buffer, runs what it holds, and starts again.

mod complete;
mod cursor;
mod editor;
mod entry;
mod external;
mod highlight;
mod history;
mod input;
mod scope;
mod typing;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustyline::error::ReadlineError;

pub use self::input::{Keyboard, Mode};

use self::editor::{Input, LineEditor};
use self::entry::Entry;
use super::{Flow, Shell, commands, report, say};
use crate::error::{Error, ErrorKind, Result, counted};
use crate::sql::Item;
use crate::sql::pieces::{Kind, pieces};

pub fn run(shell: &mut Shell, place: &str) -> Result<()> {
    let outcome = Prompt::open(shell).and_then(|mut prompt| {
        say(&format!(
            "lakesh {}, on {place}. Type \\h for help, and \\q to quit.",
            env!("CARGO_PKG_VERSION")
        ));
        prompt.run()
    });
    outcome.map_err(|cause| Error::new(ErrorKind::Storage, format!("cannot use the terminal: {cause}")))
}

struct Prompt<'a> {
    shell: &'a mut Shell,
    keyboard: Arc<Keyboard>,
    editor: LineEditor,
    /// What the next buffer starts with.
    unfinished: String,
    /// What `\e` opens when no statement is unfinished.
    last_statement: String,
}

impl<'a> Prompt<'a> {
    fn open(shell: &'a mut Shell) -> Result<Self, ReadlineError> {
        let keyboard = Arc::new(Keyboard::open()?);
        shell.watch.keyboard.get_or_init(|| keyboard.clone());
        shell.is_idle.store(false, Ordering::Relaxed);
        shell.is_prompt = true;
        shell.results.may_spill = true;
        shell.watch_for_fractions(true);
        let editor = LineEditor::open(keyboard.clone(), shell.session.clone())?;
        keyboard.terminal.set_mode(Mode::Running);
        Ok(Self { shell, keyboard, editor, unfinished: String::new(), last_statement: String::new() })
    }

    fn run(&mut self) -> Result<(), ReadlineError> {
        loop {
            let buffer = match self.editor.read(&std::mem::take(&mut self.unfinished))? {
                Input::Buffer(buffer) => buffer,
                Input::Dropped => continue,
                Input::Ended => return Ok(()),
            };
            let interrupt = self.shell.session.interrupt_flag();
            interrupt.store(false, Ordering::Relaxed);
            let flow = self.run_buffer(buffer);
            if flow == Flow::Quit {
                return Ok(());
            }
            // Ctrl-C also stops the rest of a paste.
            let was_cancelled = self.keyboard.has_interrupt.swap(false, Ordering::Relaxed)
                || interrupt.load(Ordering::Relaxed)
                || (flow == Flow::Stop && self.shell.session.last_job().is_asked_to_stop());
            if was_cancelled {
                self.editor.drop_typed_ahead()?;
            }
        }
    }

    fn run_buffer(&mut self, buffer: String) -> Flow {
        let Some(Entry { items, unfinished }) = Entry::read(&buffer) else {
            self.unfinished = buffer;
            return Flow::Continue;
        };
        if unfinished.is_empty() {
            self.editor.remember(&buffer);
        }
        self.unfinished = unfinished;
        let mut items = items.into_iter();
        while let Some(item) = items.next() {
            let flow = self.run_item(item);
            if flow == Flow::Stop && items.len() > 0 {
                let skipped = counted(items.len() as u64, "later statement");
                report("Warning", &format!("skipped {skipped} of that input"));
            }
            if flow != Flow::Continue {
                return flow;
            }
        }
        Flow::Continue
    }

    fn run_item(&mut self, item: Item) -> Flow {
        match &item {
            Item::Statement(text) => {
                let ends_in_comment = pieces(text).last().is_some_and(|last| last.kind == Kind::Comment);
                self.last_statement = format!("{text}{}", if ends_in_comment { "\n;" } else { ";" });
            }
            Item::Command(line) => {
                if let ("\\e" | "\\edit", file) = commands::name_and_argument(line) {
                    let result = self.edit(file);
                    return self.shell.settle(result);
                }
            }
        }
        self.shell.run_items(vec![item])
    }

    /// `\e [FILE]`. What the editor saves is run if it is complete, and otherwise waits in the buffer.
    /// As in psql, leaving the editor with no change does not run an earlier statement or a file.
    fn edit(&mut self, file: &str) -> Result<Flow> {
        let edited = if !file.is_empty() {
            external::edit_file(commands::path_in(file), &self.keyboard)?
        } else if !self.unfinished.is_empty() {
            Some(external::edit_text(&self.unfinished, &self.keyboard)?)
        } else {
            let edited = external::edit_text(&self.last_statement, &self.keyboard)?;
            Some(edited).filter(|edited| edited.trim() != self.last_statement)
        };
        let Some(edited) = edited else {
            say("Nothing was changed, so nothing was run.");
            return Ok(Flow::Continue);
        };
        let buffer = edited.trim_end();
        if Entry::read(buffer).is_some() {
            say(&buffer.replace('\t', "    "));
        }
        Ok(self.run_buffer(format!("{buffer}\n")))
    }
}

impl Drop for Prompt<'_> {
    fn drop(&mut self) {
        self.keyboard.terminal.set_mode(Mode::Original);
    }
}
