//! One `SELECT`. All its clauses are bound first, and then become steps in the order that SQL gives:
//! `FROM`, `WHERE`, grouping, `HAVING`, windows, `QUALIFY`, `unnest`, the select list, `DISTINCT`.

use std::mem::take;

use datafusion::logical_expr::{Expr, SortExpr, lit};
use sqlparser::ast::{self, Distinct, OrderBy, Select};

use super::grouping::Grouping;
use super::query::SortKey;
use super::scope::{Clause, Scope, Selected};
use super::stage::{Stage, in_terms_of};
use super::{Binder, Output, Relation, refuse_present, window};
use crate::error::{Result, bail, invalid};
use crate::sql::plan::operators::{self, Assignment};
use crate::sql::plan::{Col, columns_in, columns_of, has_column};
use crate::sql::prepare::Purpose;
use crate::sql::typing::{self, Typed};

/// The clauses of a `SELECT`, bound. The select list and the calls in them are in the scope.
#[derive(Default)]
struct Clauses {
    filter: Option<Expr>,
    grouping: Option<Grouping>,
    having: Option<Expr>,
    qualify: Option<Expr>,
    is_distinct: bool,
    distinct_on: Vec<Typed>,
    order_by: Option<Vec<SortKey>>,
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, order_by: Option<&OrderBy>) -> Result<Relation> {
        let Select {
            select_token: _,
            optimizer_hints: _,
            distinct,
            select_modifiers,
            top,
            top_before_distinct: _,
            projection,
            exclude,
            into,
            from,
            lateral_views,
            prewhere,
            selection,
            connect_by,
            group_by,
            cluster_by,
            distribute_by,
            sort_by,
            having,
            named_window,
            qualify,
            window_before_qualify: _,
            value_table_mode,
            flavor: _,
        } = select;
        refuse_present(&[
            (
                select_modifiers.is_some() || value_table_mode.is_some(),
                "SELECT with this modifier",
                "leave it out",
            ),
            (top.is_some(), "TOP", "use LIMIT"),
            (exclude.is_some(), "EXCLUDE after the select list", "put it right after *"),
            (into.is_some(), "SELECT INTO", "use CREATE TABLE … AS SELECT"),
            (prewhere.is_some(), "PREWHERE", "use WHERE"),
            (!connect_by.is_empty(), "CONNECT BY", "use WITH RECURSIVE"),
            (!cluster_by.is_empty(), "CLUSTER BY", "use ORDER BY"),
            (!distribute_by.is_empty(), "DISTRIBUTE BY", "leave it out"),
            (!sort_by.is_empty(), "SORT BY", "use ORDER BY"),
        ])?;
        let mut from = self.from(from)?;
        for view in lateral_views {
            from = self.lateral_view(from, view)?;
        }
        let mut scope = Scope::new(from.names, Clause::Select);
        scope.ordering = from.ordering;
        scope.named_windows = window::definitions(named_window)?;
        self.within(scope, |binder| {
            binder.select_list(projection)?;
            let filter = binder.condition_in(Clause::Where, selection.as_ref())?;
            let grouping = binder.group_by(group_by)?;
            let having = binder.condition_in(Clause::Having, having.as_ref())?;
            let qualify = binder.condition_in(Clause::Qualify, qualify.as_ref())?;
            binder.scope().clause = Clause::OrderBy;
            let on = if let Some(Distinct::On(keys)) = distinct { keys.as_slice() } else { &[] };
            let clauses = Clauses {
                filter,
                grouping,
                having,
                qualify,
                is_distinct: *distinct == Some(Distinct::Distinct),
                distinct_on: on.iter().map(|key| binder.key(key, "DISTINCT ON")).collect::<Result<_>>()?,
                order_by: order_by.map(|order_by| binder.order_by(order_by)).transpose()?,
            };
            binder.plan_select(Stage::new(from.plan), clauses)
        })
    }

    pub(super) fn condition_in(
        &mut self,
        clause: Clause,
        condition: Option<&ast::Expr>,
    ) -> Result<Option<Expr>> {
        self.scope().clause = clause;
        let Some(condition) = condition else { return Ok(None) };
        let Some(tests) = self.for_each_column(condition, None)? else {
            return self.condition(condition, clause.name()).map(Some);
        };
        let tests = tests.into_iter().map(|test| typing::condition(test.value, clause.name()));
        Ok(Some(typing::all_of(tests.collect::<Result<_>>()?)))
    }

    /// The scope's select list, for the groups of `keys`.
    pub(super) fn plan_grouped(&mut self, stage: Stage, keys: Vec<Typed>) -> Result<Relation> {
        let mut grouping = Grouping::default();
        keys.into_iter().for_each(|key| _ = grouping.position_of(key));
        self.plan_select(stage, Clauses { grouping: Some(grouping), ..Clauses::default() })
    }

    fn plan_select(&mut self, mut stage: Stage, clauses: Clauses) -> Result<Relation> {
        let Clauses { filter, grouping, having, qualify, is_distinct, distinct_on, order_by } = clauses;
        let is_grouped = grouping.is_some() || having.is_some() || !self.scope().aggregates.is_empty();
        // Only the outermost query gives the changes. Its subqueries are like any others.
        let changes_rows = self.purpose == Some(Purpose::RowChanges) && self.scopes.len() == 1;
        if changes_rows && (is_grouped || !self.scope().unnests.is_empty()) {
            bail!("a new value cannot be an aggregate or an unnest; put it in a subquery");
        }
        let from_columns = columns_of(&stage.plan);
        if let Some(condition) = filter {
            self.filter(&mut stage, condition)?;
        }
        if is_grouped {
            self.group(&mut stage, grouping.unwrap_or_default())?;
            stage.ungrouped = from_columns.into_iter().filter(|it| !has_column(&stage.plan, it)).collect();
        }
        if let Some(condition) = having {
            self.filter(&mut stage, condition)?;
        }
        let mut windows = self.scope().windows.clone();
        if !is_grouped {
            windows.iter_mut().for_each(|(call, _)| window::inherit_order(call, &self.scope().ordering));
        }
        if qualify.is_some() && windows.is_empty() {
            return Err(invalid!("QUALIFY needs a window function; without one, use WHERE or HAVING")
                .about("QUALIFY"));
        }
        let windows = self.place_all(&mut stage, windows)?;
        stage.then(|plan| operators::window(&mut self.names, plan, windows))?;
        if let Some(condition) = qualify {
            self.filter(&mut stage, condition)?;
        }
        self.unnest(&mut stage, None)?;

        let selected = take(&mut self.scope().selected);
        let (columns, results) = self.results(&mut stage, selected)?;
        let keys = self.place_keys(&mut stage, order_by.unwrap_or_default())?;
        if is_distinct {
            return self.distinct_rows(stage, columns, results, keys);
        }
        // A query that only filters and projects keeps the order of what it reads.
        let inherits_order = keys.is_empty() && !is_grouped;
        let ordering =
            if inherits_order { take(&mut self.scope().ordering) } else { self.ordering(&mut stage, keys)? };
        self.first_of_each(&mut stage, distinct_on, &ordering)?;
        let mut kept = results;
        for column in ordering.iter().filter_map(|key| Col::of(&key.expr)) {
            if !kept.iter().any(|(_, result)| *result == column) {
                kept.push((column.expr(), column));
            }
        }
        Ok(Relation { plan: operators::project(stage.plan, kept)?, columns, ordering })
    }

    /// A column for each item of the select list, and how to compute it.
    fn results(
        &mut self,
        stage: &mut Stage,
        selected: Vec<Selected>,
    ) -> Result<(Vec<Output>, Vec<Assignment>)> {
        let mut outputs = Vec::new();
        let mut results: Vec<Assignment> = Vec::new();
        for Selected { name, value } in selected {
            let numeral = (value.is_numeral && columns_in(&value.expr).is_empty()).then(|| value.clone());
            let expr = self.place(stage, value.expr)?;
            let is_free =
                |column: &Col| has_column(&stage.plan, column) && !results.iter().any(|(_, it)| it == column);
            let column = Col::of(&expr)
                .filter(|column| is_free(column) && column.label() == name)
                .unwrap_or_else(|| self.names.fresh(&name, &value.data_type));
            outputs.push(Output { name, column: column.clone(), numeral });
            results.push((expr, column));
        }
        Ok((outputs, results))
    }

    /// `SELECT DISTINCT`, which can be ordered only by what it selects.
    fn distinct_rows(
        &mut self,
        mut stage: Stage,
        columns: Vec<Output>,
        results: Vec<Assignment>,
        mut keys: Vec<SortKey>,
    ) -> Result<Relation> {
        let before = columns_of(&stage.plan);
        for key in &mut keys {
            key.value.expr = in_terms_of(&results, take(&mut key.value.expr))?;
        }
        let shown: Vec<Col> = results.iter().map(|(_, column)| column.clone()).collect();
        stage.then(|plan| self.distinct(operators::project(plan, results)?, &shown))?;
        let mut used = keys.iter().flat_map(|key| columns_in(&key.value.expr));
        if let Some(lost) = used.find(|column| before.contains(column) && !shown.contains(column)) {
            let name = lost.label();
            return Err(invalid!("with DISTINCT, ORDER BY can use only what is selected, and {name} is not")
                .about(name));
        }
        let ordering = self.ordering(&mut stage, keys)?;
        Ok(Relation { plan: stage.plan, columns, ordering })
    }

    /// `DISTINCT ON`: the first row of those that agree on `keys`.
    fn first_of_each(&mut self, stage: &mut Stage, keys: Vec<Typed>, ordering: &[SortExpr]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut partition_by = Vec::new();
        for key in keys.into_iter().filter(|key| key.expr.as_literal().is_none()) {
            partition_by.push(self.place(stage, typing::comparable(key)?.expr)?);
        }
        stage.then(|plan| {
            let (numbered, number) =
                operators::number_rows(&mut self.names, plan, partition_by, ordering.to_vec())?;
            operators::filter(numbered, vec![number.expr().eq(lit(1i64))])
        })
    }
}
