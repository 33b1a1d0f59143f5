//! Keeps `IN` true to SQL's three values.
//!
//! DataFusion merges two lists on one value as if they were plain sets. So it loses a NULL in a
//! list, and where nothing is left it answers true or false even for a NULL value.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};

#[derive(Debug)]
pub struct NullsInLists;

impl FunctionRewrite for NullsInLists {
    fn name(&self) -> &'static str {
        "nulls_in_lists"
    }

    fn rewrite(&self, expr: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let unknown = || lit(ScalarValue::Boolean(None));
        let is_null = |item: &Expr| item.as_literal().is_some_and(ScalarValue::is_null);
        Ok(match expr {
            Expr::InList(mut test) if test.list.iter().any(is_null) => {
                test.list.retain(|item| !is_null(item));
                Transformed::yes(match (test.list.is_empty(), test.negated) {
                    (true, _) => unknown(),
                    (false, true) => Expr::InList(test).and(unknown()),
                    (false, false) => Expr::InList(test).or(unknown()),
                })
            }
            _ => match may_cancel(&expr).map(|(value, op)| (value.clone(), op)) {
                Some((value, Operator::And)) => Transformed::yes(expr.or(value.is_null().and(unknown()))),
                Some((value, _)) => Transformed::yes(expr.and(value.is_not_null().or(unknown()))),
                None => Transformed::no(expr),
            },
        })
    }
}

/// The value that two lists test, and the operator between them, if merging them may leave nothing.
fn may_cancel(expr: &Expr) -> Option<(&Expr, Operator)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else { return None };
    let ((value, _), (other, _)) = (as_list(right).filter(|_| op.is_logic_operator())?, as_list(left)?);
    (value == other && !value.is_volatile() && as_list(expr).is_none()).then_some((value, *op))
}

/// The value that an expression looks for in a list, and whether it is `NOT IN`.
fn as_list(expr: &Expr) -> Option<(&Expr, bool)> {
    match expr {
        Expr::InList(test) if test.list.iter().all(|item| item.column_refs().is_empty()) => {
            Some((&test.expr, test.negated))
        }
        Expr::Not(inner) => as_list(inner).map(|(value, negated)| (value, !negated)),
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), right }) => {
            let value = right.as_literal().map(|_| left).or(left.as_literal().map(|_| right))?;
            Some((value, *op == Operator::NotEq))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            as_list(right).filter(|list| list.1 == (*op == Operator::And) && as_list(left) == Some(*list))
        }
        _ => None,
    }
}
