//! The names that an expression can see.

use arrow::datatypes::{DataType, SchemaRef};
use sqlparser::ast::{Expr, Ident, TableAlias};

use crate::error::{Result, ambiguous_column};
use crate::sql::build;
use crate::table::schema::{find_field, position_of, same_name};

/// One item in `FROM`.
#[derive(Clone, Debug, Default)]
pub struct Relation {
    pub alias: Option<String>,
    pub columns: Vec<String>,
    /// Known for a source, and not for a subquery.
    schema: Option<SchemaRef>,
}

impl Relation {
    pub fn new(columns: Vec<String>) -> Self {
        Self { alias: None, columns, schema: None }
    }

    pub fn of_source(schema: &SchemaRef) -> Self {
        let columns = schema.fields().iter().map(|field| field.name().clone()).collect();
        Self { alias: None, columns, schema: Some(schema.clone()) }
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

    /// Its columns, as `alias.*` lists them.
    pub fn listed(&self) -> impl Iterator<Item = Column> {
        self.columns.iter().map(|name| {
            let expr = match &self.alias {
                Some(alias) => Expr::CompoundIdentifier(vec![build::ident(alias), build::ident(name)]),
                None => Expr::Identifier(build::ident(name)),
            };
            Column { name: name.clone(), expr, is_merged: false }
        })
    }

    /// Respells the fields in `column.field.field`, as far as their types are known.
    fn respell_fields(&self, path: &mut [Ident]) -> Option<()> {
        let at = self.columns.iter().position(|name| *name == path[0].value)?;
        let mut field = self.schema.as_ref()?.fields().get(at)?;
        for name in &mut path[1..] {
            let DataType::Struct(fields) = field.data_type() else { break };
            field = &fields[find_field(fields, &name.value)?];
            *name = build::ident(field.name());
        }
        Some(())
    }
}

/// A column that needs no table's name before it.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub expr: Expr,
    /// Whether `USING` or `NATURAL` made it out of a column of each side.
    pub is_merged: bool,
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
    /// What `*` stands for.
    pub columns: Vec<Column>,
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

    pub fn has_merged(&self) -> bool {
        self.columns.iter().any(|column| column.is_merged)
    }

    pub fn add(&mut self, relation: Relation) {
        self.columns.extend(relation.listed());
        self.relations.push(relation);
    }

    /// Respells a bare name. If it is that of a merged column, returns what must stand in its place.
    pub fn respell_column(&self, name: &mut Ident, prefer: Prefer) -> Result<Option<&Expr>> {
        if prefer == Prefer::Outputs && respell_among(name, self.outputs.iter()).is_some() {
            return Ok(None);
        }
        for (depth, scope) in self.chain().enumerate() {
            let found: Vec<&Column> =
                scope.columns.iter().filter(|column| same_name(&column.name, &name.value)).collect();
            let spellings: Vec<&String> =
                scope.relations.iter().filter_map(|relation| relation.column(&name.value)).collect();
            let is_ambiguous = match found[..] {
                [column] if column.is_merged => {
                    *name = build::ident(&column.name);
                    return Ok(Some(&column.expr));
                }
                _ if found.iter().any(|column| column.is_merged) => true,
                // DataFusion reports the other kind of ambiguity, where the spellings are the same.
                _ => spellings.iter().any(|spelling| *spelling != spellings[0]),
            };
            if is_ambiguous {
                return Err(ambiguous_column(&name.value));
            }
            if respell_among(name, spellings.into_iter()).is_some()
                || (depth == 0 && respell_among(name, self.outputs.iter()).is_some())
            {
                break;
            }
        }
        Ok(None)
    }

    /// Respells `table.column`, `schema.table.column` or `column.field`, each with any further
    /// fields. Those of a subquery's columns are respelt later, when types are known.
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
                relation.respell_fields(&mut parts[1..]);
                return Ok(());
            }
        }
        self.respell_column(&mut parts[0], Prefer::Inputs)?;
        self.relations.iter().find_map(|relation| relation.respell_fields(parts));
        Ok(())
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
