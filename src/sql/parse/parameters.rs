//! Values for a statement's `?`s. They go in as tokens, so no text in them is ever read as SQL.

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Result, bail, counted};

#[derive(Clone, Debug)]
pub enum Parameter {
    Null,
    Integer(i64),
    Text(String),
    /// Text to cast to the type of this name.
    Typed(&'static str, String),
    Array(Vec<Parameter>),
}

impl Parameter {
    fn tokens(&self) -> Vec<Token> {
        let (word, text) = (Token::make_keyword, |text: &str| Token::SingleQuotedString(text.to_owned()));
        match self {
            Self::Null => vec![word("NULL")],
            Self::Integer(number @ 0..) => vec![Token::Number(number.to_string(), false)],
            Self::Integer(number) => Self::Typed("BIGINT", number.to_string()).tokens(),
            Self::Text(value) => vec![text(value)],
            Self::Typed(name, value) => {
                vec![word("CAST"), Token::LParen, text(value), word("AS"), word(name), Token::RParen]
            }
            Self::Array(items) => {
                let items: Vec<_> = items.iter().map(Self::tokens).collect();
                [vec![word("ARRAY"), Token::LBracket], items.join(&Token::Comma), vec![Token::RBracket]]
                    .concat()
            }
        }
    }
}

pub fn bind(tokens: Vec<TokenWithSpan>, parameters: &[Parameter]) -> Result<Vec<TokenWithSpan>> {
    let is_open = |each: &TokenWithSpan| matches!(&each.token, Token::Placeholder(mark) if mark == "?");
    let wanted = tokens.iter().filter(|each| is_open(each)).count();
    if wanted != parameters.len() {
        bail!(
            "the statement has {}, and the request gives {}",
            counted(wanted as u64, "parameter"),
            parameters.len()
        );
    }
    let (mut bound, mut parameters) = (Vec::new(), parameters.iter());
    for each in tokens {
        match is_open(&each).then(|| parameters.next()).flatten() {
            Some(value) => {
                bound.extend(value.tokens().into_iter().map(|token| TokenWithSpan::new(token, each.span)))
            }
            None => bound.push(each),
        }
    }
    Ok(bound)
}
