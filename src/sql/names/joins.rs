//! Resolves joins, and turns `USING` and `NATURAL` into `ON`.
//!
//! For a shared column DataFusion would take the side whose alias sorts first, which in an outer
//! join may be the side that is NULL. So it never sees one.

use sqlparser::ast::{
    BinaryOperator, Expr, JoinConstraint, JoinOperator, TableFactor, TableWithJoins, Value,
};

use super::scope::{Column, Prefer, Scope};
use super::{Resolver, last_ident};
use crate::error::{Result, ambiguous_column, bail, did_you_mean};
use crate::sql::build;
use crate::table::schema::same_name;

/// The side of a join that a shared column takes its value from.
#[derive(Clone, Copy)]
enum Side {
    Left,
    Right,
    Either,
}

impl Resolver<'_> {
    pub(super) fn joins(&mut self, tables: &mut TableWithJoins, scope: &mut Scope<'_>) -> Result<()> {
        if !tables.joins.is_empty() {
            let joined = tables.joins.iter_mut().map(|join| &mut join.relation);
            for factor in std::iter::once(&mut tables.relation).chain(joined) {
                if let TableFactor::Derived { alias, .. } = factor {
                    self.ensure_alias(alias);
                }
            }
        }
        let first = (scope.relations.len(), scope.columns.len());
        self.factor(&mut tables.relation, scope)?;
        for join in &mut tables.joins {
            let right = (scope.relations.len(), scope.columns.len());
            self.factor(&mut join.relation, scope)?;
            self.exprs(&mut join.join_operator, scope, Prefer::Inputs)?;
            let mut rights = scope.columns.split_off(right.1);
            let mut lefts = scope.columns.split_off(first.1);
            let shared = match constraint(&mut join.join_operator) {
                Some((constraint, side)) => merge(constraint, side, &lefts, &rights)?,
                None => Vec::new(),
            };
            match join.join_operator {
                JoinOperator::Semi(_)
                | JoinOperator::LeftSemi(_)
                | JoinOperator::Anti(_)
                | JoinOperator::LeftAnti(_) => {
                    scope.relations.truncate(right.0);
                    scope.columns.extend(lefts);
                }
                JoinOperator::RightSemi(_) | JoinOperator::RightAnti(_) => {
                    scope.relations.drain(first.0..right.0);
                    scope.columns.extend(rights);
                }
                _ => {
                    lefts.append(&mut rights);
                    lefts.retain(|column| !shared.iter().any(|key| same_name(&key.name, &column.name)));
                    scope.columns.extend(shared.into_iter().chain(lefts));
                }
            }
        }
        Ok(())
    }
}

/// Turns `USING` or `NATURAL` into `ON`, and returns the columns that the two sides share.
fn merge(
    constraint: &mut JoinConstraint,
    side: Side,
    lefts: &[Column],
    rights: &[Column],
) -> Result<Vec<Column>> {
    let names: Vec<String> = match constraint {
        JoinConstraint::Using(names) => {
            names.iter_mut().filter_map(last_ident).map(|name| name.value.clone()).collect()
        }
        JoinConstraint::Natural => (lefts.iter().map(|left| left.name.clone()))
            .filter(|name| rights.iter().any(|right| same_name(&right.name, name)))
            .collect(),
        _ => return Ok(Vec::new()),
    };
    let binary = |left, op, right| Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
    let (mut shared, mut tests) = (Vec::new(), Vec::new());
    for name in &names {
        let (left, right) = (only(lefts, name, "left")?, only(rights, name, "right")?);
        tests.push(binary(left.expr.clone(), BinaryOperator::Eq, right.expr.clone()));
        let expr = match side {
            Side::Left => left.expr.clone(),
            Side::Right => right.expr.clone(),
            Side::Either => build::call("coalesce", vec![left.expr.clone(), right.expr.clone()]),
        };
        shared.push(Column { name: left.name.clone(), expr, is_merged: true });
    }
    let all = tests.into_iter().reduce(|left, right| binary(left, BinaryOperator::And, right));
    *constraint = JoinConstraint::On(all.unwrap_or(Expr::value(Value::Boolean(true))));
    Ok(shared)
}

fn only<'a>(columns: &'a [Column], name: &str, side: &str) -> Result<&'a Column> {
    match columns.iter().filter(|column| same_name(&column.name, name)).collect::<Vec<_>>()[..] {
        [column] => Ok(column),
        [] => bail!(
            "the {side} side of the join has no column {name}{}",
            did_you_mean(name, columns.iter().map(|column| &column.name))
        ),
        _ => Err(ambiguous_column(name).note("To do so in a join, write ON")),
    }
}

fn constraint(join: &mut JoinOperator) -> Option<(&mut JoinConstraint, Side)> {
    use JoinOperator::{
        Anti, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightAnti, RightOuter,
        RightSemi, Semi,
    };
    match join {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) => Some((on, Side::Left)),
        Semi(on) | LeftSemi(on) | Anti(on) | LeftAnti(on) => Some((on, Side::Left)),
        Right(on) | RightOuter(on) | RightSemi(on) | RightAnti(on) => Some((on, Side::Right)),
        FullOuter(on) => Some((on, Side::Either)),
        _ => None,
    }
}
