//! `COPY … TO`.

use std::collections::HashSet;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::{Result, bail};
use crate::sql::{Export, Statement, build};

/// To open one of these anew would lose what has been printed, if the output is a file.
const STDOUT_PATHS: [&str; 3] = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

impl Cursor<'_> {
    pub(super) fn copy(&mut self) -> Result<Statement> {
        let query = if self.eat_token(&Token::LParen) {
            let query = self.query()?;
            self.expect_token(&Token::RParen).map(|()| query)?
        } else {
            build::select_all(self.lift(Parser::parse_table_factor)?)
        };
        if self.at("FROM") {
            bail!("COPY only writes files; to read one into a table, use LOAD 'file' INTO t");
        }
        self.expect("TO")?;
        let path = if self.eat("STDOUT") { None } else { Some(self.string("STDOUT, or a path")?) };
        let path = path.filter(|path| !STDOUT_PATHS.contains(&path.as_str()));
        let mut export = Export { query, path, options: Vec::new(), partition_by: Vec::new() };
        if self.eat("WITH") || self.at_token(&Token::LParen) {
            let keys = self.bracketed(|cursor| cursor.copy_option(&mut export))?;
            let mut seen = HashSet::new();
            if let Some(twice) = keys.iter().find(|key| !seen.insert(key.as_str())) {
                bail!("{twice} is given twice");
            }
        }
        Ok(Statement::Copy(export))
    }

    /// `key`, `key value` or `key = value`. Returns the key, in lower case.
    fn copy_option(&mut self, export: &mut Export) -> Result<String> {
        let key = self.key()?.to_lowercase();
        let stands_alone =
            !self.eat_token(&Token::Eq) && (self.at_token(&Token::Comma) || self.at_token(&Token::RParen));
        if key == "partition_by" {
            export.partition_by = self.partition_columns()?;
        } else {
            let value = if stands_alone { "true".to_owned() } else { self.value()? };
            export.options.push((key.clone(), value));
        }
        Ok(key)
    }

    /// `a`, `(a, b)` or `['a', 'b']`.
    fn partition_columns(&mut self) -> Result<Vec<String>> {
        let column = |cursor: &mut Self| cursor.string("").or_else(|_| cursor.name());
        if self.at_token(&Token::LParen) {
            return self.bracketed(column);
        }
        if self.eat_token(&Token::LBracket) {
            let columns = self.separated(&Token::Comma, column)?;
            return self.expect_token(&Token::RBracket).map(|()| columns);
        }
        Ok(vec![column(self)?])
    }
}
