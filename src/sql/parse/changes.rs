//! `UPDATE`, `DELETE`, `MERGE` and `ERASE`.

use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::Cursor;
use crate::error::{Result, bail};
use crate::sql::dialect::is_word;
use crate::sql::{Action, Aliased, Assignment, Clause, Erase, Merge, Side, Update, build};
use crate::table::Label;

impl Cursor<'_> {
    /// A table and its alias, before one of the words in `followers`.
    fn aliased(&mut self, followers: &[&str]) -> Result<Aliased> {
        let table = self.table()?;
        if self.at("VERSION AS OF") || self.at("TIMESTAMP AS OF") {
            bail!("an earlier version of {table} cannot be changed; RESTORE brings it back");
        }
        let is_alias = matches!(self.parser.peek_token_ref().token, Token::Word(_))
            && !followers.iter().any(|word| self.at(word));
        Ok(Aliased { table, alias: if self.eat("AS") || is_alias { Some(self.name()?) } else { None } })
    }

    fn assignments(&mut self) -> Result<Vec<Assignment>> {
        Ok(self.separated(&Token::Comma, Self::assignment)?.concat())
    }

    /// `a = value`, `(a, b) = (value, value)` or `(a, b) = (subquery)`.
    fn assignment(&mut self) -> Result<Vec<Assignment>> {
        let paths =
            if self.at_token(&Token::LParen) { self.bracketed(Self::path)? } else { vec![self.path()?] };
        self.expect_token(&Token::Eq)?;
        let width = paths.len();
        let values = match self.expr()? {
            value if width == 1 => vec![value],
            Expr::Tuple(values) if values.len() == width => values,
            Expr::Subquery(query) => {
                (0..width).map(|at| build::value_of_row(query.clone(), at, width)).collect()
            }
            _ => bail!("SET lists {width} columns, and needs as many values in brackets, or a subquery"),
        };
        Ok(paths.into_iter().zip(values).map(|(path, value)| Assignment { path, value }).collect())
    }

    /// `column` or `column.field`.
    pub(super) fn path(&mut self) -> Result<Vec<String>> {
        self.separated(&Token::Period, Self::name)
    }

    pub(super) fn condition(&mut self, word: &str) -> Result<Option<Expr>> {
        self.eat(word).then(|| self.expr()).transpose()
    }

    /// The label at the end of a write, which [`set_off_label`](super::tokens::set_off_label) has put after a semicolon.
    pub(super) fn label(&mut self) -> Result<Option<Label>> {
        if self.at_token(&Token::SemiColon) && is_word(&self.parser.peek_nth_token_ref(1).token, "LABEL") {
            self.parser.advance_token();
        }
        self.eat("LABEL").then(|| self.string("a label")?.parse()).transpose()
    }

    fn joined_after(&mut self, word: &str) -> Result<Vec<sqlparser::ast::TableWithJoins>> {
        if self.eat(word) {
            self.separated(&Token::Comma, |cursor| cursor.lift(Parser::parse_table_and_joins))
        } else {
            Ok(Vec::new())
        }
    }

    pub(super) fn update(&mut self) -> Result<Update> {
        let target = self.aliased(&["SET"])?;
        self.expect("SET")?;
        Ok(Update {
            target,
            assignments: Some(self.assignments()?),
            from: self.joined_after("FROM")?,
            condition: self.condition("WHERE")?,
            label: self.label()?,
        })
    }

    pub(super) fn delete(&mut self) -> Result<Update> {
        self.expect("FROM")?;
        Ok(Update {
            target: self.aliased(&["WHERE", "USING", "LIMIT"])?,
            assignments: None,
            from: self.joined_after("USING")?,
            condition: self.condition("WHERE")?,
            label: self.label()?,
        })
    }

    pub(super) fn erase(&mut self) -> Result<Erase> {
        self.expect("FROM")?;
        let followers = ["WHERE", "KEEP HISTORY", "DRY"];
        let target = if self.eat("ALL TABLES") { None } else { Some(self.aliased(&followers)?) };
        self.expect("WHERE")?;
        let condition = self.expr()?;
        let keep_history = match self.eat("KEEP HISTORY") {
            true if self.eat("BY") => Some(self.bracketed(Self::name)?),
            true => Some(Vec::new()),
            false => None,
        };
        let request = if self.eat("REQUEST") { Some(self.string("the request's id")?) } else { None };
        let dry_run = self.eat("DRY RUN");
        if ["KEEP", "BY", "REQUEST"].iter().any(|word| self.at(word)) {
            bail!(
                "after its condition, ERASE takes KEEP HISTORY [BY (column, …)], REQUEST 'id' and DRY RUN, in that order"
            );
        }
        Ok(Erase { target, condition, keep_history, request, dry_run })
    }

    pub(super) fn merge(&mut self) -> Result<Merge> {
        let evolves = self.eat("WITH SCHEMA EVOLUTION");
        self.expect("INTO")?;
        let target = self.aliased(&["USING"])?;
        let source = self.expect("USING").and_then(|()| self.lift(Parser::parse_table_factor))?;
        let on = self.expect("ON").and_then(|()| self.expr())?;
        let mut clauses: Vec<Clause> = Vec::new();
        while clauses.is_empty() || self.at("WHEN") {
            let clause = self.clause()?;
            if clauses.iter().any(|earlier| earlier.side == clause.side && earlier.condition.is_none()) {
                bail!(
                    "a WHEN clause follows one of the same kind that has no condition, so it would never apply"
                );
            }
            clauses.push(clause);
        }
        Ok(Merge { target, evolves, source, on, clauses, label: self.label()? })
    }

    fn clause(&mut self) -> Result<Clause> {
        let side = if self.eat("WHEN MATCHED") {
            Side::Both
        } else if self.eat("WHEN NOT MATCHED BY SOURCE") {
            Side::TargetOnly
        } else if self.eat("WHEN NOT MATCHED BY TARGET") || self.eat("WHEN NOT MATCHED") {
            Side::SourceOnly
        } else {
            return self.expected("WHEN MATCHED or WHEN NOT MATCHED");
        };
        let condition = self.condition("AND")?;
        self.expect("THEN")?;
        let action = if side == Side::SourceOnly {
            self.expect("INSERT").and_then(|()| self.inserted())?
        } else if self.eat("DELETE") {
            Action::Delete
        } else if !self.eat("UPDATE SET") {
            return self.expected("UPDATE SET or DELETE");
        } else if side == Side::Both && self.eat_token(&Token::Mul) {
            self.star()?
        } else {
            Action::Assign(self.assignments()?)
        };
        Ok(Clause { side, condition, action })
    }

    fn star(&mut self) -> Result<Action> {
        Ok(Action::Star { except: if self.eat("EXCEPT") { self.bracketed(Self::name)? } else { Vec::new() } })
    }

    fn inserted(&mut self) -> Result<Action> {
        if self.eat_token(&Token::Mul) {
            return self.star();
        }
        let paths = self.at_token(&Token::LParen).then(|| self.bracketed(Self::path)).transpose()?;
        let values = self.expect("VALUES").and_then(|()| self.bracketed(Self::expr))?;
        let Some(paths) = paths else { return Ok(Action::Values(values)) };
        if paths.len() != values.len() {
            bail!("INSERT lists {} columns, and has {} values", paths.len(), values.len());
        }
        Ok(Action::Assign(
            paths.into_iter().zip(values).map(|(path, value)| Assignment { path, value }).collect(),
        ))
    }
}
