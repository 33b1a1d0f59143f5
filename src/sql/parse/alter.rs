//! `ALTER TABLE`.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::{Result, bail};
use crate::sql::{Alteration, ColumnChange, NewColumn, Position, Rename, Statement, TableRef, types};
use crate::table::features::column_rules;
use crate::table::schema;

impl Cursor<'_> {
    pub(super) fn alter(&mut self) -> Result<Statement> {
        if !self.eat("MATERIALIZED VIEW") && !self.eat("VIEW") {
            self.expect("TABLE")?;
        }
        let if_exists = self.eat("IF EXISTS");
        let table = self.table()?;
        if !self.eat("RENAME TO") {
            if if_exists {
                return self.expected("RENAME TO, which is all that takes IF EXISTS");
            }
            return Ok(Statement::Alter(table, Box::new(self.alteration()?)));
        }
        match (table, self.table()?) {
            (TableRef::Named(from), TableRef::Named(to)) => {
                Ok(Statement::Rename(Rename { from, to, if_exists }))
            }
            _ => bail!("RENAME TO takes names in the lake; to copy a table from or to a path, use CLONE"),
        }
    }

    fn alteration(&mut self) -> Result<Alteration> {
        Ok(if self.eat("ADD CONSTRAINT") {
            Alteration::AddConstraint { name: self.name()?, text: self.check()? }
        } else if self.eat("DROP CONSTRAINT") {
            Alteration::DropConstraint { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.at("DROP FEATURE") && matches!(self.parser.peek_nth_token_ref(2).token, Token::Word(_))
        {
            bail!("DROP FEATURE is not supported; CREATE TABLE … AS SELECT makes a copy without the feature");
        } else if self.eat("ADD COLUMNS") || self.eat("ADD COLUMN") || self.eat("ADD") {
            Alteration::AddColumns(self.list(Self::new_column)?)
        } else if self.eat("DROP COLUMNS") || self.eat("DROP COLUMN") || self.eat("DROP") {
            Alteration::DropColumns(self.list(Self::path)?)
        } else if self.eat("RENAME COLUMN") {
            let path = self.path()?;
            self.expect("TO")?;
            Alteration::ChangeColumn(ColumnChange {
                path,
                name: Some(self.name()?),
                ..ColumnChange::default()
            })
        } else if self.eat("CHANGE") || self.eat("ALTER") {
            self.eat("COLUMN");
            Alteration::ChangeColumn(self.column_change()?)
        } else if self.eat("SET TBLPROPERTIES") {
            Alteration::SetProperties(self.pairs()?.into_iter().collect())
        } else if self.eat("UNSET TBLPROPERTIES") {
            Alteration::UnsetProperties { if_exists: self.eat("IF EXISTS"), keys: self.bracketed(Self::key)? }
        } else if self.at("CLUSTER BY") {
            bail!(
                "lakesh cannot change a table's liquid clustering; to sort its rows, use OPTIMIZE … CLUSTERED BY"
            );
        } else {
            return self.expected("ADD COLUMNS, CHANGE, ALTER COLUMN, RENAME COLUMN, DROP COLUMN, SET or UNSET TBLPROPERTIES, or ADD or DROP CONSTRAINT");
        })
    }

    /// Items separated by commas, with or without brackets.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.at_token(&Token::LParen) { self.bracketed(item) } else { self.separated(&Token::Comma, item) }
    }

    fn new_column(&mut self) -> Result<NewColumn> {
        let mut parent = self.path()?;
        let field = self.column_named(parent.pop().unwrap_or_default())?;
        if column_rules::fills_itself(&field) {
            bail!(
                "Delta cannot add the column {} with DEFAULT or GENERATED, since the rows there now would stay NULL. \
                 For a default, add it first, and then use ALTER COLUMN … SET DEFAULT",
                field.name
            );
        }
        Ok(NewColumn { parent, field, position: self.position()? })
    }

    fn position(&mut self) -> Result<Option<Position>> {
        Ok(if self.eat("AFTER") {
            Some(Position::After(self.name()?))
        } else {
            self.eat("FIRST").then_some(Position::First)
        })
    }

    fn column_change(&mut self) -> Result<ColumnChange> {
        let mut change = ColumnChange { path: self.path()?, ..ColumnChange::default() };
        if self.at("SYNC IDENTITY") {
            bail!(
                "SYNC IDENTITY is not supported; lakesh moves the sequence beyond each value that it is given"
            );
        }
        // Hive's form repeats the name, which may itself be a word such as `comment`.
        let repeats_name = self
            .peek_word()
            .zip(change.path.last())
            .is_some_and(|(word, name)| schema::same_name(&word, name))
            && matches!(self.parser.peek_nth_token_ref(1).token, Token::Word(_))
            && (!self.at("TYPE") || self.parser.peek_nth_token_ref(2).token != Token::EOF);
        if repeats_name
            || !["TYPE", "SET", "DROP", "COMMENT", "FIRST", "AFTER"].iter().any(|word| self.at(word))
        {
            let name = self.name()?;
            let field = self.column_named(name)?;
            if column_rules::fills_itself(&field) {
                bail!("CHANGE cannot give a column DEFAULT or GENERATED; use ALTER COLUMN … SET DEFAULT");
            }
            change.comment = schema::metadata_text(&field, "comment");
            (change.name, change.is_nullable, change.typed) =
                (Some(field.name.clone()), (!field.nullable).then_some(false), Some(field));
        } else if self.eat("TYPE") || self.eat("SET DATA TYPE") {
            change.typed = Some(types::field(change.path.join("."), &self.lift(Parser::parse_data_type)?)?);
        } else if self.eat("SET NOT NULL") {
            change.is_nullable = Some(false);
        } else if self.eat("DROP NOT NULL") {
            change.is_nullable = Some(true);
        } else if self.eat("SET DEFAULT") {
            change.default = Some(Some(self.default_text()?));
        } else if self.eat("DROP DEFAULT") {
            change.default = Some(None);
        }
        if self.eat("COMMENT") {
            change.comment = Some(self.string("a comment")?);
        }
        Ok(ColumnChange { position: self.position()?, ..change })
    }
}
