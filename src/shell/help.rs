//! `\h`. Its text is the manual's reference pages, so the two cannot disagree.

use crate::error::{Result, bail, did_you_mean};

const REFERENCE: &str = concat!(
    include_str!("../../docs/sql.md"),
    "\n## ",
    include_str!("../../docs/changes.md"),
    "\n## ",
    include_str!("../../docs/loading.md"),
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
  \\h [STATEMENT]  help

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

/// The help on one statement, or with no topic the list of them.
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
    let found: Vec<String> = matching.map(|(title, text)| format!("{title}\n\n{}", plain(text))).collect();
    if found.is_empty() {
        bail!("there is no help on {topic}; \\h lists the statements{}", did_you_mean(topic, names()));
    }
    Ok(found.join("\n\n"))
}
