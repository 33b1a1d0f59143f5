//! A whole query: its `WITH`, its body, and the `ORDER BY` and `LIMIT` after it.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, SortExpr, lit, when};
use sqlparser::ast::{
    self, Fetch, LimitClause, Offset, OrderBy, OrderByExpr, OrderByKind, OrderByOptions, Query, SetExpr,
    Value,
};

use super::scope::{Clause, Namespace, Scope, Selected};
use super::set::sole_position_of;
use super::stage::Stage;
use super::{Binder, Relation, refuse_present};
use crate::error::{Result, bail, counted, invalid};
use crate::sql::build;
use crate::sql::functions::kernels;
use crate::sql::plan::{Col, has_column, operators};
use crate::sql::typing::{self, Typed};
use crate::table::schema::sql_type;

/// A key of `ORDER BY`, bound but not yet computed.
pub struct SortKey {
    pub value: Typed,
    pub options: OrderByOptions,
}

impl SortKey {
    pub fn sort_expr(self) -> Result<SortExpr> {
        Ok(sorted_by(typing::sortable(self.value)?.expr, self.options))
    }
}

/// NULLs are the greatest values.
fn sorted_by(key: Expr, options: OrderByOptions) -> SortExpr {
    let is_ascending = options.asc.unwrap_or(true);
    key.sort(is_ascending, options.nulls_first.unwrap_or(!is_ascending))
}

impl Binder<'_> {
    pub(super) fn query(&mut self, query: &Query) -> Result<Relation> {
        let Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        if !locks.is_empty() || for_clause.is_some() {
            return Err(
                invalid!("a query cannot end in FOR …: it reads one version and takes no locks").about("FOR")
            );
        }
        refuse_present(&[
            (settings.is_some(), "SETTINGS", "use SET"),
            (format_clause.is_some(), "FORMAT", "use the flag --format"),
            (!pipe_operators.is_empty(), "|>", "use a subquery"),
        ])?;
        self.job.check()?;
        // The filter of a `PIVOT` is not for the aggregates of a subquery.
        if self.environment.inherited.is_some() {
            let mut environment = self.environment.clone();
            environment.inherited = None;
            return self.inside(environment, |binder| binder.query(query));
        }
        let outer_queries = self.with_queries.len();
        if let Some(with) = with {
            self.with(with)?;
        }
        let relation = match body.as_ref() {
            SetExpr::Select(select) => self.select(select, order_by.as_ref())?,
            // `(SELECT …) ORDER BY x` is as if it had no brackets.
            SetExpr::Query(inner) if order_by.is_some() && is_unordered_and_whole(inner) => {
                self.query(&Query { order_by: order_by.clone(), ..*inner.clone() })?
            }
            other => {
                let relation = self.body(other)?;
                self.ordered(relation, other, order_by.as_ref())?
            }
        };
        let relation = self.limited(relation, limit_clause.as_ref(), fetch.as_ref())?;
        self.with_queries.truncate(outer_queries);
        Ok(relation)
    }

    pub(super) fn body(&mut self, body: &SetExpr) -> Result<Relation> {
        match body {
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                self.set_operation(left, *op, *set_quantifier, right)
            }
            SetExpr::Values(values) => self.values(values),
            SetExpr::Table(_) => Err(invalid!("TABLE t is not supported; write FROM t").about("TABLE")),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => bail!(
                "a statement that writes cannot stand inside a query or after WITH; put the WITH inside its source query"
            ),
        }
    }

    /// `ORDER BY` after anything but a `SELECT`, which can use only the result's columns.
    fn ordered(
        &mut self,
        relation: Relation,
        body: &SetExpr,
        order_by: Option<&OrderBy>,
    ) -> Result<Relation> {
        let Some(mut order_by) = order_by.cloned() else { return Ok(relation) };
        let mut scope = Scope::new(Namespace::default(), Clause::ResultOrder);
        for output in &relation.columns {
            scope.selected.push(Selected { name: output.name.clone(), value: Typed::from(&output.column) });
        }
        if let OrderByKind::Expressions(keys) = &mut order_by.kind {
            for key in keys {
                let is_result = match &key.expr {
                    ast::Expr::Identifier(name) => scope.selected_as(&name.value).is_some(),
                    other => matches!(other, ast::Expr::Value(_)),
                };
                if !is_result && let Some(position) = sole_position_of(&key.expr, body) {
                    key.expr = build::number(position as i64 + 1);
                }
            }
        }
        self.within(scope, |binder| {
            let keys = binder.order_by(&order_by)?;
            let mut stage = Stage::new(relation.plan);
            let keys = binder.place_keys(&mut stage, keys)?;
            let ordering = binder.ordering(&mut stage, keys)?;
            Ok(Relation { plan: stage.plan, columns: relation.columns, ordering })
        })
    }

    pub(super) fn order_by(&mut self, order_by: &OrderBy) -> Result<Vec<SortKey>> {
        let OrderBy { kind, interpolate } = order_by;
        refuse_present(&[(interpolate.is_some(), "INTERPOLATE", "join to a series to fill gaps")])?;
        match kind {
            OrderByKind::All(options) => {
                let key = |item: &Selected| SortKey { value: item.value.clone(), options: *options };
                Ok(self.scope().selected.iter().map(key).collect())
            }
            OrderByKind::Expressions(keys) => self.sort_keys(keys, |binder, key| binder.key(key, "ORDER BY")),
        }
    }

    pub(super) fn sort_keys(
        &mut self,
        keys: &[OrderByExpr],
        bind: fn(&mut Self, &ast::Expr) -> Result<Typed>,
    ) -> Result<Vec<SortKey>> {
        let mut bound = Vec::new();
        for OrderByExpr { expr, options, with_fill } in keys {
            refuse_present(&[(with_fill.is_some(), "WITH FILL", "join to a series to fill gaps")])?;
            let values = match self.for_each_column(expr, None)? {
                Some(columns) => columns.into_iter().map(|column| column.value).collect(),
                None => vec![bind(self, expr)?],
            };
            bound.extend(values.into_iter().map(|value| SortKey { value, options: *options }));
        }
        Ok(bound)
    }

    /// An expression, or the position of an item of the select list.
    pub(super) fn key(&mut self, key: &ast::Expr, clause: &str) -> Result<Typed> {
        let ast::Expr::Value(literal) = key else { return self.expr(key) };
        let Value::Number(digits, _) = &literal.value else { return self.expr(key) };
        let selected = &self.scope().selected;
        match digits.parse::<usize>().ok().and_then(|position| selected.get(position.checked_sub(1)?)) {
            Some(item) => Ok(item.value.clone()),
            None => Err(invalid!(
                "{clause} {digits} names no column: the select list has {}, counted from 1",
                counted(selected.len() as u64, "column")
            )
            .at(literal.span)),
        }
    }

    /// The keys in terms of the stage's columns. A constant orders nothing, and is left out.
    pub(super) fn place_keys(&mut self, stage: &mut Stage, keys: Vec<SortKey>) -> Result<Vec<SortKey>> {
        let mut placed = Vec::new();
        for SortKey { value, options } in keys.into_iter().filter(|key| key.value.expr.as_literal().is_none())
        {
            let expr = self.place(stage, value.expr)?;
            placed.push(SortKey { value: Typed::new(expr, value.data_type), options });
        }
        Ok(placed)
    }

    /// Gives each key a column.
    pub(super) fn ordering(&mut self, stage: &mut Stage, keys: Vec<SortKey>) -> Result<Vec<SortExpr>> {
        let mut computed = Vec::new();
        let mut ordering = Vec::new();
        for SortKey { value, options } in keys {
            let value = typing::sortable(value)?;
            let mut key = sorted_by(value.expr, options);
            if !Col::of(&key.expr).is_some_and(|column| has_column(&stage.plan, &column)) {
                let column = self.names.fresh("sort_key", &value.data_type);
                computed.push((std::mem::replace(&mut key.expr, column.expr()), column));
            }
            ordering.push(key);
        }
        stage.then(|plan| operators::extend(plan, computed))?;
        Ok(ordering)
    }

    fn limited(
        &mut self,
        relation: Relation,
        limit: Option<&LimitClause>,
        fetch: Option<&Fetch>,
    ) -> Result<Relation> {
        let one = build::number(1);
        let (limit, offset) = limit_and_offset(limit, fetch, &one)?;
        if limit.is_none() && offset.is_none() {
            return Ok(relation);
        }
        self.within(Scope::new(Namespace::default(), Clause::Limit), |binder| {
            let fetch = binder.row_count(limit, "LIMIT")?;
            let skip = binder.row_count(offset, "OFFSET")?;
            let plan = match (skip.expr.as_literal(), fetch.expr.as_literal()) {
                (Some(ScalarValue::Int64(skip)), Some(ScalarValue::Int64(fetch))) => {
                    operators::limit(relation.plan, &relation.ordering, skip.unwrap_or(0), *fetch)?
                }
                _ => {
                    let (numbered, number) = operators::number_rows(
                        &mut binder.names,
                        relation.plan,
                        Vec::new(),
                        relation.ordering.clone(),
                    )?;
                    let mut stage = Stage::new(numbered);
                    binder.filter(&mut stage, is_within(&number, skip.expr, fetch.expr)?)?;
                    stage.plan
                }
            };
            Ok(Relation { plan, ..relation })
        })
    }

    /// NULL is the same as leaving the clause out.
    fn row_count(&mut self, count: Option<&ast::Expr>, clause: &str) -> Result<Typed> {
        let Some(count) = count else { return Typed::null(&DataType::Int64) };
        let value = self.expr(count)?;
        // `--var` gives text.
        let is_digits = value.constant_text().is_some_and(|text| text.parse::<i64>().is_ok());
        if !value.data_type.is_integer() && !value.data_type.is_null() && !is_digits {
            let error = invalid!("{clause} takes a whole number, and this is {}", sql_type(&value.data_type));
            return Err(error.about(clause));
        }
        let value = typing::cast(self.once(value), &DataType::Int64)?.folded();
        match value.expr.as_literal() {
            Some(ScalarValue::Int64(Some(..0))) => Err(invalid!("{clause} cannot be negative").about(clause)),
            Some(_) => Ok(value),
            None => Ok(Typed::of_kernel(&kernels::ROW_COUNT, vec![value])),
        }
    }
}

fn is_unordered_and_whole(query: &Query) -> bool {
    query.order_by.is_none() && query.limit_clause.is_none() && query.fetch.is_none()
}

/// Whether a row's number is among the `fetch` that follow the first `skip`. Either may be NULL.
fn is_within(number: &Col, skip: Expr, fetch: Expr) -> Result<Expr> {
    let position = number.expr() - when(skip.clone().is_null(), lit(0i64)).otherwise(skip)?;
    Ok(position.clone().gt(lit(0i64)).and(position.lt_eq(fetch).is_not_false()))
}

/// However they are spelt. `one` is the count of `FETCH FIRST ROW ONLY`.
fn limit_and_offset<'q>(
    limit: Option<&'q LimitClause>,
    fetch: Option<&'q Fetch>,
    one: &'q ast::Expr,
) -> Result<(Option<&'q ast::Expr>, Option<&'q ast::Expr>)> {
    let (limit, offset) = match limit {
        None => (None, None),
        Some(LimitClause::OffsetCommaLimit { offset, limit }) => (Some(limit), Some(offset)),
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
            refuse_present(&[(!limit_by.is_empty(), "LIMIT BY", "use QUALIFY with row_number()")])?;
            (limit.as_ref(), offset.as_ref().map(|Offset { value, rows: _ }| value))
        }
    };
    let Some(Fetch { with_ties, percent, quantity }) = fetch else { return Ok((limit, offset)) };
    refuse_present(&[(
        *percent || *with_ties,
        "FETCH with PERCENT or WITH TIES",
        "use QUALIFY with rank()",
    )])?;
    if limit.is_some() {
        return Err(invalid!("a query cannot have both LIMIT and FETCH").about("FETCH"));
    }
    Ok((Some(quantity.as_ref().unwrap_or(one)), offset))
}
