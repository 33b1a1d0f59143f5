//! What Tab offers, the likeliest first.
//!
//! Names are looked up only when Tab is pressed, and only for as long as a typist would wait.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cursor::{CursorContext, Slot, Source, sources};
use super::scope::Scope;
use crate::Session;
use crate::engine::{LAST_RESULT, Wanted};
use crate::render::visible;
use crate::shell::{commands, help};
use crate::sql::pieces::{Piece, keywords, pieces};
use crate::table::schema::quote_name;

/// For what the statement names, and for guesses among other tables.
const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_WITH_GUESSES: Duration = Duration::from_millis(200);
const MAX_GUESSES: usize = 20;
/// The keywords that are likelier than a function where a value could come.
const BEFORE_VALUES: &str = "BY CASE CAST DISTINCT FROM INTERVAL NOT NULL SELECT TIMESTAMP WHERE";

pub struct Dictionary {
    session: Arc<Session>,
    /// The tables and files of earlier statements, the latest first.
    recent: Vec<String>,
}

impl Dictionary {
    pub fn new(session: Arc<Session>) -> Self {
        Self { session, recent: Vec::new() }
    }

    pub fn note_sources(&mut self, statement: &str) {
        for Source { text, .. } in
            sources(statement).into_iter().filter(|source| !source.text.starts_with('\''))
        {
            self.recent.retain(|known| *known != text);
            self.recent.insert(0, text);
        }
        self.recent.truncate(MAX_GUESSES);
    }

    /// Where the text to replace starts, and what could replace it.
    pub fn complete(&self, text: &str, cursor: usize) -> (usize, Vec<String>) {
        let (start, mut choices) = if let Some(start) = command_start(&text[..cursor]) {
            let (offset, choices) = self.in_command(&text[start..cursor]);
            (start + offset, choices)
        } else {
            let place = CursorContext::at(text, cursor);
            // There Tab is a character like any other.
            if place.slot == Slot::Text {
                return (cursor, vec!["\t".into()]);
            }
            let mut choices = self.in_statement(&place);
            if let Some(quote) = place.quote.filter(|quote| text[cursor..].starts_with(*quote)) {
                choices
                    .iter_mut()
                    .filter(|choice| choice.ends_with(quote))
                    .for_each(|choice| _ = choice.pop());
            }
            (place.start, choices)
        };
        // The line editor would send a name's control characters to the terminal.
        let mut seen = HashSet::new();
        choices.retain(|choice| visible(choice) == *choice && seen.insert(choice.clone()));
        (start, choices)
    }

    fn in_command(&self, line: &str) -> (usize, Vec<String>) {
        let (name, typed) = line
            .trim_start()
            .split_once(' ')
            .map_or(("", line.trim_start()), |(name, rest)| (name, rest.trim_start()));
        let choices = match name {
            "" => starting(typed, commands::NAMES.split(' ')),
            "\\d" | "\\dS" => self.tables(typed, None),
            "\\h" => starting(typed, help::names()),
            "\\i" | "\\o" | "\\e" => paths(typed),
            "\\format" => starting(typed, commands::FORMATS.split(", ")),
            "\\chart" => {
                let word = typed.rsplit(' ').next().unwrap_or(typed);
                let columns = self.session.names(Wanted::Columns(LAST_RESULT.into()), PATIENCE);
                let mut choices = starting(word, ["bar", "line", "by", "to"]);
                choices.extend(starting(word, columns).iter().map(|name| quote_name(name)));
                return (line.len() - word.len(), choices);
            }
            _ => Vec::new(),
        };
        (line.len() - typed.len(), choices)
    }

    fn in_statement(&self, place: &CursorContext) -> Vec<String> {
        let (prefix, quote) = (place.prefix.as_str(), place.quote);
        let names = |wanted| starting(prefix, self.session.names(wanted, PATIENCE));
        let enclosed = |texts: Vec<String>| texts.iter().map(|text| enclose(text, quote)).collect();
        let bare = |words: Vec<String>| if quote.is_none() { words } else { Vec::new() };
        let calls = |wanted| bare(names(wanted).into_iter().map(|name| name + "(").collect());
        let words = || bare(starting(prefix, keywords()));
        let of_statement = || place.sources.iter().map(|source| source.text.clone()).collect::<Vec<_>>();
        let columns = |found: Vec<String>| -> Vec<String> {
            starting(prefix, found).iter().map(|name| spell(name, quote)).collect()
        };
        let scope = &place.scope;
        let common_queries = || {
            let tables = scope.definitions.iter().filter(|definition| definition.is_table);
            columns(tables.map(|definition| definition.name.clone()).collect())
        };
        match &place.slot {
            Slot::Nothing | Slot::Text => Vec::new(),
            Slot::OneOf(words) => bare(starting(prefix, words.split_whitespace())),
            Slot::Table => [self.tables(prefix, quote), words()].concat(),
            Slot::Source => {
                [common_queries(), self.tables(prefix, quote), calls(Wanted::TableFunctions)].concat()
            }
            Slot::Setting => enclosed(names(Wanted::Settings)),
            Slot::Property => enclosed(names(Wanted::Properties)),
            Slot::SegmentId => {
                // An id starts with its table's name.
                let is_owner = |table: &String| {
                    has_prefix(prefix, &unquoted(table)) || has_prefix(&unquoted(table), prefix)
                };
                let mut tables =
                    if place.sources.iter().all(|source| source.alias.eq_ignore_ascii_case("segment")) {
                        self.session.names(Wanted::Tables, PATIENCE)
                    } else {
                        of_statement()
                    };
                tables.retain(is_owner);
                enclosed(starting(prefix, self.gather(tables, Wanted::Segments, PATIENCE)))
            }
            Slot::Path => {
                let open_if_folder = |path: String| {
                    let mut text = enclose(&path, quote);
                    text.truncate(text.len() - usize::from(path.ends_with('/')));
                    text
                };
                paths(prefix).into_iter().map(open_if_folder).collect()
            }
            Slot::Member(owner) => {
                let sources = place.sources.iter().filter(|source| source.alias.eq_ignore_ascii_case(owner));
                let mut sources: Vec<String> = sources.map(|source| source.text.clone()).collect();
                if sources.is_empty() {
                    sources.extend(scope.find(owner).map(|definition| definition.query.clone()));
                }
                let mut found = self.columns_of(sources, scope);
                let in_schema = |table: &String| {
                    Some(
                        unquoted(table)
                            .to_lowercase()
                            .starts_with(&format!("{}.", owner.to_lowercase()))
                            .then(|| pieces(table).last())??
                            .value(),
                    )
                };
                found.extend(self.session.names(Wanted::Tables, PATIENCE).iter().filter_map(in_schema));
                columns(found)
            }
            Slot::Keyword | Slot::Expression => {
                let subqueries = scope.definitions.iter().filter(|definition| !definition.is_table);
                let mut sources = of_statement();
                sources.extend(subqueries.clone().map(|definition| definition.query.clone()));
                let mut found = self.columns_of(sources, scope);
                let has_columns = !found.is_empty();
                found.extend(scope.aliases.iter().cloned());
                found.extend(subqueries.map(|definition| definition.name.clone()));
                let aliases = place.sources.iter().map(|source| source.alias.clone());
                let aliases = columns(aliases.filter(|alias| alias != prefix).collect());
                if !has_columns {
                    let tables = self.session.names(Wanted::Tables, PATIENCE_WITH_GUESSES).into_iter();
                    let own = tables.filter(|table| {
                        !table.starts_with("sys.") && !table.starts_with("information_schema.")
                    });
                    let common = scope.definitions.iter().rev().map(|definition| definition.query.clone());
                    let guesses = common.chain(self.recent.iter().cloned()).chain(own).collect();
                    found.extend(self.gather(guesses, Wanted::Columns, PATIENCE_WITH_GUESSES));
                }
                match place.slot {
                    Slot::Keyword => [words(), columns(found)].concat(),
                    _ if prefix.is_empty() => columns(found),
                    _ => [
                        columns(found),
                        aliases,
                        common_queries(),
                        bare(starting(prefix, BEFORE_VALUES.split(' '))),
                        calls(Wanted::Functions),
                        words(),
                        self.tables(prefix, quote),
                    ]
                    .concat(),
                }
            }
        }
    }

    /// The name of a `WITH` query hides a table's.
    fn columns_of(&self, sources: Vec<String>, scope: &Scope) -> Vec<String> {
        let resolve = |source: String| match scope.find(&unquoted(&source)) {
            Some(definition) if definition.is_table => definition.query.clone(),
            _ => source,
        };
        self.gather(sources.into_iter().map(resolve).collect(), Wanted::Columns, PATIENCE)
    }

    /// The names in the first few of `tables`, until the time is up.
    fn gather(&self, tables: Vec<String>, wanted: fn(String) -> Wanted, patience: Duration) -> Vec<String> {
        let started = Instant::now();
        let found = tables.into_iter().take(MAX_GUESSES).map_while(|table| {
            Some(self.session.names(wanted(table), patience.checked_sub(started.elapsed())?))
        });
        found.flatten().collect()
    }

    fn tables(&self, prefix: &str, quote: Option<char>) -> Vec<String> {
        let found = self
            .session
            .names(Wanted::Tables, PATIENCE)
            .into_iter()
            .filter(|table| has_prefix(&unquoted(table), prefix));
        let respell = |table: String| match quote {
            None => table,
            Some('\'') => enclose(&table, quote),
            Some(_) => pieces(&table)
                .filter(Piece::is_name)
                .map(|part| spell(&part.value(), quote))
                .collect::<Vec<_>>()
                .join("."),
        };
        found.map(respell).collect()
    }
}

/// Where the backslash command starts that `text` ends in, if it does.
fn command_start(text: &str) -> Option<usize> {
    let line_start = text.rfind('\n').map_or(0, |at| at + 1);
    pieces(text).find(|piece| piece.start >= line_start && piece.is("\\")).map(|piece| piece.start)
}

fn has_prefix(text: &str, prefix: &str) -> bool {
    text.to_lowercase().starts_with(&prefix.to_lowercase())
}

fn starting<S: AsRef<str>>(prefix: &str, all: impl IntoIterator<Item = S>) -> Vec<String> {
    all.into_iter()
        .filter(|each| has_prefix(each.as_ref(), prefix))
        .map(|each| each.as_ref().to_owned())
        .collect()
}

fn unquoted(name: &str) -> String {
    pieces(name).map(|part| part.value()).collect()
}

fn enclose(text: &str, quote: Option<char>) -> String {
    quote.map_or_else(
        || text.to_owned(),
        |quote| format!("{quote}{}{quote}", text.replace(quote, &format!("{quote}{quote}"))),
    )
}

/// A name in the quotes that the user began, or else in quotes if it needs them.
fn spell(name: &str, quote: Option<char>) -> String {
    if quote.is_some() { enclose(name, quote) } else { quote_name(name) }
}

/// A folder ends with a slash. Hidden files must be asked for by their dot.
fn paths(typed: &str) -> Vec<String> {
    let (folder, prefix) = typed.split_at(typed.rfind('/').map_or(0, |at| at + 1));
    let entries =
        std::fs::read_dir(if folder.is_empty() { "." } else { folder }).into_iter().flatten().flatten();
    let path = |entry: std::fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.starts_with(prefix))?;
        (!prefix.is_empty() || !name.starts_with('.'))
            .then(|| format!("{folder}{name}{}", if entry.path().is_dir() { "/" } else { "" }))
    };
    let mut paths: Vec<String> = entries.filter_map(path).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_choice_suits_the_place() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap();
        let session = Session::open(root, &crate::Options::default()).unwrap();
        for statement in [
            r#"CREATE TABLE events PARTITIONED BY DAY AS SELECT TIMESTAMP '2020-01-02' AS __time, 'NZ' AS country, 1 AS "unit price", 2 AS order_id"#,
            r#"CREATE TABLE "my-shop" (coupon INT, "order" INT)"#,
        ] {
            session.execute(statement).unwrap();
        }
        let dictionary = Dictionary::new(Arc::new(session));
        for (typed, completed) in [
            ("sel|", "SELECT"),
            ("SELECT 1; mark un|", "SELECT 1; mark UNUSED"),
            ("SHOW TIMELINE e|", "SHOW TIMELINE events"),
            ("SELECT * FROM my|", r#"SELECT * FROM "my-shop""#),
            ("SELECT * FROM `ev|", "SELECT * FROM `events`"),
            ("SELECT * FROM sys.seg|", "SELECT * FROM sys.segments"),
            ("SELECT * FROM table_d|", "SELECT * FROM table_diff("),
            ("SELECT cou| FROM events", "SELECT country FROM events"),
            (r#"SELECT cou| FROM "my-shop""#, r#"SELECT coupon FROM "my-shop""#),
            (
                r#"SELECT s.or| FROM events e, "my-shop" AS s"#,
                r#"SELECT s."order" FROM events e, "my-shop" AS s"#,
            ),
            ("SELECT uni| FROM events", r#"SELECT "unit price" FROM events"#),
            (r#"SELECT "unit p| FROM events"#, r#"SELECT "unit price" FROM events"#),
            (r#"SELECT "unit p|" FROM events"#, r#"SELECT "unit price" FROM events"#),
            ("SELECT * FROM events WHERE ord|", "SELECT * FROM events WHERE order_id"),
            ("SELECT * FROM events WHERE a = 1 ord|", "SELECT * FROM events WHERE a = 1 ORDER"),
            ("SELECT time_fl|", "SELECT time_floor("),
            ("SET lakesh.use_i|", "SET lakesh.use_index"),
            (
                "ALTER TABLE events SET TBLPROPERTIES ('a' = 'b', 'retention.by|",
                "ALTER TABLE events SET TBLPROPERTIES ('a' = 'b', 'retention.bytes'",
            ),
            ("KILL events SEGMENTS ('|", "KILL events SEGMENTS ('events_2020-01-02T"),
            ("SELECT * FROM segment('events_2|", "SELECT * FROM segment('events_2020-01-02T"),
            (&format!("LOAD '{root}/ev|"), &format!("LOAD '{root}/events/")),
            ("WITH recent AS (SELECT 1) FROM rec|", "WITH recent AS (SELECT 1) FROM recent"),
            (
                "WITH a AS (SELECT 1), \"b c\" AS (SELECT 2) FROM a, b|",
                "WITH a AS (SELECT 1), \"b c\" AS (SELECT 2) FROM a, \"b c\"",
            ),
            (
                "WITH a AS (FROM events), b AS (FROM a) SELECT x.cou| FROM b x",
                "WITH a AS (FROM events), b AS (FROM a) SELECT x.country",
            ),
            ("WITH a(total) AS (SELECT 1) SELECT to| FROM a", "WITH a(total) AS (SELECT 1) SELECT total"),
            ("WITH a(total) AS (SELECT 1) SELECT to|", "WITH a(total) AS (SELECT 1) SELECT total"),
            (
                "WITH events AS (SELECT 1 AS coin) SELECT events.co| FROM events",
                "WITH events AS (SELECT 1 AS coin) SELECT events.coin",
            ),
            ("SELECT s.| FROM (SELECT country FROM events) AS s", "SELECT s.country"),
            ("SELECT v.b| FROM (VALUES (1, 2)) v(a, bonus)", "SELECT v.bonus"),
            (
                "SELECT 1 AS revenue\nFROM events\nORDER BY rev|",
                "SELECT 1 AS revenue\nFROM events\nORDER BY revenue",
            ),
            (
                "SELECT count(*) hits FROM events ORDER BY hi|",
                "SELECT count(*) hits FROM events ORDER BY hits",
            ),
            ("SELECT vis| FROM events AS visitor", "SELECT visitor"),
            ("SELECT 'cou|", "SELECT 'cou\t"),
            ("SELECT 1\n\\tim|", "SELECT 1\n\\timing"),
            ("\\tim|", "\\timing"),
            ("\\h ki|", "\\h KILL"),
        ] {
            let (before, after) = typed.split_once('|').unwrap();
            let (start, choices) = dictionary.complete(&format!("{before}{after}"), before.len());
            let line = format!("{}{}{after}", &before[..start], choices.first().map_or("", String::as_str));
            assert!(line.starts_with(completed), "{typed} became {line}");
        }
        for typed in ["-- sel", "SELECT $$", "/* é"] {
            assert!(dictionary.complete(typed, typed.len()).1.is_empty(), "{typed}");
        }
    }
}
