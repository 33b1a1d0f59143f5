//! How results and errors are shown, and `_`, the last result.

use unicode_width::UnicodeWidthStr;

use super::{JSON, Terminal, two_days};
use crate::support::Scratch;

#[test]
fn a_result_fits_a_narrow_window_and_last_shows_it_whole() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::with(&scratch, &[], 40, &[]);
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
fn only_a_reader_at_the_prompt_gets_expressions_as_headers_and_readable_durations() {
    let scratch = Scratch::new();
    let query = "SELECT count(*), TIMESTAMP '2020-01-03 05:10:00' - TIMESTAMP '2020-01-01' AS took, [INTERVAL 1 DAY] AS list;";
    let mut terminal = Terminal::open(&scratch, &[]);
    for line in [query, "\\last", "FROM _;", &format!("\\x\r{query}")] {
        let shown = terminal.press(&format!("{line}\r")).until("Retrieved");
        assert!(shown.contains("count(*) │") && shown.contains("│ 2 days 05:10:00"), "{shown}");
        assert!(shown.contains("[\"1 day\"]"), "{shown}");
    }
    let piped = scratch.run(&["--format", "json", "-e", query]).success();
    assert!(piped.starts_with("{\"EXPR$0\":1,") && !piped.contains("05:10:00"), "{piped}");
    assert!(Terminal::open(&scratch, JSON).enter(query).contains(&piped));
    assert!(scratch.run(&["-e", query]).success().contains("EXPR$0"));
}

#[test]
fn an_underscore_is_the_last_result_through_errors_and_writes() {
    let scratch = two_days();
    let mut terminal = Terminal::open(&scratch, JSON);
    assert!(terminal.enter("FROM _;").contains("there is no result yet"));
    terminal.enter("SELECT \"page no\" AS n, 1 AS n FROM visits;");
    assert!(terminal.enter("SELECT 1 / (n - n) FROM _;").contains("Error"));
    assert!(terminal.enter("CREATE VIEW v AS FROM _;").contains("a view cannot read _"));
    terminal.enter("CREATE TABLE kept AS FROM _;");
    assert_eq!(scratch.csv("SELECT n, n_1 FROM kept ORDER BY n"), "41,1\n42,1\n");
    assert!(terminal.enter("SELECT sum(a.n * b.n_1) AS total FROM _ a, _ b;").contains("{\"total\":166}"));
    assert!(terminal.enter("SELECT * FROM _ WHERE tot\t > 0;").contains("{\"total\":166}"));
    terminal.enter("CREATE TABLE _ AS SELECT 'stored' AS source;");
    assert!(terminal.enter("FROM _;").contains("stored"));
}

#[test]
fn a_large_result_is_kept_whole_and_in_order() {
    let scratch = Scratch::new();
    let large = "SELECT value AS n, repeat('x', 100) AS pad FROM range(200000) ORDER BY n DESC;";
    let mut terminal = Terminal::open(&scratch, &[]);
    terminal.enter(large);
    terminal.enter("SELECT n, pad FROM _ WHERE n <> 1;");
    terminal.enter("\\format csv");
    assert!(terminal.enter("SELECT n FROM _ LIMIT 5 OFFSET 199997;").starts_with("\n2\n0\n"));

    let script = format!("\\o large.csv\n{large}\n\\o\nSELECT count(*) FROM _;");
    scratch.write("script.sql", &script);
    assert_eq!(scratch.run(&["--format", "csv", "-f", "script.sql"]).success(), "200000\n");
    scratch.run_with_input(&["--format", "csv"], &script).failure("keeps only 16 MB");
}

#[test]
fn an_erasure_drops_the_last_result() {
    let scratch = two_days();
    let mut terminal = Terminal::open(&scratch, &["--yes"]);
    terminal.enter("FROM visits;");
    terminal.enter("ERASE FROM visits WHERE \"page no\" = 42;");
    assert!(terminal.enter("FROM _;").contains("ERASE dropped the last result"));
    assert!(terminal.enter("\\chart").contains("ERASE dropped the last result"));
    assert!(!terminal.enter("\\last").contains("page no"));
}

#[test]
fn the_first_division_that_drops_a_fraction_gives_a_hint() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, JSON);
    assert!(!terminal.enter("SELECT 8 / 2, 7 // 2, 7 / 2.0;").contains("Hint"));
    assert!(terminal.enter("SELECT value / 2 FROM range(2);").contains("Hint: dividing whole numbers"));
    assert!(!terminal.enter("SELECT 7 / 2;").contains("Hint"));
    terminal.close();
    assert_eq!(scratch.run(&["-e", "SELECT 7 / 2"]).stderr, "");
}
