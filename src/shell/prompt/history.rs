//! The history file. It is private to its owner, and keeps no password and no `ERASE`.

use std::path::PathBuf;

use rustyline::history::FileHistory;
use rustyline::{Editor, Helper};

use crate::shell::report;
use crate::sql::holds_secret;

pub const ENTRIES: usize = 2000;

/// `None` if there is nowhere to save it.
pub struct History(Option<PathBuf>);

impl History {
    pub fn open(editor: &mut Editor<impl Helper, FileHistory>) -> Self {
        let in_home = || Some(std::env::home_dir()?.join(".lakesh_history"));
        let path = std::env::var_os("LAKESH_HISTORY").map(PathBuf::from).or_else(in_home);
        // It may be absent, or /dev/null. The editor makes a new file private, and leaves an old one as it is.
        if let Some(path) = path.as_ref().filter(|path| path.is_file()) {
            #[cfg(unix)]
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).ok();
            editor.load_history(path).ok();
        }
        Self(path.filter(|path| path.is_file() || !path.exists()))
    }

    /// A statement is one entry, however many lines it has.
    pub fn add(&mut self, editor: &mut Editor<impl Helper, FileHistory>, entry: &str) {
        if !is_secret(entry)
            && editor.add_history_entry(entry).unwrap_or(false)
            && let Some(path) = &self.0
            && let Err(cause) = editor.append_history(path)
        {
            report("Warning", &format!("the history cannot be saved in {}: {cause}", path.display()));
            self.0 = None;
        }
    }
}

/// The text of an `ERASE` names what must be forgotten, even if it is mistyped or commented out.
fn is_secret(entry: &str) -> bool {
    holds_secret(entry)
        || entry
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|word| word.eq_ignore_ascii_case("erase"))
}
