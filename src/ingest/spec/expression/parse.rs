//! Parses an expression by precedence climbing.

use super::functions::Call;
use super::{Expression, Operator, Term};
use crate::error::{Result, bail, excerpt, invalid};
use crate::ingest::spec::value::Value;

/// Bounds how deep the tree can be, and with it the recursion over the tree.
const MAX_TERMS: usize = 1000;

/// Each spelling comes before those that it starts with. A higher number binds tighter.
const OPERATORS: &[(&str, Operator, u8)] = &[
    ("&&", Operator::And, 1),
    ("||", Operator::Or, 1),
    ("<=", Operator::LessOrEqual, 2),
    (">=", Operator::GreaterOrEqual, 2),
    ("==", Operator::Equal, 2),
    ("!=", Operator::NotEqual, 2),
    ("<", Operator::Less, 2),
    (">", Operator::Greater, 2),
    ("+", Operator::Add, 3),
    ("-", Operator::Subtract, 3),
    ("*", Operator::Multiply, 4),
    ("/", Operator::Divide, 4),
    ("%", Operator::Remainder, 4),
    ("^", Operator::Power, 5),
];

pub fn parse(text: &str) -> Result<Expression> {
    let mut parser = Parser { rest: text, fields: Vec::new(), terms: 0, depth: 0 };
    let root = parser.binary(0)?;
    if !parser.rest.trim().is_empty() {
        return parser.expected("an operator");
    }
    Ok(Expression { fields: parser.fields, root })
}

struct Parser<'a> {
    rest: &'a str,
    fields: Vec<String>,
    terms: usize,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn expected<T>(&self, what: &str) -> Result<T> {
        bail!("expected {what} at '{}'", excerpt(self.rest.trim()))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, mut fits: impl FnMut(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(self.rest.find(|c| !fits(c)).unwrap_or(self.rest.len()));
        taken
    }

    fn binary(&mut self, above: u8) -> Result<Term> {
        let mut left = self.operand()?;
        while let Some((token, operator, level)) = OPERATORS
            .iter()
            .find(|(token, ..)| self.rest.trim_start().starts_with(token))
            .filter(|found| found.2 > above)
        {
            self.eat(token);
            let right = self.binary(level - u8::from(*operator == Operator::Power))?;
            left = Term::Binary(Box::new(left), *operator, Box::new(right));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Term> {
        (self.terms, self.depth) = (self.terms + 1, self.depth + 1);
        if self.terms > MAX_TERMS || self.depth > 100 {
            bail!("it has more than the limit of {MAX_TERMS} terms, or nests deeper than 100");
        }
        let term = if self.eat("!") {
            Term::Not(Box::new(self.operand()?))
        } else if self.eat("-") {
            match self.operand()? {
                Term::Literal(Value::Long(number)) => Term::Literal(Value::Long(-number)),
                term => {
                    Term::Binary(Box::new(Term::Literal(Value::Long(0))), Operator::Subtract, Box::new(term))
                }
            }
        } else if self.eat("(") {
            let inner = self.binary(0)?;
            if self.eat(")") { inner } else { self.expected(")")? }
        } else if self.eat("[") {
            self.call("array", "]")?
        } else if self.eat("'") {
            Term::Literal(self.quoted('\'')?.into())
        } else if self.eat("\"") {
            let name = self.quoted('"')?;
            self.field(name)
        } else if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            self.number()?
        } else {
            match self.take_while(|c| c.is_alphanumeric() || c == '_' || c == '$') {
                "" => self.expected("a value")?,
                "null" => Term::Literal(Value::Null),
                name if self.eat("(") => self.call(&name.to_lowercase(), ")")?,
                name => self.field(name.to_owned()),
            }
        };
        self.depth -= 1;
        Ok(term)
    }

    fn field(&mut self, name: String) -> Term {
        let at = self.fields.iter().position(|known| *known == name).unwrap_or(self.fields.len());
        self.fields.extend((at == self.fields.len()).then_some(name));
        Term::Field(at)
    }

    fn number(&mut self) -> Result<Term> {
        let mut previous = ' ';
        let digits = self.take_while(|c| {
            let follows_exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E');
            c.is_ascii_digit() || matches!(c, '.' | 'e' | 'E') || (follows_exponent && matches!(c, '+' | '-'))
        });
        let value = digits.parse().map(Value::Long).or_else(|_| digits.parse().map(Value::Double));
        value.map(Term::Literal).map_err(|_| invalid!("{digits} is not a number"))
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        let (mut text, mut chars) = (String::new(), self.rest.chars());
        let unclosed = || invalid!("a quote is never closed");
        loop {
            text.push(match chars.next().ok_or_else(unclosed)? {
                c if c == quote => break,
                '\\' => match chars.next().ok_or_else(unclosed)? {
                    'n' => '\n',
                    'r' => '\r',
                    't' => '\t',
                    'u' => {
                        let hex: String = chars.by_ref().take(4).collect();
                        u32::from_str_radix(&hex, 16)
                            .ok()
                            .and_then(char::from_u32)
                            .ok_or_else(|| invalid!("\\u{hex} is not a character"))?
                    }
                    other => other,
                },
                other => other,
            });
        }
        self.rest = chars.as_str();
        Ok(text)
    }

    fn call(&mut self, name: &str, close: &str) -> Result<Term> {
        let mut terms = Vec::new();
        while !self.eat(close) {
            if !terms.is_empty() && !self.eat(",") {
                return self.expected(&format!("a comma or {close}"));
            }
            terms.push(self.binary(0)?);
        }
        let literals: Vec<_> = terms
            .iter()
            .map(|term| if let Term::Literal(value) = term { Some(value) } else { None })
            .collect();
        Ok(Term::Call(Call::new(name, &literals)?, terms))
    }
}
