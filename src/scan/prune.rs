//! What the bounds of some rows say about a condition: whether it can be true, false or NULL.
//!
//! The answer may allow too much but never too little. Rows that cannot pass are skipped, and rows
//! that cannot fail need no test.

use std::cmp::Ordering;

use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::CANONICAL_FLOATS;
use crate::table::Bounds;

/// The results that a condition may have on some row.
#[derive(Clone, Copy, Debug)]
pub struct Outcomes {
    pub yes: bool,
    pub no: bool,
    pub null: bool,
}

impl Outcomes {
    const ANY: Self = Self { yes: true, no: true, null: true };

    fn not(self) -> Self {
        Self { yes: self.no, no: self.yes, null: self.null }
    }

    fn and(self, other: Self) -> Self {
        Self { yes: self.yes && other.yes, no: self.no || other.no, null: self.null || other.null }
    }
}

#[derive(Debug)]
pub enum BoundsTest {
    Compare(usize, Operator, ScalarValue),
    In(usize, Vec<ScalarValue>),
    IsNull(usize),
    Not(Box<Self>),
    And(Box<Self>, Box<Self>),
    Unknown,
}

impl BoundsTest {
    pub fn new(expr: &Expr, table: &SchemaRef) -> Self {
        Self::try_new(expr, table).unwrap_or(Self::Unknown)
    }

    fn try_new(expr: &Expr, table: &SchemaRef) -> Option<Self> {
        let new = |expr| Box::new(Self::new(expr, table));
        let not = |test| Box::new(Self::Not(test));
        let column = |expr: &Expr| {
            let bare = match expr {
                Expr::ScalarFunction(call) if call.name() == CANONICAL_FLOATS => &call.args[0],
                other => other,
            };
            table.index_of(&bare.try_as_col()?.name).ok()
        };
        let value = |expr: &Expr, column: usize| {
            expr.as_literal()
                .filter(|value| !value.is_null() && value.data_type() == *table.field(column).data_type())
                .cloned()
        };
        Some(match expr {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                Self::And(new(left), new(right))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Self::Not(Box::new(Self::And(not(new(left)), not(new(right)))))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match column(left) {
                Some(at) => Self::Compare(at, *op, value(right, at)?),
                None => Self::Compare(column(right)?, op.swap()?, value(left, column(right)?)?),
            },
            Expr::InList(list) => {
                let at = column(&list.expr)?;
                let test = Self::In(at, list.list.iter().map(|item| value(item, at)).collect::<Option<_>>()?);
                if list.negated { Self::Not(Box::new(test)) } else { test }
            }
            Expr::Not(inner) => Self::Not(new(inner)),
            Expr::IsNull(inner) => Self::IsNull(column(inner)?),
            Expr::IsNotNull(inner) => Self::Not(Box::new(Self::IsNull(column(inner)?))),
            Expr::Column(_) => Self::Compare(column(expr)?, Operator::Eq, ScalarValue::Boolean(Some(true))),
            _ => return None,
        })
    }

    /// `bounds` gives the bounds of a column.
    pub fn outcomes(&self, bounds: &dyn Fn(usize) -> Bounds) -> Outcomes {
        match self {
            Self::Compare(column, op, value) => compare(&bounds(*column), *op, value),
            Self::In(column, values) => {
                let (bounds, none) = (bounds(*column), Outcomes { yes: false, no: true, null: false });
                values
                    .iter()
                    .fold(none, |any, value| any.not().and(compare(&bounds, Operator::Eq, value).not()).not())
            }
            Self::IsNull(column) => {
                let bounds = bounds(*column);
                Outcomes { yes: bounds.may_have_null, no: bounds.may_have_value, null: false }
            }
            Self::Not(inner) => inner.outcomes(bounds).not(),
            Self::And(left, right) => left.outcomes(bounds).and(right.outcomes(bounds)),
            Self::Unknown => Outcomes::ANY,
        }
    }
}

fn compare(bounds: &Bounds, op: Operator, value: &ScalarValue) -> Outcomes {
    // The two zeros sort apart yet may compare equal, so a comparison with zero is left to the rows.
    if matches!(value, ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0))) {
        return Outcomes::ANY;
    }
    let order = |bound: &Option<ScalarValue>| bound.as_ref()?.partial_cmp(value);
    let (min, max) =
        (order(&bounds.min).unwrap_or(Ordering::Less), order(&bounds.max).unwrap_or(Ordering::Greater));
    let (below, equal, above) = (min.is_lt(), min.is_le() && max.is_ge(), max.is_gt());
    let (yes, no) = match op {
        Operator::Eq => (equal, below || above),
        Operator::NotEq => (below || above, equal),
        Operator::Lt => (below, equal || above),
        Operator::LtEq => (below || equal, above),
        Operator::Gt => (above, below || equal),
        Operator::GtEq => (above || equal, below),
        _ => return Outcomes::ANY,
    };
    Outcomes {
        yes: yes && bounds.may_have_value,
        no: no && bounds.may_have_value,
        null: bounds.may_have_null,
    }
}
