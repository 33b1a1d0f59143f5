//! `COPY` through the binary: standard output, and partitions under tight limits.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use crate::prompt::Terminal;
use crate::support::{BINARY, Run, Scratch};

#[test]
fn standard_output_gets_the_file_and_nothing_else() {
    let scratch = Scratch::new();
    let copy =
        |target: &str| scratch.run(&["--read-only", "-e", &format!("COPY (SELECT 1 AS a) TO {target}")]);
    assert_eq!(copy("STDOUT").success(), "a\n1\n");
    assert_eq!(copy("'/dev/stdout' (FORMAT json)").success(), "{\"a\":1}\n");
    copy("STDOUT (PARTITION_BY a)").failure("needs a folder");
    assert_eq!(scratch.run(&["-e", "COPY (SELECT 1 / value FROM range(1)) TO STDOUT"]).failure("zero"), "");
}

#[test]
fn a_file_that_is_standard_output_is_added_to_and_not_replaced() {
    let scratch = Scratch::new();
    let log = File::options().append(true).open(scratch.write("log", "before\n")).unwrap();
    let copy = "COPY (SELECT 1 AS a) TO '/dev/stdout' (HEADER false)";
    assert!(scratch.command().args(["-e", copy, "-e", copy]).stdout(log).status().unwrap().success());
    assert_eq!(std::fs::read_to_string(scratch.path("log")).unwrap(), "before\n1\n1\n");
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let scratch = Scratch::new();
    let mut command = scratch.command();
    command.args(["-e", "COPY (FROM range(1000000000000)) TO STDOUT"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let run = Run::from(child.wait_with_output().unwrap());
    assert_eq!((run.code, run.stderr.as_str()), (Some(0), ""));
}

#[test]
fn a_terminal_gets_nothing_binary() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, &["--format", "arrow"]);
    terminal.press("SELECT 1;\r").expect("the format arrow is binary").expect("lakesh> ");
    terminal.press("COPY (SELECT 1) TO STDOUT (FORMAT parquet);\r").expect("standard output is a terminal");
    terminal.close();
}

#[test]
fn partitions_outnumber_the_open_files_and_outgrow_memory_and_keep_their_order() {
    let scratch = Scratch::new();
    let copy = "COPY (SELECT value, value % 100 AS k, repeat('x', 50) || value AS text FROM range(100000))
                TO 'out' (FORMAT parquet, PARTITION_BY k)";
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 48 && exec "$@""#, "sh", BINARY, "--memory-limit", "8MB", "-e", copy]);
    Run::from(scratch.prepare(&mut command).output().unwrap()).success();
    assert_eq!(scratch.files("out", ".parquet").len(), 100);
    let sound = "value % 100 = k AND text = repeat('x', 50) || value";
    let count = format!("SELECT count(DISTINCT value) FROM 'out/*/*.parquet' WHERE {sound}");
    assert_eq!(scratch.csv(&count), "100000\n");
    let expected: String = (0..1000).map(|n| format!("{}\n", n * 100 + 7)).collect();
    assert_eq!(scratch.csv("SELECT value FROM 'out/k=7/data_0.parquet'"), expected);
}
