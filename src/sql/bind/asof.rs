//! `ASOF JOIN`: each row on the left gets the one row on the right that is nearest before it, or after it.
//!
//! The rows of both sides are sorted together, by the keys and then by the time. One pass then carries
//! each right row's columns forward to the left rows that follow it.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprFunctionExt, JoinType, LogicalPlan, Operator, WindowFrame, lit,
};

use super::Binder;
use super::stage::Stage;
use crate::error::{Result, invalid};
use crate::sql::functions::windows::sequential::Sequential;
use crate::sql::plan::operators::{self, Assignment, renamed, unchanged};
use crate::sql::plan::{Col, columns_of, depends_on, has_column};
use crate::sql::typing;

/// The condition, taken apart. In each pair, the first is of the left side.
struct Terms {
    keys: Vec<(Expr, Expr)>,
    time: (Expr, Expr),
    /// As in `left.time >= right.time`.
    op: Operator,
    /// What a right row must pass to match at all.
    eligible: Vec<Expr>,
}

impl Binder<'_> {
    pub(super) fn asof_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        on: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        if !matches!(kind, JoinType::Inner | JoinType::Left) || depends_on(&right, &left) {
            let error = invalid!("ASOF can stand only before JOIN or LEFT JOIN, and not with LATERAL");
            return Err(error.about("ASOF"));
        }
        let Terms { mut keys, time, op, eligible } = self.asof_terms(&left, &right, on)?;
        keys.push(time);
        let left_columns = columns_of(&left);
        let right_columns = columns_of(&right);
        let sources = self.names.copies(&right_columns);
        let is_right = self.names.fresh("is_right", &DataType::Boolean);

        let mut left = Stage::new(left);
        let mut right = Stage::new(right);
        self.filter(&mut right, typing::all_of(eligible))?;
        let mut left_row =
            [unchanged(&left_columns), nulls(&sources)?, vec![(lit(false), is_right.clone())]].concat();
        let mut right_row =
            [nulls(&left_columns)?, renamed(&right_columns, &sources), vec![(lit(true), is_right.clone())]]
                .concat();
        let mut sort_keys = Vec::new();
        for (of_left, of_right) in keys {
            let column = self.names.fresh("key", &typing::type_of(&of_left)?);
            left_row.push((self.place(&mut left, of_left)?, column.clone()));
            right_row.push((self.place(&mut right, of_right)?, column.clone()));
            sort_keys.push(column.expr());
        }
        let both = vec![operators::project(left.plan, left_row)?, operators::project(right.plan, right_row)?];

        // A left row with no time comes first, where there is nothing to carry.
        let looks_back = matches!(op, Operator::Gt | Operator::GtEq);
        let takes_ties = matches!(op, Operator::GtEq | Operator::LtEq);
        let time = sort_keys.remove(sort_keys.len() - 1);
        let order = vec![time.sort(looks_back, true), is_right.expr().sort(!takes_ties, true)];
        let is_matched = self.names.fresh("is_matched", &DataType::Boolean);
        let mut calls = Vec::new();
        for (source, result) in sources.iter().zip(&right_columns).chain([(&is_right, &is_matched)]) {
            let call = WindowFunction::new(Sequential::CARRY.udwf(), vec![source.expr(), is_right.expr()]);
            let call = Expr::from(call).partition_by(sort_keys.clone()).order_by(order.clone());
            calls.push((call.window_frame(WindowFrame::new(None)).build()?, result.clone()));
        }
        let carried = operators::window(&mut self.names, operators::union_all(both)?, calls)?;
        let mut tests = vec![!is_right.expr()];
        tests.extend((kind == JoinType::Inner).then(|| is_matched.expr()));
        operators::keep(operators::filter(carried, tests)?, &[left_columns, right_columns].concat())
    }

    fn asof_terms(&self, left: &LogicalPlan, right: &LogicalPlan, on: Vec<Expr>) -> Result<Terms> {
        let refusal = || {
            let error = invalid!(
                "ASOF JOIN needs exactly one of <, <=, > and >= between its sides, and otherwise only =; for anything else use LEFT JOIN LATERAL"
            );
            error.about("ASOF")
        };
        let uses = |expr: &Expr, side| self.inputs_of(expr).iter().any(|column| has_column(side, column));
        let mut keys = Vec::new();
        let mut times = Vec::new();
        let mut eligible = Vec::new();
        for condition in on {
            if !uses(&condition, left) {
                eligible.push(condition);
                continue;
            }
            if !uses(&condition, right) {
                keys.push((condition.is_true(), lit(true)));
                continue;
            }
            let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = condition else {
                return Err(refusal());
            };
            let (of_left, op, of_right) = match op.swap() {
                _ if !uses(&a, right) && !uses(&b, left) => (*a, op, *b),
                Some(swapped) if !uses(&a, left) && !uses(&b, right) => (*b, swapped, *a),
                _ => return Err(refusal()),
            };
            eligible.extend((op != Operator::IsNotDistinctFrom).then(|| of_right.clone().is_not_null()));
            match op {
                Operator::Eq | Operator::IsNotDistinctFrom => keys.push((of_left, of_right)),
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
                    times.push(((of_left, of_right), op))
                }
                _ => return Err(refusal()),
            }
        }
        let Ok([(time, op)]) = <[_; 1]>::try_from(times) else { return Err(refusal()) };
        Ok(Terms { keys, time, op, eligible })
    }
}

fn nulls(columns: &[Col]) -> Result<Vec<Assignment>> {
    columns
        .iter()
        .map(|column| Ok((lit(ScalarValue::try_new_null(column.data_type())?), column.clone())))
        .collect()
}
