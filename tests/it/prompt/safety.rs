//! Undoing, confirming and cancelling.

use super::{JSON, Terminal, two_days};
use crate::cli::ENDLESS;
use crate::support::{Scratch, Sql};

#[test]
fn a_write_names_the_statement_that_undoes_it() {
    let scratch = two_days();
    let mut terminal = Terminal::open(&scratch, JSON);
    let shown = terminal.enter("DELETE FROM visits;");
    let (version, undo) = shown.trim().split_once(" To undo: ").unwrap();
    assert!(version.ends_with("visits is now at version 1."), "{shown}");
    terminal.enter(undo);
    assert_eq!(scratch.csv("SELECT count(*) FROM visits"), "2\n");
}

#[test]
fn what_cannot_be_undone_is_shown_first_and_needs_a_yes() {
    let scratch = two_days();
    let session = scratch.session();
    session.rows("UPDATE visits SET \"page no\" = 43 WHERE \"page no\" = 42");
    session.rows("INSERT INTO visits VALUES ('2000-01-01', 1)");
    session.rows("MARK UNUSED visits INTERVAL '1970-01-01/P1D'");
    session.rows("ALTER TABLE visits SET TBLPROPERTIES ('retention.ms' = '0', 'file.delete.delay.ms' = '0')");
    scratch.write(
        "kill.json",
        r#"{"type": "kill", "dataSource": "visits", "interval": "1970/1971", "markAsUnused": true}"#,
    );
    let (mut terminal, files) = (Terminal::open(&scratch, JSON), scratch.files("lake", ""));
    for (statement, loss, refusal) in [
        ("KILL visits ALL", "kills 1 segment of visits (1 row", "n\r"),
        ("SUBMIT TASK 'kill.json'", "kills 2 segments", "\r"),
        ("CLEAN ALL", "visits_1970-01-02", "\x03"),
        ("VACUUM visits RETAIN 0 HOURS", "deletes 1 file of visits", "no\r"),
        ("ERASE FROM visits WHERE \"page no\" = 1", "add KEEP HISTORY", "\x04"),
        ("ERASE FROM ALL TABLES WHERE \"page no\" = 1 KEEP HISTORY", "1 row from visits", "n\r"),
        ("DROP TABLE visits", "deletes 3 segments of visits", "yesterday\r"),
    ] {
        terminal
            .press(&format!("{statement};\r"))
            .expect(loss)
            .expect("[y/N] ")
            .press(refusal)
            .expect("Nothing was committed")
            .expect("lakesh> ");
        assert_eq!(scratch.files("lake", ""), files, "{statement}");
    }
    terminal
        .press("KILL visits ALL;\r")
        .expect("[y/N] ")
        .press("y\r")
        .expect("\"numKilledSegments\":1")
        .expect("cannot be undone");
    scratch.write("clean.sql", "CLEAN visits");
    terminal.expect("lakesh> ").press("\\i clean.sql\r").expect("\"numKilledSegments\":1").close();
    assert!(!Terminal::open(&scratch, &["--yes"]).enter("DROP TABLE visits;").contains("[y/N]"));
    assert_eq!(scratch.csv("SHOW TABLES"), "");
}

#[test]
fn ctrl_c_cancels_a_query_and_the_rest_of_its_line_and_keeps_the_shell() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, JSON);
    for busy in [
        ENDLESS,
        "SELECT count(*) FROM range(3000000) a JOIN range(3000000) b ON a.value + b.value = -1",
        "SELECT max(a.value + b.value) FROM range(3000000) a, range(3000000) b",
    ] {
        terminal.press(&format!("{busy}; CREATE TABLE t (n INT);\r")).expect("Ctrl-C stops it");
        terminal
            .press("\x03")
            .expect("Error: the statement was cancelled. Nothing was committed.")
            .expect("lakesh> ");
    }
    terminal.press("SELECT count(*) AS n FROM information_schema.tables WHERE table_name = 't';\r");
    terminal.expect("{\"n\":0}").close();
}
