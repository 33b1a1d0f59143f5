//! A short way to declare a scalar function: its parameters, its result, and a body over arrays.

use std::hash::{Hash, Hasher};

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::error::{Context, Result, bail};
use crate::time::timestamp_type;

/// The type of a parameter or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Time,
    Text,
    Integer,
    Boolean,
}

impl Kind {
    fn data_type(self) -> DataType {
        match self {
            Self::Time => timestamp_type(),
            Self::Text => DataType::Utf8,
            Self::Integer => DataType::Int64,
            Self::Boolean => DataType::Boolean,
        }
    }

    fn accepts(self, given: &DataType) -> bool {
        given.is_null()
            || match self {
                Self::Time => {
                    given.is_string() || matches!(given, DataType::Timestamp(..) | DataType::Date32)
                }
                Self::Text => !given.is_nested(),
                Self::Integer => given.is_integer(),
                Self::Boolean => *given == DataType::Boolean,
            }
    }
}

#[derive(Debug)]
pub struct Function {
    /// How to call it, as in `time_floor(time, period [, origin [, zone]])`. A parameter after the
    /// first bracket is optional.
    pub usage: &'static str,
    pub parameters: &'static [Kind],
    pub result: Kind,
    pub body: fn(&Arguments) -> Result<ArrayRef>,
}

impl Function {
    pub fn udf(&'static self) -> ScalarUDF {
        ScalarUDF::new_from_impl(Declared {
            function: self,
            signature: Signature::user_defined(Volatility::Immutable),
        })
    }
}

/// The arguments of one call, cast to the parameters' types.
pub struct Arguments {
    values: Vec<ColumnarValue>,
    rows: usize,
}

impl Arguments {
    pub fn array(&self, at: usize) -> Result<ArrayRef> {
        Ok(self.values[at].to_array(self.rows)?)
    }

    pub fn times(&self, at: usize) -> Result<TimestampMicrosecondArray> {
        Ok(self.array(at)?.as_primitive().clone())
    }

    pub fn integers(&self, at: usize) -> Result<Int64Array> {
        Ok(self.array(at)?.as_primitive().clone())
    }

    pub fn texts(&self, at: usize) -> Result<StringArray> {
        Ok(self.array(at)?.as_string().clone())
    }

    /// An argument that is the same for every row; `None` if it is left out or NULL.
    pub fn constant(&self, at: usize) -> Result<Option<&ScalarValue>> {
        match self.values.get(at) {
            None => Ok(None),
            Some(ColumnarValue::Scalar(value)) => Ok(Some(value).filter(|value| !value.is_null())),
            Some(ColumnarValue::Array(_)) => bail!("its argument {} must be a constant", at + 1),
        }
    }

    pub fn optional_text(&self, at: usize) -> Result<Option<&str>> {
        Ok(self.constant(at)?.and_then(|value| value.try_as_str().flatten()))
    }

    pub fn text(&self, at: usize) -> Result<&str> {
        let Some(text) = self.optional_text(at)? else { bail!("its argument {} cannot be NULL", at + 1) };
        Ok(text)
    }
}

#[derive(Debug)]
struct Declared {
    function: &'static Function,
    signature: Signature,
}

impl PartialEq for Declared {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Declared {}

impl Hash for Declared {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl ScalarUDFImpl for Declared {
    fn name(&self) -> &str {
        self.function.usage.split('(').next().unwrap_or_default()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> DfResult<Vec<DataType>> {
        let Function { usage, parameters, .. } = self.function;
        let required = parameters.len() - usage.matches('[').count();
        if !(required..=parameters.len()).contains(&given.len())
            || !parameters.iter().zip(given).all(|(kind, given)| kind.accepts(given))
        {
            return datafusion::common::plan_err!("call it as {usage}");
        }
        Ok(parameters[..given.len()].iter().map(|kind| kind.data_type()).collect())
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.function.result.data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let is_constant = call.args.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        let arguments = Arguments { values: call.args, rows: if is_constant { 1 } else { call.number_rows } };
        let result = (self.function.body)(&arguments).context(|| self.name().to_uppercase())?;
        Ok(if is_constant {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
        } else {
            ColumnarValue::Array(result)
        })
    }
}
