//! Respells each name in a query as the thing that it names is spelt, and names the results.
//!
//! A name that matches nothing is left alone, for DataFusion to report.

mod exprs;
mod joins;
mod results;
mod scope;

use arrow::datatypes::SchemaRef;
use sqlparser::ast::{
    Cte, Distinct, Expr, Ident, NamedWindowExpr, ObjectName, ObjectNamePart, Query, Select, SelectItem,
    SetExpr, SetQuantifier, TableAlias, TableAliasColumnDef, TableFactor,
};

pub use results::display_name;

use self::results::{name_results, order_by_position};
use self::scope::{Prefer, Relation, Scope, respell_among};
use super::build;
use super::sources::position_of_placeholder;
use crate::error::Result;
use crate::table::schema::same_name;

pub struct Resolver<'a> {
    /// The columns of each source, by the number of its placeholder.
    sources: &'a [SchemaRef],
    ctes: Vec<Relation>,
    /// How many aliases have been made up.
    aliases: usize,
}

impl<'a> Resolver<'a> {
    pub fn new(sources: &'a [SchemaRef]) -> Self {
        Self { sources, ctes: Vec::new(), aliases: 0 }
    }

    /// Resolves an expression over one row of `columns`.
    pub fn row_expr(&mut self, expr: &mut Expr, table: Option<&str>, columns: &SchemaRef) -> Result<()> {
        let mut scope = Scope::default();
        scope.add(Relation::of_source(columns).aliased(table.map(build::alias).as_ref()));
        self.exprs(expr, &scope, Prefer::Inputs)
    }

    /// Resolves a query, and returns the names of its results.
    pub fn query(&mut self, query: &mut Query, outer: Option<&Scope<'_>>) -> Result<Vec<String>> {
        let outer_ctes = self.ctes.len();
        if let Some(with) = &mut query.with {
            with.cte_tables.iter_mut().try_for_each(|cte| self.cte(cte, with.recursive, outer))?;
        }
        let scope = match query.body.as_mut() {
            SetExpr::Select(select) => self.select(select, outer)?,
            body => Scope { outputs: self.body(body, outer)?, outer, ..Scope::default() },
        };
        self.exprs(&mut query.order_by, &scope, Prefer::Outputs)?;
        if let (SetExpr::Select(select), Some(order)) = (query.body.as_ref(), &mut query.order_by) {
            order_by_position(order, &select.projection, &scope.outputs);
        }
        self.exprs(&mut query.limit_clause, &scope, Prefer::Inputs)?;
        self.ctes.truncate(outer_ctes);
        Ok(scope.outputs)
    }

    fn cte(&mut self, cte: &mut Cte, is_recursive: bool, outer: Option<&Scope<'_>>) -> Result<()> {
        let named = |columns| Relation::new(columns).aliased(Some(&cte.alias));
        let outer_ctes = self.ctes.len();
        if let (true, SetExpr::SetOperation { left, .. }) = (is_recursive, cte.query.body.as_ref()) {
            let seed = self.body(&mut left.clone(), outer)?;
            self.ctes.push(named(seed));
        }
        let relation = named(self.query(&mut cte.query, outer)?);
        self.ctes.truncate(outer_ctes);
        self.ctes.push(relation);
        Ok(())
    }

    fn body(&mut self, body: &mut SetExpr, outer: Option<&Scope<'_>>) -> Result<Vec<String>> {
        Ok(match body {
            SetExpr::Select(select) => self.select(select, outer)?.outputs,
            SetExpr::Query(query) => self.query(query, outer)?,
            SetExpr::SetOperation { left, right, set_quantifier, .. } => {
                let (mut names, mut others) = (self.body(left, outer)?, self.body(right, outer)?);
                if matches!(
                    set_quantifier,
                    SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName
                ) {
                    others.iter_mut().for_each(|name| {
                        *name = names.iter().find(|known| same_name(known, name)).unwrap_or(name).clone()
                    });
                    let alias = TableAlias { columns: column_aliases(&others), ..build::alias("by_name") };
                    **right = SetExpr::Query(build::select_all(build::derived(
                        build::query(right.as_ref().clone()),
                        alias,
                    )));
                    others.retain(|name| !names.contains(name));
                    names.extend(others);
                }
                names
            }
            SetExpr::Values(values) => {
                self.exprs(values, &Scope { outer, ..Scope::default() }, Prefer::Inputs)?;
                (1..=values.rows.first().map_or(0, |row| row.len())).map(|n| format!("column{n}")).collect()
            }
            _ => Vec::new(),
        })
    }

    fn select<'s>(&mut self, select: &mut Select, outer: Option<&'s Scope<'s>>) -> Result<Scope<'s>> {
        let mut scope = Scope { outer, ..Scope::default() };
        select.from.iter_mut().try_for_each(|tables| self.joins(tables, &mut scope))?;
        self.exprs(&mut select.selection, &scope, Prefer::Inputs)?;
        for item in &mut select.projection {
            // A merged column keeps its name, whatever comes to stand in its place.
            if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
                && scope.respell_column(name, Prefer::Inputs)?.is_some()
            {
                *item =
                    SelectItem::ExprWithAlias { expr: Expr::Identifier(name.clone()), alias: name.clone() };
            }
        }
        self.exprs(&mut select.projection, &scope, Prefer::Inputs)?;
        self.exprs(&mut select.named_window, &scope, Prefer::Inputs)?;
        for window in &mut select.named_window {
            fold(&mut window.0);
            match &mut window.1 {
                NamedWindowExpr::NamedWindow(name) => fold(name),
                NamedWindowExpr::WindowSpec(spec) => spec.window_name.iter_mut().for_each(fold),
            }
        }
        scope.outputs = name_results(&mut select.projection, &scope);
        self.exprs(&mut select.group_by, &scope, Prefer::Inputs)?;
        // Left as the name of a result, a merged column would be taken for one side's own.
        let prefer = if scope.has_merged() { Prefer::Inputs } else { Prefer::Outputs };
        self.exprs(&mut select.having, &scope, prefer)?;
        self.exprs(&mut select.qualify, &scope, prefer)?;
        if let Some(Distinct::On(exprs)) = &mut select.distinct {
            self.exprs(exprs, &scope, Prefer::Outputs)?;
        }
        Ok(scope)
    }

    /// Gives an item in `FROM` an alias if it has none, so that its columns can be qualified.
    fn ensure_alias<'f>(&mut self, alias: &'f mut Option<TableAlias>) -> &'f mut TableAlias {
        self.aliases += 1;
        alias.get_or_insert_with(|| build::alias(format!("${}", self.aliases)))
    }

    /// Adds the relations of one item in `FROM` to the scope.
    fn factor(&mut self, factor: &mut TableFactor, scope: &mut Scope<'_>) -> Result<()> {
        let relation = match factor {
            TableFactor::Table { args: Some(_), .. } | TableFactor::Function { .. } => {
                self.exprs(factor, scope, Prefer::Inputs)?;
                Relation::new(vec!["value".into()])
            }
            TableFactor::Table { name, .. } => {
                let Some(name) = last_ident(name) else { return Ok(()) };
                match position_of_placeholder(&name.value) {
                    Some(position) => self.sources.get(position).map(Relation::of_source).unwrap_or_default(),
                    None => {
                        let cte = self
                            .ctes
                            .iter()
                            .rfind(|cte| cte.is_called(&name.value))
                            .cloned()
                            .unwrap_or_default();
                        respell_among(name, cte.alias.iter());
                        cte
                    }
                }
            }
            TableFactor::Derived { lateral, subquery, .. } => {
                Relation::new(self.query(subquery, if *lateral { Some(scope) } else { scope.outer })?)
            }
            TableFactor::UNNEST { array_exprs, alias, .. } => {
                self.exprs(array_exprs, scope, Prefer::Inputs)?;
                let alias = self.ensure_alias(alias);
                if alias.columns.is_empty() {
                    let name = |n| if n == 1 { "unnest".into() } else { format!("unnest{n}") };
                    alias.columns = column_aliases(&(1..=array_exprs.len()).map(name).collect::<Vec<_>>());
                }
                Relation::default()
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let (relations, columns) = (scope.relations.len(), scope.columns.len());
                self.joins(table_with_joins, scope)?;
                let Some(alias) = alias else { return Ok(()) };
                // As a subquery, so that a merged column is there once.
                scope.relations.truncate(relations);
                let inner = Scope { columns: scope.columns.split_off(columns), ..Scope::default() };
                let mut items = inner.columns.iter().map(results::item).collect();
                let names = name_results(&mut items, &inner);
                let query = build::select(items, vec![table_with_joins.as_ref().clone()], None);
                *factor = build::derived(query, alias.clone());
                Relation::new(names)
            }
            _ => return Ok(()),
        };
        scope.add(relation.aliased(alias_of(factor).and_then(|alias| alias.as_ref())));
        Ok(())
    }
}

fn column_aliases(names: &[String]) -> Vec<TableAliasColumnDef> {
    names.iter().map(|name| TableAliasColumnDef { name: build::ident(name), data_type: None }).collect()
}

/// The names of windows are never shown, so they can simply be lower case.
fn fold(name: &mut Ident) {
    *name = build::ident(name.value.to_lowercase());
}

fn last_ident(name: &mut ObjectName) -> Option<&mut Ident> {
    match name.0.last_mut()? {
        ObjectNamePart::Identifier(ident) => Some(ident),
        ObjectNamePart::Function(_) => None,
    }
}

fn alias_of(factor: &mut TableFactor) -> Option<&mut Option<TableAlias>> {
    match factor {
        TableFactor::Table { alias, .. }
        | TableFactor::Derived { alias, .. }
        | TableFactor::Function { alias, .. }
        | TableFactor::UNNEST { alias, .. }
        | TableFactor::NestedJoin { alias, .. } => Some(alias),
        _ => None,
    }
}
