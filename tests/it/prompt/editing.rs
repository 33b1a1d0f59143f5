//! Typing a statement: its lines, the history, Tab, `\e`, and the ways to leave.

use std::os::unix::fs::PermissionsExt;

use super::{DOWN, END, JSON, Terminal, UNFINISHED, UP, two_days};
use crate::support::Scratch;

#[test]
fn a_statement_of_several_lines_is_one_entry_of_the_next_shells_history() {
    let scratch = Scratch::new();
    let mut first = Terminal::open(&scratch, JSON);
    first.press("SELECT 6 *\r").expect(UNFINISHED).press("7 AS n;\r").expect("{\"n\":42}").close();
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
    let mut terminal = Terminal::with(&scratch, &[], 80, &[("NO_COLOR", "")]);
    terminal.press("select ('open").expect("\x1b[32mselect\x1b[0m \x1b[31;4m(\x1b[0m\x1b[31;4m'open\x1b[0m");
    terminal.press("')").expect("(\x1b[33m'open'\x1b[0m)").press("\x03").close();
    let shown = Terminal::open(&scratch, &[]).press("select NULL;\r").until("Retrieved");
    assert!(!shown.contains("\x1b[0m"), "{shown:?}");
}

#[test]
fn ctrl_c_drops_a_statement_that_is_half_typed() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, JSON);
    terminal.press("SELECT 'open\r").expect(UNFINISHED).press("\x03").expect("lakesh> ");
    terminal.press("SELECT 1 AS n;\r").expect("{\"n\":1}").close();
}

#[test]
fn up_and_down_move_through_the_lines_of_a_statement() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, JSON);
    terminal.press("SELECT 1\r").expect(UNFINISHED).press("+ 2\r").expect(UNFINISHED).press("AS n");
    terminal.press(&format!("{UP}{UP}{END}00{DOWN}{END}0{DOWN}{END};\r")).expect("{\"n\":120}");
    // In a complete statement Alt-Enter adds a line, and Enter runs it from any line.
    terminal.expect("lakesh> ").press(&format!("{UP}{UP}{END}\x1b\r+ 3\r")).expect("{\"n\":123}").close();
}

#[test]
fn tab_completes_the_names_that_earlier_lines_gave() {
    let scratch = two_days();
    let mut terminal = Terminal::open(&scratch, JSON);
    terminal.press("WITH latest AS (SELECT max(\"page no\") AS highest FROM visits)\r").expect(UNFINISHED);
    terminal.press("SELECT * FROM lat\t l WHERE l.hi\t > 0;\r").expect("{\"highest\":42}").close();
}

#[test]
fn the_usual_words_quit_even_in_an_unfinished_statement() {
    let scratch = two_days();
    for line in ["exit", "QUIT;", ".quit", "\\q;", "SELECT 1; exit"] {
        Terminal::open(&scratch, &[]).press(&format!("{line}\r")).expect_exit();
    }
    for keys in ["exit;\r", ".quit\r", "  \\q\r", "\x04"] {
        Terminal::open(&scratch, &[])
            .press("DELETE FROM visits\r")
            .expect(UNFINISHED)
            .press(keys)
            .expect_exit();
    }
    assert_eq!(scratch.csv("SELECT count(*) FROM visits; exit; SELECT 'never'"), "2\n");
}

#[test]
fn help_keeps_an_unfinished_statement_and_a_name_or_a_string_is_no_command() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch, JSON);
    assert!(terminal.enter("help merge;").contains("WHEN MATCHED"));
    terminal.press("SELECT 6 AS n\r").expect(UNFINISHED).press("help\r").expect("Commands:");
    terminal.expect(UNFINISHED).press(";\r").expect("{\"n\":6}").expect("lakesh> ");
    for line in ["SELECT", "exit", ", '", "\\q", "quit", "' AS", "help"] {
        terminal.press(&format!("{line}\r")).expect(UNFINISHED);
    }
    terminal.press("FROM (SELECT 1 AS exit);\r").expect(r#"{"exit":1,"help":"\n\\q\nquit\n"}"#).close();
}

#[test]
fn e_edits_the_unfinished_statement_the_last_one_or_a_file() {
    let scratch = Scratch::new();
    scratch.write("editor.sh", r#"sed "$1" "$2" > edited && cat edited > "$2""#);
    let mut terminal = Terminal::with(&scratch, JSON, 200, &[("EDITOR", "sh editor.sh s/1/2/")]);
    assert!(terminal.enter("SELECT 11 AS n;").contains("{\"n\":11}"));
    assert!(terminal.enter("\\e").contains("SELECT 21 AS n;\n{\"n\":21}"));
    assert!(terminal.enter("\\e").contains("{\"n\":22}"));
    assert!(terminal.enter("\\e").contains("nothing was run"));
    terminal.enter("SELECT 10 AS n \\e");
    assert!(terminal.enter(";").contains("{\"n\":20}"));
    scratch.write("my $file.sql", "SELECT 100 AS n;\n");
    assert!(terminal.enter("\\e my $file.sql").contains("{\"n\":200}"));
    assert!(terminal.enter(UP).contains("{\"n\":200}"));
    scratch.run(&["-e", "\\e"]).failure("only at the prompt");
}

#[test]
fn an_editor_that_fails_runs_nothing_and_loses_nothing() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::with(&scratch, JSON, 200, &[("EDITOR", "false")]);
    assert!(terminal.enter("SELECT 7 AS n \\e").contains("the editor false failed"));
    assert!(terminal.enter(";").contains("{\"n\":7}"));
}

#[test]
fn a_terminal_that_cannot_move_its_cursor_reads_line_by_line() {
    let scratch = two_days();
    let mut terminal = Terminal::with(&scratch, JSON, 80, &[("TERM", "dumb")]);
    terminal.press("SELECT 6 *\n").expect("  more> ").press("7 AS n;\n").expect("{\"n\":42}");
    terminal.press("DROP TABLE visits;\nyes\n").expect("[y/N] ").press("n\n").expect("not confirmed");
    terminal.expect("  more> ").press("exit\n").expect_exit();
    assert_eq!(scratch.csv("SELECT count(*) FROM visits"), "2\n");
}
