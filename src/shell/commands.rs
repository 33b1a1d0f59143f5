//! The backslash commands: dsql's, and a few of psql's.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering;

use clap::ValueEnum;

use super::output::{Destination, Format, chart, with_readable_durations};
use super::{Flow, Shell, help};
use crate::error::{Context, Result, bail, did_you_mean, invalid};
use crate::table::schema::quote_name;

pub const NAMES: &str = "\\d \\dS \\h \\q \\e \\x \\i \\o \\timing \\format \\last \\chart";
pub const FORMATS: &str = "table, csv, tsv, json, markdown, vertical, arrow";
const LIST_TABLES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.tables";

pub fn run(shell: &mut Shell, line: &str) -> Result<Flow> {
    let (name, argument) = name_and_argument(line);
    let path = || path_in(argument);
    match (name.trim_end_matches('+'), argument) {
        ("\\q" | "\\quit", _) => return Ok(Flow::Quit),
        ("\\e" | "\\edit", _) => {
            bail!("\\e opens an editor, so it works only at the prompt; \\i runs a script")
        }
        ("\\d", "") => {
            return shell.run_statement(&format!("{LIST_TABLES} WHERE TABLE_TYPE <> 'SYSTEM_TABLE'"));
        }
        ("\\dS", "") => return shell.run_statement(LIST_TABLES),
        ("\\d" | "\\dS", table) => return describe(shell, table),
        ("\\i", "") => bail!("\\i needs the name of a script"),
        ("\\i", _) => return shell.run_file(path()),
        ("\\h" | "\\help" | "\\?", topic) => {
            writeln!(shell.printer.out, "{}", help::about(topic)?)?;
            shell.printer.out.flush()?;
        }
        ("\\o", "") => shell.printer.out = Destination::stdout(),
        ("\\o", _) => {
            shell.printer.out = Destination::file(
                std::fs::File::create(path()).context(|| format!("cannot write to {argument}"))?,
            )
        }
        ("\\last", "") => shell.watch.clone().lend_terminal(|| page(shell))?,
        ("\\chart", _) => {
            chart::draw(&*shell.results.for_queries()?, argument, &mut shell.printer.out)?;
            shell.printer.out.flush()?;
        }
        ("\\x", _) => {
            let is_on = switch(shell.printer.format == Format::Vertical, "Vertical display", argument)?;
            shell.printer.format = if is_on { Format::Vertical } else { shell.horizontal };
        }
        ("\\timing", _) => shell.shows_timing = switch(shell.shows_timing, "Timing", argument)?,
        ("\\format", _) => {
            let unknown = |_| invalid!("'{argument}' is not a format; use one of {FORMATS}");
            shell.printer.format = Format::from_str(argument, true).map_err(unknown)?;
            if shell.printer.format != Format::Vertical {
                shell.horizontal = shell.printer.format;
            }
        }
        _ => bail!("no such command: {name}; \\h lists the commands{}", did_you_mean(name, NAMES.split(' '))),
    }
    Ok(Flow::Continue)
}

pub fn name_and_argument(line: &str) -> (&str, &str) {
    line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()))
}

/// A file's name may be in single quotes.
pub fn path_in(argument: &str) -> &Path {
    Path::new(argument.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(argument))
}

/// The command that a line such as `exit`, `.quit` or `help merge;` stands for in other shells.
pub fn spelt_as_word(line: &str) -> Option<String> {
    let line = line.trim().trim_end_matches([';', ' ']);
    let (word, topic) = name_and_argument(line);
    let is = |words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word));
    if is(&["exit", "quit", ".exit", ".quit", ".q", "exit()", "quit()"]) && topic.is_empty() {
        return Some("\\q".into());
    }
    let is_help = is(&["help", ".help"]) && !line.contains(['\n', ';']);
    is_help.then(|| format!("\\h {topic}").trim_end().to_owned())
}

/// Prints the last result whole. At the prompt it goes through `$PAGER`, or `less` if that is installed.
fn page(shell: &mut Shell) -> Result<()> {
    let last = shell.results.printed()?;
    let schema = last.schema.clone();
    let is_for_reader = shell.is_for_reader();
    let batches =
        last.batches().map(|batch| if is_for_reader { with_readable_durations(&batch?) } else { batch });
    let printer = &mut shell.printer;
    let interrupt = shell.session.interrupt_flag();
    interrupt.store(false, Ordering::Relaxed);
    let batches = batches.map(|batch| {
        if interrupt.load(Ordering::Relaxed) { Err(invalid!("\\last was cancelled")) } else { batch }
    });
    let Some(mut pager) = (shell.is_prompt && printer.out.is_terminal).then(start_pager).flatten() else {
        return printer.print(&schema, batches, None);
    };
    let pipe = pager.stdin.take().map_or_else(Destination::stdout, Destination::pager);
    let terminal = std::mem::replace(&mut printer.out, pipe);
    let printed = printer.print(&schema, batches, None);
    let was_left_early = std::mem::replace(&mut printer.out, terminal).is_closed;
    pager.wait()?;
    if was_left_early { Ok(()) } else { printed }
}

fn start_pager() -> Option<Child> {
    let mut command = Command::new("less");
    command.args(["-S", "-F", "-X"]);
    if let Some(chosen) = std::env::var_os("PAGER").filter(|chosen| !chosen.is_empty()) {
        command = Command::new("sh");
        command.arg("-c").arg(chosen);
    }
    command.stdin(Stdio::piped()).spawn().ok()
}

/// As in dsql the name is taken literally, so `\d my-table` needs no quotes.
fn describe(shell: &mut Shell, table: &str) -> Result<Flow> {
    let is_sql = table.contains(['"', '`', '\'']);
    let quoted = table.splitn(2, '.').map(quote_name).collect::<Vec<_>>().join(".");
    shell.run_statement(&format!("DESCRIBE {}", if is_sql { table } else { &quoted }))
}

fn switch(is_on: bool, what: &str, argument: &str) -> Result<bool> {
    let is_on = match argument.to_lowercase().as_str() {
        "" => !is_on,
        "on" => true,
        "off" => false,
        _ => bail!("'{argument}' is neither on nor off"),
    };
    if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        eprintln!("{what} is {}.", if is_on { "on" } else { "off" });
    }
    Ok(is_on)
}
