//! Tells a paste from typing, and adds the brackets that the terminal left out.
//!
//! A burst with several lines is a paste. Each of its statements goes to the line editor in brackets,
//! followed by Enter, so it is drawn once, keeps its tabs, and has its own entry in the history.
//! Whether a statement is complete is still for the editor to say.

use crate::sql::Splitter;

pub const PASTE_START: &str = "\x1b[200~";
pub const PASTE_END: &str = "\x1b[201~";

/// Nobody types a line this long ahead of the echo.
const LONGEST_TYPED_BYTES: usize = 256;

#[derive(Default)]
pub struct PasteDetector {
    /// Whether the last burst ended with a carriage return, whose line feed may start the next.
    follows_return: bool,
    /// Whether the terminal has opened brackets of its own, and not yet closed them.
    is_in_brackets: bool,
}

impl PasteDetector {
    /// What the line editor should get for this burst.
    pub fn translate(&mut self, burst: &[u8]) -> Vec<u8> {
        let burst = self.without_line_feeds_after_returns(burst);
        let was_in_brackets = self.is_in_brackets;
        let last = |bracket: &str| memchr::memmem::rfind(&burst, bracket.as_bytes());
        if last(PASTE_START).is_some() || last(PASTE_END).is_some() {
            self.is_in_brackets = last(PASTE_START) > last(PASTE_END);
        }
        // From the first key that is not text, such as an arrow or a bracket, nothing is changed.
        let is_key = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        let (text, keys) = burst.split_at(burst.iter().position(is_key).unwrap_or(burst.len()));
        let Some(text) = str::from_utf8(text).ok().filter(|_| !was_in_brackets) else { return burst };
        let text = text.replace('\r', "\n");
        let is_paste = text.trim_end_matches('\n').contains('\n') || text.len() > LONGEST_TYPED_BYTES;
        let translated = if is_paste { as_paste(&text) } else { as_typing(&text) };
        [translated.as_bytes(), keys].concat()
    }

    fn without_line_feeds_after_returns(&mut self, burst: &[u8]) -> Vec<u8> {
        let is_kept = |byte: &u8| {
            let follows_return = std::mem::replace(&mut self.follows_return, *byte == b'\r');
            *byte != b'\n' || !follows_return
        };
        burst.iter().copied().filter(is_kept).collect()
    }
}

fn bracketed(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{PASTE_START}{text}{PASTE_END}") }
}

fn as_paste(text: &str) -> String {
    let mut keys = String::new();
    let mut splitter = Splitter::default();
    let mut start = 0;
    let mut end = 0;
    for line in text.split_inclusive('\n') {
        end += line.len();
        splitter.feed(line);
        let may_be_complete = !splitter.is_open() || line.trim_start().starts_with('\\') || end == text.len();
        if may_be_complete && line.ends_with('\n') {
            keys += &bracketed(&text[start..end - 1]);
            keys.push('\n');
            start = end;
        }
    }
    // A paste does not end with a tab after a word, but lines that are typed ahead may.
    let rest = &text[start..];
    match rest.strip_suffix('\t').filter(|before| ends_in_name(before)) {
        Some(before) => keys + &bracketed(before) + "\t",
        None => keys + &bracketed(rest),
    }
}

/// One short line may be a paste, or keys that a slow link has delivered together. A tab in it asks
/// for completion if nothing follows it, or if it ends a word and the typist has gone on from there.
fn as_typing(line: &str) -> String {
    let mut keys = String::new();
    for (at, key) in line.char_indices() {
        let asks_for_completion = || {
            let before = line[..at].trim_end_matches('\t');
            let after = line[at..].trim_start_matches('\t');
            let goes_on = after.starts_with([' ', ';', '\n']);
            after.is_empty() || (goes_on && (before.is_empty() || ends_in_name(before)))
        };
        match key {
            '\t' if !asks_for_completion() => keys += &bracketed("\t"),
            _ => keys.push(key),
        }
    }
    keys
}

fn ends_in_name(text: &str) -> bool {
    text.ends_with(|last: char| last.is_alphanumeric() || "_./".contains(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bursts as the editor gets them, with `<` and `>` for the brackets.
    fn translated(bursts: &[&str]) -> String {
        let mut detector = PasteDetector::default();
        let keys = bursts.iter().flat_map(|burst| detector.translate(burst.as_bytes())).collect();
        String::from_utf8(keys).unwrap().replace(PASTE_START, "<").replace(PASTE_END, ">")
    }

    #[test]
    fn each_statement_of_a_paste_gets_brackets_and_an_enter() {
        assert_eq!(
            translated(&["SELECT\r\ta;\rSELECT ';\r';\rFROM"]),
            "<SELECT\n\ta;>\n<SELECT ';\n';>\n<FROM>"
        );
        assert_eq!(translated(&["SELECT\r\n1;\r", "\nSELECT\n2\n"]), "<SELECT\n1;>\n<SELECT\n2>\n");
    }

    #[test]
    fn a_tab_completes_only_where_a_typist_would_press_it() {
        assert_eq!(translated(&["sel\t * FROM vi\t\t;\r"]), "sel\t * FROM vi\t\t;\n");
        assert_eq!(translated(&["\tSELECT a\tAS b,\t c\r"]), "<\t>SELECT a<\t>AS b,<\t> c\n");
        assert_eq!(translated(&["SELECT 1\rFROM vi\t"]), "<SELECT 1\nFROM vi>\t");
    }

    #[test]
    fn keys_and_a_paste_that_has_brackets_pass_unchanged() {
        assert_eq!(translated(&["\x1b[A\ra\tb\r"]), "\x1b[A\ra\tb\r");
        assert_eq!(translated(&["\x1b[200~a\r", "b\r\tc\r", "\x1b[201~", "d\re"]), "<a\rb\r\tc\r><d\ne>");
    }
}
