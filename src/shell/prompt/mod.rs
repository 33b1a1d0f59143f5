//! The prompt.

mod complete;
mod cursor;
mod highlight;
mod history;

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::atomic::Ordering;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::Validator;
use rustyline::{Behavior, ColorMode, Config, Context, DefaultEditor, Editor, Helper};

use self::complete::Dictionary;
use self::history::History;
use super::output::{Screen, Style, cut};
use super::{Flow, Shell};
use crate::error::{Error, ErrorKind, Result};
use crate::render::visible;
use crate::sql::Splitter;

const PROMPT: &str = "lakesh> ";
const CONTINUATION: &str = "  more> ";

fn terminal_error(cause: ReadlineError) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot use the terminal: {cause}"))
}

fn config() -> rustyline::Result<Config> {
    // The helper decides on colour; it has hints to show either way.
    let config = Config::builder().max_history_size(history::ENTRIES)?.color_mode(ColorMode::Forced);
    Ok(config.behavior(Behavior::PreferTerm).build())
}

pub fn run(shell: &mut Shell, place: &str) -> Result<()> {
    let mut editor = config().and_then(Editor::<Typing, FileHistory>::with_config).map_err(terminal_error)?;
    let dictionary = Dictionary::new(shell.session.clone());
    editor.set_helper(Some(Typing { dictionary, earlier: String::new(), offered: RefCell::default() }));
    let mut history = History::open(&mut editor);
    super::say(&format!(
        "lakesh {}, on {place}. Type \\h for help, and \\q to quit.",
        env!("CARGO_PKG_VERSION")
    ));
    shell.is_idle.store(false, Ordering::Relaxed);
    shell.is_prompt = true;
    let (mut splitter, mut typed) = (Splitter::default(), String::new());
    loop {
        if let Some(typing) = editor.helper_mut() {
            typing.earlier.clone_from(&typed);
            typing.offered.take();
        }
        let line = match editor.readline(if splitter.is_open() { CONTINUATION } else { PROMPT }) {
            Ok(line) => line + "\n",
            Err(ReadlineError::Interrupted) => {
                (splitter, typed) = Default::default();
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(terminal_error(cause)),
        };
        typed += &line;
        let items = splitter.feed(&line);
        if !splitter.is_open() {
            let entry = std::mem::take(&mut typed);
            history.add(&mut editor, entry.trim());
            editor.helper_mut().into_iter().for_each(|typing| typing.dictionary.note_sources(&entry));
        }
        if shell.run_items(items) == Flow::Quit {
            return Ok(());
        }
    }
}

/// Anything but a yes, Ctrl-C included, is a no.
pub fn read_yes(question: &str) -> bool {
    let answer =
        config().and_then(DefaultEditor::with_config).and_then(|mut editor| editor.readline(question));
    answer.is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// The line editor's help with one line of a statement.
struct Typing {
    dictionary: Dictionary,
    /// The statement's lines so far.
    earlier: String,
    /// Where the last completion started, and what Tab goes through.
    offered: RefCell<(usize, Vec<String>)>,
}

impl Completer for Typing {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let (start, choices) =
            self.dictionary.complete(&format!("{}{line}", self.earlier), self.earlier.len() + cursor);
        self.offered.replace(
            start.checked_sub(self.earlier.len()).map_or((cursor, Vec::new()), |start| (start, choices)),
        );
        Ok(self.offered.borrow().clone())
    }
}

impl Hinter for Typing {
    type Hint = Choices;

    /// Under the line, what more presses of Tab would give.
    fn hint(&self, line: &str, cursor: usize, _: &Context<'_>) -> Option<Choices> {
        let (start, choices) = &*self.offered.borrow();
        let later = &choices
            [choices.iter().position(|choice| Some(choice.as_str()) == line.get(*start..cursor))? + 1..];
        let shown = later.iter().take(50).map(|choice| visible(choice)).collect::<Vec<_>>().join("  ");
        let width = Screen::get().width.saturating_sub(1);
        (!later.is_empty()).then(|| Choices(format!("\n{}", cut(&format!("   Tab: {shown}"), width))))
    }
}

struct Choices(String);

impl rustyline::hint::Hint for Choices {
    fn display(&self) -> &str {
        &self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Highlighter for Typing {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        highlight::paint(&self.earlier, line).into()
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        Style::Faint.paint(hint)
    }

    /// Any character can change the colour of others; but a long paste is not redrawn for each.
    fn highlight_char(&self, line: &str, _: usize, kind: CmdKind) -> bool {
        Style::is_on() && kind != CmdKind::MoveCursor && (line.len() < 1000 || kind == CmdKind::ForcedRefresh)
    }
}

impl Validator for Typing {}

impl Helper for Typing {}
