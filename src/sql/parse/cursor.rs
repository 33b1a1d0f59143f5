//! The primitives that statements are parsed with, and syntax errors that show their place.

use sqlparser::ast::{Expr, Ident, Query, VisitMut};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

use super::respell::respell;
use super::tokens::{self, Materialized};
use crate::error::{Error, Result, bail, invalid, unknown_variable};
use crate::sql::dialect::LakeshDialect;
use crate::sql::limits::{self, MAX_NESTING};
use crate::sql::sources::table_ref;
use crate::sql::{TableRef, caret};

pub const MAX_STATEMENT_BYTES: usize = 16 << 20;

pub struct Cursor<'a> {
    pub parser: Parser<'static>,
    text: &'a str,
    /// Where the tokens were, before any was rewritten.
    typed: Vec<Span>,
    materialized: Materialized,
}

impl<'a> Cursor<'a> {
    /// Parses all of `text` with `parse`.
    pub fn whole<T>(text: &'a str, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        Self::bound(text, Ok, parse)
    }

    /// The same, once `bind` has put values among the tokens.
    pub fn bound<T>(
        text: &'a str,
        bind: impl FnOnce(Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>>,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if text.len() > MAX_STATEMENT_BYTES {
            bail!(
                "the statement is longer than the limit of {} MB; put its data in a file",
                MAX_STATEMENT_BYTES >> 20
            );
        }
        let tokens = Tokenizer::new(&LakeshDialect, text).tokenize_with_location();
        let tokens = bind(tokens.map_err(|cause| syntax_error(text, &cause.message, cause.location))?)?;
        Self::of_tokens(text, tokens, parse)
    }

    /// The same, from the tokens of `text`.
    pub fn of_tokens<T>(
        text: &'a str,
        mut tokens: Vec<TokenWithSpan>,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        limits::check_tokens(&tokens)?;
        tokens::adjust(&mut tokens);
        tokens::set_off_label(&mut tokens);
        let words = tokens.iter().filter(|each| !matches!(each.token, Token::Whitespace(_)));
        let typed = words.map(|each| each.span).collect();
        let mut tokens = respell(tokens)?;
        LakeshDialect::start(tokens.len());
        let materialized = Materialized::take(&mut tokens);
        let parser =
            Parser::new(&LakeshDialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens);
        let mut cursor = Self { parser, text, typed, materialized };
        let parsed = parse(&mut cursor).and_then(|value| cursor.expect_end().map(|()| value));
        parsed.map_err(|error| tokens::unsupported_join(&cursor.parser.into_tokens()).unwrap_or(error))
    }

    fn expect_end(&mut self) -> Result<()> {
        while self.eat_token(&Token::SemiColon) {}
        if self.at_end() { Ok(()) } else { self.expected("the end of the statement") }
    }

    /// Runs one of sqlparser's own rules.
    pub fn lift<T: VisitMut>(
        &mut self,
        rule: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let parsed = rule(&mut self.parser).map(|tree| self.materialized.restore(tree));
        parsed.map_err(|error| match error {
            ParserError::RecursionLimitExceeded => limits::too_deep(),
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                let place = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
                    let (line, column) = place.split_once(", Column: ")?;
                    Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
                });
                let (message, location) = place.unwrap_or((&message, Location::empty()));
                syntax_error(
                    self.text,
                    &message
                        .replace("Expected:", "expected")
                        .replace("found: EOF", "found the end")
                        .replace("found:", "found"),
                    location,
                )
            }
        })
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let next = self.parser.peek_token_ref();
        let found = if next.token == Token::EOF {
            "the end".into()
        } else {
            crate::error::excerpt(&next.token.to_string())
        };
        Err(syntax_error(self.text, &format!("expected {what}, found {found}"), next.span.start))
    }

    pub fn at_end(&self) -> bool {
        matches!(self.parser.peek_token_ref().token, Token::EOF)
    }

    pub fn rewind(&mut self, index: usize) {
        while self.parser.index() > index {
            self.parser.prev_token();
        }
    }

    fn nth_word(&self, n: usize) -> Option<&str> {
        match &self.parser.peek_nth_token_ref(n).token {
            Token::Word(word) if word.quote_style.is_none() => Some(&word.value),
            _ => None,
        }
    }

    /// The next token in capitals, if it is a word without quotes.
    pub fn peek_word(&self) -> Option<String> {
        self.nth_word(0).map(str::to_uppercase)
    }

    /// Whether these words, separated by spaces, come next.
    pub fn at(&self, words: &str) -> bool {
        words
            .split(' ')
            .enumerate()
            .all(|(n, wanted)| self.nth_word(n).is_some_and(|word| word.eq_ignore_ascii_case(wanted)))
    }

    pub fn eat(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        found
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.eat(words) { Ok(()) } else { self.expected(words) }
    }

    pub fn at_token(&self, token: &Token) -> bool {
        self.parser.peek_token_ref().token == *token
    }

    pub fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { self.expected(&token.to_string()) }
    }

    /// Whether a query comes next, perhaps in brackets.
    pub fn at_query(&self) -> bool {
        let first = (0..=MAX_NESTING).find(|n| self.parser.peek_nth_token_ref(*n).token != Token::LParen);
        let is_verb = |word: &str| {
            ["SELECT", "WITH", "VALUES", "FROM"].iter().any(|verb| verb.eq_ignore_ascii_case(word))
        };
        first.is_none_or(|first| self.nth_word(first).is_some_and(is_verb))
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        self.lift(Parser::parse_query)
    }

    pub fn expr(&mut self) -> Result<Expr> {
        self.lift(Parser::parse_expr)
    }

    /// What `rule` parses, and its text as it was typed.
    pub fn with_text<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        // The rule's own tokens may have been rewritten, so it is found by its neighbours.
        self.parser.prev_token();
        let before = self.parser.next_token().span;
        let value = rule(self)?;
        let after = self.parser.peek_token_ref().span;
        let is_inside = |span: &&Span| span.start >= before.end && (self.at_end() || span.end <= after.start);
        let whole = Span::union_iter(self.typed.iter().filter(is_inside).copied());
        let start = offset(self.text, whole.start);
        let end = offset(self.text, whole.end);
        Ok((value, self.text[start..end.max(start)].to_owned()))
    }

    /// A name, with or without quotes.
    pub fn name(&mut self) -> Result<String> {
        match self.parser.peek_token_ref().token {
            Token::Word(_) => self.lift(Parser::parse_identifier).map(|name| name.value),
            _ => self.expected("a name"),
        }
    }

    pub fn table(&mut self) -> Result<TableRef> {
        if !matches!(self.parser.peek_token_ref().token, Token::Word(_)) {
            return self.expected("the name of a table");
        }
        let parts: Vec<Ident> =
            self.separated(&Token::Period, |cursor| cursor.lift(Parser::parse_identifier))?;
        if self.at_token(&Token::Minus) {
            return self.expected("double quotes around a name that has a hyphen");
        }
        table_ref(&parts)
    }

    /// The text of a variable's value, if one comes next.
    fn variable(&mut self) -> Result<Option<String>> {
        let next = self.parser.peek_token();
        let typed = &self.text[offset(self.text, next.span.start)..];
        let is_call = typed.get(..11).is_some_and(|word| word.eq_ignore_ascii_case("getvariable"));
        match next.token {
            Token::Placeholder(mark) => return Err(unknown_variable(&mark).at(next.span)),
            Token::DollarQuotedString(_) => return Ok(None),
            _ if !typed.starts_with('$') && !is_call => return Ok(None),
            _ => {}
        }
        let is_plain = self.at("CAST") || !matches!(next.token, Token::Word(_));
        let mut text = None;
        while self.parser.peek_token_ref().span == next.span {
            if let Token::SingleQuotedString(part) | Token::Number(part, _) = self.parser.next_token().token {
                text.get_or_insert(part);
            }
        }
        match text.filter(|_| is_plain) {
            Some(text) => Ok(Some(text)),
            None => Err(invalid!("a variable here must hold one plain value, and not NULL").at(next.span)),
        }
    }

    pub fn string(&mut self, what: &str) -> Result<String> {
        if let Some(text) = self.variable()? {
            return Ok(text);
        }
        match self.parser.peek_token().token {
            Token::SingleQuotedString(text) => {
                self.parser.advance_token();
                Ok(text)
            }
            _ => self.expected(&format!("{what} in single quotes")),
        }
    }

    /// The name of a setting, an option or a property: a string, or words joined by dots.
    pub fn key(&mut self) -> Result<String> {
        self.string("").or_else(|_| Ok(self.separated(&Token::Period, Self::name)?.join(".")))
    }

    /// The value of a setting, an option or a property: a string, a number or a word.
    pub fn value(&mut self) -> Result<String> {
        if let Some(text) = self.variable()? {
            return Ok(text);
        }
        let sign = if self.eat_token(&Token::Minus) { "-" } else { "" };
        let value = match self.parser.peek_token().token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => text,
            Token::DollarQuotedString(quoted) => quoted.value,
            Token::Word(word) => word.value,
            _ => return self.expected("a value"),
        };
        self.parser.advance_token();
        Ok(format!("{sign}{value}"))
    }

    /// `(key = value, …)`, in which no key comes twice.
    pub fn pairs(&mut self) -> Result<Vec<(String, String)>> {
        let pairs = self.bracketed(|cursor| {
            let key = cursor.key()?;
            let stands_alone = !cursor.eat_token(&Token::Eq)
                && (cursor.at_token(&Token::Comma) || cursor.at_token(&Token::RParen));
            Ok((key, if stands_alone { "true".into() } else { cursor.value()? }))
        })?;
        let mut seen = std::collections::HashSet::new();
        if let Some((twice, _)) = pairs.iter().find(|(key, _)| !seen.insert(key.to_lowercase())) {
            bail!("{twice} is given twice");
        }
        Ok(pairs)
    }

    pub fn separated<T>(
        &mut self,
        separator: &Token,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(item, …)`.
    pub fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.separated(&Token::Comma, item)?;
        self.expect_token(&Token::RParen).map(|()| items)
    }
}

fn offset(text: &str, location: Location) -> usize {
    caret::offset(text, (location.line, location.column))
}

fn syntax_error(text: &str, message: &str, location: Location) -> Error {
    caret::syntax_error(text, message, offset(text, location))
}
