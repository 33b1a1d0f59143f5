//! Spark's SQL, in which a Delta table holds its constraints, defaults and generated columns.
//!
//! It differs from lakesh's in how it quotes names and escapes text, in `/`, and in some functions. So what
//! lakesh stores keeps to [what both mean alike](shared), and what Spark stored is read in Spark's way.

mod shared;

use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use sqlparser::ast::{
    BinaryOperator, CastKind, Expr, Ident, Value, visit_expressions, visit_expressions_mut,
};
use sqlparser::dialect;
use sqlparser::tokenizer::{Token, Tokenizer};

pub use self::shared::{advice_for, first_unshared, spark_type};

use self::shared::call_parts;
use super::{build, parse};
use crate::error::{Result, bail, invalid};
use crate::table::schema::same_name;

/// Whose SQL an expression is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Lakesh,
    Spark,
}

/// Tells the type of a part of an expression, if it has one.
pub type TypeOf<'a> = &'a dyn Fn(&Expr) -> Option<DataType>;

/// A word in double quotes is a name in lakesh's SQL and a text in Spark's, and a log may hold either
/// kind of expression. So here it is a name if it `is_column`.
pub fn parse_stored(text: &str, dialect: Dialect, is_column: impl Fn(&str) -> bool) -> Result<Expr> {
    let mut expr = match dialect {
        Dialect::Lakesh => parse::parse_expr(text)?,
        Dialect::Spark => parse_spark(text)?,
    };
    edit(&mut expr, |part| {
        if let Expr::Identifier(word @ Ident { quote_style: Some('"'), .. }) = part
            && !is_column(&word.value)
        {
            *part = build::text(&word.value);
        }
    });
    Ok(expr)
}

fn parse_spark(text: &str) -> Result<Expr> {
    if text.replace("\\\\", "").contains("\\u") {
        bail!("lakesh does not read Spark's \\u escapes");
    }
    let tokens = Tokenizer::new(&SparkTokens, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|cause| invalid!("it is not SQL ({cause})"))?;
    for each in &mut tokens {
        match &each.token {
            Token::DoubleQuotedString(word) => each.token = Token::make_word(word, Some('"')),
            Token::ExclamationMark => each.token = Token::make_keyword("NOT"),
            _ => {}
        }
    }
    parse::parse_expr_tokens(text, tokens)
}

/// How Spark cuts text into tokens.
#[derive(Debug)]
struct SparkTokens;

impl dialect::Dialect for SparkTokens {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        true
    }

    fn ignores_wildcard_escapes(&self) -> bool {
        true
    }
}

/// An expression of Spark's, with the calls that would mean something else in lakesh written otherwise.
pub fn in_own_terms(mut expr: Expr) -> Expr {
    edit(&mut expr, |part| {
        let Some((name, args)) = call_parts(part) else { return };
        let meaning = match name.as_str() {
            // Spark's gives NULL if any argument is.
            "concat" => args.into_iter().map(|arg| Expr::Nested(arg.clone().into())).reduce(concatenation),
            // Spark's Sunday is 1.
            "dayofweek" => Some(build::binary(part.clone(), BinaryOperator::Plus, build::number(1))),
            _ => None,
        };
        *part = meaning.map_or_else(|| build::take(part), |meaning| Expr::Nested(meaning.into()));
    });
    expr
}

fn concatenation(left: Expr, right: Expr) -> Expr {
    build::binary(left, BinaryOperator::StringConcat, right)
}

/// The text that Spark reads as `expr`, which has nothing [unshared](first_unshared). That is `typed`, the
/// text that it came from, where that will do.
pub fn text_of(mut expr: Expr, typed: &str, type_of: TypeOf<'_>) -> String {
    let quote = |name: &mut Ident| {
        let is_plain = name.value.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        name.quote_style = (name.quote_style.is_some() || !is_plain).then_some('`');
    };
    edit(&mut expr, |part| {
        let spelt = matches!(part, Expr::Cast { .. }).then(|| spark_type(&type_of(part)?)).flatten();
        if let (Expr::Cast { kind, data_type, .. }, Some(spelt)) = (part, spelt) {
            *data_type = spelt;
            *kind = if matches!(kind, CastKind::Cast | CastKind::DoubleColon) {
                CastKind::Cast
            } else {
                CastKind::TryCast
            };
        }
    });
    edit(&mut expr, |part| {
        // lakesh reads the operator DIV as this call.
        if let Some(("div", [left, right])) =
            call_parts(part).as_ref().map(|(name, args)| (&name[..], &args[..]))
        {
            let quotient = build::binary(operand(left), BinaryOperator::MyIntegerDivide, operand(right));
            *part = Expr::Nested(quotient.into());
        }
    });
    edit(&mut expr, |part| match part {
        Expr::Identifier(name) => quote(name),
        Expr::CompoundIdentifier(path) => path.iter_mut().for_each(quote),
        Expr::Value(literal) if let Value::SingleQuotedString(text) = &literal.value => {
            // A placeholder is printed as it is.
            literal.value =
                Value::Placeholder(format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")));
        }
        _ => {}
    });
    let printed = expr.to_string();
    let letters = |text: &str| text.split_whitespace().collect::<String>().to_lowercase();
    if letters(&printed) == letters(typed) { typed.to_owned() } else { printed }
}

fn operand(expr: &Expr) -> Expr {
    match expr {
        Expr::Identifier(_) | Expr::Value(_) | Expr::Nested(_) => expr.clone(),
        _ => Expr::Nested(expr.clone().into()),
    }
}

/// Whether an expression of Spark's reads a column, or a field of it.
pub fn reads_column(text: &str, column: &str) -> bool {
    let test = |part: &Expr| match part {
        Expr::Identifier(name) if same_name(&name.value, column) => ControlFlow::Break(()),
        Expr::CompoundIdentifier(path) if same_name(&path[0].value, column) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    parse_spark(text).is_ok_and(|expr| visit_expressions(&expr, test).is_break())
}

/// Whether it asks for the present time.
pub fn reads_clock(expr: &Expr) -> bool {
    let is_clock = |name: &str| ["now", "current_date", "current_timestamp"].contains(&name);
    let test = |part: &Expr| match call_parts(part) {
        Some((name, _)) if is_clock(&name) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    visit_expressions(expr, test).is_break()
}

/// Edits each part of an expression, the inner ones first.
fn edit(expr: &mut Expr, mut change: impl FnMut(&mut Expr)) {
    let _ = visit_expressions_mut(expr, |part| {
        change(part);
        ControlFlow::<()>::Continue(())
    });
}
