//! The many spellings of a sample, which all become `TABLESAMPLE (n {ROWS | PERCENT}) [REPEATABLE (seed)]`.
//!
//! `USING SAMPLE` is of all that `FROM` gives. It becomes the sample of a marker, as the first item there.

use sqlparser::keywords::RESERVED_FOR_TABLE_ALIAS;
use sqlparser::tokenizer::Token;

use super::tree::{Tree, starts_with};
use crate::error::{Result, invalid};
use crate::sql::build;

const METHODS: &str = "BERNOULLI SYSTEM RESERVOIR";

pub fn respell(items: &mut Vec<Tree>) -> Result<()> {
    for at in (0..items.len()).rev() {
        let is_of_query = starts_with(&items[at..], "USING SAMPLE");
        if !is_of_query && !items[at].is("TABLESAMPLE") {
            continue;
        }
        let start = at + 1 + usize::from(is_of_query);
        let Some((sample, length)) = read(&items[start..]) else { continue };
        let make = items[at].maker();
        let clause = [make.words("TABLESAMPLE"), sample].concat();
        items.drain(at..start + length);
        if is_of_query {
            let is_from = |at: &usize| items[*at].is("FROM") && (*at == 0 || !items[at - 1].is("DISTINCT"));
            let starts_query = |at: &usize| {
                items[*at].is("UNION INTERSECT EXCEPT") && *at > 0 && *items[at - 1].token() != Token::Mul
            };
            let query_start = (0..at).rfind(starts_query).unwrap_or(0);
            let Some(from) = (query_start..at).rfind(is_from) else {
                return Err(invalid!("USING SAMPLE needs a FROM before it").about("SAMPLE"));
            };
            let marker = [vec![make.name(build::SAMPLE)], clause, vec![make.token(Token::Comma)]].concat();
            items.splice(from + 1..from + 1, marker);
        } else {
            // Spark has the alias after the sample.
            let end = at + alias_length(&items[at..]);
            items.splice(end..end, clause);
        }
    }
    Ok(())
}

fn alias_length(items: &[Tree]) -> usize {
    match items.first().map(Tree::token) {
        _ if starts_with(items, "AS") => items.len().min(2),
        Some(Token::Word(word)) if !items[0].is("TO PARTITIONED CLUSTERED") => {
            usize::from(!RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword))
        }
        _ => 0,
    }
}

/// Reads `[method] (size)` or `size [(method [, seed])]`, and then any `REPEATABLE (seed)`. Returns
/// the same in sqlparser's spelling, and how many items it took.
fn read(items: &[Tree]) -> Option<(Vec<Tree>, usize)> {
    let mut method = items.first().filter(|item| item.is(METHODS));
    let mut length = usize::from(method.is_some());
    let size = match items.get(length)?.in_brackets() {
        Some(size) => size,
        None => {
            let has_unit = items.get(length + 1).and_then(unit_of).is_some();
            &items[length..=length + usize::from(has_unit)]
        }
    };
    length += if items[length].in_brackets().is_some() { 1 } else { size.len() };

    let mut seed = None;
    if let Some([named, rest @ ..]) = items.get(length).and_then(Tree::in_brackets)
        && named.is(METHODS)
    {
        method = Some(named);
        seed = rest.get(1..);
        length += 1;
    }
    if let [word, number, ..] = &items[length..]
        && word.is("REPEATABLE SEED")
    {
        seed = Some(number.in_brackets()?);
        length += 2;
    }

    let (number, unit) = match size {
        // In the standard, these methods take a percentage.
        [number] if method.is_some_and(|method| !method.is("RESERVOIR")) => (number, "PERCENT"),
        [number] => (number, "ROWS"),
        [number, unit] => (number, unit_of(unit)?),
        _ => return None,
    };
    if !matches!(number.token(), Token::Number(..) | Token::SingleQuotedString(_)) {
        return None;
    }
    let make = number.maker();
    let mut sample = vec![make.brackets([vec![number.clone()], make.words(unit)].concat())];
    if let Some(seed) = seed {
        sample.extend(make.words("REPEATABLE"));
        sample.push(make.brackets(seed.to_vec()));
    }
    Some((sample, length))
}

fn unit_of(item: &Tree) -> Option<&'static str> {
    let is_percent = item.is("PERCENT") || *item.token() == Token::Mod;
    is_percent.then_some("PERCENT").or(item.is("ROWS").then_some("ROWS"))
}
