//! Tells a subquery from an expression, where sqlparser looks only for `SELECT` or `WITH`.

use sqlparser::ast::Expr;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

type Parsed = Option<Result<Expr, ParserError>>;

/// Right after a bracket: a query such as `VALUES (1)`, `FROM t` or `(SELECT 1) UNION SELECT 2`.
pub fn parse_query_in_brackets(parser: &mut Parser) -> Parsed {
    if parser.get_current_token().token != Token::LParen {
        return None;
    }
    let is_query = match keyword(&parser.peek_token_ref().token) {
        Keyword::VALUES => parser.peek_nth_token_ref(1).token == Token::LParen,
        Keyword::FROM => true,
        _ => after_bracketed_query(parser, 0).is_some_and(continues_query),
    };
    is_query.then(|| parser.parse_query().map(Expr::Subquery))
}

/// `[NOT] IN ((SELECT 1), 2)`, whose first item sqlparser would take for the whole list.
pub fn parse_list_of_subqueries(parser: &mut Parser, left: &Expr) -> Parsed {
    let negated = parser.peek_keyword(Keyword::NOT);
    let at = usize::from(negated);
    if keyword(&parser.peek_nth_token_ref(at).token) != Keyword::IN
        || parser.peek_nth_token_ref(at + 1).token != Token::LParen
    {
        return None;
    }
    let after_first = after_bracketed_query(parser, at + 2)?;
    if *after_first == Token::RParen || continues_query(after_first) || keyword(after_first) == Keyword::ORDER
    {
        return None;
    }
    (0..at + 2).for_each(|_| parser.advance_token());
    Some(parser.parse_comma_separated(Parser::parse_expr).and_then(|list| {
        parser.expect_token(&Token::RParen)?;
        Ok(Expr::InList { expr: Box::new(left.clone()), list, negated })
    }))
}

fn keyword(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword }
}

/// `ORDER` is not among these, since it may be an aggregate's, as in `array_agg((SELECT 1) ORDER BY x)`.
fn continues_query(token: &Token) -> bool {
    use Keyword::{EXCEPT, INTERSECT, LIMIT, OFFSET, UNION};
    matches!(keyword(token), UNION | EXCEPT | INTERSECT | LIMIT | OFFSET)
}

/// If brackets that start with a query come after the next `skipped` tokens, the token that follows them.
fn after_bracketed_query<'a>(parser: &'a Parser, skipped: usize) -> Option<&'a Token> {
    let mut tokens = (parser.index()..)
        .map(|at| &parser.token_at(at).token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .take_while(|token| **token != Token::EOF)
        .skip(skipped)
        .peekable();
    let mut depth = 0;
    while tokens.next_if_eq(&&Token::LParen).is_some() {
        depth += 1;
    }
    let first = keyword(tokens.next()?);
    if depth == 0 || !matches!(first, Keyword::SELECT | Keyword::WITH | Keyword::VALUES | Keyword::FROM) {
        return None;
    }
    while depth > 0 {
        match tokens.next()? {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            _ => {}
        }
    }
    tokens.next()
}
