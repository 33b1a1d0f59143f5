//! Subqueries in expressions. Each becomes a column, which a dependent join is to provide.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, SortExpr, lit, when};
use sqlparser::ast::{self, Query, Spanned};

use super::aggregate::Modifiers;
use super::deferred::Source;
use super::entries;
use super::scope::{Clause, Namespace, Scope};
use super::{Binder, Output, Relation};
use crate::error::{Result, bail, counted};
use crate::sql::build;
use crate::sql::functions::kernels;
use crate::sql::plan::operators::{self, Assignment};
use crate::sql::plan::{Col, columns_in, columns_of, free_columns};
use crate::sql::typing::{self, Typed};

impl Binder<'_> {
    /// Binds an expression that is a subquery, unless this `SELECT` has had the very same.
    pub(super) fn remembered(
        &mut self,
        expr: &ast::Expr,
        bind: impl FnOnce(&mut Self) -> Result<Typed>,
    ) -> Result<Typed> {
        self.require_plan()?;
        // With parameters, or with a table out of sight, the same words may stand for other values.
        if self.environment.has_parameters()
            || self.scopes.iter().any(|scope| !scope.absent.tables.is_empty())
        {
            return bind(self);
        }
        if let Some(known) = self.scope().known_subquery(expr) {
            return Ok(known);
        }
        let value = bind(self)?;
        let mut is_volatile = false;
        for deferred in columns_in(&value.expr).iter().filter_map(|it| self.deferred.get(it)) {
            is_volatile |= deferred.source.is_volatile()?;
        }
        if !is_volatile {
            self.scope().subqueries.push((expr.clone(), value.clone()));
        }
        Ok(value)
    }

    /// A call from [`build::value_of_row`]. All the values of one subquery come from the same row.
    pub(super) fn value_of_row(&mut self, args: &[&ast::Expr]) -> Result<Typed> {
        let number = |arg: &ast::Expr| arg.to_string().parse::<usize>().ok();
        let [subquery @ ast::Expr::Subquery(query), position, width] = args else {
            bail!("expected a subquery")
        };
        let Some((position, width)) = number(position).zip(number(width)) else {
            bail!("expected a position")
        };
        let call = |at| build::value_of_row(query.clone(), at, width);
        if let Some(known) = self.scope().known_subquery(&call(position)).filter(|_| position > 0) {
            return Ok(known);
        }
        let values = self.sole_row(query, width).map_err(|error| error.at(subquery.span()))?;
        self.scope().subqueries.extend((0..).map(call).zip(values.clone()));
        Ok(values[position].clone())
    }

    fn subquery(&mut self, query: &Query, width: usize) -> Result<Relation> {
        self.require_plan()?;
        let relation = self.query(query)?;
        check_width(relation.columns.len(), width)?;
        Ok(relation)
    }

    /// The `width` values of a subquery's only row, which are NULL if it has none.
    pub(super) fn sole_row(&mut self, query: &Query, width: usize) -> Result<Vec<Typed>> {
        let relation = self.subquery(query, width)?;
        let shown = relation.shown();
        if has_one_row(&relation.plan) {
            let columns = self.names.copies(&shown);
            let row = operators::project(relation.plan, operators::renamed(&shown, &columns))?;
            self.defer(&columns, Source::Row(row));
            return Ok(columns.iter().map(Typed::from).collect());
        }
        // The count is checked where the value is used, so that a row which never needs it cannot fail.
        let rows = self.names.fresh("count", &DataType::Int64);
        let firsts = self.names.copies(&shown);
        let mut calls = vec![(count(lit(1i64)), rows.clone())];
        calls.extend(
            shown.iter().zip(&firsts).map(|(it, first)| (first_value(it.expr(), Vec::new()), first.clone())),
        );
        self.summarize(enough_of(relation.plan, 2)?, calls)?;
        let checked = |first: &Col| {
            Typed::of_kernel(&kernels::SOLE_VALUE, vec![Typed::from(&rows), Typed::from(first)])
        };
        Ok(firsts.iter().map(checked).collect())
    }

    pub(super) fn exists(&mut self, query: &Query) -> Result<Expr> {
        let rows = enough_of(operators::project(self.query(query)?.plan, Vec::new())?, 1)?;
        let calls = vec![(count(lit(1i64)), self.names.fresh("count", &DataType::Int64))];
        let counted = operators::aggregate(&mut self.names, rows.clone(), Vec::new(), None, calls)?;
        Ok(self.defer_test("exists", Source::Exists { rows, counted }))
    }

    /// `ARRAY(SELECT …)`, in the subquery's order.
    pub(super) fn array_of(&mut self, query: &Query) -> Result<Typed> {
        let Relation { plan, columns, ordering } = self.subquery(query, 1)?;
        let element = &columns[0].column;
        let array = match entries::entry_of(&Typed::from(element), &ordering) {
            Some(entry) => entries::values_in(self.collect(plan, entry, Vec::new())?, element.data_type())?,
            None => self.collect(plan, Typed::from(element), ordering)?,
        };
        let empty = ScalarValue::List(ScalarValue::new_list_nullable(&[], element.data_type()));
        self.call_named("coalesce", vec![array, Typed::literal(empty)])
    }

    /// `array_agg` over all the rows of a subquery.
    fn collect(&mut self, rows: LogicalPlan, value: Typed, order_by: Vec<SortExpr>) -> Result<Typed> {
        let function = self.aggregate_named("array_agg")?;
        let call = AggregateFunction::new_udf(function, vec![value.expr], false, None, order_by, None);
        let array = self.names.fresh("array", &DataType::new_list(value.data_type, true));
        self.summarize(rows, vec![(Expr::AggregateFunction(call), array.clone())])?;
        Ok(Typed::from(&array))
    }

    /// `left op ANY (subquery)`, where `left` is one value or a row. `IN` is `= ANY`, and `ALL` is
    /// the negation of `ANY` with the opposite comparison.
    pub(super) fn any(&mut self, left: Vec<Typed>, op: Operator, query: &Query) -> Result<Expr> {
        self.require_plan()?;
        let relation = self.query(query)?;
        let mut right: Vec<Typed> = relation.columns.iter().map(Output::value).collect();
        // As in `(a, b) IN (SELECT (c, d) …)`.
        if left.len() > 1
            && let [row @ Typed { data_type: DataType::Struct(_), .. }] = right.as_slice()
        {
            right = self.fields_of(row.clone())?.into_iter().map(|field| field.value).collect();
        }
        check_width(right.len(), left.len())?;
        if op != Operator::Eq && left.len() > 1 {
            return self.any_row(left, op, right, relation.plan);
        }
        let mut operands = Vec::new();
        let mut results = Vec::new();
        for pair in left.into_iter().zip(right) {
            let mut pair = typing::unify_compared(vec![pair.0, pair.1])?;
            let value = pair.remove(1);
            results.push((value.expr, self.names.fresh("value", &value.data_type)));
            operands.push(self.once(pair.remove(0)));
        }
        let rows = operators::project(relation.plan, results)?;
        match op {
            Operator::Eq => {
                Ok(self.defer_test("in", Source::In { operands, values: columns_of(&rows), rows }))
            }
            _ => self.any_by_bounds(operands.remove(0), op, rows),
        }
    }

    /// A value is less than some other if it is less than the greatest.
    fn any_by_bounds(&mut self, left: Typed, op: Operator, rows: LogicalPlan) -> Result<Expr> {
        let value = Typed::from(&columns_of(&rows)[0]);
        let scope = Scope::new(
            Namespace::of_table(None, vec![Output::new("", columns_of(&rows).remove(0))]),
            Clause::Select,
        );
        let ([least, greatest, values, all], calls) = self.within(scope, |binder| {
            let mut of =
                |function, arg: &Typed| binder.aggregate(function, vec![arg.clone()], &Modifiers::default());
            let results = [
                of("min", &value)?,
                of("max", &value)?,
                of("count", &value)?,
                of("count", &Typed::literal(1i64))?,
            ];
            Ok((results, binder.scope().aggregates.clone()))
        })?;
        self.summarize(rows, calls)?;
        let beside = |bound: Typed| typing::compare(left.repeated()?, op, bound);
        let is_met = match op {
            Operator::Lt | Operator::LtEq => beside(greatest)?,
            Operator::Gt | Operator::GtEq => beside(least)?,
            _ => beside(least)?.or(beside(greatest)?),
        };
        let has_null = values.expr.lt(all.expr.clone());
        Ok(all.expr.gt(lit(0i64)).and(is_met.or(has_null.and(lit(ScalarValue::Boolean(None))))))
    }

    /// Compares the row with each of the subquery's, and counts the outcomes.
    fn any_row(
        &mut self,
        left: Vec<Typed>,
        op: Operator,
        right: Vec<Typed>,
        rows: LogicalPlan,
    ) -> Result<Expr> {
        let mut outer = Vec::new();
        for value in left {
            let column = self.names.fresh("value", &value.data_type);
            self.defer(std::slice::from_ref(&column), Source::Once(value.expr));
            outer.push(Typed::from(&column));
        }
        let outcome = typing::compare_rows(outer, op, right)?;
        let count_of = |test: Expr| when(test, lit(true)).end().map(count);
        let met = self.names.fresh("count", &DataType::Int64);
        let unknown = self.names.fresh("count", &DataType::Int64);
        let calls =
            vec![(count_of(outcome.clone())?, met.clone()), (count_of(outcome.is_null())?, unknown.clone())];
        self.summarize(rows, calls)?;
        let is_unknown = unknown.expr().gt(lit(0i64)).and(lit(ScalarValue::Boolean(None)));
        Ok(met.expr().gt(lit(0i64)).or(is_unknown))
    }

    /// Defers the columns of some aggregates over a subquery's rows.
    fn summarize(&mut self, rows: LogicalPlan, calls: Vec<Assignment>) -> Result<()> {
        let row = operators::aggregate(&mut self.names, rows, Vec::new(), None, calls)?;
        self.defer(&columns_of(&row), Source::Row(row));
        Ok(())
    }

    fn defer_test(&mut self, label: &str, source: Source) -> Expr {
        let column = self.names.fresh(label, &DataType::Boolean);
        self.defer(std::slice::from_ref(&column), source);
        column.expr()
    }
}

fn check_width(columns: usize, wanted: usize) -> Result<()> {
    if columns != wanted {
        bail!("the subquery has {}, and must have {wanted} here", counted(columns as u64, "column"));
    }
    Ok(())
}

pub fn has_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => has_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}

/// A subquery that is the same for every outer row can stop early. For any other, a limit costs a sort.
fn enough_of(plan: LogicalPlan, rows: i64) -> Result<LogicalPlan> {
    if free_columns(&plan).is_empty() { operators::limit(plan, &[], 0, Some(rows)) } else { Ok(plan) }
}
