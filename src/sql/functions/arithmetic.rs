//! Makes integer overflow in `+`, `-`, `*` and negation an error.
//!
//! DataFusion's operators wrap. Once the types of a plan are settled, each one on integers becomes
//! a call of a function that checks. The call is a logical expression, so it is checked wherever it
//! ends up: folded as a constant, or pushed into a scan.

use std::sync::Arc;

use arrow::array::{Datum, Scalar};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;
use sqlparser::ast::BinaryOperator;

use crate::error::{Error, invalid};

/// The rule for whole plans. It must run after type coercion.
pub fn overflow_rule() -> Arc<dyn AnalyzerRule + Send + Sync> {
    Arc::new(ApplyFunctionRewrites::new(vec![Arc::new(CheckIntegers)]))
}

/// The same for one expression that is already coerced.
pub fn check_arithmetic(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| Ok(checked(expr, schema)))?.data)
}

/// The error for a result, described by `what`, that does not fit an integer type.
pub fn overflow(what: &str, data_type: &DataType) -> Error {
    let (name, wider) = match data_type {
        DataType::Int8 => ("TINYINT", "BIGINT"),
        DataType::Int16 => ("SMALLINT", "BIGINT"),
        DataType::Int32 => ("INT", "BIGINT"),
        DataType::Int64 => ("BIGINT", "DECIMAL(38, 0) or DOUBLE"),
        _ => ("an unsigned integer", "DECIMAL(38, 0) or DOUBLE"),
    };
    invalid!("integer overflow: {what} does not fit {name}; cast to {wider} first")
}

#[derive(Debug)]
struct CheckIntegers;

impl FunctionRewrite for CheckIntegers {
    fn name(&self) -> &'static str {
        "check_integers"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(checked(expr, schema))
    }
}

fn checked(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let (operation, operands) = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus, right }) => {
            (Operation::Add, vec![left, right])
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) => {
            (Operation::Subtract, vec![left, right])
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) => {
            (Operation::Multiply, vec![left, right])
        }
        Expr::Negative(operand) => (Operation::Negate, vec![operand]),
        _ => return Transformed::no(expr),
    };
    // The right one first: in a long chain it is the short one.
    if !operands.iter().rev().all(|operand| operand.get_type(schema).is_ok_and(|it| it.is_integer())) {
        return Transformed::no(expr);
    }
    let mut operands: Vec<Expr> =
        operands.into_iter().map(|operand| std::mem::take(operand.as_mut())).collect();
    let mut operations = vec![operation];
    if let Expr::ScalarFunction(call) = &mut operands[0]
        && let Some(earlier) = call.func.inner().downcast_ref::<Checked>()
    {
        operations = [&earlier.operations[..], &operations].concat();
        let earlier_operands = std::mem::take(&mut call.args);
        operands.splice(..1, earlier_operands);
    }
    Transformed::yes(ScalarUDF::new_from_impl(Checked::new(operations)).call(operands))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Negate,
}

impl Operation {
    fn symbol(self) -> char {
        match self {
            Self::Add => '+',
            Self::Subtract => '-',
            Self::Multiply => '*',
            Self::Negate => '~',
        }
    }
}

/// Applies operations to its first argument in turn. Each but negation takes the next argument.
///
/// A chain such as `a + b - c` is one call, because DataFusion plans nested calls in cubic time.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operations: Vec<Operation>,
    name: String,
    signature: Signature,
}

impl Checked {
    fn new(operations: Vec<Operation>) -> Self {
        let name = format!("checked[{}]", operations.iter().map(|it| it.symbol()).collect::<String>());
        Self { operations, name, signature: Signature::variadic_any(Volatility::Immutable) }
    }

    /// Each operation, with its right operand among `args` if it has one.
    fn steps<'a, T>(&self, args: &'a [T]) -> impl Iterator<Item = (Operation, Option<&'a T>)> {
        let mut rest = args.iter().skip(1);
        self.operations.iter().map(move |it| (*it, if *it == Operation::Negate { None } else { rest.next() }))
    }
}

/// The function that [`Checked::new`] gives this name.
#[cfg(feature = "cluster")]
pub fn checked_function(name: &str) -> Option<ScalarUDF> {
    let all = [Operation::Add, Operation::Subtract, Operation::Multiply, Operation::Negate];
    let symbols = name.strip_prefix("checked[")?.strip_suffix(']')?.chars();
    let operations = symbols.map(|symbol| all.into_iter().find(|it| it.symbol() == symbol));
    Some(ScalarUDF::new_from_impl(Checked::new(operations.collect::<Option<_>>()?)))
}

fn datum(value: &ColumnarValue) -> Result<Box<dyn Datum>> {
    Ok(match value {
        ColumnarValue::Array(array) => Box::new(array.clone()),
        ColumnarValue::Scalar(value) => Box::new(Scalar::new(value.to_array()?)),
    })
}

fn apply(
    left: ColumnarValue,
    (operation, right): (Operation, Option<&ColumnarValue>),
) -> Result<ColumnarValue> {
    let (left, right) = (datum(&left)?, right.map(datum).transpose()?);
    let (left, right) = (left.as_ref(), right.as_deref());
    let result = match (operation, right) {
        (Operation::Negate, _) | (_, None) => numeric::neg(left.get().0),
        (Operation::Add, Some(right)) => numeric::add(left, right),
        (Operation::Subtract, Some(right)) => numeric::sub(left, right),
        (Operation::Multiply, Some(right)) => numeric::mul(left, right),
    };
    let result = result.map_err(|error| match error {
        ArrowError::ArithmeticOverflow(message) => {
            overflow(message.trim_start_matches("Overflow happened on: "), left.get().0.data_type())
        }
        other => other.into(),
    })?;
    let is_scalar = |operand: &dyn Datum| operand.get().1;
    Ok(if is_scalar(left) && right.is_none_or(is_scalar) {
        ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
    } else {
        ColumnarValue::Array(result)
    })
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        &self.name
    }

    /// The name of the operators that this replaces, by which the rest of the plan refers to it.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(self.steps(args).fold(args[0].schema_name().to_string(), |left, (operation, right)| match right {
            Some(right) => left + &format!(" {} {}", operation.symbol(), right.schema_name()),
            None => format!("(- {left})"),
        }))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(given[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), args.arg_fields[0].data_type().clone(), nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.steps(&call.args).try_fold(call.args[0].clone(), apply)
    }
}

/// DataFusion's ranks and lengths are unsigned, which no user asked for. This lets the difference
/// of two be negative.
#[derive(Debug)]
pub struct SignedDifferences;

impl ExprPlanner for SignedDifferences {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_unsigned = |operand: &Expr| operand.get_type(schema).is_ok_and(|it| it.is_unsigned_integer());
        // An unsigned literal is one too large for BIGINT.
        let is_count = |operand: &Expr| operand.as_literal().is_none() && is_unsigned(operand);
        Ok(if expr.op == BinaryOperator::Minus && is_count(&expr.right) && is_count(&expr.left) {
            PlannerResult::Planned(cast(expr.left, DataType::Int64) - cast(expr.right, DataType::Int64))
        } else {
            PlannerResult::Original(expr)
        })
    }
}
