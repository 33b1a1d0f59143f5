//! Reads the terminal in bursts, and asks for a yes that no paste can give.
//!
//! A *burst* is the bytes that arrive with no pause between them: one key, or a paste.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::Mode;
use super::paste::{PASTE_END, PASTE_START};
use super::terminal::Terminal;

pub const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const BACKSPACE: u8 = 0x08;
const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;

/// A pause this long ends a burst.
const PAUSE: Duration = Duration::from_millis(10);
/// A pause this long ends even a paste that a slow link delivers in pieces.
const LONG_PAUSE: Duration = Duration::from_millis(200);

pub struct Keyboard {
    pub terminal: Terminal,
    /// Bursts that were read and put aside for the prompt.
    held: Mutex<VecDeque<Vec<u8>>>,
    /// Whether Ctrl-C has come as a key, and nothing has acted on it yet.
    pub has_interrupt: AtomicBool,
}

impl Keyboard {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            terminal: Terminal::open()?,
            held: Mutex::default(),
            has_interrupt: AtomicBool::new(false),
        })
    }

    /// Waits for the next burst. It is empty at the end of the input.
    pub fn read_burst(&self) -> io::Result<Vec<u8>> {
        let mut burst = Vec::new();
        let mut buffer = [0; 4096];
        loop {
            let count = match (&self.terminal.input).read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                other => other?,
            };
            burst.extend_from_slice(&buffer[..count]);
            let pause = match burst.len() {
                _ if is_cut_short(&burst) => LONG_PAUSE,
                1 => Duration::ZERO,
                _ => PAUSE,
            };
            // A plain terminal gives a line at a time, and its end of input must not be merged into one.
            if count == 0 || self.terminal.is_plain || !self.terminal.has_input_within(pause)? {
                return Ok(burst);
            }
        }
    }

    pub fn take_held(&self) -> Option<Vec<u8>> {
        self.held.lock().pop_front()
    }

    pub fn drop_held(&self) {
        self.held.lock().clear();
    }

    /// The next line of a plain terminal, or `None` at the end of the input.
    pub fn read_plain_line(&self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            let burst = self.take_held().map_or_else(|| self.read_burst(), Ok)?;
            if burst.is_empty() {
                return Ok(None);
            }
            line.extend(burst);
        }
        Ok(Some(line))
    }

    /// Anything but a yes is a no. What was sent before the question showed, and what is pasted
    /// while it shows, is no answer: it waits for the prompt. `explain` runs just before the question shows.
    pub fn confirm(&self, explain: impl FnOnce(), question: &str) -> bool {
        self.terminal.set_mode(Mode::Editing);
        let answer = self.hold_until_quiet().and_then(|()| {
            explain();
            self.terminal.bracket_pastes(true);
            self.terminal.show(question);
            self.read_answer()
        });
        self.terminal.bracket_pastes(false);
        self.terminal.set_mode(Mode::Running);
        self.echo("\n");
        answer.is_ok_and(|answer| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
    }

    fn hold_until_quiet(&self) -> io::Result<()> {
        while self.terminal.has_input_within(LONG_PAUSE)? {
            let burst = self.read_burst()?;
            self.check_goes_on(&burst)?;
            self.held.lock().push_back(burst);
        }
        Ok(())
    }

    fn read_answer(&self) -> io::Result<String> {
        let mut answer = String::new();
        loop {
            let burst = self.read_burst()?;
            self.check_goes_on(&burst)?;
            let more_follows = self.terminal.is_plain && self.terminal.has_input_within(PAUSE)?;
            if more_follows || is_pasted(&burst) {
                self.held.lock().push_back(burst);
                self.hold_until_quiet()?;
                continue;
            }
            // An arrow key, say.
            if burst[0] == ESCAPE {
                continue;
            }
            for key in burst {
                match key {
                    b'\r' | b'\n' => return Ok(answer),
                    BACKSPACE | DELETE if answer.pop().is_some() => self.echo("\x08 \x08"),
                    b' '..=b'~' => {
                        answer.push(key.into());
                        self.echo(&answer[answer.len() - 1..]);
                    }
                    _ => {}
                }
            }
        }
    }

    /// Fails if the burst ends the question: Ctrl-C, Ctrl-D or the end of the input.
    fn check_goes_on(&self, burst: &[u8]) -> io::Result<()> {
        match burst {
            [.., CTRL_C] => {
                self.has_interrupt.store(true, Ordering::Relaxed);
                Err(io::ErrorKind::Interrupted.into())
            }
            [] | [CTRL_D] => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    fn echo(&self, text: &str) {
        if !self.terminal.is_plain {
            self.terminal.show(text);
        }
    }
}

/// Whether the burst ends inside a character, or inside one of the brackets of a paste.
fn is_cut_short(burst: &[u8]) -> bool {
    let tail = &burst[burst.len().saturating_sub(PASTE_START.len())..];
    let ends_inside =
        |bracket: &str| (2..bracket.len()).any(|end| tail.ends_with(&bracket.as_bytes()[..end]));
    let has_half_character = tail.utf8_chunks().last().is_some_and(|chunk| !chunk.invalid().is_empty());
    has_half_character || ends_inside(PASTE_START) || ends_inside(PASTE_END)
}

/// Whether the burst is more than one key, or one word and Enter, which a slow link can deliver together.
fn is_pasted(burst: &[u8]) -> bool {
    if burst.starts_with(&[ESCAPE]) {
        return burst.starts_with(PASTE_START.as_bytes());
    }
    let line = burst.strip_suffix(b"\n").unwrap_or(burst);
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    let is_word = line.iter().all(|key| key.is_ascii_alphabetic() || [BACKSPACE, DELETE].contains(key));
    line.len() > 1 && !is_word
}
