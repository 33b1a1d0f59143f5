//! Where there are no pseudo-terminals, rustyline reads the console itself, and a paste is taken for typing.

use std::io::{self, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Mode;

#[derive(Default)]
pub struct Terminal {
    pub is_plain: bool,
}

impl Terminal {
    pub fn set_mode(&self, _: Mode) {}

    pub fn suspend(&self) {}

    pub fn screen(&self) -> io::Result<Stdio> {
        Ok(Stdio::inherit())
    }

    pub fn show(&self, text: &str) {
        io::stderr().write_all(text.as_bytes()).ok();
    }
}

#[derive(Default)]
pub struct Keyboard {
    pub terminal: Terminal,
    pub has_interrupt: AtomicBool,
}

impl Keyboard {
    pub fn open() -> io::Result<Self> {
        Ok(Self::default())
    }

    pub fn drop_held(&self) {}

    pub fn read_plain_line(&self) -> io::Result<Option<Vec<u8>>> {
        io::stdin().lines().next().map(|line| Ok(format!("{}\n", line?).into_bytes())).transpose()
    }

    pub fn confirm(&self, explain: impl FnOnce(), question: &str) -> bool {
        explain();
        self.terminal.show(question);
        let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
    }
}

pub struct Relay;

impl Relay {
    pub fn open(_: Arc<Keyboard>) -> io::Result<Self> {
        Ok(Self)
    }

    pub fn attach<T>(&mut self, work: impl FnOnce() -> T) -> io::Result<T> {
        Ok(work())
    }

    pub fn has_hung_up(&self) -> bool {
        false
    }
}
