//! The statements that set a session up: `SET`, variables, macros and prepared statements; and `ASSERT`.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::{Result, bail, invalid};
use crate::sql::{CreateMacro, IfExists, Macro, Statement};
use crate::table::schema::same_name;

impl Cursor<'_> {
    pub(super) fn set(&mut self) -> Result<Statement> {
        if self.eat("VARIABLE") || self.eat("VAR") {
            let name = self.name()?;
            self.expect_assignment()?;
            return Ok(Statement::SetVariable { name, value: Some(Box::new(self.expr()?)) });
        }
        self.eat("SESSION");
        if self.eat("TIME ZONE") {
            return Ok(Statement::Set { key: "timezone".into(), value: Some(self.value()?) });
        }
        let key = self.key()?;
        self.expect_assignment()?;
        Ok(Statement::Set { key, value: Some(self.value()?) })
    }

    fn expect_assignment(&mut self) -> Result<()> {
        if self.eat_token(&Token::Eq) || self.eat("TO") { Ok(()) } else { self.expected("= and a value") }
    }

    pub(super) fn reset(&mut self) -> Result<Statement> {
        if self.eat("VARIABLE") {
            return Ok(Statement::SetVariable { name: self.name()?, value: None });
        }
        let key = if self.eat("TIME ZONE") { "timezone".into() } else { self.key()? };
        Ok(Statement::Set { key, value: None })
    }

    pub(super) fn create_macro(&mut self, if_exists: IfExists, is_temporary: bool) -> Result<Statement> {
        let name = self.name()?;
        let (_, text) = self.with_text(Self::macro_definition)?;
        Ok(Statement::CreateMacro(CreateMacro { name, if_exists, is_temporary, text }))
    }

    /// `(a, b := default) AS expression`.
    pub(super) fn macro_definition(&mut self) -> Result<Macro> {
        let parameters = self.arguments(|cursor| {
            let name = cursor.name()?;
            Ok((name, cursor.eat_token(&Token::Assignment).then(|| cursor.expr()).transpose()?))
        })?;
        for (at, (name, _)) in parameters.iter().enumerate() {
            if parameters[..at].iter().any(|(earlier, _)| same_name(earlier, name)) {
                bail!("the macro has two parameters called {name}; rename one");
            }
        }
        self.expect("AS")?;
        if self.at("TABLE") {
            let error = invalid!("a macro cannot give a table; use a TEMP VIEW whose query has variables");
            return Err(error.about("TABLE"));
        }
        Ok(Macro { parameters, body: self.expr()? })
    }

    pub(super) fn prepare(&mut self) -> Result<Statement> {
        let name = self.name()?;
        self.expect("AS")?;
        if self.at("PREPARE") || self.at("EXECUTE") {
            bail!("PREPARE and EXECUTE cannot themselves be prepared");
        }
        let (_, text) = self.with_text(Self::statement)?;
        Ok(Statement::Prepare { name, text: Some(text) })
    }

    /// `EXECUTE name [(value, name := value, …)]`.
    pub(super) fn execute(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let mut position = 0;
        let argument = |cursor: &mut Self| {
            position += 1;
            if cursor.parser.peek_nth_token_ref(1).token != Token::Assignment {
                return Ok((position.to_string(), cursor.expr()?));
            }
            let name = cursor.name()?.to_lowercase();
            cursor.expect_token(&Token::Assignment)?;
            Ok((name, cursor.expr()?))
        };
        let args: Vec<(String, Expr)> =
            if self.at_token(&Token::LParen) { self.arguments(argument)? } else { Vec::new() };
        Ok(Statement::Execute { name, args })
    }

    pub(super) fn assert(&mut self) -> Result<Statement> {
        let (condition, text) = self.with_text(Self::expr)?;
        let message = self.eat_token(&Token::Comma).then(|| self.expr()).transpose()?;
        Ok(Statement::Assert { condition: Box::new(condition), text, message: message.map(Box::new) })
    }

    /// `(item, …)` or `()`.
    fn arguments<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.parser.consume_tokens(&[Token::LParen, Token::RParen]) {
            return Ok(Vec::new());
        }
        self.bracketed(item)
    }
}
