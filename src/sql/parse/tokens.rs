//! What is changed among the tokens, where sqlparser's dialects have no switch for it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use sqlparser::ast::{CteAsMaterialized, Query, VisitMut, VisitorMut};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Whitespace, Word};

use crate::error::{Error, invalid};
use crate::sql::dialect::is_word;

pub fn adjust(tokens: &mut [TokenWithSpan]) {
    for token in tokens {
        match &mut token.token {
            // There is no SELECT TOP, so a column may be called that.
            Token::Word(word @ Word { keyword: Keyword::TOP, .. }) => word.keyword = Keyword::NoKeyword,
            Token::Number(digits, _) => digits.retain(|digit| digit != '_'),
            _ => {}
        }
    }
}

/// Puts a semicolon before the `LABEL 'name'` that ends a write. Otherwise the word would be read as the
/// alias of whatever comes before it, and so it need not be reserved.
pub fn set_off_label(tokens: &mut Vec<TokenWithSpan>) {
    let is_blank =
        |at: &usize| matches!(tokens[*at].token, Token::Whitespace(_) | Token::SemiColon | Token::EOF);
    let mut places = (0..tokens.len()).filter(|at| !is_blank(at));
    let (Some(first), Some(last)) = (places.next(), places.next_back()) else { return };
    // The tokens of a variable's value all have its place in the text.
    let Some(word) = places.rfind(|at| tokens[*at].span != tokens[last].span) else { return };
    let is_write =
        ["INSERT", "REPLACE", "MERGE", "UPDATE", "DELETE"].iter().any(|it| is_word(&tokens[first].token, it));
    let value = (word + 1..=last).find(|at| !is_blank(at)).unwrap_or(last);
    let is_value = value < last
        || matches!(
            tokens[last].token,
            Token::SingleQuotedString(_) | Token::Number(..) | Token::Placeholder(_)
        );
    if is_write && is_value && is_word(&tokens[word].token, "LABEL") {
        tokens.insert(word, TokenWithSpan::new(Token::SemiColon, tokens[word].span));
    }
}

/// What to say in place of a syntax error, if the tokens have DuckDB's `POSITIONAL JOIN`.
pub fn unsupported_join(tokens: &[TokenWithSpan]) -> Option<Error> {
    let is_join =
        |pair: &&[TokenWithSpan]| is_word(&pair[0].token, "POSITIONAL") && is_word(&pair[1].token, "JOIN");
    let pair = tokens.windows(2).find(is_join)?;
    Some(invalid!("POSITIONAL JOIN is not supported; join on row_number() OVER ()").at(pair[0].span))
}

/// `AS [NOT] MATERIALIZED (…)` in `WITH`, which sqlparser takes only in PostgreSQL's dialect. The
/// words are taken out before parsing, and noted by the place of the closing bracket.
#[derive(Default)]
pub struct Materialized(BTreeMap<Location, CteAsMaterialized>);

impl Materialized {
    pub fn take(tokens: &mut [TokenWithSpan]) -> Self {
        let mut tokens: Vec<_> =
            tokens.iter_mut().filter(|it| !matches!(it.token, Token::Whitespace(_))).collect();
        let keyword = |it: &&mut TokenWithSpan| {
            if let Token::Word(word) = &it.token { word.keyword } else { Keyword::NoKeyword }
        };
        let keywords: Vec<Keyword> = tokens.iter().map(keyword).collect();
        let mut found = Self::default();
        // For each open bracket, what stood before it.
        let mut open = Vec::new();
        for at in 0..tokens.len() {
            if tokens[at].token == Token::LParen {
                let (words, choice) = match keywords[..at] {
                    [.., Keyword::AS, Keyword::MATERIALIZED] => (1, Some(CteAsMaterialized::Materialized)),
                    [.., Keyword::AS, Keyword::NOT, Keyword::MATERIALIZED] => {
                        (2, Some(CteAsMaterialized::NotMaterialized))
                    }
                    _ => (0, None),
                };
                tokens[at - words..at]
                    .iter_mut()
                    .for_each(|word| word.token = Token::Whitespace(Whitespace::Space));
                open.push(choice);
            } else if tokens[at].token == Token::RParen
                && let Some(Some(choice)) = open.pop()
            {
                found.0.insert(tokens[at].span.start, choice);
            }
        }
        found
    }

    pub fn restore<T: VisitMut>(&mut self, mut tree: T) -> T {
        if !self.0.is_empty() {
            let _ = tree.visit(self);
        }
        tree
    }
}

impl VisitorMut for Materialized {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            cte.materialized = self.0.get(&cte.closing_paren_token.0.span.start).copied();
        }
        ControlFlow::Continue(())
    }
}
