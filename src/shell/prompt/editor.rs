//! Reads one buffer at a time from the user, with rustyline and the keys that the shell adds to it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{
    Cmd, ColorMode, ConditionalEventHandler, Config, Editor, Event, EventContext, EventHandler, KeyCode,
    KeyEvent, Modifiers, RepeatCount,
};

use super::complete::Dictionary;
use super::entry::Entry;
use super::history::{self, History};
use super::input::{Keyboard, Mode, Relay};
use super::typing::Typing;
use crate::Session;
use crate::shell::report;

const PROMPT: &str = "lakesh> ";
/// Only on a plain terminal, where each line is read by itself.
const CONTINUATION: &str = "  more> ";

pub enum Input {
    Buffer(String),
    /// Ctrl-C.
    Dropped,
    /// Ctrl-D.
    Ended,
}

pub struct LineEditor {
    editor: Editor<Typing, FileHistory>,
    relay: Relay,
    keyboard: Arc<Keyboard>,
    history: History,
    /// Set by a key that leaves the buffer without running it.
    ending: Arc<Mutex<Option<Input>>>,
    session: Arc<Session>,
}

impl LineEditor {
    pub fn open(keyboard: Arc<Keyboard>, session: Arc<Session>) -> rustyline::Result<Self> {
        // The helper decides on colour; it has hints to show either way.
        let config = Config::builder().max_history_size(history::ENTRIES)?.color_mode(ColorMode::Forced);
        let mut relay = Relay::open(keyboard.clone())?;
        let mut editor = relay.attach(|| Editor::with_config(config.build()))??;
        editor.set_helper(Some(Typing::new(Dictionary::new(session.clone()))));
        let ending = Arc::default();
        let keys = Keys { keyboard: keyboard.clone(), ending: Arc::clone(&ending) };
        editor.bind_sequence(Event::Any, EventHandler::Conditional(Box::new(keys)));
        let history = History::open(&mut editor);
        Ok(Self { editor, relay, keyboard, history, ending, session })
    }

    /// `initial` is in the buffer at the start.
    pub fn read(&mut self, initial: &str) -> rustyline::Result<Input> {
        if let Some(typing) = self.editor.helper_mut() {
            typing.forget_choices();
        }
        let input =
            if self.keyboard.terminal.is_plain { self.read_lines(initial) } else { self.edit(initial) };
        match input {
            Err(ReadlineError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                report("Error", "the input is not valid UTF-8, so it was dropped; set the terminal to UTF-8");
                self.drop_typed_ahead()?;
                Ok(Input::Dropped)
            }
            other => other,
        }
    }

    fn edit(&mut self, initial: &str) -> rustyline::Result<Input> {
        self.keyboard.terminal.set_mode(Mode::Editing);
        let buffer = self.relay.attach(|| self.editor.readline_with_initial(PROMPT, (initial, "")));
        self.keyboard.terminal.set_mode(Mode::Running);
        let has_interrupt = self.keyboard.has_interrupt.swap(false, Ordering::Relaxed);
        let ending = self.ending.lock().take();
        match (buffer?, ending) {
            _ if self.relay.has_hung_up() => Ok(Input::Ended),
            (Ok(_), Some(ending)) => Ok(ending),
            // Ctrl-C is waiting behind the rest of a paste, which it is meant to stop.
            (Ok(_), None) if has_interrupt => self.drop_typed_ahead().map(|()| Input::Dropped),
            (Ok(buffer), None) => Ok(Input::Buffer(buffer)),
            (Err(ReadlineError::Interrupted), _) => Ok(Input::Dropped),
            (Err(ReadlineError::Eof), _) => Ok(Input::Ended),
            (Err(cause), _) => Err(cause),
        }
    }

    fn read_lines(&self, initial: &str) -> rustyline::Result<Input> {
        let interrupt = self.session.interrupt_flag();
        let mut buffer = initial.to_owned();
        loop {
            interrupt.store(false, Ordering::Relaxed);
            self.keyboard.terminal.show(if buffer.is_empty() { PROMPT } else { CONTINUATION });
            let Some(line) = self.keyboard.read_plain_line()? else { return Ok(Input::Ended) };
            // Here Ctrl-C is a signal, and the terminal has dropped only its own line.
            if interrupt.load(Ordering::Relaxed) {
                buffer.clear();
            }
            buffer += str::from_utf8(&line).map_err(|_| io::Error::from(io::ErrorKind::InvalidData))?;
            if Entry::read(&buffer).is_some() {
                return Ok(Input::Buffer(buffer));
            }
        }
    }

    /// Drops what was typed or pasted and has not been shown yet. Only a new editor forgets what
    /// rustyline has read ahead.
    pub fn drop_typed_ahead(&mut self) -> rustyline::Result<()> {
        self.keyboard.drop_held();
        let mut fresh = Self::open(self.keyboard.clone(), self.session.clone())?;
        std::mem::swap(fresh.editor.history_mut(), self.editor.history_mut());
        if let Some((new, old)) = fresh.editor.helper_mut().zip(self.editor.helper_mut()) {
            std::mem::swap(new, old);
        }
        self.editor = fresh.editor;
        self.relay = fresh.relay;
        self.ending = fresh.ending;
        Ok(())
    }

    /// Notes a buffer for the history and for Tab.
    pub fn remember(&mut self, buffer: &str) {
        self.history.add(&mut self.editor, buffer.trim());
        if let Some(typing) = self.editor.helper_mut() {
            typing.dictionary.note_sources(buffer);
        }
    }
}

/// The keys that differ from rustyline's.
struct Keys {
    keyboard: Arc<Keyboard>,
    ending: Arc<Mutex<Option<Input>>>,
}

impl Keys {
    /// rustyline's own `Interrupt` would lose the keys that it has read ahead.
    fn leave(&self, ending: Input) -> Cmd {
        *self.ending.lock() = Some(ending);
        Cmd::AcceptLine
    }
}

impl ConditionalEventHandler for Keys {
    fn handle(&self, event: &Event, _: RepeatCount, _: bool, context: &EventContext) -> Option<Cmd> {
        let (before, after) = context.line().split_at(context.pos());
        let is_in_indentation = || before.trim_end_matches([' ', '\t']).ends_with('\n');
        match *event.get(0)? {
            KeyEvent(KeyCode::Tab, Modifiers::NONE) if is_in_indentation() => Some(Cmd::SelfInsert(1, '\t')),
            KeyEvent(KeyCode::Enter, Modifiers::ALT) => Some(Cmd::Newline),
            KeyEvent(KeyCode::Char('C'), Modifiers::CTRL) => Some(self.leave(Input::Dropped)),
            KeyEvent(KeyCode::Char('D'), Modifiers::CTRL) if before.ends_with('\n') && after.is_empty() => {
                Some(self.leave(Input::Ended))
            }
            KeyEvent(KeyCode::Char('Z'), Modifiers::CTRL) => {
                self.keyboard.terminal.suspend();
                // The repaint erases as many lines above the cursor as the buffer has.
                self.keyboard.terminal.show(&"\n".repeat(before.matches('\n').count()));
                Some(Cmd::Repaint)
            }
            _ => None,
        }
    }
}
