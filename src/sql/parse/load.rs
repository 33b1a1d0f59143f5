//! `LOAD`, and the list in its option `columns`.

use sqlparser::ast::Expr;
use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::Result;
use crate::sql::{Load, LoadSource};

impl Cursor<'_> {
    pub(super) fn load(&mut self) -> Result<Load> {
        let source = if self.eat("KAFKA") {
            LoadSource::Kafka { topic: self.string("a topic")?, follows: false }
        } else if self.eat("NEW") {
            LoadSource::NewFiles { pattern: self.string("a glob")?, follows: false }
        } else if self.eat("STDIN") {
            LoadSource::Stdin(Default::default())
        } else {
            LoadSource::Files(self.string("NEW, KAFKA, STDIN, or a path")?)
        };
        self.expect("INTO")?;
        self.eat("TABLE");
        let mut load = Load {
            source,
            table: self.table()?,
            label: self.eat("LABEL").then(|| self.string("a label")).transpose()?,
            options: if self.eat("WITH") { self.pairs()? } else { Vec::new() },
            condition: self.condition("WHERE")?,
            layout: self.layout()?,
        };
        if let LoadSource::Kafka { follows, .. } | LoadSource::NewFiles { follows, .. } = &mut load.source {
            *follows = self.eat("FOLLOW");
        }
        Ok(load)
    }

    /// `a, tmp, b = tmp * 100`: each name, and its expression if it is derived.
    pub(super) fn load_columns(&mut self) -> Result<Vec<(String, Option<Expr>)>> {
        self.separated(&Token::Comma, |cursor| {
            Ok((cursor.name()?, cursor.eat_token(&Token::Eq).then(|| cursor.expr()).transpose()?))
        })
    }
}
