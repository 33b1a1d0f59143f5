//! Names the columns of a result.

use std::collections::HashSet;

use sqlparser::ast::{
    ExcludeSelectItem, Expr, SelectItem, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::last_ident;
use super::scope::{Relation, Scope, respell_among};
use crate::sql::build;

/// DataFusion wants a result's names to differ, so a repeated one gets this and a number added.
const REPEAT_MARK: char = '\0';

/// The name of a result column as a user should see it.
pub fn display_name(name: &str) -> &str {
    name.split(REPEAT_MARK).next().unwrap_or(name)
}

/// Gives each item of a select list its name: its alias, its column's, or `EXPR$n`.
pub fn name_results(items: &mut [SelectItem], scope: &Scope<'_>) -> Vec<String> {
    let expansions: Vec<Option<Vec<String>>> =
        items.iter_mut().map(|item| expand_wildcard(item, scope)).collect();
    let mut taken: HashSet<String> = expansions.iter().flatten().flatten().cloned().collect();
    let mut names = Vec::new();
    for (item, expansion) in items.iter_mut().zip(expansions) {
        let (expr, natural) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone()),
            SelectItem::UnnamedExpr(expr) => {
                let name = column_name(expr).map_or_else(|| format!("EXPR${}", names.len()), str::to_owned);
                (expr, name)
            }
            _ => {
                names.extend(expansion.into_iter().flatten());
                continue;
            }
        };
        let name = if taken.insert(natural.clone()) {
            natural
        } else {
            format!("{natural}{REPEAT_MARK}{}", names.len())
        };
        // A plain column goes without an alias, so that ORDER BY can still qualify it.
        let (is_plain, expr) = (scope.is_column(expr) && column_name(expr) == Some(&name), build::take(expr));
        *item = if is_plain {
            SelectItem::UnnamedExpr(expr)
        } else {
            SelectItem::ExprWithAlias { expr, alias: build::ident(&name) }
        };
        names.push(name);
    }
    names
}

fn column_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

/// The names that a `*` stands for; `None` for any other item.
fn expand_wildcard(item: &mut SelectItem, scope: &Scope<'_>) -> Option<Vec<String>> {
    let (mut names, options): (Vec<String>, &mut WildcardAdditionalOptions) = match item {
        SelectItem::Wildcard(options) => {
            (scope.relations.iter().flat_map(Relation::unshared).cloned().collect(), options)
        }
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            table.0.drain(..table.0.len() - 1);
            let alias = last_ident(table)?;
            let relation = scope.relations.iter().find(|relation| relation.is_called(&alias.value))?;
            respell_among(alias, relation.alias.iter());
            (relation.columns.clone(), options)
        }
        _ => return None,
    };
    for replacement in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
        respell_among(&mut replacement.column_name, names.iter());
    }
    let excepted = options
        .opt_except
        .iter_mut()
        .flat_map(|except| std::iter::once(&mut except.first_element).chain(&mut except.additional_elements));
    let excluded = options.opt_exclude.iter_mut().flat_map(|exclude| match exclude {
        ExcludeSelectItem::Single(name) => std::slice::from_mut(name),
        ExcludeSelectItem::Multiple(names) => names,
    });
    for left_out in excepted.chain(excluded.filter_map(last_ident)) {
        respell_among(left_out, names.iter());
        names.retain(|name| *name != left_out.value);
    }
    Some(names)
}
