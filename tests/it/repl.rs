//! The prompt, on a pseudo-terminal.

use rexpect::session::{PtySession, spawn_command};

use crate::cli::ENDLESS;
use crate::support::Scratch;

/// Only bounds a test that would otherwise hang.
const PATIENCE_MS: u64 = 60_000;

struct Terminal(PtySession);

impl Terminal {
    fn open(scratch: &Scratch) -> Self {
        let mut command = scratch.command();
        command.env("TERM", "xterm").args(["--format", "json"]);
        let mut terminal = Self(spawn_command(command, Some(PATIENCE_MS)).unwrap());
        terminal.expect("lakesh> ");
        terminal
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.0.send(keys).and_then(|_| self.0.flush()).unwrap();
        self
    }

    #[track_caller]
    fn expect(&mut self, text: &str) -> &mut Self {
        self.0.exp_string(text).unwrap();
        self
    }

    /// Ends the input, and asserts exit code 0.
    #[track_caller]
    fn close(&mut self) {
        self.expect("lakesh> ").press("\x04").0.exp_eof().unwrap();
        let status = self.0.process.wait().unwrap();
        assert!(matches!(status, rexpect::process::wait::WaitStatus::Exited(_, 0)), "{status:?}");
    }
}

#[test]
fn a_statement_of_several_lines_is_one_entry_of_the_next_shells_history() {
    let scratch = Scratch::new();
    let mut first = Terminal::open(&scratch);
    first.press("SELECT 6 *\r").expect("  more> ").press("7 AS n;\r").expect("{\"n\":42}").close();
    Terminal::open(&scratch).press("\x1b[A\r").expect("{\"n\":42}").close();
}

#[test]
fn an_error_keeps_the_shell_open() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch);
    terminal.press("SELECT nonesuch;\r").expect("Error: there is no column nonesuch").expect("lakesh> ");
    terminal.press("SELECT 1 AS n;\r").expect("{\"n\":1}").close();
}

#[test]
fn ctrl_c_drops_a_statement_that_is_half_typed() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch);
    terminal.press("SELECT 'open\r").expect("  more> ").press("\x03").expect("lakesh> ");
    terminal.press("SELECT 1 AS n;\r").expect("{\"n\":1}").close();
}

#[test]
fn ctrl_c_cancels_a_query_and_the_rest_of_its_line_and_keeps_the_shell() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::open(&scratch);
    // The first answer shows that the line editor has let go, so that Ctrl-C is a signal.
    terminal.press(&format!("SELECT 1 AS n; {ENDLESS}; CREATE TABLE t (n INT);\r")).expect("{\"n\":1}");
    terminal.press("\x03").expect("Error: ").expect("lakesh> ");
    terminal.press("SELECT count(*) AS n FROM information_schema.tables WHERE table_name = 't';\r");
    terminal.expect("{\"n\":0}").close();
}
