//! The prompt, on a pseudo-terminal.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rexpect::session::{PtySession, spawn_command};
use unicode_width::UnicodeWidthStr;

use crate::cli::ENDLESS;
use crate::support::{BINARY, Scratch, Sql};

/// Only bounds a test that would otherwise hang.
const PATIENCE_MS: u64 = 60_000;
const JSON: &[&str] = &["--format", "json"];

pub struct Terminal(PtySession);

impl Terminal {
    pub fn open(scratch: &Scratch, flags: &[&str]) -> Self {
        Self::with(scratch, flags, 200, "1")
    }

    fn with(scratch: &Scratch, flags: &[&str], columns: usize, no_color: &str) -> Self {
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"stty cols "$0" rows 24 && exec "$@""#, &columns.to_string(), BINARY])
            .args(flags);
        scratch.prepare(&mut command).env("TERM", "xterm").env("NO_COLOR", no_color).env("PAGER", "cat");
        let mut terminal = Self(spawn_command(command, Some(PATIENCE_MS)).unwrap());
        terminal.expect("lakesh> ");
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.0.send(keys).and_then(|_| self.0.flush()).unwrap();
        self
    }

    /// What the terminal has shown before `text`. The reader gives each byte as a character.
    #[track_caller]
    fn until(&mut self, text: &str) -> String {
        let shown = self.0.exp_string(&text.bytes().map(char::from).collect::<String>()).unwrap();
        String::from_utf8(shown.chars().map(|byte| byte as u8).collect()).unwrap()
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.until(text);
        self
    }

    /// Enters a line, and returns all that follows it up to the next prompt.
    #[track_caller]
    fn enter(&mut self, line: &str) -> String {
        self.press(&format!("{line}\r")).expect("\x1b[?2004l").until("\x1b[?2004h").replace('\r', "")
    }

    /// Ends the input, and asserts exit code 0.
    #[track_caller]
    pub fn close(&mut self) {
        self.expect("lakesh> ").press("\x04").0.exp_eof().unwrap();
        let status = self.0.process.wait().unwrap();
        assert!(matches!(status, rexpect::process::wait::WaitStatus::Exited(_, 0)), "{status:?}");
    }
}

fn two_days() -> Scratch {
    let scratch = Scratch::new();
    scratch.csv(r#"CREATE TABLE visits PARTITIONED BY DAY AS SELECT to_timestamp(value * 86400) AS __time, value + 41 AS "page no" FROM range(2)"#);
    scratch
}

#[test]
fn a_statement_of_several_lines_is_one_entry_of_the_next_shells_history() {
    let scratch = Scratch::new();
    let mut first = Terminal::open(&scratch, JSON);
    first.press("SELECT 6 *\r").expect("  more> ").press("7 AS n;\r").expect("{\"n\":42}").close();
    Terminal::open(&scratch, JSON).press("\x1b[A\r").expect("{\"n\":42}").close();
    Terminal::open(&scratch, JSON).press("\x126 *\r").expect("{\"n\":42}").close();
}

#[test]
fn the_history_is_private_and_keeps_no_password_and_no_erasure() {
    let scratch = two_days();
    let history = scratch.write("history", "");
    std::fs::set_permissions(&history, PermissionsExt::from_mode(0o644)).unwrap();
    let mut terminal = Terminal::open(&scratch, JSON);
    for line in [
        "erase FROM visits WHERE \"page no\" = 77;",
        "LOAD KAFKA 't' INTO t WITH ('sasl.password' = 'hunter2');",
        "SELECT 1;",
    ] {
        terminal.enter(line);
    }
    terminal.close();
    assert_eq!(std::fs::read_to_string(&history).unwrap().trim_start_matches("#V2\n"), "SELECT 1;\n");
    assert_eq!(history.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn tab_completes_a_keyword_a_table_and_a_column_that_needs_quotes() {
    let scratch = two_days();
    Terminal::open(&scratch, JSON)
        .press("sel\t * FROM vi\t WHERE pa\t > 41;\r")
        .expect("\"page no\":42}")
        .close();
}

#[test]
fn typing_is_highlighted_unless_colour_is_refused() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::with(&scratch, &[], 80, "");
    terminal.press("select ('open").expect("\x1b[32mselect\x1b[0m \x1b[31;4m(\x1b[0m\x1b[31;4m'open\x1b[0m");
    terminal.press("')").expect("(\x1b[33m'open'\x1b[0m)").press("\x03").close();
    let shown = Terminal::open(&scratch, &[]).press("select NULL;\r").until("Retrieved");
    assert!(!shown.contains("\x1b[0m"), "{shown:?}");
}

#[test]
fn a_result_fits_a_narrow_window_and_last_shows_it_whole() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::with(&scratch, &[], 40, "1");
    let shown = terminal
        .enter("SELECT value AS n, repeat('서울👩‍👩‍👧', 9) AS text, chr(27) || '[2J' AS trap FROM range(1000);");
    let rows: Vec<&str> = shown.lines().filter(|line| line.starts_with(['┌', '│', '├', '└'])).collect();
    assert!(rows.len() == 46 && rows.iter().all(|row| row.width() == 40), "{shown}");
    assert!(
        shown.contains("│ 999 │")
            && shown.contains("Left out: 960 rows, long text")
            && !shown.contains('\x1b'),
        "{shown}"
    );
    assert_eq!(terminal.enter("\\last").matches(&"서울👩‍👩‍👧".repeat(9)).count(), 1000);

    let shown = terminal.enter("SELECT now() AS first, now() AS second;");
    assert!(shown.contains("first  │ 2") && shown.contains("second │ 2"), "{shown}");
    let shown = terminal.enter(
        "SELECT TIMESTAMP '2025-03-14 09:30:00.123456' AS a, 1 AS b, a AS c, a AS d, 2 AS e FROM range(2);",
    );
    assert!(shown.contains("3 columns") && shown.lines().all(|line| line.width() <= 40), "{shown}");
}

#[test]
fn a_chart_is_bars_or_a_line_over_time() {
    let scratch = two_days();
    let bars = scratch
        .run(&[
            "-e",
            "SELECT * FROM (VALUES ('up', 3), ('down', -1), ('none', NULL)) AS v(way, n)",
            "-e",
            "\\chart",
        ])
        .success();
    assert!(
        bars.ends_with(&format!(
            "n by way\nup      3 {}{}\ndown   -1 {}\nnone NULL\n",
            " ".repeat(17),
            "█".repeat(51),
            "█".repeat(17)
        )),
        "{bars}"
    );
    let line = scratch.run(&["-e", "SELECT * FROM visits", "-e", "\\chart"]).success();
    assert!(
        line.contains("\n42 │ ") && line.contains("\n41 │⣀") && line.ends_with(" 1970-01-02T00:00:00.000Z\n"),
        "{line}"
    );
    scratch.run(&["-e", "SELECT 'text'", "-e", "\\chart"]).failure("needs a column of numbers");
}

#[test]
fn an_error_points_at_its_token_and_keeps_the_shell_open() {
    let scratch = two_days();
    let mut terminal = Terminal::open(&scratch, JSON);
    for (statement, message, token) in [
        ("SELECT 1 AS tme, _time FROM visits", "Did you mean __time?", "_time F"),
        ("SELECT vists FROM vists WHERE true", "Did you mean visits?", "vists W"),
        ("SELECT * FROM visits WHER true", "Did you mean WHERE?", "WHER"),
        ("SELECT lenght('a')", "Did you mean length?", "lenght"),
        ("SELECT __time, count(*) FROM visits", "must be in GROUP BY", "__time"),
        ("SELECT * FROM visits WHERE \"page no\" = \"#en\"", "use single quotes: '#en'", "\"#en"),
        ("SET lakesh.use_indx = true", "Did you mean lakesh.use_index?", "lakesh."),
    ] {
        let shown = terminal.enter(&format!("{statement};"));
        let caret = format!("\n  {statement}\n  {}^\n", " ".repeat(statement.find(token).unwrap()));
        assert!(shown.contains(message) && shown.contains(&caret), "{shown}");
    }
    terminal.close();
}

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
        ("ERASE FROM visits WHERE \"page no\" = 1", "erases 1 row", "\x04"),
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
fn ctrl_c_drops_a_statement_that_is_half_typed() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, JSON);
    terminal.press("SELECT 'open\r").expect("  more> ").press("\x03").expect("lakesh> ");
    terminal.press("SELECT 1 AS n;\r").expect("{\"n\":1}").close();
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
