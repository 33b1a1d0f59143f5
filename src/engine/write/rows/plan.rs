//! Builds the query that gives a statement's changes.
//!
//! Its columns are the row id, the number of the rule that applies, the number of the source row, the
//! row's stable id where the table tracks rows, each rule's values in their own types, and then
//! those of the row's old values that are needed.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use sqlparser::ast::{BinaryOperator, CaseWhen, Expr, Query, SelectItem, TableWithJoins, Value};

use super::subject::Subject;
use crate::engine::session::Context;
use crate::engine::write::fill::Origin;
use crate::error::{Result, bail};
use crate::scan::{ROW_ID, SegmentTable};
use crate::sql::{Assignment, Purpose, QueryPlan, build, is_default};
use crate::table::features::row_tracking;
use crate::table::schema::{column_position, same_name};
use crate::table::{Definition, feed};

/// The column that holds the number of the rule. No table can have one of this name.
const RULE: &str = "\u{1}rule";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Insert,
    Update,
    Delete,
}

/// What one clause does to its rows.
#[derive(Clone)]
pub struct Rule {
    pub effect: Effect,
    pub assignments: Vec<Assignment>,
    /// The columns that are set to `DEFAULT`. Their assignments give NULL.
    pub defaulted: Vec<String>,
    /// Whether a struct keeps its old value for the fields that the new one lacks, as under `SET *`.
    pub keeps_fields: bool,
    /// The table that its rows have no row of, as in a `NOT MATCHED` clause.
    pub hidden_table: Option<String>,
}

impl Rule {
    pub fn new(effect: Effect, subject: &Subject, mut assignments: Vec<Assignment>) -> Result<Self> {
        let fields = &subject.base.definition.fields;
        for Assignment { path, .. } in &mut assignments {
            let is_qualified = path.len() > 1 && same_name(&path[0], &subject.called.name);
            if is_qualified
                && (column_position(fields, &path[1]).is_ok() || column_position(fields, &path[0]).is_err())
            {
                path.remove(0);
            }
        }
        for (at, later) in assignments.iter().enumerate() {
            if assignments[..at]
                .iter()
                .any(|earlier| earlier.path.iter().zip(&later.path).all(|(a, b)| same_name(a, b)))
            {
                bail!("{} is assigned twice", later.path.join("."));
            }
        }
        let mut defaulted = Vec::new();
        let can_say_default = column_position(fields, "default").is_err();
        for assignment in assignments.iter_mut().filter(|each| can_say_default && is_default(&each.value)) {
            assignment.value = Expr::value(Value::Null);
            defaulted.push(assignment.path.join("."));
        }
        Ok(Self { effect, assignments, defaulted, keeps_fields: false, hidden_table: None })
    }

    /// Where each value of its new rows comes from.
    pub fn origins(&self, definition: &Definition) -> Vec<Origin> {
        let origin = |name: &str| match self.assignments.iter().any(|each| same_name(&each.path[0], name)) {
            true if self.defaulted.iter().any(|each| same_name(each, name)) => Origin::Missing,
            true => Origin::Given,
            false if self.effect == Effect::Insert => Origin::Missing,
            false => Origin::Kept,
        };
        definition.fields.iter().map(|field| origin(&field.name)).collect()
    }

    /// `expr`, with only the columns in sight that this rule's rows have.
    pub fn on_own_rows(&self, expr: Expr) -> Expr {
        match &self.hidden_table {
            Some(table) => build::without_table(table, expr),
            None => expr,
        }
    }
}

#[derive(Clone)]
pub struct Plan {
    pub subject: Subject,
    pub rules: Vec<Rule>,
    /// Gives the number of the rule for a row, or NULL. `None` if there is one rule, for every row.
    pub choice: Option<Expr>,
    pub condition: Option<Expr>,
    /// The expression whose columns identify a row in a message.
    pub keys: Option<Expr>,
    /// The number of the source row, in a `MERGE`.
    pub source_row: Option<Expr>,
    pub evolves: bool,
}

impl Plan {
    /// The positions of the query's first columns.
    pub const ROW_ID: usize = 0;
    pub const RULE_NUMBER: usize = 1;
    pub const SOURCE_ROW: usize = 2;
    pub const STABLE_ID: usize = 3;
    pub const FIRST_VALUE: usize = 4;

    /// A plan with no rule yet.
    pub fn on(subject: &Subject) -> Self {
        Self {
            subject: subject.clone(),
            rules: Vec::new(),
            choice: None,
            condition: None,
            keys: None,
            source_row: None,
            evolves: false,
        }
    }

    /// The columns whose old values are needed: by the change feed, because an update keeps them, or to
    /// tell whether a row moves in time.
    pub fn old_columns(&self) -> Vec<usize> {
        let definition = &self.subject.base.definition;
        let is_needed = |column: &usize| {
            let field = &definition.fields[*column];
            let is_replaced = |rule: &Rule| {
                let is_whole = |assignment: &Assignment| matches!(&assignment.path[..], [name] if same_name(name, &field.name));
                rule.assignments.iter().any(is_whole)
                    && !(rule.keeps_fields && definition.schema().field(*column).data_type().is_nested())
            };
            self.rules.iter().any(|rule| match rule.effect {
                Effect::Insert => false,
                _ if definition.is_on(feed::PROPERTY) => true,
                Effect::Update => !is_replaced(rule) || definition.columns.time == Some(*column),
                Effect::Delete => false,
            })
        };
        (0..definition.fields.len()).filter(is_needed).collect()
    }

    /// The query on `from`, whose first source is `scan` and whose further ones are `others`.
    pub async fn prepare(
        &self,
        context: &Context,
        from: Vec<TableWithJoins>,
        mut scan: SegmentTable,
        others: &[Arc<dyn TableProvider>],
    ) -> Result<QueryPlan> {
        if self.needs_stable_ids() {
            scan = scan.with_columns(self.subject.base.definition.copied_columns.clone());
        }
        let tables = [&[Arc::new(scan.with_row_ids()) as _], others].concat();
        context.plan_within(self.query(from), tables, Purpose::RowChanges).await
    }

    fn needs_stable_ids(&self) -> bool {
        self.subject.base.definition.tracks_rows()
            && self.rules.iter().any(|rule| rule.effect == Effect::Update)
    }

    fn query(&self, mut from: Vec<TableWithJoins>) -> Box<Query> {
        let mut condition = self.condition.clone();
        let mut rule_number = build::number(0);
        if let Some(choice) = &self.choice {
            // The choice is made once for each row, as in `FROM …, LATERAL (SELECT choice AS rule)`.
            let item = SelectItem::ExprWithAlias { expr: choice.clone(), alias: build::ident(RULE) };
            from.push(build::alone(build::lateral(build::select(vec![item], Vec::new(), None), RULE)));
            rule_number = build::column(RULE, RULE);
            let applies = Expr::IsNotNull(Box::new(rule_number.clone()));
            condition = condition.into_iter().chain([applies]).reduce(build::and);
        }
        let source_row = self.source_row.clone().unwrap_or(build::number(0));
        let stable_id = if self.needs_stable_ids() {
            self.subject.column(row_tracking::STABLE_ID)
        } else {
            build::number(0)
        };
        let mut exprs = vec![self.subject.column(ROW_ID), rule_number.clone(), source_row, stable_id];
        for (number, rule) in (0..).zip(&self.rules) {
            // A value is computed only for its own rule's rows: in the others it might fail.
            let applies = build::binary(rule_number.clone(), BinaryOperator::Eq, build::number(number));
            for Assignment { value, .. } in &rule.assignments {
                let cannot_fail =
                    matches!(value, Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::Value(_));
                let result = rule.on_own_rows(value.clone());
                exprs.push(match cannot_fail || self.choice.is_none() {
                    true => result,
                    false => build::case(vec![CaseWhen { condition: applies.clone(), result }], None),
                });
            }
        }
        let fields = &self.subject.base.definition.fields;
        exprs.extend(self.old_columns().into_iter().map(|column| self.subject.column(&fields[column].name)));
        let item = |(at, expr)| SelectItem::ExprWithAlias { expr, alias: build::ident(format!("\u{1}{at}")) };
        build::select(exprs.into_iter().enumerate().map(item).collect(), from, condition)
    }
}
