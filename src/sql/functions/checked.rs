//! Makes integer overflow in `+`, `-`, `*` and negation an error.
//!
//! DataFusion's operators wrap, so on integers each is a call of a function that checks. It is
//! checked wherever it ends up: folded as a constant, or pushed into a scan.

use std::sync::Arc;

use arrow::array::{Datum, Scalar};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use crate::error::{Error, invalid};

/// `None` for an operator that DataFusion checks itself.
pub fn operation(op: Operator) -> Option<Operation> {
    match op {
        Operator::Plus => Some(Operation::Add),
        Operator::Minus => Some(Operation::Subtract),
        Operator::Multiply => Some(Operation::Multiply),
        _ => None,
    }
}

/// `operands` are integers of one type.
pub fn call(operation: Operation, operands: Vec<Expr>) -> Expr {
    ScalarUDF::new_from_impl(Checked::new(vec![operation])).call(operands)
}

/// The function that does the operations of `first` and then those of `second`, if both are such arithmetic.
pub fn followed_by(first: &ScalarUDF, second: &ScalarUDF) -> Option<ScalarUDF> {
    let first = &first.inner().downcast_ref::<Checked>()?.operations;
    let second = &second.inner().downcast_ref::<Checked>()?.operations;
    Some(ScalarUDF::new_from_impl(Checked::new([&first[..], second].concat())))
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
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
pub fn named(name: &str) -> Option<ScalarUDF> {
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
