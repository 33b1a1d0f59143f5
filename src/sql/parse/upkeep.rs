//! `RESTORE`, `OPTIMIZE`, `VACUUM` and `CLEAN`.

use super::Cursor;
use crate::error::{Result, bail, invalid};
use crate::sql::{Statement, When};

impl Cursor<'_> {
    pub(super) fn restore(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        let table = self.table()?;
        self.eat("TO");
        let when = if self.eat("VERSION AS OF") {
            When::Version(self.expr()?)
        } else if self.eat("TIMESTAMP AS OF") {
            When::Timestamp(self.expr()?)
        } else {
            return self.expected("VERSION AS OF or TIMESTAMP AS OF");
        };
        Ok(Statement::Restore(table, Box::new(when)))
    }

    pub(super) fn optimize(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        let (table, test) = (self.table()?, self.condition("WHERE")?.map(Box::new));
        // Alone, it would mean a layout with no chunks, and merge them all.
        if self.at("CLUSTERED BY") {
            return self.expected("PARTITIONED BY before CLUSTERED BY (SHOW CREATE TABLE gives today's)");
        }
        if self.at("ZORDER") {
            bail!("ZORDER BY is not supported; to sort the rows, write PARTITIONED BY … CLUSTERED BY");
        }
        Ok(Statement::Optimize { table, test, layout: self.layout()? })
    }

    pub(super) fn vacuum(&mut self) -> Result<Statement> {
        let table = self.table()?;
        let retain_hours = self.eat("RETAIN").then(|| self.hours()).transpose()?;
        Ok(Statement::Vacuum { table, retain_hours, dry_run: self.eat("DRY RUN") })
    }

    pub(super) fn clean(&mut self) -> Result<Statement> {
        let table = (!self.eat("ALL")).then(|| self.table()).transpose()?;
        Ok(Statement::Clean { table, dry_run: self.eat("DRY RUN") })
    }

    fn hours(&mut self) -> Result<f64> {
        let text = self.value()?;
        if !self.eat("HOUR") {
            self.expect("HOURS")?;
        }
        text.parse()
            .ok()
            .filter(|hours| *hours >= 0.0)
            .ok_or_else(|| invalid!("RETAIN takes a number of hours from 0 up, not {text}"))
    }
}
