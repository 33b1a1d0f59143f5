//! `MARK UNUSED`, `MARK USED` and `KILL`.

use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::Result;
use crate::sql::{Lifecycle, Step, Which};

impl Cursor<'_> {
    pub(super) fn mark(&mut self) -> Result<Lifecycle> {
        if self.eat("UNUSED") {
            self.lifecycle(Step::MarkUnused)
        } else if self.eat("USED") {
            self.lifecycle(Step::MarkUsed)
        } else {
            self.expected("USED or UNUSED")
        }
    }

    pub(super) fn kill(&mut self) -> Result<Lifecycle> {
        self.lifecycle(Step::Kill)
    }

    fn lifecycle(&mut self, step: Step) -> Result<Lifecycle> {
        Ok(Lifecycle { step, table: self.table()?, which: self.which()?, dry_run: self.eat("DRY RUN") })
    }

    fn which(&mut self) -> Result<Which> {
        if self.eat("ALL") {
            Ok(Which::All)
        } else if self.eat("INTERVAL") {
            self.string("an interval")?.parse().map(Which::Interval)
        } else if !self.eat("SEGMENTS") {
            self.expected("INTERVAL 'start/end', SEGMENTS (…) or ALL")
        } else if self.at_query() {
            self.expect_token(&Token::LParen)?;
            let query = self.query()?;
            self.expect_token(&Token::RParen).map(|()| Which::Query(query))
        } else {
            self.bracketed(|cursor| cursor.string("a segment id")).map(Which::Ids)
        }
    }
}
