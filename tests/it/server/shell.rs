//! `lakesh --host`.

use super::Server;
use crate::prompt::Terminal;
use crate::support::Scratch;

#[test]
fn a_script_prints_what_it_would_on_the_lake_itself() {
    let (server, local) = (Server::start(&[]), Scratch::new());
    local.csv("CREATE TABLE t (id INT, name STRING)");
    let script = "SET schema.auto_merge = true; CREATE TEMPORARY VIEW v AS SELECT 1 AS id, 2.5 AS extra;
        INSERT INTO t BY NAME FROM v; FROM t; SELECT * FROM t WHERE false; SELECT nmae FROM t; DROP VIEW v; FROM range(20000);
        SELECT [1, NULL] AS a, {'k': TIMESTAMP '2020-01-01'} AS b, CAST(1.5 AS DECIMAL(4, 2)), NULL, 1 AS n, 2 AS n;
        INSERT INTO t (id) VALUES ('many'); ERASE FROM t WHERE id = 9; SELECT 1 / (value - 1) FROM range(2);\n\\d t";
    let flags = [
        "--keep-going",
        "--header",
        "--format",
        "csv",
        "-c",
        "lakesh.csv.escape_formulas=true",
        "-e",
        script,
        "-e",
        "SELECT '=1'",
    ];
    let (there, here) =
        (Scratch::new().run(&[&["--host", server.daemon.url()], &flags[..]].concat()), local.run(&flags));
    assert_eq!((there.code, there.stdout, there.stderr), (here.code, here.stdout, here.stderr));
}

#[test]
fn standard_input_is_sent_and_damage_is_shown() {
    let server = Server::start(&[]);
    let shell = |flags: &[&str], input: &str| {
        server.scratch.run_with_input(&[&["-H", server.daemon.url()], flags].concat(), input)
    };
    shell(&["-e", "LOAD STDIN INTO t"], "name,id\nann,1\n").success();
    shell(&["--read-only", "-e", "DELETE FROM t"], "").failure("read-only");
    assert_eq!(server.rows(), "1,ann\n");
    std::fs::remove_file(&server.scratch.files("lake/t", ".parquet")[0]).unwrap();
    assert!(shell(&["-e", "CHECK TABLE t"], "").failure("is damaged").contains("it is missing"));
}

#[test]
fn the_prompt_completes_asks_and_tells_how_to_undo() {
    let server = Server::start(&[]);
    let mut terminal = Terminal::open(&server.scratch, &["--host", server.daemon.url()]);
    terminal
        .press("INSERT INTO t VALUES (1, 'ann');\r")
        .expect("RESTORE t TO VERSION AS OF 0")
        .expect("lakesh> ");
    terminal.press("UPDATE t SET nam\t").expect("name").press("\x03").expect("lakesh> ");
    terminal
        .press("DROP TABLE t;\r")
        .expect("[y/N]")
        .press("n\r")
        .expect("not confirmed. Nothing was committed.")
        .expect("lakesh> ");
    terminal.press("FROM _;\r").expect("only a shell without --host").expect("lakesh> ");
    terminal.press("FROM t;\r\\chart\r").expect("id by name").expect("lakesh> ");
    assert_eq!(server.rows(), "1,ann\n");
    terminal.press("DROP TABLE t;\r").expect("[y/N]").press("y\r").close();
    assert_eq!(server.scratch.csv("SHOW TABLES"), "");
}
