//! `RESTORE`, `OPTIMIZE`, `VACUUM` and `CLEAN`.

use super::Cursor;
use crate::error::{Result, bail, invalid};
use crate::sql::{Statement, TableRef, When};

impl Cursor<'_> {
    pub(super) fn restore(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        let table = self.table()?;
        self.eat("TO");
        match self.when()? {
            Some(when) => Ok(Statement::Restore(table, when)),
            None => self.expected("VERSION AS OF or TIMESTAMP AS OF"),
        }
    }

    pub(super) fn when(&mut self) -> Result<Option<Box<When>>> {
        Ok(if self.eat("VERSION AS OF") {
            Some(Box::new(When::Version(self.expr()?)))
        } else if self.eat("TIMESTAMP AS OF") {
            Some(Box::new(When::Timestamp(self.expr()?)))
        } else {
            None
        })
    }

    /// `None` is `ALL TABLES`.
    pub(super) fn table_or_all(&mut self) -> Result<Option<TableRef>> {
        (!self.eat("ALL TABLES")).then(|| self.table()).transpose()
    }

    pub(super) fn optimize(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        let table = self.table_or_all()?;
        if table.is_none() && ["WHERE", "PARTITIONED", "CLUSTERED"].iter().any(|word| self.at(word)) {
            bail!("OPTIMIZE ALL TABLES takes no condition or layout; name a table");
        }
        let test = self.condition("WHERE")?.map(Box::new);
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
        let table = self.table_or_all()?;
        let retain_hours = self.eat("RETAIN").then(|| self.hours()).transpose()?;
        Ok(Statement::Vacuum { table, retain_hours, dry_run: self.eat("DRY RUN") })
    }

    pub(super) fn clean(&mut self) -> Result<Statement> {
        let table = (!self.eat("ALL TABLES") && !self.eat("ALL")).then(|| self.table()).transpose()?;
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
