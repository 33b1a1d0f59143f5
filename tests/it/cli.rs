//! The command line: flags, formats, scripts, pipes and exit codes.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::{Run, Scratch};

/// A number, a NULL, an empty string, and text that each format must escape.
const SAMPLE: &str = "SELECT * FROM (VALUES (1, 'a,\"b\"|'), (20, ''), (NULL, NULL)) AS v(n, Text)";

/// Too long to finish, and cheap in memory.
pub const ENDLESS: &str = "SELECT max(value % 7) FROM range(1000000000000000)";

fn sample(flags: &[&str]) -> String {
    Scratch::new().run(&[flags, &["-e", SAMPLE]].concat()).success()
}

#[test]
fn a_table_is_a_box_with_numbers_on_the_right() {
    let output = sample(&["--null", "-"]);
    let (table, footer) = output.split_once("Retrieved ").unwrap();
    let expected = "\
┌────┬────────┐
│ n  │ Text   │
├────┼────────┤
│  1 │ a,\"b\"| │
│ 20 │        │
│  - │ -      │
└────┴────────┘
";
    assert_eq!(table, expected);
    assert!(footer.starts_with("3 rows in "), "{footer}");
}

#[test]
fn a_long_table_is_one_box_and_is_not_cut() {
    let output = Scratch::new().run(&["-e", "SELECT * FROM range(10001)"]).success();
    assert_eq!(output.lines().filter(|line| line.starts_with('│')).count(), 1 + 10_001);
    assert_eq!((output.matches('┌').count(), output.matches('└').count()), (1, 1));
    assert!(output.contains("Retrieved 10,001 rows"));
}

#[test]
fn csv_tells_null_from_the_empty_string() {
    assert_eq!(sample(&["--format", "csv", "--header"]), "n,Text\n1,\"a,\"\"b\"\"|\"\n20,\"\"\n,\n");
}

#[test]
fn tsv_takes_any_delimiter() {
    assert_eq!(sample(&["--format", "tsv"]), "1\ta,\"b\"|\n20\t\n\t\n");
    assert_eq!(sample(&["--format", "tsv", "--tsv-delimiter", ";"]), "1;a,\"b\"|\n20;\n;\n");
}

#[test]
fn markdown_escapes_the_bar() {
    let expected = "| n | Text |\n| ---: | --- |\n| 1 | a,\"b\"\\| |\n| 20 |  |\n| NULL | NULL |\n";
    assert_eq!(sample(&["--format", "markdown"]), expected);
}

#[test]
fn vertical_prints_a_record_for_each_row() {
    let output = sample(&["--format", "vertical"]);
    assert!(output.starts_with("─[ RECORD 1 ]─\nn    │ 1\nText │ a,\"b\"|\n─[ RECORD 2 ]─\n"), "{output}");
}

#[test]
fn json_is_valid_for_values_that_json_lacks() {
    let sql = "SELECT CAST('NaN' AS DOUBLE) AS z, [1, NULL] AS a, {at: TIMESTAMP '2020-01-01 00:00:00.000001'} AS s, chr(10)";
    let expected = r#"{"z":"NaN","a":[1,null],"s":{"at":"2020-01-01T00:00:00.000001Z"},"EXPR$3":"\n"}"#;
    assert_eq!(Scratch::new().run(&["--format", "json", "-e", sql]).success().trim_end(), expected);
}

#[test]
fn no_result_depends_on_the_machines_zone() {
    let sql = "SELECT CAST('2020-01-01' AS TIMESTAMP), extract(HOUR FROM TIMESTAMP '2020-01-01T05:00:00Z')";
    let scratch = Scratch::new();
    let output = scratch.command().env("TZ", "Asia/Tokyo").args(["--format", "csv", "-e", sql]).output();
    assert_eq!(Run::from(output.unwrap()).success(), "2020-01-01T00:00:00.000Z,5\n");
}

#[test]
fn a_bad_flag_exits_with_2() {
    let cases: [&[&str]; 7] = [
        &["--nonesuch"],
        &["--format", "xml"],
        &["--timeout", "soon"],
        &["--threads", "0"],
        &["--memory-limit", "lots"],
        &["-c", "no-equals-sign"],
        &["-c", "nonesuch=1"],
    ];
    for flags in cases {
        let run = Scratch::new().run(&[flags, &["-e", "SELECT 1"]].concat());
        assert!(run.code == Some(2) && run.stdout.is_empty() && !run.stderr.is_empty(), "{flags:?}: {run:?}");
    }
}

#[test]
fn the_lake_is_the_flag_then_the_variable_and_only_a_write_creates_it() {
    let scratch = Scratch::new();
    let run = |args: &[&str]| {
        Run::from(scratch.command().env("LAKESH_LAKE", "variable").args(args).output().unwrap()).success()
    };
    run(&["-e", "SHOW TABLES; SELECT * FROM sys.segments"]);
    assert!(!scratch.path("variable").exists());
    assert_eq!(run(&["-e", "CREATE TABLE a (n INT)"]), "");
    run(&["--lake", "flag", "-e", "CREATE TABLE b (n INT)"]);
    assert!(scratch.path("variable/a/_delta_log").is_dir() && scratch.path("flag/b/_delta_log").is_dir());
}

#[test]
fn scripts_run_in_the_order_given() {
    let scratch = Scratch::new();
    scratch.write("two.sql", "\u{feff}SELECT 2;\r\n-- the end");
    let args = ["--format", "csv", "-e", "SELECT 1", "-f", "two.sql", "-f", "-", "-e", "SELECT 4"];
    assert_eq!(scratch.run_with_input(&args, "SELECT 3").success(), "1\n2\n3\n4\n");
    scratch.run(&["-f", "nonesuch.sql"]).failure("nonesuch.sql");
}

#[test]
fn a_semicolon_in_quotes_or_a_comment_ends_nothing() {
    let script = "SELECT 'a;''\\' AS \"b;\" -- c;'\n /* d; /* e; */ ' */, 2 AS `f;`;;\nSELECT 'g\n\\q\n'";
    let output = Scratch::new().run_with_input(&["--format", "csv"], script).success();
    assert_eq!(output, "a;'\\,2\n\"g\n\\q\n\"\n");
}

#[test]
fn the_first_error_stops_the_run_unless_told_to_keep_going() {
    let (scratch, script) = (Scratch::new(), "SELECT 1; SELECT nonesuch; SELECT 3");
    assert_eq!(scratch.run_with_input(&["--format", "csv"], script).failure("nonesuch"), "1\n");
    assert_eq!(
        scratch.run_with_input(&["--format", "csv", "--keep-going"], script).failure("nonesuch"),
        "1\n3\n"
    );
}

#[test]
fn a_broken_script_is_one_error() {
    let scratch = Scratch::new();
    scratch.run_with_input(&[], "SELECT 'open").failure("syntax error");
    scratch.run_with_input(&[], "SELECT 1 /* open").failure("syntax error");
    scratch.run_with_input(&[], b"SELECT '\xff'").failure("UTF-8");
    scratch.run_with_input(&[], format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000))).failure("limit");
}

#[test]
fn a_piped_statement_runs_before_the_input_ends() {
    let scratch = Scratch::new();
    let mut child = scratch
        .command()
        .args(["--format", "csv"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.as_mut().unwrap().write_all(b"SELECT 42;\n").unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "42\n");
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let scratch = Scratch::new();
    let mut command = scratch.command();
    command.args(["--format", "csv", "-e", "SELECT * FROM range(1000000000000)"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let run = Run::from(child.wait_with_output().unwrap());
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_an_error() {
    let (scratch, full) = (Scratch::new(), std::fs::File::options().write(true).open("/dev/full").unwrap());
    Run::from(scratch.command().args(["-e", "SELECT 1"]).stdout(full).output().unwrap()).failure("No space");
}

#[test]
fn timing_goes_to_stderr() {
    let run = Scratch::new().run(&["--timing", "--format", "csv", "-e", "SELECT 1; SELECT 2"]);
    let times = run.stderr.lines().filter(|line| line.starts_with("Time: ") && line.ends_with(" ms"));
    assert_eq!(times.count(), 2);
    assert_eq!(run.success(), "1\n2\n");
}

#[test]
fn a_timeout_cancels_a_write_and_commits_nothing() {
    let scratch = Scratch::new();
    scratch.run(&["--timeout", "0.2", "-e", &format!("CREATE TABLE t AS {ENDLESS}")]).failure("timed out");
    assert_eq!(scratch.csv("SHOW TABLES"), "");
}

#[test]
fn read_only_refuses_every_write() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t AS SELECT 1 AS n");
    let before = scratch.files("", "");
    for sql in [
        "INSERT INTO t VALUES (2)",
        "CREATE TABLE u (n INT)",
        "CREATE VIEW v AS SELECT 1",
        "CREATE SCHEMA s",
        "DROP TABLE t",
        "MARK UNUSED t ALL",
        "KILL t ALL",
        "COPY t TO 'out.csv'",
        "SUBMIT TASK 'spec.json'",
    ] {
        scratch.run(&["--read-only", "-e", sql]).failure("read-only");
    }
    let reads = "MARK UNUSED t ALL DRY RUN; CREATE TEMPORARY VIEW v AS SELECT n FROM t; SELECT * FROM v";
    assert_eq!(scratch.run(&["--read-only", "--format", "csv", "-e", reads]).success(), "1,0\n1\n");
    assert_eq!(scratch.files("", ""), before);
}

#[test]
fn backslash_commands_list_and_describe_tables() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE \"my-table\" (Id INT)");
    assert_eq!(scratch.csv("\\d"), "default,my-table\n");
    assert!(scratch.csv("\\dS").contains("sys,segments\n"));
    assert_eq!(scratch.csv("\\d MY-TABLE"), "Id,INT,YES,\n");
    assert!(scratch.csv("\\h").contains("\\timing"));
    scratch.run(&["-e", "\\timng"]).failure("Did you mean \\timing?");
}

#[test]
fn backslash_commands_steer_the_output() {
    let scratch = Scratch::new();
    scratch.write("inner.sql", "SELECT 2 AS n");
    let script = "\\format json\nSELECT 1 AS n;\n\\o out.json\n\\i inner.sql\n\\o\n\\x\n\\x\nSELECT 3 AS n;\n\\q\nSELECT 4;";
    assert_eq!(scratch.run_with_input(&[], script).success(), "{\"n\":1}\n{\"n\":3}\n");
    assert_eq!(std::fs::read_to_string(scratch.path("out.json")).unwrap(), "{\"n\":2}\n");
}

#[test]
fn a_script_that_includes_itself_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("loop.sql", "\\i loop.sql\n");
    scratch.run(&["-f", "loop.sql"]).failure("include itself");
}

/// Through the binary, because planning without end would overflow the stack of the test process.
#[test]
fn a_view_of_the_catalog_is_listed_in_the_catalog() {
    let sql = "CREATE VIEW a AS SELECT * FROM information_schema.columns;
               CREATE VIEW b AS SELECT table_name, column_name FROM a;
               SELECT column_name FROM b WHERE table_name = 'b' ORDER BY 1";
    assert_eq!(Scratch::new().csv(sql), "COLUMN_NAME\nTABLE_NAME\n");
}

#[test]
fn a_variable_from_the_command_line_is_text_and_a_temporary_table_leaves_no_file() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("temporary")).unwrap();
    let script = "CREATE TEMP TABLE t AS SELECT $who AS who, $day::DATE + 1 AS day; FROM t";
    let mut command = scratch.command();
    command.env("TMPDIR", scratch.path("temporary"));
    command.args(["--format", "csv", "--var", "who=o'neil=1", "--var", "day=2025-03-01", "-e", script]);
    assert_eq!(Run::from(command.output().unwrap()).success(), "o'neil=1,2025-03-02\n");
    assert_eq!(scratch.path("temporary").read_dir().unwrap().count(), 0);
}
