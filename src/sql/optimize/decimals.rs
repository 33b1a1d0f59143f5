//! Quicker arithmetic for the decimals that most tables have: those whose digits fit in 64 bits.
//!
//! Arrow checks each 128-bit product for overflow, which is slow. Operands of 64 bits cannot overflow,
//! so a batch that has only those needs no check. Any other goes to Arrow.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array, Decimal256Array, Scalar};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, i256};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    BinaryExpr, Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::cpu::vectorized;

/// Rewrites the arithmetic in the projections of an optimized plan.
pub fn with_quick_decimals(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|step| {
        let LogicalPlan::Projection(projection) = &step else { return Ok(Transformed::no(step)) };
        let schema = projection.input.schema().clone();
        if !schema.fields().iter().any(|field| field.data_type().is_decimal()) {
            return Ok(Transformed::no(step));
        }
        let names = NamePreserver::new(&step);
        step.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|part| Ok(quicker(part, &schema)))?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(rewritten?.data)
}

fn quicker(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let digits = |operand: &Expr| match operand.get_type(schema) {
        Ok(DataType::Decimal128(precision, scale)) => Some((precision, scale)),
        _ => None,
    };
    let operation = match &expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::Plus => Some(Operation::Add),
            Operator::Minus => Some(Operation::Subtract),
            Operator::Multiply => Some(Operation::Multiply),
            _ => None,
        }
        .filter(|_| digits(left).and(digits(right)).is_some()),
        Expr::Cast(Cast { expr: operand, field }) => match (field.data_type(), digits(operand)) {
            (DataType::Decimal256(wide, to), Some((narrow, from))) if *wide >= narrow && *to == from => {
                Some(Operation::Widen)
            }
            _ => None,
        },
        _ => None,
    };
    let Some((operation, Ok(result))) = operation.map(|operation| (operation, expr.get_type(schema))) else {
        return Transformed::no(expr);
    };
    let operands = match expr {
        Expr::BinaryExpr(BinaryExpr { left, right, .. }) => vec![*left, *right],
        Expr::Cast(Cast { expr, .. }) => vec![*expr],
        other => return Transformed::no(other),
    };
    let function =
        QuickDecimal { operation, result, signature: Signature::variadic_any(Volatility::Immutable) };
    Transformed::yes(ScalarUDF::new_from_impl(function).call(operands))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    /// To 256 bits, as a sum of many digits needs.
    Widen,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct QuickDecimal {
    operation: Operation,
    result: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for QuickDecimal {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "decimal[+]",
            Operation::Subtract => "decimal[-]",
            Operation::Multiply => "decimal[*]",
            Operation::Widen => "decimal[wide]",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let operands = call.args.iter().map(|operand| {
            Ok(match operand {
                ColumnarValue::Array(array) => Box::new(array.clone()) as Box<dyn Datum>,
                ColumnarValue::Scalar(value) => Box::new(Scalar::new(value.to_array()?)),
            })
        });
        let operands: Vec<Box<dyn Datum>> = operands.collect::<Result<_>>()?;
        let result = match operands.as_slice() {
            [left, right] => self.compute(left.as_ref(), right.as_ref())?,
            _ => {
                let narrow = operands[0].get().0.as_primitive::<Decimal128Type>();
                let wide: Decimal256Array = narrow.unary(i256::from_i128);
                Arc::new(wide.with_data_type(self.result.clone()))
            }
        };
        Ok(match operands.iter().all(|operand| operand.get().1) {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

impl QuickDecimal {
    fn compute(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef> {
        if let Some(result) = self.in_64_bits(left, right) {
            return Ok(Arc::new(result.with_data_type(self.result.clone())));
        }
        Ok(match self.operation {
            Operation::Add => numeric::add(left, right)?,
            Operation::Subtract => numeric::sub(left, right)?,
            _ => numeric::mul(left, right)?,
        })
    }

    /// `None` if an operand needs more bits.
    fn in_64_bits(&self, left: &dyn Datum, right: &dyn Datum) -> Option<Decimal128Array> {
        let scale_of = |operand: &dyn Datum| operand.get().0.as_primitive::<Decimal128Type>().scale();
        // A sum has the larger of its operands' scales.
        let scale = scale_of(left).max(scale_of(right));
        let factor = |operand| 10i64.checked_pow(scale.abs_diff(scale_of(operand)).into());
        let (of_left, of_right) = (factor(left)?, factor(right)?);
        let product = |a: i64, b: i64| i128::from(a) * i128::from(b);
        match self.operation {
            Operation::Add => combine(left, right, move |a, b| product(a, of_left) + product(b, of_right)),
            Operation::Subtract => {
                combine(left, right, move |a, b| product(a, of_left) - product(b, of_right))
            }
            _ => combine(left, right, product),
        }
    }
}

/// Gives `operation` each pair of operands. `None` if any needs more than 64 bits, or is a constant NULL.
fn combine(
    left: &dyn Datum,
    right: &dyn Datum,
    operation: impl Fn(i64, i64) -> i128,
) -> Option<Decimal128Array> {
    let ((left, is_left_constant), (right, is_right_constant)) = (left.get(), right.get());
    let (left, right) = (left.as_primitive::<Decimal128Type>(), right.as_primitive::<Decimal128Type>());
    if !fit_64_bits(left.values()) || !fit_64_bits(right.values()) {
        return None;
    }
    let (values, nulls): (Vec<i128>, _) = match (is_left_constant, is_right_constant) {
        (true, false) => {
            let a = left.iter().next()?? as i64;
            (right.values().iter().map(move |b| operation(a, *b as i64)).collect(), right.nulls().cloned())
        }
        (false, true) => {
            let b = right.iter().next()?? as i64;
            (left.values().iter().map(move |a| operation(*a as i64, b)).collect(), left.nulls().cloned())
        }
        _ => {
            let pairs = left.values().iter().zip(right.values().iter());
            let values = pairs.map(move |(a, b)| operation(*a as i64, *b as i64)).collect();
            (values, NullBuffer::union(left.nulls(), right.nulls()))
        }
    };
    Some(Decimal128Array::new(values.into(), nulls))
}

fn fit_64_bits(values: &[i128]) -> bool {
    let excess = |value: &i128| (value >> 64) as i64 ^ (*value as i64 >> 63);
    vectorized(
        #[inline(always)]
        || values.iter().fold(0, |bits, value| bits | excess(value)) == 0,
    )
}
