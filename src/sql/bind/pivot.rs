//! `PIVOT`: a grouping with a filtered aggregate for each value of some keys.
//!
//! Values that are not listed must be read before the plan can have its columns. The binder then stops, and
//! hands out a plan that finds them. The engine runs that, and binds the statement again.

use std::rc::Rc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, SortExpr, lit};
use sqlparser::ast::{self, SelectItem};

use super::aggregate::Modifiers;
use super::from::FromItem;
use super::scope::{Clause, InStar, Scope, Selected};
use super::stage::Stage;
use super::{Binder, Relation};
use crate::error::{Result, bail, invalid};
use crate::render::Values;
use crate::sql::parse::{Pivot, PivotValues};
use crate::sql::plan::operators::{self, renamed};
use crate::sql::plan::{Col, free_columns};
use crate::sql::typing::{self, Typed};
use crate::sql::{Conventions, build};

const MAX_COLUMNS: usize = 2000;

/// One value of a key, or one combination of the keys' values.
#[derive(Clone)]
struct Choice {
    name: String,
    test: Expr,
}

impl Binder<'_> {
    pub(super) fn pivot(
        &mut self,
        source: FromItem,
        pivot: &Pivot<'_>,
        default: Option<&ast::Expr>,
    ) -> Result<Relation> {
        let mut scope = Scope::new(source.names, Clause::Select);
        scope.ordering = source.ordering;
        self.within(scope, |binder| {
            let mut used = Vec::new();
            let mut choices = vec![Choice { name: String::new(), test: lit(true) }];
            for (at, (key, values)) in pivot.keys.iter().enumerate() {
                let key = binder.row(key)?;
                used.extend(key.iter().flat_map(|part| binder.inputs_of(&part.expr)));
                let own = binder.choices(&source.plan, key, values)?;
                check_width(choices.len() * own.len())?;
                let combine = |(a, b): (&Choice, &Choice)| match at {
                    0 => b.clone(),
                    _ => Choice {
                        name: format!("{}_{}", a.name, b.name),
                        test: a.test.clone().and(b.test.clone()),
                    },
                };
                choices = choices.iter().flat_map(|a| own.iter().map(move |b| (a, b))).map(combine).collect();
            }

            let count = [SelectItem::UnnamedExpr(build::call("count", Vec::new()))];
            let aggregates = pivot.aggregates.unwrap_or(&count);
            check_width(choices.len() * aggregates.len())?;
            // With no value at all, the aggregates must still tell which columns they use.
            let none = [Choice { name: String::new(), test: lit(false) }];
            let mut cells = Vec::new();
            for choice in if choices.is_empty() { &none[..] } else { &choices } {
                for aggregate in aggregates {
                    cells.push(binder.cell(choice, aggregate, aggregates.len() > 1, default)?);
                }
            }
            cells.retain(|_| !choices.is_empty());
            for (call, _) in binder.scope().aggregates.clone() {
                used.extend(binder.inputs_of(&call));
            }

            match pivot.groups {
                Some(groups) => binder.select_list(groups)?,
                None => {
                    let scope = binder.scope();
                    let others = scope
                        .from
                        .columns
                        .iter()
                        .filter(|it| it.star == InStar::Yes && !used.contains(&it.column));
                    scope.selected = others
                        .map(|it| Selected { name: it.name.clone(), value: Typed::from(&it.column) })
                        .collect();
                }
            }
            let keys = binder.scope().selected.iter().map(|group| group.value.clone()).collect();
            binder.scope().selected.extend(cells);
            if binder.scope().selected.is_empty() {
                bail!("PIVOT found no value, and has no other column to show; list the values with IN (…)");
            }
            binder.plan_grouped(Stage::new(source.plan), keys)
        })
    }

    /// One aggregate, over the rows of one choice.
    fn cell(
        &mut self,
        choice: &Choice,
        item: &SelectItem,
        is_one_of_many: bool,
        default: Option<&ast::Expr>,
    ) -> Result<Selected> {
        let (expr, alias) = expr_and_alias(item)?;
        let suffix =
            alias.or_else(|| is_one_of_many.then(|| expr.to_string().replace("count(*)", "count_star()")));
        let mut environment = self.environment.clone();
        environment.inherited =
            Some(Rc::new(Modifiers { filter: Some(choice.test.clone()), ..Modifiers::default() }));
        let mut value = self.inside(environment, |binder| binder.expr(expr))?;
        let inputs = self.inputs_of(&value.expr);
        if !self.scope().aggregates.iter().any(|(_, result)| inputs.contains(result)) {
            bail!("PIVOT needs an aggregate, and {expr} is none; write one such as any_value({expr})");
        }
        if let Some(default) = default {
            let default = self.expr(default)?;
            value = self.call_named("coalesce", vec![value, default])?;
        }
        let name = suffix.map_or_else(|| choice.name.clone(), |suffix| format!("{}_{suffix}", choice.name));
        Ok(Selected { name, value })
    }

    fn choices(
        &mut self,
        source: &LogicalPlan,
        key: Vec<Typed>,
        values: &PivotValues<'_>,
    ) -> Result<Vec<Choice>> {
        let mut rows: Vec<(Vec<Typed>, Option<String>)> = Vec::new();
        let found = match values {
            PivotValues::Listed(items) => {
                for item in *items {
                    rows.push(self.listed_value(item)?);
                }
                None
            }
            PivotValues::Query(query) => {
                let relation = self.query(query)?;
                let values = relation.shown().iter().map(Typed::from).collect();
                Some(self.values_in(relation.plan, values, Some(relation.ordering))?)
            }
            PivotValues::Found => Some(self.values_in(source.clone(), key.clone(), None)?),
        };
        for batch in found.iter().flatten() {
            for row in 0..batch.num_rows() {
                let value = |column| Ok(Typed::literal(ScalarValue::try_from_array(column, row)?));
                rows.push((
                    batch.columns().iter().map(|column| value(column.as_ref())).collect::<Result<_>>()?,
                    None,
                ));
            }
        }
        let mut choices = Vec::new();
        for (values, alias) in rows {
            let name = alias.map_or_else(|| name_of(&values, &self.inputs.conventions), Ok)?;
            choices.push(Choice {
                name,
                test: typing::compare_rows(key.clone(), Operator::IsNotDistinctFrom, values)?,
            });
        }
        if matches!(values, PivotValues::Found) {
            choices.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(choices)
    }

    /// As in DuckDB, a bare word is a text.
    fn listed_value(&mut self, item: &SelectItem) -> Result<(Vec<Typed>, Option<String>)> {
        let (expr, alias) = expr_and_alias(item)?;
        match expr {
            ast::Expr::Identifier(word) => Ok((vec![Typed::literal(word.value.as_str())], alias)),
            other => Ok((self.row(other)?, alias)),
        }
    }

    /// The `values` in the rows of `plan`: in its `ordering`, or with none the different ones that are not NULL.
    fn values_in(
        &mut self,
        plan: LogicalPlan,
        values: Vec<Typed>,
        ordering: Option<Vec<SortExpr>>,
    ) -> Result<Vec<RecordBatch>> {
        if let Some((found, later)) = self.pivot_values.split_first() {
            self.pivot_values = later;
            return Ok(found.clone());
        }
        let columns: Vec<Col> =
            values.iter().map(|value| self.names.fresh("value", &value.data_type)).collect();
        let mut stage = Stage::new(plan);
        let computed =
            self.place_all(&mut stage, values.into_iter().map(|it| it.expr).zip(columns.clone()).collect())?;
        let mut plan = operators::extend(stage.plan, computed)?;
        if ordering.is_none() {
            plan =
                operators::filter(plan, columns.iter().map(|column| column.expr().is_not_null()).collect())?;
            plan = self.distinct(plan, &columns)?;
        }
        let plan = operators::limit(plan, &ordering.unwrap_or_default(), 0, Some(MAX_COLUMNS as i64 + 1))?;
        if free_columns(&plan).is_empty() {
            self.wanted = Some(operators::project(plan, renamed(&columns, &columns))?);
        }
        Err(invalid!("PIVOT cannot look for its values here; list them with IN (…)").about("PIVOT"))
    }
}

fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_COLUMNS {
        bail!(
            "PIVOT would make more than the limit of {MAX_COLUMNS} columns; list the values that you need with IN (…)"
        );
    }
    Ok(())
}

fn expr_and_alias(item: &SelectItem) -> Result<(&ast::Expr, Option<String>)> {
    match item {
        SelectItem::UnnamedExpr(expr) => Ok((expr, None)),
        SelectItem::ExprWithAlias { expr, alias } => Ok((expr, Some(alias.value.clone()))),
        other => bail!("PIVOT cannot take {other}; write an expression"),
    }
}

fn name_of(values: &[Typed], conventions: &Conventions) -> Result<String> {
    let mut parts = Vec::new();
    for value in values {
        let value = typing::for_text(Typed { zone: conventions.zone.clone(), ..value.clone() })?;
        let Some(constant) = value.constant() else { bail!("the values of PIVOT must be constants") };
        let array = constant.to_array()?;
        let mut text = String::new();
        if value.data_type == DataType::Null || constant.is_null() {
            text.push_str("NULL");
        } else {
            Values::new(&array)?.write_text(0, &mut text)?;
        }
        parts.push(text);
    }
    Ok(parts.join("_"))
}
