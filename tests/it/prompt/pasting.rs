//! Pastes, which a terminal may or may not put in brackets.

use super::{JSON, Terminal, UP, two_days};
use crate::cli::ENDLESS;
use crate::support::Scratch;

#[test]
fn a_paste_runs_whole_with_any_line_ending_and_keeps_its_tabs() {
    let scratch = two_days();
    let lines = [
        "-- Two statements and a command.",
        "SELECT",
        "\tcount(*)\tAS n,",
        "\t'a\t b",
        "c;' AS text",
        "FROM visits;",
        "\\format json",
        "SELECT 2 AS n;",
        "SELECT 3",
    ];
    for ending in ["\r", "\n", "\r\n"] {
        let mut terminal = Terminal::open(&scratch, JSON);
        terminal.press(&lines.join(ending)).expect(r#"{"n":2,"text":"a\t b\nc;"}"#).expect("{\"n\":2}");
        terminal.expect("SELECT 3").press(" AS n;\r").expect("{\"n\":3}").expect("lakesh> ");
        terminal.press(&format!("{UP}{UP}\r")).expect("{\"n\":2}").close();
    }
}

#[test]
fn a_large_paste_loses_nothing_while_statements_run() {
    let scratch = Scratch::new();
    let rows: Vec<String> = (1..=3000).map(|number| format!("\t({number}, 'é')")).collect();
    let mut paste = format!("CREATE TABLE t AS FROM (VALUES\r{}) AS v(n, text);\r", rows.join(",\r"));
    paste.extend((1..=100).map(|number| format!("SELECT {number} AS step, '{}' AS pad;\r", "x".repeat(50))));
    paste += &format!("SELECT sum(n) AS total, length('{}') AS size FROM t;\r", "y".repeat(10_000));
    let mut terminal = Terminal::open(&scratch, JSON);
    terminal.press(&paste);
    for number in 1..=100 {
        terminal.expect(&format!("{{\"step\":{number},"));
    }
    terminal.expect("{\"total\":4501500,\"size\":10000}").close();
}

#[test]
fn a_pasted_line_answers_no_question_and_runs_after_it() {
    let scratch = two_days();
    let mut terminal = Terminal::open(&scratch, JSON);
    let padding = "y\r".repeat(3000);
    terminal.press(&format!("DROP TABLE visits;\r{padding};\rSELECT 1 AS n;\r")).expect("[y/N] ");
    terminal.press("n\r").expect("not confirmed").expect("{\"n\":1}").expect("lakesh> ");
    assert_eq!(scratch.csv("SELECT count(*) FROM visits"), "2\n");

    terminal.press("DROP TABLE visits;\rSELECT 2 AS n;\r").expect("[y/N] ").press("y\r").expect("{\"n\":2}");
    assert_eq!(scratch.csv("SHOW TABLES"), "");
}

#[test]
fn a_paste_made_while_the_question_shows_is_no_answer() {
    let scratch = two_days();
    for paste in ["y\rSELECT 1;\r", "\x1b[200~y\r\x1b[201~"] {
        let mut terminal = Terminal::open(&scratch, JSON);
        terminal
            .press("DROP TABLE visits;\r")
            .expect("[y/N] ")
            .press(paste)
            .press("\x03")
            .expect("not confirmed");
        terminal.close();
        assert_eq!(scratch.csv("SELECT count(*) FROM visits"), "2\n");
    }
}

#[test]
fn ctrl_c_drops_the_rest_of_a_paste() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, JSON);
    let rest = "CREATE OR REPLACE TABLE t (n INT);\r".repeat(200);
    terminal.press(&format!("SELECT 5 AS n;\r{ENDLESS};\r{rest}")).expect("Ctrl-C stops it").press("\x03");
    terminal.expect("cancelled").expect("lakesh> ").press(&format!("{UP}{UP}\r")).expect("{\"n\":5}").close();
    assert_eq!(scratch.csv("SHOW TABLES"), "");
}

#[test]
fn a_paste_in_brackets_waits_for_enter_and_says_what_an_error_skipped() {
    let scratch = Scratch::new();
    let shown = Terminal::open(&scratch, JSON)
        .enter("\x1b[200~SELECT\r\t1 AS n;\rSELECT x;\rSELECT 3 AS n;\r\x1b[201~");
    assert!(shown.contains("{\"n\":1}") && shown.contains("skipped 1 later statement"), "{shown}");
}
