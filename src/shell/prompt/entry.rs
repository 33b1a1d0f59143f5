//! Says what Enter does with the buffer: run it, or add a line.

use crate::shell::commands::spelt_as_word;
use crate::sql::pieces::{Kind, Piece, pieces};
use crate::sql::{Item, Splitter};

/// The keywords that a statement can end with. After any other, a name may come.
const LAST_WORDS: &str = "ASC DESC END NULL TRUE FALSE FIRST LAST TABLES SCHEMAS SETTINGS RUN FOLLOW HOURS \
    YEAR QUARTER MONTH WEEK DAY HOUR MINUTE SECOND DATE TIMESTAMP INT BIGINT DOUBLE STRING VARCHAR BOOLEAN";

/// A buffer that is ready to run.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub items: Vec<Item>,
    /// The statement that the last item, a command, has interrupted. The user goes on with it afterwards.
    pub unfinished: String,
}

impl Entry {
    /// `None` while the buffer needs more lines.
    pub fn read(buffer: &str) -> Option<Self> {
        let buffer = buffer.trim_end();
        let (earlier, last_line) = buffer.split_at(buffer.rfind('\n').map_or(0, |at| at + 1));
        let mut splitter = Splitter::default();
        let mut items = Vec::new();
        for line in earlier.split_inclusive('\n') {
            match spelt_as_word(line).filter(|_| !splitter.is_open()) {
                Some(command) => items.push(Item::Command(command)),
                None => items.extend(splitter.feed(line)),
            }
        }
        let Some((start, command)) = command_in(last_line, &splitter) else {
            items.extend(splitter.feed(last_line));
            // As in `SELECT 1; exit`.
            let command = spelt_as_word(splitter.pending());
            if splitter.is_open() && command.is_none() {
                return None;
            }
            items.extend(command.map(Item::Command));
            return Some(Self { items, unfinished: String::new() });
        };
        items.extend(splitter.feed(&last_line[..start]));
        let unfinished = match (splitter.is_open(), items.is_empty()) {
            (false, _) => "",
            // The splitter has dropped the comments before it.
            (true, true) => &buffer[..earlier.len() + start],
            (true, false) => splitter.pending(),
        };
        items.push(Item::Command(command));
        Some(Self { items, unfinished: unfinished.to_owned() })
    }
}

/// The command that ends a buffer's last line, and where in the line it starts. `splitter` has had
/// the lines before.
fn command_in(line: &str, splitter: &Splitter) -> Option<(usize, String)> {
    let pending = splitter.pending();
    let is_in_leading_comment = splitter.is_open() && pending.is_empty();
    if is_in_leading_comment {
        return None;
    }
    if let Some(command) = spelt_as_word(line)
        && (pending.is_empty() || interrupts(line, pending))
    {
        return Some((0, command));
    }
    let text = format!("{pending}{line}");
    let backslash = pieces(&text).find(|piece| piece.start >= pending.len() && piece.is("\\"))?;
    let start = backslash.start - pending.len();
    Some((start, line[start..].trim_end_matches(';').to_owned()))
}

/// Whether a line such as `exit` is a command even though a statement is unfinished. As in psql, it
/// must stand alone and not be indented. Nor may it be in quotes, or where a name is expected.
fn interrupts(line: &str, statement: &str) -> bool {
    let all: Vec<Piece<'_>> =
        pieces(statement).filter(|piece| piece.is_open || piece.kind != Kind::Comment).collect();
    let could_be_a_name = match all.as_slice() {
        [.., last] if last.is_open => return false,
        [.., before, star] if star.is("*") => !before.is("SELECT , ."),
        [.., last] if last.kind == Kind::Mark => !last.is(") ] }"),
        [.., last] => last.is_keyword() && !last.is(LAST_WORDS),
        [] => false,
    };
    let is_alone = !line.trim_end_matches([';', ' ']).contains(char::is_whitespace);
    // As in `t.exit`.
    let is_member = line.starts_with('.')
        && matches!(all[..], [.., before, last] if last.is_name() && !last.is_keyword() && !before.is("FROM JOIN"));
    is_alone && !could_be_a_name && !is_member
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The items, and then the unfinished statement in brackets.
    fn read(buffer: &str) -> Option<String> {
        let Entry { items, unfinished } = Entry::read(buffer)?;
        let texts = items.into_iter().map(|(Item::Statement(text) | Item::Command(text))| text);
        Some(format!("{} [{unfinished}]", texts.collect::<Vec<_>>().join(" | ")))
    }

    #[test]
    fn a_command_is_taken_wherever_it_cannot_be_sql() {
        for (buffer, expected) in [
            ("exit", "\\q []"),
            ("  QUIT ;", "\\q []"),
            (".help", "\\h []"),
            ("help merge;", "\\h merge []"),
            ("-- note\nexit", "\\q []"),
            ("SELECT 1; exit", "SELECT 1 | \\q []"),
            ("help\nSELECT 1;", "\\h | SELECT 1 []"),
            ("DELETE FROM t\nexit;", "\\q [DELETE FROM t\n]"),
            ("SELECT *\nhelp", "\\h [SELECT *\n]"),
            ("SELECT a,\n  \\q;", "\\q [SELECT a,\n  ]"),
            ("-- note\nSELECT 1 \\e", "\\e [-- note\nSELECT 1 ]"),
            ("SELECT 1; SELECT '\\' \\e", "SELECT 1 | \\e [SELECT '\\' ]"),
            ("\\i it's.sql", "\\i it's.sql []"),
            ("SELECT 1 AS\nexit;", "SELECT 1 AS\nexit []"),
        ] {
            assert_eq!(read(buffer).as_deref(), Some(expected), "{buffer}");
        }
    }

    #[test]
    fn a_name_a_string_and_a_comment_hold_no_command() {
        for buffer in [
            "SELECT\nexit",
            "SELECT a, -- the first\nhelp",
            "SELECT 2 *\nquit",
            "SELECT a\n  exit",
            "SELECT a FROM t ORDER BY\nhelp",
            "SELECT t\n.exit",
            "SELECT 'a\nexit",
            "SELECT 'a\n\\q",
            "SELECT \"a\nexit;",
            "SELECT $$\n\\q",
            "SELECT 1 /*\nexit",
            "/*\n\\q",
            "SELECT 1 -- \\q",
            "SELECT 1; SELECT",
        ] {
            assert_eq!(read(buffer), None, "{buffer}");
        }
    }
}
