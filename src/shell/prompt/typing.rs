//! What rustyline asks of the shell while the user types: completions, hints, colours, and whether
//! Enter runs the buffer.

use std::borrow::Cow;
use std::cell::RefCell;

use rustyline::completion::Completer;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper};

use super::complete::Dictionary;
use super::entry::Entry;
use super::highlight;
use crate::render::visible;
use crate::shell::output::{Screen, Style, cut};
use crate::sql::pieces::{Kind, pieces};

/// A longer buffer is not drawn again for each key.
const MAX_REDRAWN_BYTES: usize = 2000;
/// A longer buffer has no colours.
const MAX_PAINTED_BYTES: usize = 64 << 10;

pub struct Typing {
    pub dictionary: Dictionary,
    /// Where the last completion started, and what Tab goes through.
    offered: RefCell<(usize, Vec<String>)>,
}

impl Typing {
    pub fn new(dictionary: Dictionary) -> Self {
        Self { dictionary, offered: RefCell::default() }
    }

    pub fn forget_choices(&mut self) {
        self.offered.take();
    }

    /// What more presses of Tab would give.
    fn later_choices(&self, buffer: &str, cursor: usize) -> Option<String> {
        let (start, choices) = &*self.offered.borrow();
        let current = buffer.get(*start..cursor)?;
        let later = &choices[choices.iter().position(|choice| choice == current)? + 1..];
        let shown: Vec<_> = later.iter().take(50).map(|choice| visible(choice)).collect();
        (!later.is_empty()).then(|| format!("   Tab: {}", shown.join("  ")))
    }
}

/// On the empty line that Enter has added, why the statement did not run.
fn what_is_missing(buffer: &str) -> Option<&'static str> {
    if !buffer.ends_with('\n') || Entry::read(buffer).is_some() {
        return None;
    }
    Some(match pieces(buffer).last().filter(|last| last.is_open).map(|last| last.kind) {
        Some(Kind::Comment) => "  -- a comment is open; Ctrl-C drops the statement",
        Some(_) => "  -- a quote is open; Ctrl-C drops the statement",
        None => "  -- a semicolon ends the statement, and Ctrl-C drops it",
    })
}

impl Completer for Typing {
    type Candidate = String;

    fn complete(
        &self,
        buffer: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        self.offered.replace(self.dictionary.complete(buffer, cursor));
        Ok(self.offered.borrow().clone())
    }
}

/// Text that is shown after the buffer, and that no key accepts.
pub struct Note(String);

impl Hint for Note {
    fn display(&self) -> &str {
        &self.0
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for Typing {
    type Hint = Note;

    fn hint(&self, buffer: &str, cursor: usize, _: &Context<'_>) -> Option<Note> {
        let fitted = |text: &str| cut(text, Screen::get().width.saturating_sub(1)).into_owned();
        match self.later_choices(buffer, cursor) {
            Some(choices) => Some(Note(format!("\n{}", fitted(&choices)))),
            None if cursor == buffer.len() => what_is_missing(buffer).map(fitted).map(Note),
            None => None,
        }
    }
}

impl Highlighter for Typing {
    fn highlight<'l>(&self, buffer: &'l str, _: usize) -> Cow<'l, str> {
        if buffer.len() > MAX_PAINTED_BYTES { buffer.into() } else { highlight::paint(buffer).into() }
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        Style::Faint.paint(hint)
    }

    /// Any character can change the colour of others. But each drawing of a buffer that is taller
    /// than the screen leaves a copy of its top in the scrollback.
    fn highlight_char(&self, buffer: &str, _: usize, kind: CmdKind) -> bool {
        let is_small = || buffer.len() < MAX_REDRAWN_BYTES && buffer.lines().count() < Screen::get().height;
        Style::is_on() && kind != CmdKind::MoveCursor && is_small()
    }
}

impl Validator for Typing {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(match Entry::read(context.input()) {
            Some(_) => ValidationResult::Valid(None),
            None => ValidationResult::Incomplete,
        })
    }
}

impl Helper for Typing {}
