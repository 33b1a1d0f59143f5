//! Respells each name in a query as the thing that it names is spelt, and names the results.
//!
//! A name that matches nothing is left alone, for DataFusion to report.

mod exprs;
mod results;
mod scope;

use arrow::datatypes::SchemaRef;
use sqlparser::ast::{
    Cte, Distinct, Expr, Ident, JoinConstraint, JoinOperator, NamedWindowExpr, ObjectName, ObjectNamePart,
    Query, Select, SetExpr, SetQuantifier, TableAlias, TableAliasColumnDef, TableFactor, TableWithJoins,
};

pub use results::display_name;

use self::results::name_results;
use self::scope::{Prefer, Relation, Scope, respell_among};
use super::build;
use super::sources::position_of_placeholder;
use crate::error::Result;
use crate::table::schema::same_name;

pub struct Resolver<'a> {
    /// The columns of each source, by the number of its placeholder.
    sources: &'a [SchemaRef],
    ctes: Vec<Relation>,
}

impl<'a> Resolver<'a> {
    pub fn new(sources: &'a [SchemaRef]) -> Self {
        Self { sources, ctes: Vec::new() }
    }

    /// Resolves an expression over one row of `columns`.
    pub fn row_expr(&mut self, expr: &mut Expr, table: Option<&str>, columns: &SchemaRef) -> Result<()> {
        let relation = Relation::new(table.map(str::to_owned), names_of(columns));
        self.exprs(expr, &Scope { relations: vec![relation], ..Scope::default() }, Prefer::Inputs)
    }

    /// Resolves a query, and returns the names of its results.
    pub fn query(&mut self, query: &mut Query, outer: Option<&Scope<'_>>) -> Result<Vec<String>> {
        let outer_ctes = self.ctes.len();
        if let Some(with) = &mut query.with {
            with.cte_tables.iter_mut().try_for_each(|cte| self.cte(cte, with.recursive, outer))?;
        }
        let scope = match query.body.as_mut() {
            SetExpr::Select(select) => self.select(select, outer)?,
            body => Scope { outputs: self.body(body, outer)?, outer, relations: Vec::new() },
        };
        self.exprs(&mut query.order_by, &scope, Prefer::Outputs)?;
        self.exprs(&mut query.limit_clause, &scope, Prefer::Inputs)?;
        self.ctes.truncate(outer_ctes);
        Ok(scope.outputs)
    }

    fn cte(&mut self, cte: &mut Cte, is_recursive: bool, outer: Option<&Scope<'_>>) -> Result<()> {
        let named = |columns| Relation::new(None, columns).aliased(Some(&cte.alias));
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
        self.exprs(&mut select.having, &scope, Prefer::Outputs)?;
        self.exprs(&mut select.qualify, &scope, Prefer::Outputs)?;
        if let Some(Distinct::On(exprs)) = &mut select.distinct {
            self.exprs(exprs, &scope, Prefer::Outputs)?;
        }
        Ok(scope)
    }

    fn joins(&mut self, tables: &mut TableWithJoins, scope: &mut Scope<'_>) -> Result<()> {
        let first = scope.relations.len();
        self.factor(&mut tables.relation, scope)?;
        for join in &mut tables.joins {
            let right = scope.relations.len();
            self.factor(&mut join.relation, scope)?;
            let (lefts, rights) = scope.relations[first..].split_at_mut(right - first);
            let left_names = || lefts.iter().flat_map(|relation| &relation.columns);
            let shared: Vec<String> = match constraint(&mut join.join_operator) {
                Some(JoinConstraint::Using(names)) => {
                    let names = names.iter_mut().filter_map(last_ident);
                    names.map(|name| respell_among(name, left_names()).unwrap_or_default()).collect()
                }
                Some(JoinConstraint::Natural) => left_names().cloned().collect(),
                _ => Vec::new(),
            };
            // Both sides must spell a shared column alike, so the right one is renamed to match.
            if let ([relation], Some(alias)) = (rights, alias_of(&mut join.relation))
                && relation.share(&shared)
            {
                alias
                    .get_or_insert_with(|| build::alias(relation.alias.clone().unwrap_or_default()))
                    .columns = column_aliases(&relation.columns);
            }
            self.exprs(&mut join.join_operator, scope, Prefer::Inputs)?;
            match join.join_operator {
                JoinOperator::Semi(_)
                | JoinOperator::LeftSemi(_)
                | JoinOperator::Anti(_)
                | JoinOperator::LeftAnti(_) => scope.relations.truncate(right),
                JoinOperator::RightSemi(_) | JoinOperator::RightAnti(_) => {
                    drop(scope.relations.drain(first..right))
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds the relations of one item in `FROM` to the scope.
    fn factor(&mut self, factor: &mut TableFactor, scope: &mut Scope<'_>) -> Result<()> {
        let relation = match factor {
            TableFactor::Table { args: Some(_), .. } | TableFactor::Function { .. } => {
                self.exprs(factor, scope, Prefer::Inputs)?;
                Relation::new(None, vec!["value".into()])
            }
            TableFactor::Table { name, .. } => {
                let Some(name) = last_ident(name) else { return Ok(()) };
                match position_of_placeholder(&name.value) {
                    Some(position) => {
                        Relation::new(None, self.sources.get(position).map(names_of).unwrap_or_default())
                    }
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
                Relation::new(None, self.query(subquery, if *lateral { Some(scope) } else { scope.outer })?)
            }
            TableFactor::UNNEST { array_exprs, .. } => {
                self.exprs(array_exprs, scope, Prefer::Inputs)?;
                Relation::new(None, array_exprs.iter().map(|_| "unnest".to_owned()).collect())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let first = scope.relations.len();
                self.joins(table_with_joins, scope)?;
                if alias.is_none() {
                    return Ok(());
                }
                Relation::new(
                    None,
                    scope.relations.drain(first..).flat_map(|relation| relation.columns).collect(),
                )
            }
            _ => return Ok(()),
        };
        scope.relations.push(relation.aliased(alias_of(factor).and_then(|alias| alias.as_ref())));
        Ok(())
    }
}

fn names_of(schema: &SchemaRef) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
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

fn constraint(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::{
        Anti, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightAnti, RightOuter,
        RightSemi, Semi,
    };
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) => {
            Some(on)
        }
        Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) => Some(on),
        _ => None,
    }
}
