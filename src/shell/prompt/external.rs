//! `\e`: editing a statement or a script in the user's own editor.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use super::input::{Keyboard, Mode};
use crate::error::{Context, Result, bail};

/// The text as the editor saved it. The file that it is given is private, and is deleted afterwards.
pub fn edit_text(text: &str, keyboard: &Keyboard) -> Result<String> {
    let failure = || "cannot make a file for the editor; check TMPDIR";
    let mut file = tempfile::Builder::new().prefix("lakesh-").suffix(".sql").tempfile().context(failure)?;
    if !text.is_empty() {
        writeln!(file, "{}", text.trim_end()).context(failure)?;
    }
    run_editor(file.path(), keyboard)?;
    read(file.path())
}

/// The file's text, if the editor has changed it.
pub fn edit_file(path: &Path, keyboard: &Keyboard) -> Result<Option<String>> {
    let read_if_there = || path.exists().then(|| read(path)).transpose();
    let before = read_if_there()?;
    run_editor(&std::path::absolute(path)?, keyboard)?;
    Ok(read_if_there()?.filter(|after| Some(after) != before.as_ref()))
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).context(|| format!("cannot read {}", path.display()))?;
    Ok(text.replace("\r\n", "\n"))
}

fn run_editor(path: &Path, keyboard: &Keyboard) -> Result<()> {
    let chosen = |name| std::env::var(name).ok().filter(|editor| !editor.trim().is_empty());
    let editor = chosen("EDITOR").or_else(|| chosen("VISUAL")).unwrap_or_else(|| "vi".into());
    // The variable may hold arguments, as in `code --wait`. The path is never read as shell syntax.
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{editor} \"$@\"")).arg("sh").arg(path);
    command.stdout(keyboard.terminal.screen()?);
    keyboard.terminal.set_mode(Mode::Original);
    let status = command.status();
    keyboard.terminal.set_mode(Mode::Running);
    let status = status.context(|| format!("cannot start the editor {editor}"))?;
    if !status.success() {
        bail!("the editor {editor} failed ({status}), so nothing was run; EDITOR chooses another");
    }
    Ok(())
}
