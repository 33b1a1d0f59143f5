//! `LOAD`, and the list in its option `columns`.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::{Result, bail};
use crate::sql::{Load, LoadSource};

impl Cursor<'_> {
    pub(super) fn load(&mut self) -> Result<Load> {
        if self.at("KAFKA") {
            bail!("LOAD KAFKA is not built yet");
        }
        let source = if self.eat("STDIN") {
            LoadSource::Stdin(Default::default())
        } else {
            LoadSource::Files(self.string("STDIN, or a path")?)
        };
        self.expect("INTO")?;
        self.eat("TABLE");
        Ok(Load {
            source,
            table: self.table()?,
            label: self.eat("LABEL").then(|| self.string("a label")).transpose()?,
            options: if self.eat("WITH") { self.pairs()? } else { Vec::new() },
            condition: self.condition("WHERE")?,
            layout: self.layout()?,
        })
    }

    /// `a, tmp, b = tmp * 100`: each name, and its expression if it is derived.
    pub(super) fn load_columns(&mut self) -> Result<Vec<(String, Option<Expr>)>> {
        self.separated(&Token::Comma, |cursor| {
            Ok((cursor.name()?, cursor.eat_token(&Token::Eq).then(|| cursor.expr()).transpose()?))
        })
    }
}
