//! The names that a statement gives to its own parts: `WITH` queries, subqueries and columns.
//!
//! The statement is half typed, so this goes by its words and brackets, and does not parse it.

use crate::sql::pieces::{Kind, Piece, pieces};

/// A `WITH` query, or a subquery or table function with an alias.
#[derive(Debug)]
pub struct Definition {
    pub name: String,
    /// Whether it can follow `FROM`, as the name of a `WITH` query can.
    pub is_table: bool,
    /// A query with its columns, and with the `WITH` clause that it needs.
    pub query: String,
}

#[derive(Debug, Default)]
pub struct Scope {
    pub definitions: Vec<Definition>,
    /// The names that columns are given, with `AS` or without.
    pub aliases: Vec<String>,
}

impl Scope {
    /// Of the first statement in `text`. `cursor` is where the word that is being typed ends.
    pub fn of(text: &str, cursor: usize) -> Self {
        let code = pieces(text).filter(|piece| piece.kind != Kind::Comment);
        let all: Vec<Piece<'_>> = code.take_while(|piece| !piece.is(";")).collect();
        let mut scope = Self::default();
        // The `WITH` queries so far, as they were typed.
        let mut common: Vec<&str> = Vec::new();
        let with = if all.iter().any(|piece| piece.is("RECURSIVE")) { "WITH RECURSIVE" } else { "WITH" };
        let select_from = |common: &[&str], source: &str| match common {
            [] => format!("SELECT * FROM {source}"),
            _ => format!("{with} {} SELECT * FROM {source}", common.join(", ")),
        };
        for at in 1..all.len() {
            let (before, rest) = all.split_at(at);
            let typed = |count: usize| &text[rest[0].start..rest[count - 1].end()];
            if before[at - 1].is("WITH RECURSIVE ,")
                && let Some(body) = common_query_body(rest)
            {
                common.extend(group_length(&rest[body..]).map(|length| typed(body + length)));
                let query = select_from(&common, rest[0].text);
                scope.definitions.push(Definition { name: rest[0].value(), is_table: true, query });
            } else if before[at - 1].is("FROM JOIN USING LATERAL ,")
                && let Some((alias, length)) = aliased_group(rest)
            {
                let query = select_from(&common, typed(length));
                scope.definitions.push(Definition { name: alias.value(), is_table: false, query });
            } else if rest[0].end() != cursor && is_alias(before, rest) {
                scope.aliases.push(rest[0].value());
            }
        }
        scope
    }

    pub fn find(&self, name: &str) -> Option<&Definition> {
        self.definitions.iter().rfind(|definition| definition.name.eq_ignore_ascii_case(name))
    }
}

/// How many pieces there are from an opening bracket to its closing one.
fn group_length(all: &[Piece<'_>]) -> Option<usize> {
    all.first().filter(|first| first.is("("))?;
    let mut depth = 0;
    let last = all.iter().position(|piece| {
        depth += i32::from(piece.is("(")) - i32::from(piece.is(")"));
        depth == 0
    });
    Some(last? + 1)
}

/// In `name [(columns)] AS [[NOT] MATERIALIZED] (query)`, the position of the query's bracket.
fn common_query_body(all: &[Piece<'_>]) -> Option<usize> {
    all.first().filter(|name| name.is_name())?;
    let keyword = 1 + group_length(&all[1..]).unwrap_or(0);
    all.get(keyword).filter(|word| word.is("AS"))?;
    let hints = all[keyword + 1..].iter().take_while(|word| word.is("NOT MATERIALIZED")).count();
    let body = keyword + 1 + hints;
    all.get(body)?.is("(").then_some(body)
}

/// In `[function] (…) [AS] alias [(columns)]`, the alias and the number of pieces.
fn aliased_group<'a>(all: &[Piece<'a>]) -> Option<(Piece<'a>, usize)> {
    let mut length = usize::from(all.first()?.is_name());
    length += group_length(&all[length..])?;
    length += usize::from(all.get(length)?.is("AS"));
    let alias = all.get(length).filter(|alias| alias.is_name() && !alias.is_keyword())?;
    length += 1;
    Some((*alias, length + group_length(&all[length..]).unwrap_or(0)))
}

/// Whether the first of `rest` is a name that follows `AS`, or that ends an item of a list after a value.
fn is_alias(before: &[Piece<'_>], rest: &[Piece<'_>]) -> bool {
    let ([.., last], [name, after @ ..]) = (before, rest) else { return false };
    let follows_value = last.is(") ] END") || (last.kind != Kind::Mark && !last.is_keyword());
    let ends_item = after.first().is_some_and(|next| next.is(", FROM"));
    name.is_name() && !name.is_keyword() && (last.is("AS") || (follows_value && ends_item))
}
