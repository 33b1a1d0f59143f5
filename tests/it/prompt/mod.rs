//! The prompt, on a pseudo-terminal.

mod editing;
mod pasting;
mod results;
mod safety;

use std::process::Command;

use rexpect::session::{PtySession, spawn_command};

use crate::support::{BINARY, Scratch};

/// Only bounds a test that would otherwise hang.
const PATIENCE_MS: u64 = 60_000;
const JSON: &[&str] = &["--format", "json"];
/// Shows on the line that Enter adds to an unfinished statement.
const UNFINISHED: &str = "Ctrl-C drops";
const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const END: &str = "\x05";

pub struct Terminal(PtySession);

impl Terminal {
    pub fn open(scratch: &Scratch, flags: &[&str]) -> Self {
        Self::with(scratch, flags, 200, &[])
    }

    fn with(scratch: &Scratch, flags: &[&str], columns: usize, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"stty cols "$0" rows 24 && exec "$@""#, &columns.to_string(), BINARY])
            .args(flags);
        scratch.prepare(&mut command).env("TERM", "xterm").env("NO_COLOR", "1").env("PAGER", "cat");
        command.envs(variables.iter().copied());
        let mut terminal = Self(spawn_command(command, Some(PATIENCE_MS)).unwrap());
        terminal.expect("lakesh> ");
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.0.send(keys).and_then(|_| self.0.flush()).unwrap();
        self
    }

    /// What the terminal has shown before `text`. The reader gives each byte as a character.
    #[track_caller]
    fn until(&mut self, text: &str) -> String {
        let shown = self.0.exp_string(&text.bytes().map(char::from).collect::<String>()).unwrap();
        String::from_utf8(shown.chars().map(|byte| byte as u8).collect()).unwrap()
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    /// Enters a line, and returns all that follows it up to the next prompt.
    #[track_caller]
    fn enter(&mut self, line: &str) -> String {
        self.press(&format!("{line}\r")).expect("\x1b[?2004l").until("\x1b[?2004h").replace('\r', "")
    }

    /// Ends the input, and asserts exit code 0.
    #[track_caller]
    pub fn close(&mut self) {
        self.expect("lakesh> ").press("\x04").expect_exit();
    }

    /// Asserts that the shell ends, with exit code 0.
    #[track_caller]
    fn expect_exit(&mut self) {
        self.0.exp_eof().unwrap();
        let status = self.0.process.wait().unwrap();
        assert!(matches!(status, rexpect::process::wait::WaitStatus::Exited(_, 0)), "{status:?}");
    }
}

fn two_days() -> Scratch {
    let scratch = Scratch::new();
    scratch.csv(r#"CREATE TABLE visits PARTITIONED BY DAY AS SELECT to_timestamp(value * 86400) AS __time, value + 41 AS "page no" FROM range(2)"#);
    scratch
}
