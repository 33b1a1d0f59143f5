//! Names the columns of a result.

use std::collections::HashSet;

use sqlparser::ast::{
    ExcludeSelectItem, Expr, OrderBy, OrderByKind, SelectItem, SelectItemQualifiedWildcardKind, Value,
    WildcardAdditionalOptions,
};

use super::last_ident;
use super::scope::{Column, Scope, respell_among};
use crate::sql::build;

/// DataFusion wants a result's names to differ, so a repeated one gets this and a number added.
const REPEAT_MARK: char = '\0';

/// The name of a result column as a user should see it.
pub fn display_name(name: &str) -> &str {
    name.split(REPEAT_MARK).next().unwrap_or(name)
}

/// Gives each item of a select list its name: its alias, its column's, or `EXPR$n`.
pub fn name_results(items: &mut Vec<SelectItem>, scope: &Scope<'_>) -> Vec<String> {
    let (mut taken, mut expansions) = (HashSet::new(), Vec::new());
    for mut item in std::mem::take(items) {
        let columns = expand_wildcard(&mut item, scope).unwrap_or_default();
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let fresh = names.iter().filter(|name| !taken.contains(*name)).collect::<HashSet<_>>().len();
        // DataFusion expands a `*` itself, unless that would show a name twice.
        if fresh < names.len() || (matches!(item, SelectItem::Wildcard(_)) && scope.has_merged()) {
            items.extend(columns.iter().map(self::item));
            expansions.resize(items.len(), Vec::new());
        } else {
            taken.extend(names.iter().cloned());
            items.push(item);
            expansions.push(names);
        }
    }
    let mut names = Vec::new();
    for (item, expansion) in items.iter_mut().zip(expansions) {
        let (expr, natural) = match item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, alias.value.clone()),
            SelectItem::UnnamedExpr(expr) => {
                let name = column_name(expr).map_or_else(|| format!("EXPR${}", names.len()), str::to_owned);
                (expr, name)
            }
            _ => {
                names.extend(expansion);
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

pub fn item(column: &Column) -> SelectItem {
    SelectItem::ExprWithAlias { expr: column.expr.clone(), alias: build::ident(&column.name) }
}

/// Has `ORDER BY` give the position of a result whose expression it repeats. DataFusion misses the
/// likeness when the result has an alias, as here every expression has.
pub fn order_by_position(order: &mut OrderBy, items: &[SelectItem], names: &[String]) {
    let OrderByKind::Expressions(keys) = &mut order.kind else { return };
    for key in keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_) | Expr::Value(_))) {
        let position = items.iter().find_map(|item| match item {
            SelectItem::ExprWithAlias { expr, alias } if *expr == key.expr => {
                names.iter().position(|name| *name == alias.value)
            }
            _ => None,
        });
        if let Some(position) = position {
            key.expr = Expr::value(Value::Number((position + 1).to_string(), false));
        }
    }
}

fn column_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        Expr::Nested(inner) => column_name(inner),
        _ => None,
    }
}

/// The columns that a `*` stands for; `None` for any other item.
fn expand_wildcard(item: &mut SelectItem, scope: &Scope<'_>) -> Option<Vec<Column>> {
    let (mut columns, options): (Vec<Column>, &mut WildcardAdditionalOptions) = match item {
        SelectItem::Wildcard(options) => (scope.columns.clone(), options),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options) => {
            table.0.drain(..table.0.len() - 1);
            let alias = last_ident(table)?;
            let relation = scope.relations.iter().find(|relation| relation.is_called(&alias.value))?;
            respell_among(alias, relation.alias.iter());
            (relation.listed().collect(), options)
        }
        _ => return None,
    };
    for replacement in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
        let name = respell_among(&mut replacement.column_name, columns.iter().map(|column| &column.name))?;
        for column in columns.iter_mut().filter(|column| column.name == name) {
            column.expr = replacement.expr.clone();
        }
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
        let name = respell_among(left_out, columns.iter().map(|column| &column.name))?;
        columns.retain(|column| column.name != name);
    }
    Some(columns)
}
