//! Heads a column that has no name by its expression, for the prompt to show in place of `EXPR$n`.
//!
//! The binder names such a column by its position. This finds the item of the select list that has
//! that position. Where that is not certain the column keeps its name, since a wrong header would mislead.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use sqlparser::ast::{
    Cte, Expr, Query, Select, SelectItem, SetExpr, SetQuantifier, TableFactor, visit_expressions,
};

use crate::job::run_with_stack;
use crate::session::STACK_BYTES;
use crate::sql::{self, Statement};
use crate::table::schema::same_name;

/// How far a `*` is followed into subqueries and `WITH` queries.
const MAX_DEPTH: usize = 16;

/// `schema` is that of the statement's result.
pub fn by_expression(statement: &str, schema: SchemaRef) -> SchemaRef {
    let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    if !names.iter().enumerate().any(|(position, name)| is_unnamed(name, position)) {
        return schema;
    }
    let find = || match sql::parse(statement) {
        Ok(Statement::Query(query)) => of_query(&query, &names, &[], 0),
        _ => None,
    };
    let Some(headers) = run_with_stack(STACK_BYTES, find).ok().flatten() else { return schema };
    let headed = schema.fields().iter().zip(headers).map(|(field, header)| match header {
        Some(header) => Field::clone(field).with_name(header),
        None => Field::clone(field),
    });
    Arc::new(Schema::new(headed.collect::<Vec<_>>()))
}

fn is_unnamed(name: &str, position: usize) -> bool {
    name.strip_prefix("EXPR$").is_some_and(|number| number.parse() == Ok(position))
}

/// For each of the columns `names`, its header if it needs one.
type Headers = Vec<Option<String>>;

/// `outer` has the `WITH` queries that are in scope, the innermost last.
fn of_query(query: &Query, names: &[&str], outer: &[&Cte], depth: usize) -> Option<Headers> {
    let own = query.with.iter().flat_map(|with| &with.cte_tables);
    let ctes: Vec<&Cte> = outer.iter().copied().chain(own).collect();
    let mut body = query.body.as_ref();
    loop {
        match body {
            _ if depth > MAX_DEPTH => return None,
            SetExpr::Select(select) if is_only_star(select) => return of_source(select, names, &ctes, depth),
            SetExpr::Select(select) => return Some(of_items(&select.projection, names)),
            SetExpr::Query(inner) => return of_query(inner, names, &ctes, depth + 1),
            // Under `BY NAME` the positions are not those of the first select list.
            SetExpr::SetOperation {
                left,
                set_quantifier: SetQuantifier::None | SetQuantifier::All | SetQuantifier::Distinct,
                ..
            } => body = left,
            _ => return None,
        }
    }
}

fn is_only_star(select: &Select) -> bool {
    match select.projection.as_slice() {
        [] => true,
        [item] => item.to_string() == "*",
        _ => false,
    }
}

/// The headers of the one subquery or `WITH` query that a `SELECT *` reads.
fn of_source(select: &Select, names: &[&str], ctes: &[&Cte], depth: usize) -> Option<Headers> {
    let [from] = select.from.as_slice() else { return None };
    match &from.relation {
        _ if !from.joins.is_empty() => None,
        TableFactor::Derived { subquery, .. } => of_query(subquery, names, ctes, depth + 1),
        TableFactor::Table { name, args: None, .. } => {
            let [part] = name.0.as_slice() else { return None };
            let name = &part.as_ident()?.value;
            let at = ctes.iter().rposition(|cte| same_name(&cte.alias.name.value, name))?;
            of_query(&ctes[at].query, names, &ctes[..at], depth + 1)
        }
        _ => None,
    }
}

fn of_items(items: &[SelectItem], names: &[&str]) -> Headers {
    let mut headers = vec![None; names.len()];
    let mut head = |item: &SelectItem, position: usize| {
        if let Some(expr) = unnamed_expression(item)
            && is_unnamed(names[position], position)
        {
            headers[position] = Some(expr.to_string());
        }
    };
    // Up to the first `*` an item's position counts from the left, and after the last from the right.
    for (item, position) in items.iter().take_while(|item| !may_expand(item)).zip(0..names.len()) {
        head(item, position);
    }
    for (item, position) in
        items.iter().rev().take_while(|item| !may_expand(item)).zip((0..names.len()).rev())
    {
        head(item, position);
    }
    // Elsewhere, the two must pair off exactly.
    let unnamed_items: Vec<_> = items.iter().filter(|item| unnamed_expression(item).is_some()).collect();
    let unnamed_columns: Vec<_> = (0..names.len()).filter(|at| is_unnamed(names[*at], *at)).collect();
    let has_star = items
        .iter()
        .any(|item| !matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. }));
    let has_other_expansion = unnamed_items.iter().any(|item| may_expand(item));
    let is_certain = !has_other_expansion || (!has_star && items.len() == names.len());
    if is_certain && unnamed_items.len() == unnamed_columns.len() {
        unnamed_items.into_iter().zip(unnamed_columns).for_each(|(item, position)| head(item, position));
    }
    headers
}

/// An item with no alias that is not just a column or a field.
fn unnamed_expression(item: &SelectItem) -> Option<&Expr> {
    let SelectItem::UnnamedExpr(whole) = item else { return None };
    let mut expr = whole;
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    (!matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))).then_some(whole)
}

/// Whether an item can stand for several columns.
fn may_expand(item: &SelectItem) -> bool {
    let (SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) = item else { return true };
    let found = visit_expressions(expr, |part| match part {
        Expr::Function(call) if is_spreading(&call.name.to_string().to_lowercase()) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

fn is_spreading(function: &str) -> bool {
    let function = function.trim_matches('"');
    ["unnest", "columns"].contains(&function) || sql::catalog::is_generator(function)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Options, Session};

    #[test]
    fn each_header_is_that_of_its_own_column() {
        let folder = tempfile::tempdir().unwrap();
        let session = Session::open(folder.path().to_str().unwrap(), &Options::default()).unwrap();
        for (query, expected) in [
            (
                "SELECT value, count(*), 1+1 AS two, (value) FROM range(1) GROUP BY 1",
                "value|count(*)|two|value",
            ),
            ("SELECT 1, *, 2, r.*, 3 FROM (SELECT 7 AS a, 8 AS b) r", "1|a|b|2|a|b|3"),
            ("SELECT *, 1 + 1 FROM (SELECT 2 * 2)", "EXPR$0|1 + 1"),
            ("WITH a AS (SELECT max(value) FROM range(1)) FROM (SELECT * FROM a)", "max(value)"),
            ("(SELECT 'a') UNION ALL SELECT 'b'", "'a'"),
            ("SELECT unnest([1, 2]), -1", "unnest([1, 2])|-1"),
            ("SELECT unnest({'a': 1, 'b': 2}), -1", "a|b|-1"),
            ("SELECT 1 AS \"EXPR$0\", 2", "EXPR$0|2"),
        ] {
            let schema = by_expression(query, session.execute(query).unwrap().schema().unwrap());
            let names: Vec<&str> = schema.fields().iter().map(|field| field.name().as_str()).collect();
            assert_eq!(names.join("|"), expected, "{query}");
        }
    }
}
