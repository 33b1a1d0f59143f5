//! Turns the `WHEN` clauses of a `MERGE` into rules for rows.

use std::ops::ControlFlow;

use arrow::datatypes::Fields;
use sqlparser::ast::{AccessExpr, CaseWhen, Expr, Ident, Query, VisitMut, VisitorMut};

use super::source::{MergeSource, PRESENT};
use crate::engine::Context;
use crate::engine::changes::Subject;
use crate::engine::changes::plan::{Effect, Rule};
use crate::error::{Result, bail, some_of};
use crate::scan::ROW_ID;
use crate::sql::{Action, Assignment, Clause, Qualifier, Side, build};
use crate::table::schema::{column_position, find_field, same_name};

/// A rule for each clause, and the expression that gives a joined row the number of the first that applies.
pub fn rules(
    context: &Context,
    subject: &Subject,
    source: &MergeSource,
    clauses: Vec<Clause>,
    evolves: bool,
) -> Result<(Vec<Rule>, Expr)> {
    let (mut rules, mut conditions) = (Vec::new(), Vec::new());
    for (number, mut clause) in (0..).zip(clauses) {
        let (in_target, in_source) =
            (Box::new(subject.column(ROW_ID)), Box::new(build::column(&source.called.name, PRESENT)));
        let (applies, mut visible) = match clause.side {
            Side::Both => (build::and(Expr::IsNotNull(in_target), Expr::IsNotNull(in_source)), None),
            Side::SourceOnly => {
                (Expr::IsNull(in_target), Some(OneSide::new(&source.called, &source.fields, &subject.called)))
            }
            Side::TargetOnly => (
                Expr::IsNull(in_source),
                Some(OneSide::new(
                    &subject.called,
                    subject.base.definition.schema().fields(),
                    &source.called,
                )),
            ),
        };
        let mut rule = rule(context, subject, source, &clause, evolves)?;
        if let Some(visible) = &mut visible {
            let mut exprs = clause
                .condition
                .iter_mut()
                .chain(rule.assignments.iter_mut().map(|assignment| &mut assignment.value));
            exprs.try_for_each(|expr| expr.visit(visible).break_value().map_or(Ok(()), Err))?;
        }
        // Nested, so that a condition never runs on a row that its clause is not for.
        let condition = clause.condition.map_or(applies.clone(), |condition| {
            build::case(vec![CaseWhen { condition: applies, result: condition }], None)
        });
        conditions.push(CaseWhen { condition, result: build::number(number) });
        rules.push(rule);
    }
    Ok((rules, build::case(conditions, None)))
}

fn rule(
    context: &Context,
    subject: &Subject,
    source: &MergeSource,
    clause: &Clause,
    evolves: bool,
) -> Result<Rule> {
    let (fields, table) = (&subject.base.definition.fields, &subject.base.table);
    let effect = if clause.side == Side::SourceOnly { Effect::Insert } else { Effect::Update };
    let assignments = match &clause.action {
        Action::Delete => return Rule::new(Effect::Delete, subject, Vec::new()),
        Action::Assign(assignments) => assignments.clone(),
        Action::Values(values) if values.len() != fields.len() => {
            bail!("{table} has {} columns, and INSERT has {} values", fields.len(), values.len())
        }
        Action::Values(values) => fields
            .iter()
            .zip(values)
            .map(|(field, value)| Assignment { path: vec![field.name.clone()], value: value.clone() })
            .collect(),
        Action::Star { except } => {
            for name in except.iter().filter(|name| find_field(&source.fields, name).is_none()) {
                column_position(fields, name)?;
            }
            let is_wanted = |name: &&String| !except.iter().any(|left_out| same_name(left_out, name));
            let (taken, left_out): (Vec<_>, Vec<_>) = source
                .fields
                .iter()
                .map(|field| field.name())
                .filter(is_wanted)
                .partition(|name| evolves || column_position(fields, name).is_ok());
            if !left_out.is_empty() {
                context.job.warn(format!(
                    "* left out {}, which {table} does not have; to add them, SET schema.auto_merge = true",
                    some_of(left_out)
                ));
            }
            let absent: Vec<&String> = fields
                .iter()
                .map(|field| &field.name)
                .filter(is_wanted)
                .filter(|name| find_field(&source.fields, name).is_none())
                .collect();
            if !absent.is_empty() && !evolves {
                context.job.warn(format!(
                    "the source has no {}, so * keeps the old values there, and inserts NULL",
                    some_of(absent)
                ));
            }
            taken
                .into_iter()
                .map(|name| Assignment {
                    path: vec![name.clone()],
                    value: build::column(&source.called.name, name),
                })
                .collect()
        }
    };
    Ok(Rule {
        keeps_fields: matches!(clause.action, Action::Star { .. }),
        ..Rule::new(effect, subject, assignments)?
    })
}

/// Qualifies the names in a clause that can see only one of the two tables.
struct OneSide<'a> {
    alias: &'a Qualifier,
    fields: &'a Fields,
    other: &'a Qualifier,
    subqueries: usize,
}

impl<'a> OneSide<'a> {
    fn new(alias: &'a Qualifier, fields: &'a Fields, other: &'a Qualifier) -> Self {
        Self { alias, fields, other, subqueries: 0 }
    }
}

impl VisitorMut for OneSide<'_> {
    type Break = crate::Error;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    /// In `t.tags[1].name`, the names before the bracket are one path, and `name` is no column.
    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        let Expr::CompoundFieldAccess { root, access_chain } = expr else { return ControlFlow::Continue(()) };
        if let Expr::Identifier(first) = root.as_ref() {
            let mut path = vec![first.clone()];
            while let Some(AccessExpr::Dot(Expr::Identifier(name))) = access_chain.first() {
                path.push(name.clone());
                access_chain.remove(0);
            }
            if path.len() > 1 {
                **root = Expr::CompoundIdentifier(path);
            }
        }
        for access in access_chain {
            if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                *access = AccessExpr::Dot(build::text(&field.value));
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        let parts: Vec<Ident> = match expr {
            Expr::Identifier(name) if self.subqueries == 0 => vec![name.clone()],
            Expr::CompoundIdentifier(parts)
                if self.subqueries == 0 && self.alias.strip_from(parts).is_none() =>
            {
                parts.clone()
            }
            _ => return ControlFlow::Continue(()),
        };
        if self.other.strip_from(&parts).is_some() {
            return ControlFlow::Break(crate::error::invalid!(
                "a NOT MATCHED clause cannot use {expr}: its rows have no row of {}",
                self.other.name
            ));
        }
        if find_field(self.fields, &parts[0].value).is_some() {
            *expr = Expr::CompoundIdentifier([vec![build::ident(&self.alias.name)], parts].concat());
        }
        ControlFlow::Continue(())
    }
}
