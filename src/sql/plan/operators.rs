//! The relational operators, each of which builds a step or two of a plan.
//!
//! Expressions refer to columns by [`Col::expr`]. A reference to a column that the input lacks stays
//! an outer reference.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, NullEquality, TableReference, UnnestOptions};
use datafusion::datasource::provider_as_source;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::builder::unnest_with_options;
use datafusion::logical_expr::{
    Aggregate, EmptyRelation, Expr, ExprFunctionExt, ExprSchemable, Filter, GroupingSet, Join,
    JoinConstraint, JoinType, Limit, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Sort, SortExpr,
    Union, WindowFrame, binary_expr, cast, lit,
};

use super::{Col, ColumnNames, columns_of, has_column};
use crate::error::Result;

/// An expression, and the column that is to hold its value.
pub type Assignment = (Expr, Col);

/// Turns the references to columns of `inputs` into plain ones.
pub fn localize(expr: Expr, inputs: &[&DFSchema]) -> Result<Expr> {
    let localized = expr.transform_up(|part| match part {
        Expr::OuterReferenceColumn(_, column)
            if inputs.iter().any(|input| input.has_column_with_unqualified_name(&column.name)) =>
        {
            Ok(Transformed::yes(Expr::Column(column)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(localized?.data)
}

fn localize_all(exprs: Vec<Expr>, input: &LogicalPlan) -> Result<Vec<Expr>> {
    exprs.into_iter().map(|expr| localize(expr, &[input.schema()])).collect()
}

fn localize_keys(keys: &[SortExpr], input: &LogicalPlan) -> Result<Vec<SortExpr>> {
    keys.iter().map(|key| Ok(key.with_expr(localize(key.expr.clone(), &[input.schema()])?))).collect()
}

/// Assignments that pass `columns` on as they are.
pub fn unchanged(columns: &[Col]) -> Vec<Assignment> {
    renamed(columns, columns)
}

pub fn renamed(from: &[Col], to: &[Col]) -> Vec<Assignment> {
    from.iter().map(Col::expr).zip(to.iter().cloned()).collect()
}

/// Conditions that each pair of columns is equal, or NULL on both sides.
pub fn not_distinct(left: &[Col], right: &[Col]) -> Vec<Expr> {
    let test =
        |(left, right): (&Col, &Col)| binary_expr(left.expr(), Operator::IsNotDistinctFrom, right.expr());
    left.iter().zip(right).map(test).collect()
}

/// All the rows of a table, whose columns become `columns`.
pub fn scan(name: &str, table: Arc<dyn TableProvider>, columns: &[Col]) -> Result<LogicalPlan> {
    let scan =
        LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)?.build()?;
    let stored = scan.schema().columns().into_iter().map(Expr::Column);
    let exprs = stored.zip(columns).map(|(stored, column)| stored.alias(column.name())).collect();
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(scan))?))
}

/// One row with no columns.
pub fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) })
}

pub fn project(input: LogicalPlan, assignments: Vec<Assignment>) -> Result<LogicalPlan> {
    let mut exprs = Vec::new();
    for (expr, column) in assignments {
        exprs.push(match localize(expr, &[input.schema()])? {
            Expr::Column(same) if same.name == column.name() => Expr::Column(same),
            other => other.alias(column.name()),
        });
    }
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?))
}

/// What a projection computes, in the form that [`project`] takes.
pub fn assignments_of(projection: &Projection) -> Vec<Assignment> {
    let columns = projection.schema.fields().iter().map(|field| Col::new(field.name(), field.data_type()));
    projection.expr.iter().cloned().map(Expr::unalias).zip(columns).collect()
}

/// Leaves only `columns`.
pub fn keep(input: LogicalPlan, columns: &[Col]) -> Result<LogicalPlan> {
    if columns_of(&input) == columns { Ok(input) } else { project(input, unchanged(columns)) }
}

/// Adds columns to those that there are.
pub fn extend(input: LogicalPlan, added: Vec<Assignment>) -> Result<LogicalPlan> {
    if added.is_empty() {
        return Ok(input);
    }
    let mut assignments = unchanged(&columns_of(&input));
    assignments.extend(added);
    project(input, assignments)
}

/// Gives some columns other names, and keeps the rest.
pub fn rename(input: LogicalPlan, from: &[Col], to: &[Col]) -> Result<LogicalPlan> {
    if from.is_empty() {
        return Ok(input);
    }
    let mut others = columns_of(&input);
    others.retain(|column| !from.contains(column));
    project(input, [unchanged(&others), renamed(from, to)].concat())
}

/// Keeps the rows for which all of `conditions` are true.
pub fn filter(input: LogicalPlan, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(match localize_all(conditions, &input)?.into_iter().reduce(Expr::and) {
        Some(predicate) => LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input))?),
        None => input,
    })
}

/// Unless DataFusion knows the right side to be smaller, it holds the left one in memory.
pub fn join(left: LogicalPlan, right: LogicalPlan, kind: JoinType, on: Vec<Expr>) -> Result<LogicalPlan> {
    let condition = match on.into_iter().reduce(Expr::and) {
        Some(condition) => Some(localize(condition, &[left.schema(), right.schema()])?),
        None if kind == JoinType::Inner => None,
        None => Some(lit(true)),
    };
    Ok(LogicalPlan::Join(Join::try_new(
        Arc::new(left),
        Arc::new(right),
        Vec::new(),
        condition,
        kind,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )?))
}

/// All the rows of `inputs`, which have the same columns.
pub fn union_all(inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    Ok(match <[_; 1]>::try_from(inputs) {
        Ok([only]) => only,
        Err(inputs) => {
            LogicalPlan::Union(Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect())?)
        }
    })
}

/// The different values of `columns`, and nothing else.
pub fn distinct(input: LogicalPlan, columns: &[Col]) -> Result<LogicalPlan> {
    if columns.is_empty() {
        return limit(project(input, Vec::new())?, &[], 0, Some(1));
    }
    group(input, columns.iter().map(Col::expr).collect(), Vec::new())
}

/// A bare aggregation, whose keys and operands are columns already.
pub fn group(input: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    let keys = localize_all(keys, &input)?;
    let calls = localize_all(calls, &input)?;
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), keys, calls)?))
}

/// One row for each group, with its keys and the results of `calls`. `sets` are grouping sets, by
/// the positions of their keys.
pub fn aggregate(
    names: &mut ColumnNames,
    input: LogicalPlan,
    keys: Vec<Assignment>,
    sets: Option<Vec<Vec<usize>>>,
    calls: Vec<Assignment>,
) -> Result<LogicalPlan> {
    let mut operands = Operands { names, input: &input, computed: Vec::new() };
    let mut results = Vec::new();
    let mut group_by = Vec::new();
    for (key, column) in keys {
        let key = operands.column(key)?.expr();
        group_by.push(key.clone());
        results.push((key, column));
    }
    let calls = operands.in_calls(calls, &mut results)?;
    let group_by = match sets {
        Some(sets) => {
            let keys_of = |set: Vec<usize>| set.into_iter().map(|at| group_by[at].clone()).collect();
            vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.into_iter().map(keys_of).collect()))]
        }
        None => without_repeats(group_by),
    };
    let computed = operands.computed;
    project(group(extend(input, computed)?, group_by, calls)?, results)
}

/// Adds the results of window functions to each row.
pub fn window(names: &mut ColumnNames, input: LogicalPlan, calls: Vec<Assignment>) -> Result<LogicalPlan> {
    if calls.is_empty() {
        return Ok(input);
    }
    let mut results = unchanged(&columns_of(&input));
    let mut operands = Operands { names, input: &input, computed: Vec::new() };
    let calls = operands.in_calls(calls, &mut results)?;
    let computed = operands.computed;
    let input = extend(input, computed)?;
    let calls = localize_all(calls, &input)?;
    project(LogicalPlanBuilder::window_plan(input, calls)?, results)
}

/// Adds a column that numbers the rows of each partition from 1.
pub fn number_rows(
    names: &mut ColumnNames,
    input: LogicalPlan,
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
) -> Result<(LogicalPlan, Col)> {
    let call = row_number()
        .partition_by(partition_by)
        .order_by(order_by)
        .window_frame(WindowFrame::new(None))
        .build()?;
    let unsigned = names.fresh("row_number", &DataType::UInt64);
    let number = names.fresh("row_number", &DataType::Int64);
    let mut results = unchanged(&columns_of(&input));
    results.push((cast(unsigned.expr(), DataType::Int64), number.clone()));
    Ok((project(window(names, input, vec![(call, unsigned)])?, results)?, number))
}

/// `keys` are columns of `input`.
pub fn sort(input: LogicalPlan, keys: &[SortExpr]) -> Result<LogicalPlan> {
    if keys.is_empty() {
        return Ok(input);
    }
    let expr = localize_keys(keys, &input)?;
    Ok(LogicalPlan::Sort(Sort { expr, input: Arc::new(input), fetch: None }))
}

/// The `fetch` rows that follow the first `skip`, in the order of `keys`.
pub fn limit(input: LogicalPlan, keys: &[SortExpr], skip: i64, fetch: Option<i64>) -> Result<LogicalPlan> {
    // DataFusion's sorts and aggregations cannot keep no rows.
    if fetch == Some(0) {
        let schema = input.schema().clone();
        return Ok(LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }));
    }
    Ok(LogicalPlan::Limit(Limit {
        skip: Some(Box::new(lit(skip))),
        fetch: fetch.map(|rows| Box::new(lit(rows))),
        input: Arc::new(sort(input, keys)?),
    }))
}

/// Whether `plan` is a [`limit`] that has sorted its rows by `keys` already.
pub fn is_limited_in_order(plan: &LogicalPlan, keys: &[SortExpr]) -> Result<bool> {
    let LogicalPlan::Limit(limit) = plan else { return Ok(false) };
    let LogicalPlan::Sort(sort) = limit.input.as_ref() else { return Ok(false) };
    Ok(sort.expr == localize_keys(keys, plan)?)
}

/// Repeats each row for each element of some arrays, side by side. Each is assigned to the column
/// that is to hold its elements.
pub fn unnest(input: LogicalPlan, arrays: Vec<Assignment>, options: UnnestOptions) -> Result<LogicalPlan> {
    let columns = arrays.iter().map(|(_, column)| Column::new_unqualified(column.name())).collect();
    Ok(unnest_with_options(extend(input, arrays)?, columns, options)?)
}

fn without_repeats(exprs: Vec<Expr>) -> Vec<Expr> {
    let mut kept = Vec::new();
    for expr in exprs {
        if !kept.contains(&expr) {
            kept.push(expr);
        }
    }
    kept
}

/// Moves the operands of aggregate and window functions into columns of their own. DataFusion names
/// a call by its text, which then differs between any two calls that differ.
struct Operands<'a> {
    names: &'a mut ColumnNames,
    input: &'a LogicalPlan,
    computed: Vec<Assignment>,
}

impl Operands<'_> {
    fn column(&mut self, expr: Expr) -> Result<Col> {
        if let Some(column) = Col::of(&expr).filter(|column| has_column(self.input, column)) {
            return Ok(column);
        }
        if let Some((_, column)) = self.computed.iter().find(|(known, _)| *known == expr) {
            return Ok(column.clone());
        }
        let column = self.names.fresh("operand", &expr.get_type(self.input.schema())?);
        self.computed.push((expr, column.clone()));
        Ok(column)
    }

    /// Returns the different calls, and adds to `results` where the value of each is to go.
    fn in_calls(&mut self, calls: Vec<Assignment>, results: &mut Vec<Assignment>) -> Result<Vec<Expr>> {
        let mut plain_calls = Vec::new();
        for (call, column) in calls {
            let call = call.map_children(|operand| match operand {
                Expr::Literal(..) => Ok(Transformed::no(operand)),
                other => {
                    Ok(Transformed::yes(Expr::Column(Column::new_unqualified(self.column(other)?.name()))))
                }
            });
            let call = call?.data;
            let result = Column::new_unqualified(call.schema_name().to_string());
            results.push((Expr::Column(result), column));
            plain_calls.push(call);
        }
        Ok(without_repeats(plain_calls))
    }
}
