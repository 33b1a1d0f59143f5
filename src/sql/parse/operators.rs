//! The operators that sqlparser lacks, ranks wrongly, or has only for other dialects; and lambdas.

use sqlparser::ast::{
    Expr, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens, UnaryOperator,
};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::sql::build;
use crate::sql::dialect::is_word;

type Parsed = Option<Result<Expr, ParserError>>;

/// On sqlparser's scale, where `IS` has 17, `=` has 20, `+` has 30, `*` has 40 and `::` has 50.
const IS: u8 = 17;
const COMPARISON: u8 = 20;
const CONCATENATION: u8 = 29;
const POWER: u8 = 42;
const JSON_ARROW: u8 = 45;

/// How tightly the next operator binds, where that is not as sqlparser has it.
pub fn precedence(parser: &Parser) -> Option<u8> {
    match &parser.peek_token_ref().token {
        Token::StringConcat => Some(CONCATENATION),
        Token::Arrow | Token::LongArrow => Some(JSON_ARROW),
        Token::Mul if parser.peek_nth_token_ref(1).token == Token::Mul => Some(POWER),
        Token::CaretAt => Some(COMPARISON),
        word if is_word(word, "ISNULL") || is_word(word, "NOTNULL") => Some(IS),
        _ => None,
    }
}

pub fn parse_infix(parser: &mut Parser, left: &Expr, precedence: u8) -> Parsed {
    use Keyword::{DISTINCT, DIV, FROM, IN, NOT};
    let next = |parser: &Parser, n| parser.peek_nth_token_ref(n).token.clone();
    let first = next(parser, 0);
    if is_word(&first, "ISNULL") || is_word(&first, "NOTNULL") {
        parser.advance_token();
        let test = if is_word(&first, "ISNULL") { Expr::IsNull } else { Expr::IsNotNull };
        return Some(Ok(test(Box::new(left.clone()))));
    }
    let is_before_list = |n| next(parser, n) != Token::LParen && !is_word(&next(parser, n), "UNNEST");
    let list_follows = [is_before_list(1), is_before_list(2)];
    // sqlparser lets `IS DISTINCT FROM` take all that follows, `AND` and `OR` included.
    let combine: fn(Expr, Expr) -> Expr = if parser.parse_keywords(&[Keyword::IS, DISTINCT, FROM]) {
        |left, right| Expr::IsDistinctFrom(Box::new(left), Box::new(right))
    } else if parser.parse_keywords(&[Keyword::IS, NOT, DISTINCT, FROM]) {
        |left, right| Expr::IsNotDistinctFrom(Box::new(left), Box::new(right))
    } else if list_follows[0] && parser.parse_keyword(IN) {
        |left, right| build::call("contains", vec![right, left])
    } else if list_follows[1] && parser.parse_keywords(&[NOT, IN]) {
        |left, right| {
            let test = build::call("contains", vec![right, left]);
            Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) }
        }
    } else if parser.parse_keyword(DIV) {
        |left, right| build::call("div", vec![left, right])
    } else if parser.consume_tokens(&[Token::Mul, Token::Mul]) {
        |left, right| build::call("power", vec![left, right])
    } else if parser.consume_token(&Token::CaretAt) {
        |left, right| build::call("starts_with", vec![left, right])
    } else if parser.consume_token(&Token::Overlap) {
        |left, right| build::call("list_has_any", vec![left, right])
    } else {
        return None;
    };
    Some(parser.parse_subexpr(precedence).map(|right| combine(left.clone(), right)))
}

/// `lambda x, y: body`. With no colon, `lambda` is a name like any other.
pub fn parse_lambda(parser: &mut Parser) -> Parsed {
    if !parser.peek_keyword(Keyword::LAMBDA) {
        return None;
    }
    let mut parameters = Vec::new();
    loop {
        let name = parser.peek_nth_token_ref(2 * parameters.len() + 1);
        let Token::Word(word) = &name.token else { return None };
        parameters.push(LambdaFunctionParameter { name: word.to_ident(name.span), data_type: None });
        match parser.peek_nth_token_ref(2 * parameters.len()).token {
            Token::Comma => {}
            Token::Colon => break,
            _ => return None,
        }
    }
    (0..=2 * parameters.len()).for_each(|_| parser.advance_token());
    let params = OneOrManyWithParens::Many(parameters);
    let syntax = LambdaSyntax::LambdaKeyword;
    Some(
        parser.parse_expr().map(|body| Expr::Lambda(LambdaFunction { params, body: Box::new(body), syntax })),
    )
}
