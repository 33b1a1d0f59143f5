//! Tells from the words around the cursor what kind of thing belongs there.

use super::scope::Scope;
use crate::sql::pieces::{Kind, Piece, VERBS, pieces};

/// The words before a table's name.
const BEFORE_TABLES: &str = "FROM JOIN INTO TABLE VIEW UPDATE USING USED UNUSED KILL CLEAN OPTIMIZE VACUUM RESTORE \
    SUMMARIZE DESCRIBE HISTORY DETAIL TIMELINE COPY OVERWRITE EXISTS";

/// How statements start, and the words that can come next.
const OPENINGS: &[(&str, &str)] = &[
    ("", VERBS),
    ("ALTER", "TABLE"),
    ("CHECK", "TABLE"),
    ("CREATE", "TABLE VIEW SCHEMA OR TEMPORARY"),
    ("CREATE OR", "REPLACE"),
    ("DELETE", "FROM"),
    ("DROP", "TABLE VIEW SCHEMA"),
    ("ERASE", "FROM"),
    ("INSERT", "INTO OVERWRITE"),
    ("LOAD", "KAFKA STDIN"),
    ("MARK", "UNUSED USED"),
    ("MERGE", "INTO WITH"),
    ("REPLACE", "INTO"),
    ("SHOW", "TABLES TIMELINE SEGMENTS SCHEMAS SETTINGS COLUMNS CREATE"),
    ("SUBMIT", "TASK"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Slot {
    Nothing,
    /// Inside a string that names nothing.
    Text,
    OneOf(&'static str),
    Table,
    /// A table or a table function.
    Source,
    Setting,
    Property,
    SegmentId,
    Path,
    /// A column of this table or alias, or a table of this schema.
    Member(String),
    /// A column, a function or a keyword.
    Expression,
    /// After a value or a name, where a keyword is likeliest.
    Keyword,
}

/// A table or file that a statement names, as it was typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub text: String,
    pub alias: String,
}

pub struct CursorContext {
    pub slot: Slot,
    /// The byte at which the text to be completed starts.
    pub start: usize,
    /// That text, without its quote.
    pub prefix: String,
    /// The quote that it is in.
    pub quote: Option<char>,
    pub sources: Vec<Source>,
    pub scope: Scope,
}

impl CursorContext {
    pub fn at(text: &str, cursor: usize) -> Self {
        let mut before: Vec<Piece<'_>> = pieces(&text[..cursor]).collect();
        before.drain(..before.iter().rposition(|piece| piece.is(";")).map_or(0, |at| at + 1));
        let first = before.first().map_or(cursor, |piece| piece.start);
        let is_in_comment =
            before.last().is_some_and(|last| last.kind == Kind::Comment && last.end() == cursor);
        let typed = before.pop_if(|last| last.end() == cursor && (last.is_open || last.kind == Kind::Word));
        before.retain(|piece| piece.kind != Kind::Comment);

        let quote = typed.filter(|typed| typed.is_open).and_then(|typed| typed.text.chars().next());
        let mut start = typed.map_or(cursor, |typed| typed.start);
        let mut prefix = typed.map(|typed| typed.value()).unwrap_or_default();
        // An open quote would swallow what follows the cursor.
        let closer =
            quote.filter(|quote| !text[cursor..].starts_with(*quote)).map(String::from).unwrap_or_default();
        let statement = format!("{}{closer}{}", &text[first..cursor], &text[cursor..]);
        let sources = sources(&statement);
        let typed_end = cursor - first + quote.map_or(0, char::len_utf8);
        let scope = Scope::of(&statement, typed_end);

        let is_dotted =
            |pieces: &[Piece<'_>]| pieces.chunks(2).all(|pair| pair.get(1).is_some_and(|dot| dot.is(".")));
        let slot = match (&before[..], quote) {
            _ if is_in_comment => Slot::Nothing,
            (_, Some('\'')) => slot_in_text(&before),
            ([verb, key @ ..], None) if verb.is("SET RESET") && is_dotted(key) => {
                start = key.first().map_or(start, |piece| piece.start);
                prefix = text[start..cursor].to_owned();
                Slot::Setting
            }
            _ => slot_in_code(&before, quote),
        };
        Self { slot, start, prefix, quote, sources, scope }
    }
}

/// The two pieces before the innermost bracket that is open.
fn bracket_owner<'a>(before: &'a [Piece<'a>]) -> &'a [Piece<'a>] {
    let mut depth = 0;
    let opener = before.iter().rposition(|piece| {
        depth += i32::from(piece.is(")")) - i32::from(piece.is("("));
        depth < 0
    });
    opener.map_or(&[], |at| &before[at.saturating_sub(2)..at])
}

/// Whether the last clause that has begun, outside any closed brackets, is `FROM`.
fn is_in_from_clause(before: &[Piece<'_>]) -> bool {
    let mut depth = 0;
    let opener = before.iter().rfind(|piece| {
        depth += i32::from(piece.is(") ]")) - i32::from(piece.is("( ["));
        depth < 0 || (depth == 0 && piece.is("SELECT FROM WHERE BY SET WINDOW VALUES"))
    });
    opener.is_some_and(|opener| opener.is("FROM"))
}

fn slot_in_text(before: &[Piece<'_>]) -> Slot {
    let starts_item = before.last().is_some_and(|last| last.is("( ,"));
    match (bracket_owner(before), before) {
        ([.., owner], _) if owner.is("TBLPROPERTIES") && starts_item => Slot::Property,
        ([.., owner], _) if owner.is("SEGMENTS segment") && starts_item => Slot::SegmentId,
        ([.., owner], [.., last]) if owner.is("table_changes table_diff") && last.is("(") => Slot::Table,
        ([.., owner], [.., last])
            if owner.is("read_csv read_json read_ndjson read_parquet read_arrow read_xlsx")
                && last.is("(") =>
        {
            Slot::Path
        }
        (_, [verb]) if verb.is("SET RESET") => Slot::Setting,
        (_, [.., last]) if last.is("FROM JOIN USING LOAD TO TASK LOCATION DESCRIBE SUMMARIZE") => Slot::Path,
        _ => Slot::Text,
    }
}

fn slot_in_code(before: &[Piece<'_>], quote: Option<char>) -> Slot {
    let is_opening = |words: &str| {
        words.split_whitespace().count() == before.len()
            && words.split_whitespace().zip(before).all(|(word, piece)| piece.is(word))
    };
    if let Some((_, next)) = OPENINGS.iter().find(|(words, _)| is_opening(words)) {
        return Slot::OneOf(next);
    }
    match before {
        [.., owner, dot] if dot.is(".") && owner.is("delta") && quote == Some('`') => Slot::Path,
        [.., owner, dot] if dot.is(".") => Slot::Member(owner.value()),
        [.., last]
            if last.is("FROM")
                && bracket_owner(before).last().is_some_and(|owner| owner.is("EXTRACT TRIM SUBSTRING")) =>
        {
            Slot::Expression
        }
        [.., last] if last.is("FROM JOIN USING") => Slot::Source,
        [.., last] if last.is(",") && is_in_from_clause(before) => Slot::Source,
        [.., last] if last.is(BEFORE_TABLES) => Slot::Table,
        [.., last]
            if quote.is_none() && !last.is_keyword() && (last.kind != Kind::Mark || last.is(") * ]")) =>
        {
            Slot::Keyword
        }
        _ => Slot::Expression,
    }
}

/// Those of the first statement in `text`.
pub fn sources(text: &str) -> Vec<Source> {
    let all: Vec<Piece<'_>> =
        pieces(text).filter(|piece| piece.kind != Kind::Comment).take_while(|piece| !piece.is(";")).collect();
    let mut sources = Vec::new();
    for at in (1..all.len()).filter(|at| all[at - 1].is(BEFORE_TABLES)) {
        let mut rest = &all[at..];
        loop {
            let (first, last, after) = match rest {
                [schema, dot, name, after @ ..] if dot.is(".") && name.is_name() => (schema, name, after),
                [name, after @ ..]
                    if (name.is_name() || name.kind == Kind::Text) && !name.is(BEFORE_TABLES) =>
                {
                    (name, name, after)
                }
                _ => break,
            };
            let (alias, after) = match after {
                [word, alias, after @ ..] if word.is("AS") && !alias.is_keyword() => (alias, after),
                [alias, after @ ..] if alias.is_name() && !alias.is_keyword() => (alias, after),
                _ => (last, after),
            };
            sources.push(Source { text: text[first.start..last.end()].to_owned(), alias: alias.value() });
            match after {
                [comma, more @ ..] if comma.is(",") => rest = more,
                _ => break,
            }
        }
    }
    sources
}
