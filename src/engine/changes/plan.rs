//! Builds the query that gives a statement's changes.
//!
//! Its columns are the row id, the number of the rule that applies, each rule's values in their own
//! types, and then those of the row's old values that are needed.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{self as df, LogicalPlan, LogicalPlanBuilder, lit, when};
use sqlparser::ast::{Expr, SelectItem, TableWithJoins};

use super::{Subject, subqueries};
use crate::engine::Context;
use crate::error::{Result, bail};
use crate::scan::{ROW_ID, SegmentTable};
use crate::sql::{Assignment, build};
use crate::table::feed;
use crate::table::schema::{column_position, same_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Insert,
    Update,
    Delete,
}

/// What one clause does to its rows.
pub struct Rule {
    pub effect: Effect,
    pub assignments: Vec<Assignment>,
    /// Whether a struct keeps its old value for the fields that the new one lacks, as under `SET *`.
    pub keeps_fields: bool,
}

impl Rule {
    pub fn new(effect: Effect, subject: &Subject, mut assignments: Vec<Assignment>) -> Result<Self> {
        let fields = &subject.base.definition.fields;
        for Assignment { path, .. } in &mut assignments {
            let is_qualified = path.len() > 1 && same_name(&path[0], &subject.alias);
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
        Ok(Self { effect, assignments, keeps_fields: false })
    }
}

pub struct Plan<'a> {
    pub subject: &'a Subject,
    pub rules: Vec<Rule>,
    /// Gives the number of the rule for a row, or NULL. `None` if there is one rule, for every row.
    pub choice: Option<Expr>,
    pub condition: Option<Expr>,
    /// The expression whose columns identify a row in a message.
    pub keys: Option<Expr>,
    pub evolves: bool,
}

impl Plan<'_> {
    pub const FIRST_VALUE: usize = 2;

    /// The columns whose old values are needed: by the change feed, or because an update keeps them.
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
                Effect::Update => !is_replaced(rule),
                Effect::Delete => false,
            })
        };
        (0..definition.fields.len()).filter(is_needed).collect()
    }

    /// Runs the query on `from`, whose first source is `scan` and whose further ones are `others`.
    pub async fn run(
        &self,
        context: &Context,
        from: Vec<TableWithJoins>,
        scan: SegmentTable,
        others: &[Arc<dyn TableProvider>],
    ) -> Result<SendableRecordBatchStream> {
        context.run(&subqueries::restate(self.query(context, from, scan, others).await?)?).await
    }

    async fn query(
        &self,
        context: &Context,
        from: Vec<TableWithJoins>,
        scan: SegmentTable,
        others: &[Arc<dyn TableProvider>],
    ) -> Result<LogicalPlan> {
        let (subject, fields) = (self.subject, &self.subject.base.definition.fields);
        let values =
            self.rules.iter().flat_map(|rule| &rule.assignments).map(|assignment| assignment.value.clone());
        let old = self.old_columns().into_iter().map(|column| subject.column(&fields[column].name));
        let exprs = [subject.column(ROW_ID), self.choice.clone().unwrap_or(build::number(0))]
            .into_iter()
            .chain(values)
            .chain(old);
        let items = exprs
            .enumerate()
            .map(|(at, expr)| SelectItem::ExprWithAlias { expr, alias: build::ident(format!("\u{1}{at}")) });
        let query = build::select(items.collect(), from, self.condition.clone());
        let planned =
            context.plan_within(query, [&[Arc::new(scan.with_row_ids()) as _], others].concat(), &[]).await?;
        let LogicalPlan::Projection(projection) = &planned else {
            bail!("a new value must be one value for each row")
        };
        if matches!(*projection.input, LogicalPlan::Aggregate(_) | LogicalPlan::Unnest(_)) {
            bail!("a new value cannot be an aggregate or an unnest; put it in a subquery");
        }
        if self.choice.is_none() {
            return Ok(planned);
        }
        // The choice is made once, and each value is computed only for its own rule's rows: in
        // the others it might fail.
        let (mut exprs, inputs) = (projection.expr.clone(), projection.input.schema().columns());
        let chosen = df::ident("\u{1}1");
        let choice = std::mem::replace(&mut exprs[1], chosen.clone());
        let numbers =
            (0i64..).zip(&self.rules).flat_map(|(number, rule)| rule.assignments.iter().map(move |_| number));
        for (at, number) in (Self::FIRST_VALUE..).zip(numbers) {
            let value = exprs[at].clone().unalias();
            if !matches!(value, df::Expr::Column(_) | df::Expr::Literal(..)) {
                exprs[at] = when(chosen.clone().eq(lit(number)), value).end()?.alias(format!("\u{1}{at}"));
            }
        }
        let with_choice = LogicalPlanBuilder::from(projection.input.clone())
            .project(inputs.into_iter().map(df::Expr::Column).chain([choice]))?;
        Ok(with_choice.filter(chosen.is_not_null())?.project(exprs)?.build()?)
    }
}
