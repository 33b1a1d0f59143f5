//! Refuses statements that would overflow the stack, or take time out of all proportion to their text.

use std::collections::HashMap;
use std::ops::ControlFlow;

use sqlparser::ast::{self, GroupByExpr, Select, Visit, Visitor};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Error, Result, invalid};

/// How deep brackets, subqueries, calls and `CASE` may nest.
pub const MAX_NESTING: usize = 100;
/// How many operators one expression may chain, and how many queries one union or join may.
const MAX_CHAIN: usize = 2000;
const MAX_SELECTED: usize = 10_000;
/// A `CUBE` groups by every subset of its items.
const MAX_CUBE_ITEMS: usize = 12;
const MAX_QUERIES: usize = 10_000;
/// A view is planned again for each use, so views on views can double the work at each level.
pub const MAX_VIEW_USES: usize = 2000;

pub fn too_many_view_uses() -> Error {
    invalid!(
        "the statement uses views more than the limit of {MAX_VIEW_USES} times, counting macros, and those within views"
    )
}

pub fn too_deep() -> Error {
    invalid!("the statement nests deeper than the limit of {MAX_NESTING} levels")
}

fn too_long_a_chain() -> Error {
    invalid!(
        "the statement chains more than the limit of {MAX_CHAIN} operators, joins or unions; use IN (…) or VALUES for a long list"
    )
}

/// What has been read within one open bracket.
#[derive(Default)]
struct Level {
    /// Since the last comma.
    operators: usize,
    queries: usize,
    /// In a row, as in `NOT NOT a` or `a.b[1].c`.
    affixes: usize,
    cases: usize,
}

/// The parser reads `a OR b OR …` in a loop, but gives a tree as deep as the chain is long, and all
/// that follows recurses over it. So a statement is measured on its tokens, before any tree exists.
pub fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut outer, mut level, mut outer_chain) = (Vec::<Level>::new(), Level::default(), 0);
    let mut previous = &Token::EOF;
    let keyword =
        |token: &Token| if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
    for TokenWithSpan { token, .. } in
        tokens.iter().filter(|each| !matches!(each.token, Token::Whitespace(_)))
    {
        match (token, keyword(token)) {
            (Token::Period | Token::LBracket, _) | (_, Keyword::NOT | Keyword::INTERVAL) => {
                level.affixes += 1
            }
            _ if *previous != Token::Period => level.affixes = 0,
            _ => {}
        }
        match (token, keyword(token)) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) if level.affixes <= MAX_NESTING => {
                level.queries += usize::from(keyword(previous) == Keyword::AS);
                outer_chain += level.operators + level.queries;
                outer.push(std::mem::take(&mut level));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) if let Some(enclosing) = outer.pop() => {
                outer_chain -= enclosing.operators + enclosing.queries;
                level = enclosing;
            }
            (Token::Comma, _) => (level.operators, level.cases) = (0, 0),
            (_, Keyword::SELECT | Keyword::WHEN) => level.operators = 0,
            (_, Keyword::CASE) => level.cases += 1,
            (_, Keyword::END) => level.cases = level.cases.saturating_sub(1),
            (
                _,
                Keyword::UNION
                | Keyword::EXCEPT
                | Keyword::INTERSECT
                | Keyword::JOIN
                | Keyword::PIVOT
                | Keyword::UNPIVOT,
            ) => level.queries += 1,
            (
                _,
                Keyword::AND
                | Keyword::OR
                | Keyword::XOR
                | Keyword::IS
                | Keyword::IN
                | Keyword::LIKE
                | Keyword::ILIKE
                | Keyword::AT,
            ) => level.operators += 1,
            (Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period, _) => {}
            _ => level.operators += 1,
        }
        if outer.len() + level.cases > MAX_NESTING || level.affixes > MAX_NESTING {
            return Err(too_deep());
        }
        if outer_chain + level.operators + level.queries > MAX_CHAIN {
            return Err(too_long_a_chain());
        }
        previous = token;
    }
    Ok(())
}

pub fn check_query(query: &ast::Query) -> Result<()> {
    query.visit(&mut Measures::default()).break_value().map_or(Ok(()), Err)
}

/// A `WITH` query that cannot be shared is planned again for each use, so a few lines can double a plan many times over.
#[derive(Default)]
struct Measures {
    /// For each query that is being visited, how many others it reads once they are written out.
    reads: Vec<usize>,
    /// The `WITH` queries met so far, by address.
    names: HashMap<*const ast::Query, String>,
    reads_by_name: HashMap<String, usize>,
}

impl Visitor for Measures {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        let named = query.with.iter().flat_map(|with| &with.cte_tables);
        self.names.extend(named.map(|each| (&raw const *each.query, each.alias.name.value.to_lowercase())));
        self.reads.push(1);
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ast::ObjectName) -> ControlFlow<Error> {
        let named =
            name.0.last().and_then(|part| self.reads_by_name.get(&part.as_ident()?.value.to_lowercase()));
        self.reads.last_mut().into_iter().for_each(|reads| *reads += named.unwrap_or(&0));
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Error> {
        let reads = self.reads.pop().unwrap_or_default();
        match self.names.remove(&(query as *const _)) {
            _ if reads > MAX_QUERIES => {
                return ControlFlow::Break(invalid!(
                    "with its WITH queries written out, the statement has more than the limit of {MAX_QUERIES} queries; store a part in a table"
                ));
            }
            Some(name) => _ = self.reads_by_name.insert(name, reads),
            None => self.reads.last_mut().into_iter().for_each(|outer| *outer += reads),
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        let groups =
            if let GroupByExpr::Expressions(groups, _) = &select.group_by { &groups[..] } else { &[] };
        let cubed =
            groups.iter().map(|group| if let ast::Expr::Cube(items) = group { items.len() } else { 0 });
        ControlFlow::Break(if select.from.len() > MAX_CHAIN {
            too_long_a_chain()
        } else if select.projection.len() > MAX_SELECTED {
            invalid!("the query selects more than the limit of {MAX_SELECTED} columns")
        } else if cubed.sum::<usize>() > MAX_CUBE_ITEMS {
            invalid!(
                "CUBE has more than the limit of {MAX_CUBE_ITEMS} items; list the groupings that you need with GROUPING SETS"
            )
        } else {
            return ControlFlow::Continue(());
        })
    }
}
