//! The statements that make, fill and drop tables.

use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::{Result, bail};
use crate::sql::{
    CloneTable, CreateMaterializedView, CreateTable, CreateView, IfExists, Insert, InsertMode, Matching,
    ObjectKind, Statement, TableRef, build,
};
use crate::table::schema::StructField;
use crate::table::{Definition, Grain, Layout, Properties};

const OBJECT_KINDS: &str = "TABLE, VIEW, MATERIALIZED VIEW, MACRO or SCHEMA";

impl Cursor<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let replaces = self.eat("OR REPLACE");
        let is_temporary = self.eat("TEMPORARY") || self.eat("TEMP");
        let kinds = ["TABLE", "VIEW", "MATERIALIZED VIEW", "MACRO", "FUNCTION", "SCHEMA", "DATABASE"];
        let Some(kind) = kinds.into_iter().find(|kind| self.eat(kind)) else {
            return self.expected(OBJECT_KINDS);
        };
        let if_exists = match (replaces, self.eat("IF NOT EXISTS")) {
            (true, true) => bail!("OR REPLACE and IF NOT EXISTS contradict each other; keep one"),
            (true, false) => IfExists::Replace,
            (false, true) => IfExists::Skip,
            (false, false) => IfExists::Fail,
        };
        match kind {
            "VIEW" => self.create_view(if_exists, is_temporary).map(Statement::CreateView),
            "MATERIALIZED VIEW" if is_temporary => {
                bail!("a materialized view cannot be temporary; use a TEMP TABLE")
            }
            "MATERIALIZED VIEW" => {
                self.create_materialized_view(if_exists).map(Statement::CreateMaterializedView)
            }
            "TABLE" => {
                let table = self.table()?;
                match ["CLONE", "DEEP CLONE", "SHALLOW CLONE"].into_iter().find(|words| self.eat(words)) {
                    None => self.create_table(table, if_exists, is_temporary).map(Statement::CreateTable),
                    Some("SHALLOW CLONE") => bail!(
                        "SHALLOW CLONE is not supported, since KILL and ERASE would break it; use CLONE"
                    ),
                    Some(_) if is_temporary => {
                        bail!("a clone cannot be temporary; use CREATE TEMP TABLE … AS")
                    }
                    Some(_) => {
                        let source = self.table()?;
                        Ok(Statement::CloneTable(CloneTable { table, if_exists, source, when: self.when()? }))
                    }
                }
            }
            "MACRO" | "FUNCTION" => self.create_macro(if_exists, is_temporary),
            _ if is_temporary => bail!("a schema cannot be temporary"),
            _ if replaces => bail!("a schema cannot be replaced; use CREATE SCHEMA IF NOT EXISTS"),
            _ => Ok(Statement::CreateSchema { name: self.name()?, if_exists }),
        }
    }

    fn create_view(&mut self, if_exists: IfExists, is_temporary: bool) -> Result<CreateView> {
        let TableRef::Named(name) = self.table()? else { bail!("a view needs a name, not a path") };
        let columns = self.at_token(&Token::LParen).then(|| self.bracketed(Self::name)).transpose()?;
        let text = self.view_text(&name.name, columns)?;
        Ok(CreateView { name, if_exists, is_temporary, text })
    }

    /// `AS` and a query. A view is stored as one query, so that is where the names of its `columns` go.
    fn view_text(&mut self, view: &str, columns: Option<Vec<String>>) -> Result<String> {
        self.expect("AS")?;
        let (_, text) = self.with_text(Self::query)?;
        Ok(match columns {
            Some(columns) => format!("SELECT * FROM ({text}) {}", build::alias_with_columns(view, columns)),
            None => text,
        })
    }

    fn create_materialized_view(&mut self, if_exists: IfExists) -> Result<CreateMaterializedView> {
        let table = self.table()?;
        let columns = self.at_token(&Token::LParen).then(|| self.bracketed(Self::name)).transpose()?;
        let mut layout = None;
        let mut properties = Properties::new();
        let mut text = None;
        loop {
            if layout.is_none() && self.at_layout() {
                layout = self.layout()?;
            } else if self.eat("TBLPROPERTIES") {
                properties.extend(self.pairs()?);
            } else if let Some(text) = text {
                return Ok(CreateMaterializedView { table, if_exists, layout, properties, text });
            } else {
                text = Some(self.view_text("view", columns.clone())?);
            }
        }
    }

    pub(super) fn refresh(&mut self) -> Result<Statement> {
        if self.eat("ALL") {
            return Ok(Statement::Refresh(None));
        }
        if !self.eat("MATERIALIZED VIEW") {
            return self.expected("MATERIALIZED VIEW or ALL");
        }
        Ok(Statement::Refresh(Some(self.table()?)))
    }

    fn create_table(
        &mut self,
        table: TableRef,
        if_exists: IfExists,
        is_temporary: bool,
    ) -> Result<CreateTable> {
        let mut create = CreateTable {
            table,
            if_exists,
            is_temporary,
            columns: Vec::new(),
            layout: None,
            location: None,
            properties: Properties::new(),
            query: None,
        };
        if self.at_token(&Token::LParen) {
            self.bracketed(|cursor| cursor.table_element(&mut create))?;
        }
        loop {
            if self.eat("USING") {
                self.expect("DELTA")?;
            } else if create.layout.is_none() && self.at_layout() {
                create.layout = Some(self.layout_adding(&mut create.columns)?);
            } else if create.location.is_none() && self.eat("LOCATION") {
                create.location = Some(self.string("a path")?);
            } else if self.eat("TBLPROPERTIES") {
                create.properties.extend(self.pairs()?);
            } else if create.query.is_none() && self.eat("AS") {
                create.query = Some(self.query()?);
            } else {
                return Ok(create);
            }
        }
    }

    fn table_element(&mut self, create: &mut CreateTable) -> Result<()> {
        let starts_check = self.at("CHECK") && self.parser.peek_nth_token_ref(1).token == Token::LParen;
        if self.at("PRIMARY KEY") || self.at("FOREIGN KEY") {
            bail!("a Delta table has no keys; NOT NULL and CHECK are the constraints that it can hold");
        }
        if !starts_check && !self.at("CONSTRAINT") {
            create.columns.push(self.column()?);
        }
        while self.at("CHECK") || self.at("CONSTRAINT") {
            let name = if self.eat("CONSTRAINT") {
                self.name()?
            } else {
                format!("check_{}", create.properties.len() + 1)
            };
            if create.properties.insert(Definition::constraint_key(&name), self.check()?).is_some() {
                bail!("two constraints are named {name}");
            }
        }
        Ok(())
    }

    fn at_layout(&self) -> bool {
        self.at("PARTITIONED BY") || self.at("CLUSTERED BY")
    }

    pub(super) fn layout(&mut self) -> Result<Option<Layout>> {
        let mut typed = Vec::new();
        let layout = self.at_layout().then(|| self.layout_adding(&mut typed)).transpose()?;
        if let Some(field) = typed.first() {
            bail!("only CREATE TABLE can give the partition column {} a type", field.name);
        }
        Ok(layout)
    }

    /// A partition column may come with its type, as in Hive. It is then added to `columns`.
    fn layout_adding(&mut self, columns: &mut Vec<StructField>) -> Result<Layout> {
        let mut layout = Layout::default();
        if self.eat("PARTITIONED BY") {
            if self.at_token(&Token::LParen) {
                layout.partition_columns = self.bracketed(|cursor| {
                    let name = cursor.name()?;
                    if cursor.peek_word().is_some() {
                        columns.push(cursor.column_named(name.clone())?);
                    }
                    Ok(name)
                })?;
            } else {
                layout.grain = self.grain()?;
            }
        }
        if self.eat("CLUSTERED BY") {
            let is_bracketed = self.at_token(&Token::LParen);
            layout.clustered_by = if is_bracketed {
                self.bracketed(Self::name)?
            } else {
                self.separated(&Token::Comma, Self::name)?
            };
        }
        if !layout.clustered_by.is_empty() && self.at_token(&Token::LParen) {
            bail!(
                "CLUSTERED BY takes columns, not expressions; select the expression under a name, and cluster by that"
            );
        }
        Ok(layout)
    }

    fn grain(&mut self) -> Result<Option<Grain>> {
        if self.eat("ALL TIME") || self.eat("ALL") {
            return Ok(None);
        }
        let (mut unit, mut column) = (self.value()?, Grain::DEFAULT_COLUMN.to_owned());
        if self.eat_token(&Token::LParen) {
            column = self.name()?;
            if unit.eq_ignore_ascii_case("FLOOR") {
                unit = self.expect("TO").and_then(|()| self.name())?;
            } else if unit.eq_ignore_ascii_case("TIME_FLOOR") {
                unit = self.expect_token(&Token::Comma).and_then(|()| self.string("a period"))?;
            }
            self.expect_token(&Token::RParen)?;
        }
        let granularity = unit.parse().map_err(|error: crate::Error| {
            error.note("To partition by a column, put its name in brackets")
        })?;
        Ok(Some(Grain { granularity, column }))
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        if self.eat("SCHEMA") || self.eat("DATABASE") {
            let if_exists = self.eat("IF EXISTS");
            return Ok(Statement::DropSchema { name: self.name()?, if_exists });
        }
        if self.eat("MACRO") || self.eat("FUNCTION") {
            let if_exists = self.eat("IF EXISTS");
            return Ok(Statement::DropMacro { name: self.name()?, if_exists });
        }
        let Some((_, kind)) = [
            ("TABLE", ObjectKind::Table),
            ("VIEW", ObjectKind::View),
            ("MATERIALIZED VIEW", ObjectKind::MaterializedView),
        ]
        .into_iter()
        .find(|(word, _)| self.eat(word)) else {
            return self.expected(OBJECT_KINDS);
        };
        let if_exists = self.eat("IF EXISTS");
        Ok(Statement::Drop { kind, table: self.table()?, if_exists })
    }

    pub(super) fn insert(&mut self) -> Result<Insert> {
        let mode = if self.eat("OVERWRITE") { InsertMode::Overwrite(None) } else { InsertMode::Append };
        if !self.eat("INTO") && matches!(mode, InsertMode::Append) {
            return self.expected("INTO or OVERWRITE");
        }
        self.eat("TABLE");
        let (table, listed) = (self.table()?, self.column_list()?);
        self.insert_source(table, mode, listed, false)
    }

    pub(super) fn replace(&mut self) -> Result<Insert> {
        self.expect("INTO")?;
        let (table, listed) = (self.table()?, self.column_list()?);
        let test = match (self.eat("OVERWRITE ALL"), self.eat("OVERWRITE WHERE")) {
            (true, false) => None,
            (false, true) => Some(Box::new(self.expr()?)),
            _ => return self.expected("OVERWRITE ALL, or OVERWRITE WHERE and a test on time"),
        };
        self.insert_source(table, InsertMode::Overwrite(test), listed, true)
    }

    fn column_list(&mut self) -> Result<Option<Vec<String>>> {
        (self.at_token(&Token::LParen) && !self.at_query()).then(|| self.bracketed(Self::name)).transpose()
    }

    fn insert_source(
        &mut self,
        table: TableRef,
        mode: InsertMode,
        listed: Option<Vec<String>>,
        is_druids: bool,
    ) -> Result<Insert> {
        let by_name = self.eat("BY NAME");
        if !self.at_query() {
            return self.expected("VALUES or a query");
        }
        let (query, layout) = (self.query()?, self.layout()?);
        let matching = match listed {
            Some(_) if by_name => bail!("a list of columns and BY NAME contradict each other; keep one"),
            Some(names) => Matching::Listed(names),
            None if by_name => Matching::ByName,
            None if is_druids || layout.is_some() => Matching::ByNameIfPossible,
            None => Matching::ByPosition,
        };
        Ok(Insert { table, mode, matching, query, layout, label: self.label()? })
    }
}
