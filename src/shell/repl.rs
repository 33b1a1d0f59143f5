//! The prompt.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::{Flow, Shell, report};
use crate::error::{Error, ErrorKind, Result};
use crate::sql::Splitter;

const PROMPT: &str = "lakesh> ";
const CONTINUATION: &str = "  more> ";
const HISTORY_ENTRIES: usize = 2000;

fn terminal_error(cause: ReadlineError) -> Error {
    Error::new(ErrorKind::Storage, format!("cannot use the terminal: {cause}"))
}

fn history_path() -> Option<PathBuf> {
    std::env::var_os("LAKESH_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".lakesh_history")))
}

/// The text of an `ERASE` names what must be forgotten, even if it is mistyped or commented out.
fn is_secret(entry: &str) -> bool {
    let entry = entry.to_lowercase();
    entry.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == "erase")
        || ["password", "secret", "sasl", "ssl.key"].iter().any(|word| entry.contains(word))
}

pub fn run(shell: &mut Shell, lake: &str) -> Result<()> {
    let config = Config::builder()
        .max_history_size(HISTORY_ENTRIES)
        .map_err(terminal_error)?
        .behavior(Behavior::PreferTerm)
        .build();
    let mut editor = DefaultEditor::with_config(config).map_err(terminal_error)?;
    let mut history = history_path();
    if let Some(path) = &history {
        // There is none the first time.
        editor.load_history(path).ok();
    }
    eprintln!(
        "lakesh {}, on the lake '{lake}'. Type \\h for help, and \\q to quit.",
        env!("CARGO_PKG_VERSION")
    );
    shell.is_idle.store(false, Ordering::Relaxed);

    let (mut splitter, mut typed) = (Splitter::default(), String::new());
    loop {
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
            // A statement is one entry, however many lines it has.
            let entry = std::mem::take(&mut typed);
            let is_new =
                !is_secret(&entry) && editor.add_history_entry(entry.trim()).map_err(terminal_error)?;
            if let Some(path) = history.as_ref().filter(|_| is_new)
                && let Err(cause) = editor.append_history(path)
            {
                report("Warning", &format!("the history cannot be saved in {}: {cause}", path.display()));
                history = None;
            }
        }
        if shell.run_items(items) == Flow::Quit {
            return Ok(());
        }
    }
}
