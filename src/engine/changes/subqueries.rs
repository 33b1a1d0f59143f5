//! Restates the subqueries that DataFusion cannot run as aggregates, which it can.
//!
//! It runs `IN` and `EXISTS` only in a filter, and a correlated subquery only if that aggregates.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::DataType;
use datafusion::common::cast::as_int64_array;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result, ScalarValue, exec_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, create_udf, ident, lit, not,
    scalar_subquery, when,
};

const VALUE: &str = "\u{1}value";

pub fn restate(plan: LogicalPlan) -> Result<LogicalPlan> {
    let restate_node = |node: LogicalPlan| {
        let is_projection = matches!(node, LogicalPlan::Projection(_));
        if !is_projection && !matches!(node, LogicalPlan::Filter(_)) {
            return Ok(Transformed::no(node));
        }
        let (names, outer) = (NamePreserver::new(&node), merge_schema(&node.inputs()));
        let restate_expr = |expr: Expr| {
            Ok(Transformed::yes(match expr {
                Expr::Exists(test) if is_projection => {
                    negated_if(test.negated, has_rows(rows(&test.subquery))?)
                }
                Expr::InSubquery(test) if is_projection => negated_if(test.negated, is_in(&test, &outer)?),
                Expr::ScalarSubquery(query) if is_lookup(&query)? => only_value(&query)?,
                other => return Ok(Transformed::no(other)),
            }))
        };
        let restated = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(restate_expr)?.update_data(|expr| name.restore(expr)))
        })?;
        if restated.transformed { restated.map_data(LogicalPlan::recompute_schema) } else { Ok(restated) }
    };
    plan.transform_up(restate_node).data()
}

fn negated_if(is_negated: bool, test: Expr) -> Expr {
    if is_negated { not(test) } else { test }
}

fn value() -> Expr {
    ident(VALUE)
}

fn rows(query: &Subquery) -> LogicalPlanBuilder {
    LogicalPlanBuilder::from(query.subquery.clone())
}

/// A query's one column, as [`value`].
fn values(query: &Subquery) -> Result<LogicalPlanBuilder> {
    let column = Column::from(query.subquery.schema().qualified_field(0));
    rows(query).project([Expr::Column(column).alias(VALUE)])
}

fn aggregate(rows: LogicalPlanBuilder, function: Expr) -> Result<Expr> {
    let aggregated = rows.aggregate([] as [Expr; 0], [function])?;
    let result = Expr::Column(Column::from(aggregated.schema().qualified_field(0)));
    Ok(scalar_subquery(Arc::new(aggregated.project([result])?.build()?)))
}

fn has_rows(rows: LogicalPlanBuilder) -> Result<Expr> {
    Ok(aggregate(rows, count(lit(1i64)))?.gt(lit(0i64)))
}

/// With no match, it is NULL if a NULL on either side leaves that in doubt.
fn is_in(test: &InSubquery, outer: &DFSchema) -> Result<Expr> {
    let (sought, query) = (Expr::clone(&test.expr), &test.subquery);
    if query.subquery.schema().fields().len() != 1 {
        return exec_err!("the subquery after IN must have one column");
    }
    let from_inside = sought.clone().transform(|expr| {
        let Expr::Column(column) = expr else { return Ok(Transformed::no(expr)) };
        Ok(Transformed::yes(Expr::OuterReferenceColumn(outer.field_from_column(&column)?.clone(), column)))
    });
    let has_null = has_rows(values(query)?.filter(value().is_null())?)?;
    when(has_rows(values(query)?.filter(value().eq(from_inside.data()?))?)?, lit(true))
        .when(has_null.or(sought.is_null().and(has_rows(rows(query))?)), lit(ScalarValue::Boolean(None)))
        .otherwise(lit(false))
}

/// Whether it is correlated, and nothing in it says that it has at most one row.
fn is_lookup(query: &Subquery) -> Result<bool> {
    let bounds_rows =
        |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Limit(_)));
    Ok(!query.outer_ref_columns.is_empty()
        && query.subquery.schema().fields().len() == 1
        && query.subquery.max_rows().is_none_or(|rows| rows > 1)
        && !query.subquery.exists(bounds_rows)?)
}

/// The count is checked outside the subquery, where only the keys that are looked up reach it.
fn only_value(query: &Subquery) -> Result<Expr> {
    let check = |arguments: &[ColumnarValue]| {
        let counts = ColumnarValue::values_to_arrays(arguments)?.remove(0);
        if as_int64_array(&counts)?.iter().any(|count| count > Some(1)) {
            return exec_err!("a subquery that stands for one value gave more than one row");
        }
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(vec![true; counts.len()]))))
    };
    let at_most_one = create_udf(
        "at_most_one",
        vec![DataType::Int64],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(check),
    );
    let is_single = at_most_one.call(vec![aggregate(rows(query), count(lit(1i64)))?]);
    when(is_single, aggregate(values(query)?, first_value(value(), Vec::new()))?).end()
}
