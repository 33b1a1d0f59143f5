//! `\h`. Its text is the manual's reference pages and the table of functions, so they cannot disagree.

use crate::error::{Result, bail, did_you_mean};
use crate::sql::catalog::{self, Entry};

const REFERENCE: &str = concat!(
    include_str!("../../docs/sql.md"),
    "\n## ",
    include_str!("../../docs/analysis.md"),
    "\n## ",
    include_str!("../../docs/changes.md"),
    "\n## ",
    include_str!("../../docs/erasure.md"),
    "\n## ",
    include_str!("../../docs/loading.md"),
    "\n## ",
    include_str!("../../docs/pipelines.md"),
    "\n## ",
    include_str!("../../docs/kafka.md"),
    "\n## ",
    include_str!("../../docs/retention.md")
);

const COMMANDS: &str = "\
Commands:
  \\d              list tables          \\x              vertical display on or off
  \\dS             with system tables   \\format NAME    table, csv, json, …
  \\d NAME         list its columns     \\timing         print times, on or off
  \\last           page the last result \\i FILE         run a script
  \\chart          draw the last result \\o [FILE]       results to a file, or back
  \\e [FILE]       edit in $EDITOR      \\q, exit        quit
  \\h [NAME]       help on a statement or a function

  \\chart [bar | line] [label] [value …] [by column …] [to FILE.svg]
  In FROM, _ is the last result.";

/// Each statement's heading, and the text under it.
fn topics() -> impl Iterator<Item = (&'static str, &'static str)> {
    let sections = REFERENCE.split("\n### ").skip(1).filter_map(|section| section.split_once('\n'));
    sections.map(|(title, text)| (title, text.split("\n## ").next().unwrap_or(text)))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    topics().flat_map(|(title, _)| title.split(", "))
}

/// The help on one statement or function, or with no topic the list of statements.
pub fn about(topic: &str) -> Result<String> {
    if topic.is_empty() {
        let titles: Vec<&str> = topics().map(|(title, _)| title).collect();
        let rows = titles.chunks(3).map(|row| {
            row.iter()
                .fold(String::new(), |line, title| line + &format!("  {title:<24}"))
                .trim_end()
                .to_owned()
        });
        return Ok(format!(
            "Statements end with a semicolon. \\h and a name explains one:\n{}\n\n{COMMANDS}",
            rows.collect::<Vec<_>>().join("\n")
        ));
    }
    let wanted = topic.split_whitespace().collect::<Vec<_>>().join(" ").to_uppercase();
    let matching = topics().filter(|(title, _)| {
        title.split(", ").any(|name| name.starts_with(&wanted) || wanted.starts_with(&format!("{name} ")))
    });
    let plain = |text: &str| {
        text.trim().lines().filter(|line| !line.starts_with("```")).collect::<Vec<_>>().join("\n")
    };
    let name = topic.trim_end_matches(['(', ')']).to_lowercase();
    let function = catalog::find(&name).filter(|_| !name.starts_with('_'));
    // `\h sum` is about the function, though SUMMARIZE starts so.
    let is_whole_word = |title: &str| title.split([',', ' ']).any(|word| word == wanted);
    let matching = matching.filter(|(title, _)| function.is_none() || is_whole_word(title));
    let mut found: Vec<String> =
        matching.map(|(title, text)| format!("{title}\n\n{}", plain(text))).collect();
    found.extend(function.map(|entry| about_function(entry, &name)));
    if found.is_empty() {
        let hint = did_you_mean(topic, names().chain(catalog::entries().flat_map(Entry::names)));
        bail!(
            "there is no help on {topic}; \\h lists the statements, and SHOW FUNCTIONS the functions{hint}"
        );
    }
    Ok(found.join("\n\n"))
}

fn about_function(entry: &Entry, name: &str) -> String {
    let mut lines: Vec<String> = entry.signatures_as(name).collect();
    lines.push(format!("\n{}\n", entry.description));
    lines.push(format!("  SELECT {};\n  -- {}", entry.example, entry.result));
    let others: Vec<&str> = entry.names().filter(|other| *other != name).collect();
    if !others.is_empty() {
        lines.push(format!("\nIt is also called {}.", others.join(", ")));
    }
    lines.join("\n")
}
