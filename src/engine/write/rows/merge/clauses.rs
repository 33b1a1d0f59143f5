//! Turns the `WHEN` clauses of a `MERGE` into rules for rows.

use sqlparser::ast::{CaseWhen, Expr};

use super::source::MergeSource;
use crate::engine::session::Context;
use crate::engine::write::rows::plan::{Effect, Rule};
use crate::engine::write::rows::subject::Subject;
use crate::error::{Result, bail, some_of};
use crate::scan::ROW_ID;
use crate::sql::{Action, Assignment, Clause, Side, build};
use crate::table::features::column_rules::fills_itself;
use crate::table::schema::{column_position, find_field, same_name};

/// A rule for each clause, and the expression that gives a joined row the number of the first that applies.
pub fn rules(
    context: &Context,
    subject: &Subject,
    source: &MergeSource,
    clauses: Vec<Clause>,
    evolves: bool,
) -> Result<(Vec<Rule>, Expr)> {
    let mut rules = Vec::new();
    let mut conditions = Vec::new();
    for (number, clause) in (0..).zip(clauses) {
        let in_target = Box::new(subject.column(ROW_ID));
        let in_source = Box::new(source.row_number());
        let (applies, hidden_table) = match clause.side {
            Side::Both => (build::and(Expr::IsNotNull(in_target), Expr::IsNotNull(in_source)), None),
            Side::SourceOnly => (Expr::IsNull(in_target), Some(subject.called.name.clone())),
            Side::TargetOnly => (Expr::IsNull(in_source), Some(source.called.name.clone())),
        };
        let rule = Rule { hidden_table, ..rule(context, subject, source, &clause, evolves)? };
        // Nested, so that a condition never runs on a row that its clause is not for.
        let condition = clause.condition.map_or(applies.clone(), |condition| {
            build::case(vec![CaseWhen { condition: applies, result: rule.on_own_rows(condition) }], None)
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
    let fields = &subject.base.definition.fields;
    let table = &subject.base.table;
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
            let missing: Vec<&String> = fields
                .iter()
                .filter(|field| !fills_itself(field))
                .map(|field| &field.name)
                .filter(is_wanted)
                .filter(|name| find_field(&source.fields, name).is_none())
                .collect();
            if !missing.is_empty() && !evolves {
                context.job.warn(format!(
                    "the source has no {}, so * keeps the old values there, and inserts NULL",
                    some_of(missing)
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
