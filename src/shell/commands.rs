//! The backslash commands: dsql's, and a few of psql's.

use std::io::Write;
use std::path::Path;

use clap::ValueEnum;

use super::output::{Destination, Format};
use super::{Flow, Shell, help};
use crate::error::{Context, Result, bail, did_you_mean, invalid};
use crate::table::schema::quote_name;

const NAMES: &[&str] = &["\\d", "\\dS", "\\h", "\\q", "\\x", "\\i", "\\o", "\\timing", "\\format"];

const LIST_TABLES: &str = "SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.tables";

pub fn run(shell: &mut Shell, line: &str) -> Result<Flow> {
    let (name, argument) =
        line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
    let path = || {
        Path::new(argument.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(argument))
    };
    match (name.trim_end_matches('+'), argument) {
        ("\\q", _) => return Ok(Flow::Quit),
        ("\\d", "") => {
            return shell.run_statement(&format!("{LIST_TABLES} WHERE TABLE_TYPE <> 'SYSTEM_TABLE'"));
        }
        ("\\dS", "") => return shell.run_statement(LIST_TABLES),
        ("\\d" | "\\dS", table) => return describe(shell, table),
        ("\\i", "") => bail!("\\i needs the name of a script"),
        ("\\i", _) => return shell.run_file(path()),
        ("\\h" | "\\?", topic) => {
            writeln!(shell.printer.out, "{}", help::about(topic)?)?;
            shell.printer.out.flush()?;
        }
        ("\\o", "") => shell.printer.out = Destination::stdout(),
        ("\\o", _) => {
            shell.printer.out = Destination::file(
                std::fs::File::create(path()).context(|| format!("cannot write to {argument}"))?,
            )
        }
        ("\\x", _) => {
            let is_on = switch(shell.printer.format == Format::Vertical, "Vertical display", argument)?;
            shell.printer.format = if is_on { Format::Vertical } else { shell.horizontal };
        }
        ("\\timing", _) => shell.shows_timing = switch(shell.shows_timing, "Timing", argument)?,
        ("\\format", _) => {
            let unknown =
                |_| invalid!("'{argument}' is not a format; use table, csv, tsv, json, markdown or vertical");
            shell.printer.format = Format::from_str(argument, true).map_err(unknown)?;
            if shell.printer.format != Format::Vertical {
                shell.horizontal = shell.printer.format;
            }
        }
        _ => bail!("no such command: {name}; \\h lists the commands{}", did_you_mean(name, NAMES)),
    }
    Ok(Flow::Continue)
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
