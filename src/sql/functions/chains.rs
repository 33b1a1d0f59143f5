//! Makes one call of each chain such as `a + b - c` or `a || b || c`: DataFusion plans nested calls in cubic time.
//!
//! This must come after the keys of `GROUP BY` are found in an expression, since one may be the start of a chain.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::checked;
use super::kernels::CONCATENATION;
use crate::sql::plan::Col;

pub fn join_chains(expr: Expr) -> Result<Expr> {
    let joined = expr.transform_up(|mut part| {
        if let Expr::ScalarFunction(outer) = &mut part
            && let Some(Expr::ScalarFunction(inner)) = outer.args.first_mut()
            && let Some(chain) = followed_by(&inner.func, &outer.func)
        {
            let mut operands = std::mem::take(&mut inner.args);
            operands.extend(outer.args.drain(1..));
            return Ok(Transformed::yes(chain.call(operands)));
        }
        Ok(Transformed::no(part))
    });
    Ok(joined?.data)
}

fn followed_by(first: &ScalarUDF, second: &ScalarUDF) -> Option<ScalarUDF> {
    if first.name() == CONCATENATION.name && second.name() == CONCATENATION.name {
        return Some(first.clone());
    }
    checked::followed_by(first, second)
}

/// If `chain` is a concatenation that begins with the shorter one `start`: the same, with `column` in its place.
pub fn with_start_replaced(chain: &Expr, start: &Expr, column: &Col) -> Option<Expr> {
    let (Expr::ScalarFunction(chain), Expr::ScalarFunction(start)) = (chain, start) else { return None };
    if chain.name() != CONCATENATION.name || start.name() != CONCATENATION.name {
        return None;
    }
    let rest = chain.args.strip_prefix(&start.args[..]).filter(|rest| !rest.is_empty())?;
    Some(chain.func.call([&[column.expr()], rest].concat()))
}
