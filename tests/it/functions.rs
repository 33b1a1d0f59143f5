//! The table of functions: each example gives its result, and the manual's list is the table's.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use lakesh::Session;

use crate::support::{Scratch, cells_of};

/// The manual's list starts after this line.
const MARKER: &str =
    "<!-- The rest is made from src/sql/functions/catalog by `UPDATE_SCRIPTS=1 cargo test functions`. -->\n";
/// The result of an example that differs from run to run.
const VARIES: &str = "(varies)";

struct Function {
    name: String,
    family: String,
    signature: String,
    description: String,
    example: String,
    result: String,
    aliases: Vec<String>,
}

fn functions(session: &Session) -> Vec<Function> {
    let rows = cells_of(session.execute("SHOW FUNCTIONS").unwrap()).unwrap();
    let function = |row: &Vec<String>| {
        let [name, _, signature, description, example, result, family, _] = row.clone().try_into().unwrap();
        let aliases = rows.iter().filter(|other| other[7] == name).map(|other| other[0].clone()).collect();
        Function { name, family, signature, description, example, result, aliases }
    };
    rows.iter().filter(|row| row[7] == "NULL").map(function).collect()
}

#[test]
fn every_example_gives_its_result() {
    let scratch = Scratch::new();
    let orders = Path::new(env!("CARGO_MANIFEST_DIR")).join("demo-data/orders.csv");
    scratch.write("orders.csv", std::fs::read(orders).unwrap());
    let mut script = String::from(
        "CREATE TABLE orders TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true') AS FROM 'orders.csv';
         CREATE SCHEMA lookup; CREATE TABLE lookup.countries AS VALUES ('NZ', 'New Zealand');",
    );
    for suffix in ["json", "parquet", "xlsx", "arrow"] {
        write!(script, "COPY orders TO 'orders.{suffix}';").unwrap();
    }
    scratch.run(&["-e", &script]).success();

    let functions = functions(&scratch.session());
    let script: String = functions.iter().map(|it| format!("{}; SELECT 'next';\n", it.example)).collect();
    let flags = ["--format", "tsv", "--tsv-delimiter", "|", "--keep-going"];
    let printed = scratch.run_with_input(&flags, script).success();
    let results: Vec<String> = printed.split("next\n").map(one_line).collect();
    assert!(functions.len() > 400 && results.len() == functions.len() + 1);
    let is_wrong = |(it, result): &(&Function, String)| it.result != VARIES && it.result != *result;
    let wrong = functions.iter().zip(results).filter(is_wrong);
    let wrong: Vec<_> =
        wrong.map(|(it, result)| format!("{} gives {result}, not {}", it.example, it.result)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Rows as an entry spells them: commas between columns, and semicolons between rows.
fn one_line(printed: &str) -> String {
    let cell = |text| if str::is_empty(text) { "NULL" } else { text };
    let rows = printed.lines().map(|row| row.split('|').map(cell).collect::<Vec<_>>().join(", "));
    rows.collect::<Vec<_>>().join("; ")
}

#[test]
fn the_manual_lists_every_function() {
    let mut families: BTreeMap<String, String> = BTreeMap::new();
    for it in functions(&Scratch::new().session()) {
        let mut cell = format!("`{}`", it.signature.replace("; ", "`, `"));
        if !it.aliases.is_empty() {
            write!(cell, "; also `{}`", it.aliases.join("`, `")).unwrap();
        }
        assert!(!it.description.is_empty(), "{} has no description", it.name);
        let cells = [cell, it.description].map(|cell| cell.replace('|', "\\|"));
        writeln!(families.entry(it.family).or_default(), "| {} |", cells.join(" | ")).unwrap();
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/functions.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let mut expected = format!("{}{MARKER}", page.split_once(MARKER).unwrap().0);
    for (family, rows) in families {
        write!(expected, "\n## {family}\n\n| Function | Result |\n|---|---|\n{rows}").unwrap();
    }
    if std::env::var_os("UPDATE_SCRIPTS").is_some() {
        std::fs::write(&path, &expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == expected,
        "docs/functions.md is out of date: {MARKER}"
    );
}

#[test]
fn help_and_errors_come_from_the_table() {
    let scratch = Scratch::new();
    let help = scratch.run(&["-e", "\\h max_by"]).success();
    assert!(help.starts_with("max_by(value, key") && help.contains("also called arg_max"), "{help}");
    assert!(!scratch.run(&["-e", "\\h sum"]).success().contains("SUMMARIZE"));
    scratch.run(&["-e", "SELECT arg_mxa(1, 2)"]).failure("Did you mean arg_max?");
    scratch.run(&["-e", "SELECT last_day(1, 2, 3)"]).failure("call it as last_day(time)");
}
