//! `UNION`, `INTERSECT`, `EXCEPT` and `VALUES`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{self as df, Expr, JoinType, LogicalPlan, Operator, binary_expr, lit};
use sqlparser::ast::{
    self, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, TableAlias, TableFactor, Values,
};

use super::expr::as_path;
use super::scope::{Clause, Namespace, Scope};
use super::select_list::name_at;
use super::stage::Stage;
use super::subquery::has_one_row;
use super::{Binder, Output, Relation};
use crate::error::{Result, counted, invalid};
use crate::sql::plan::{Col, operators};
use crate::sql::typing::{self, Text, Typed};
use crate::table::schema::{position_of, same_name};

/// A query, and its value for each column of a set operation.
struct Operand {
    plan: LogicalPlan,
    values: Vec<Typed>,
}

impl Operand {
    fn into_columns(self, columns: &[Col]) -> Result<LogicalPlan> {
        let convert = |(value, column): (Typed, &Col)| {
            Ok((typing::cast_as_written(value, column.data_type())?.expr, column.clone()))
        };
        operators::project(
            self.plan,
            self.values.into_iter().zip(columns).map(convert).collect::<Result<_>>()?,
        )
    }
}

impl Binder<'_> {
    pub(super) fn set_operation(
        &mut self,
        left: &SetExpr,
        op: SetOperator,
        quantifier: SetQuantifier,
        right: &SetExpr,
    ) -> Result<Relation> {
        // A chain of one kind of union is one step, since it may be very long.
        let mut bodies = vec![right];
        let mut first = left;
        while let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = first
            && op == SetOperator::Union
            && *set_quantifier == quantifier
        {
            bodies.push(right);
            first = left;
        }
        bodies.push(first);
        bodies.reverse();
        let mut queries: Vec<Relation> = bodies.iter().map(|body| self.body(body)).collect::<Result<_>>()?;
        if is_by_name(quantifier) {
            name_by_text(&mut queries, &bodies);
        }
        self.combine(queries, op, quantifier).map_err(|error| error.about(&op.to_string()))
    }

    pub(super) fn combine(
        &mut self,
        queries: Vec<Relation>,
        op: SetOperator,
        quantifier: SetQuantifier,
    ) -> Result<Relation> {
        let keeps_copies = matches!(quantifier, SetQuantifier::All | SetQuantifier::AllByName);
        let (names, mut operands) =
            if is_by_name(quantifier) { by_name(queries)? } else { by_position(queries, op)? };
        for value in operands.iter_mut().flat_map(|operand| &mut operand.values) {
            value.zone = self.inputs.conventions.zone.clone();
        }
        let mut columns = Vec::new();
        for (at, name) in names.iter().enumerate() {
            let values: Vec<Typed> = operands.iter().map(|operand| operand.values[at].clone()).collect();
            let place = format!("the column {name} of {op}");
            columns.push(self.names.fresh(name, &typing::common_type(&values, Text::Wins, &place)?));
        }
        let outputs =
            names.into_iter().zip(&columns).map(|(name, it)| Output::new(name, it.clone())).collect();
        let plan = if op == SetOperator::Union {
            let inputs = operands.into_iter().map(|operand| operand.into_columns(&columns));
            let inputs: Vec<LogicalPlan> = inputs.collect::<Result<_>>()?;
            if keeps_copies && inputs.iter().all(has_one_row) {
                return self.in_turn(inputs, outputs);
            }
            let all = operators::union_all(inputs)?;
            if keeps_copies { all } else { self.distinct(all, &columns)? }
        } else {
            let others = self.names.copies(&columns);
            let right = operands.remove(1).into_columns(&others)?;
            let left = operands.remove(0).into_columns(&columns)?;
            let (left, left_keys) = self.as_set(left, &columns, keeps_copies)?;
            let (right, right_keys) = self.as_set(right, &others, keeps_copies)?;
            let same = left_keys
                .into_iter()
                .zip(right_keys)
                .map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
            let kind = if op == SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
            operators::join(left, right, kind, same.collect())?
        };
        Ok(Relation::unordered(plan, outputs))
    }

    /// The rows of `parts`, in the order of the parts.
    fn in_turn(&mut self, parts: Vec<LogicalPlan>, columns: Vec<Output>) -> Result<Relation> {
        let turn = self.names.fresh("turn", &DataType::Int64);
        let numbered =
            (0i64..).zip(parts).map(|(at, part)| operators::extend(part, vec![(lit(at), turn.clone())]));
        let plan = operators::union_all(numbered.collect::<Result<_>>()?)?;
        Ok(Relation { plan, columns, ordering: vec![turn.expr().sort(true, false)] })
    }

    /// Rows that all differ in the keys that are returned. To keep copies, each gets its number, so
    /// that the third copy on one side meets only the third on the other.
    fn as_set(
        &mut self,
        plan: LogicalPlan,
        columns: &[Col],
        keeps_copies: bool,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let key = |column: &Col| Ok(typing::comparable(Typed::from(column))?.expr);
        let mut keys: Vec<Expr> = columns.iter().map(key).collect::<Result<_>>()?;
        if !keeps_copies {
            return Ok((self.distinct(plan, columns)?, keys));
        }
        let (numbered, copy) = operators::number_rows(&mut self.names, plan, keys.clone(), Vec::new())?;
        keys.push(copy.expr());
        Ok((numbered, keys))
    }

    pub(super) fn values(&mut self, values: &Values) -> Result<Relation> {
        let Values { explicit_row: _, value_keyword: _, rows } = values;
        let width = rows.first().map_or(0, |row| row.len());
        self.within(Scope::new(Namespace::default(), Clause::From), |binder| {
            let mut by_column: Vec<Vec<Typed>> = vec![Vec::new(); width];
            for (number, row) in (1..).zip(rows) {
                if row.len() != width || width == 0 {
                    let has = counted(row.len() as u64, "value");
                    return Err(invalid!("row {number} of VALUES has {has}, and the first has {width}")
                        .about("VALUES"));
                }
                for (column, expr) in by_column.iter_mut().zip(row.iter()) {
                    column.push(binder.expr(expr)?);
                }
            }
            let mut outputs = Vec::new();
            let mut by_row: Vec<Vec<Expr>> = vec![Vec::new(); rows.len()];
            for (number, values) in (1..).zip(by_column) {
                let values = typing::unify(values, Text::IsParsed, "a column of VALUES")?;
                let name = format!("column{number}");
                outputs.push(Output::new(&name, binder.names.fresh(&name, &values[0].data_type)));
                by_row.iter_mut().zip(values).for_each(|(row, value)| row.push(value.folded().expr));
            }
            binder.plan_values(by_row, outputs)
        })
    }

    /// A row with a subquery or a volatile value needs a plan of its own.
    fn plan_values(&mut self, rows: Vec<Vec<Expr>>, outputs: Vec<Output>) -> Result<Relation> {
        let columns: Vec<Col> = outputs.iter().map(|output| output.column.clone()).collect();
        if rows.iter().flatten().all(|value| value.as_literal().is_some()) {
            let fields = columns.iter().map(Col::field).collect();
            let schema = Arc::new(DFSchema::from_unqualified_fields(fields, Default::default())?);
            return Ok(Relation::unordered(
                LogicalPlan::Values(df::Values { schema, values: rows }),
                outputs,
            ));
        }
        let mut parts = Vec::new();
        for row in rows {
            let mut stage = Stage::new(operators::one_row());
            let results = self.place_all(&mut stage, row.into_iter().zip(columns.clone()).collect())?;
            parts.push(operators::project(stage.plan, results)?);
        }
        self.in_turn(parts, outputs)
    }
}

/// The one position at which the `SELECT`s of `body` have `key`, as it is written or as an alias.
pub fn sole_position_of(key: &ast::Expr, body: &SetExpr) -> Option<usize> {
    let mut positions = BTreeSet::new();
    let mut bodies = vec![body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::Query(query) => bodies.push(&query.body),
            SetExpr::SetOperation { left, op: _, set_quantifier, right } if !is_by_name(*set_quantifier) => {
                bodies.extend([left.as_ref(), right]);
            }
            SetExpr::Select(select) => {
                let is_key = |expr: &ast::Expr| is_spelling_of(key, expr, select);
                for (position, item) in select.projection.iter().enumerate() {
                    let is_match = match item {
                        SelectItem::UnnamedExpr(expr) => is_key(expr),
                        SelectItem::ExprWithAlias { expr, alias } => {
                            is_key(expr) || is_key(&ast::Expr::Identifier(alias.clone()))
                        }
                        // After a `*`, the positions are not those of the items.
                        _ => break,
                    };
                    positions.extend(is_match.then_some(position));
                }
            }
            _ => {}
        }
    }
    positions.pop_first().filter(|_| positions.is_empty())
}

/// Whether `key` stands for `item` of `select`: it is the same, or has the name of a table before it.
fn is_spelling_of(key: &ast::Expr, item: &ast::Expr, select: &Select) -> bool {
    let has_table = |table: &ast::Ident| {
        let joined = select
            .from
            .iter()
            .flat_map(|it| it.joins.iter().map(|join| &join.relation).chain([&it.relation]));
        joined.filter_map(alias_of).any(|alias| same_name(&alias.name.value, &table.value))
    };
    match (item, as_path(key).as_deref()) {
        (ast::Expr::Identifier(name), Some([key])) => same_name(&name.value, &key.value),
        (ast::Expr::Identifier(name), Some([table, key])) => {
            same_name(&name.value, &key.value) && has_table(table)
        }
        _ => item == key,
    }
}

fn alias_of(factor: &TableFactor) -> Option<&TableAlias> {
    match factor {
        TableFactor::Table { alias, .. } | TableFactor::Derived { alias, .. } => alias.as_ref(),
        _ => None,
    }
}

fn is_by_name(quantifier: SetQuantifier) -> bool {
    matches!(quantifier, SetQuantifier::ByName | SetQuantifier::AllByName | SetQuantifier::DistinctByName)
}

/// An expression with no name is called by its position, which `BY NAME` is meant to ignore. This
/// gives those that are written alike one name, and any others different ones.
fn name_by_text(queries: &mut [Relation], bodies: &[&SetExpr]) {
    let mut texts: Vec<(&ast::Expr, String)> = Vec::new();
    let mut names: Vec<String> = Vec::new();
    for (query, body) in queries.iter_mut().zip(bodies) {
        let items = first_select(body).map_or(&[][..], |select| &select.projection);
        // Beside a `*`, the positions are not those of the items.
        let items = if items.len() == query.columns.len() { items } else { &[] };
        for (position, column) in query.columns.iter_mut().enumerate() {
            if let Some(SelectItem::UnnamedExpr(text)) = items.get(position)
                && column.name == name_at(position)
            {
                let known = texts.iter().find(|(known, _)| *known == text);
                column.name = known.map_or_else(|| name_at(names.len()), |(_, name)| name.clone());
                texts.push((text, column.name.clone()));
            }
            if !names.iter().any(|known| same_name(known, &column.name)) {
                names.push(column.name.clone());
            }
        }
    }
}

/// The `SELECT` that names the columns of `body`.
fn first_select(body: &SetExpr) -> Option<&Select> {
    match body {
        SetExpr::Select(select) => Some(select),
        SetExpr::Query(query) => first_select(&query.body),
        SetExpr::SetOperation { left, .. } => first_select(left),
        _ => None,
    }
}

fn by_position(queries: Vec<Relation>, op: SetOperator) -> Result<(Vec<String>, Vec<Operand>)> {
    let names: Vec<String> = queries[0].columns.iter().map(|output| output.name.clone()).collect();
    if let Some(other) = queries.iter().find(|query| query.columns.len() != names.len()) {
        return Err(invalid!(
            "the queries of {op} must have the same number of columns, and these have {} and {}",
            names.len(),
            other.columns.len()
        ));
    }
    let operand = |query: Relation| Operand {
        values: query.columns.iter().map(Output::value).collect(),
        plan: query.plan,
    };
    Ok((names, queries.into_iter().map(operand).collect()))
}

/// A query that lacks a column has NULL there.
fn by_name(queries: Vec<Relation>) -> Result<(Vec<String>, Vec<Operand>)> {
    let mut names: Vec<String> = Vec::new();
    for query in &queries {
        for (at, Output { name, .. }) in query.columns.iter().enumerate() {
            if query.columns[..at].iter().any(|earlier| same_name(&earlier.name, name)) {
                return Err(invalid!("BY NAME cannot match a query that has two columns called {name}"));
            }
            if !names.iter().any(|known| same_name(known, name)) {
                names.push(name.clone());
            }
        }
    }
    let mut operands = Vec::new();
    for Relation { plan, columns, ordering: _ } in queries {
        let value = |name: &String| match position_of(columns.iter().map(|it| it.name.as_str()), name) {
            Some(at) => Ok(columns[at].value()),
            None => Typed::null(&DataType::Null),
        };
        operands.push(Operand { values: names.iter().map(value).collect::<Result<_>>()?, plan });
    }
    Ok((names, operands))
}
