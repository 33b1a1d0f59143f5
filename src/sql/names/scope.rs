//! The names that an expression can see.

use sqlparser::ast::{Expr, Ident, TableAlias};

use crate::error::{Result, ambiguous_column};
use crate::sql::build;
use crate::table::schema::{position_of, same_name};

/// One item in `FROM`.
#[derive(Clone, Debug, Default)]
pub struct Relation {
    pub alias: Option<String>,
    pub columns: Vec<String>,
    /// The columns that `USING` or `NATURAL` has merged into those of an earlier relation.
    shared: Vec<String>,
}

impl Relation {
    pub fn new(alias: Option<String>, columns: Vec<String>) -> Self {
        Self { alias, columns, shared: Vec::new() }
    }

    pub fn aliased(mut self, alias: Option<&TableAlias>) -> Self {
        if let Some(alias) = alias {
            self.alias = Some(alias.name.value.clone());
            if !alias.columns.is_empty() {
                self.columns = alias.columns.iter().map(|column| column.name.value.clone()).collect();
            }
        }
        self
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.alias.as_ref().is_some_and(|alias| same_name(alias, name))
    }

    fn column(&self, name: &str) -> Option<&String> {
        position_of(self.columns.iter().map(String::as_str), name).map(|at| &self.columns[at])
    }

    /// Merges columns into `names`, and takes their spelling. Returns whether any was respelt.
    pub fn share(&mut self, names: &[String]) -> bool {
        let mut is_respelt = false;
        for name in names {
            if let Some(at) = position_of(self.columns.iter().map(String::as_str), name) {
                is_respelt |= std::mem::replace(&mut self.columns[at], name.clone()) != *name;
                self.shared.push(name.clone());
            }
        }
        is_respelt
    }

    pub fn unshared(&self) -> impl Iterator<Item = &String> {
        self.columns.iter().filter(|name| !self.shared.contains(name))
    }
}

/// Which wins when a name is both a column of the input and a result of the select list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefer {
    Inputs,
    Outputs,
}

#[derive(Debug, Default)]
pub struct Scope<'a> {
    pub relations: Vec<Relation>,
    pub outputs: Vec<String>,
    pub outer: Option<&'a Scope<'a>>,
}

/// Respells `name` as one of `known`, and returns that spelling.
pub fn respell_among<'a>(
    name: &mut Ident,
    known: impl Iterator<Item = &'a String> + Clone,
) -> Option<String> {
    let at = position_of(known.clone().map(String::as_str), &name.value)?;
    *name = build::ident(known.into_iter().nth(at)?);
    Some(name.value.clone())
}

impl Scope<'_> {
    fn chain(&self) -> impl Iterator<Item = &Scope<'_>> {
        std::iter::successors(Some(self), |scope| scope.outer)
    }

    pub fn respell_column(&self, name: &mut Ident, prefer: Prefer) -> Result<()> {
        if prefer == Prefer::Outputs && respell_among(name, self.outputs.iter()).is_some() {
            return Ok(());
        }
        for (depth, scope) in self.chain().enumerate() {
            let found: Vec<&String> =
                scope.relations.iter().filter_map(|relation| relation.column(&name.value)).collect();
            // DataFusion reports the other kind of ambiguity, where the spellings are the same.
            if found.iter().any(|spelling| *spelling != found[0]) {
                return Err(ambiguous_column(&name.value));
            }
            if respell_among(name, found.into_iter()).is_some()
                || (depth == 0 && respell_among(name, self.outputs.iter()).is_some())
            {
                break;
            }
        }
        Ok(())
    }

    /// Respells `table.column`, `schema.table.column` or `column.field`, each with any further
    /// fields. Those are respelt later, when types are known.
    pub fn respell_path(&self, parts: &mut Vec<Ident>) -> Result<()> {
        for skipped in 0..2.min(parts.len() - 1) {
            let relations = self.chain().flat_map(|scope| &scope.relations);
            let mut called = relations.filter(|relation| relation.is_called(&parts[skipped].value));
            if let Some(relation) =
                called.find(|relation| relation.column(&parts[skipped + 1].value).is_some())
            {
                parts.drain(..skipped);
                respell_among(&mut parts[0], relation.alias.iter());
                respell_among(&mut parts[1], relation.columns.iter());
                return Ok(());
            }
        }
        self.respell_column(&mut parts[0], Prefer::Inputs)
    }

    /// Whether a resolved expression is a column of this scope, rather than a field or anything else.
    pub fn is_column(&self, expr: &Expr) -> bool {
        let (table, name) = match expr {
            Expr::Identifier(name) => (None, name),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 => (Some(&parts[0].value), &parts[1]),
            _ => return false,
        };
        let mut relations =
            self.relations.iter().filter(|relation| table.is_none() || relation.alias.as_ref() == table);
        relations.any(|relation| relation.columns.contains(&name.value))
    }
}
