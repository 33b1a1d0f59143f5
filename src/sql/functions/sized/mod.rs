//! Refuses a value that is too large before it is made.
//!
//! A few functions make a value of any size from small arguments, and nothing can spill one value.

mod growth;

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use self::growth::Growth;
use super::kernels::CONCATENATION;
use crate::memory::ValueLimits;

const GROWING: &[(&str, Growth)] = &[
    ("repeat", Growth::Repeats),
    ("array_repeat", Growth::Repeats),
    ("lpad", Growth::Fills(1)),
    ("rpad", Growth::Fills(1)),
    ("array_resize", Growth::Fills(8)),
    ("replace", Growth::Replaces),
    ("regexp_replace", Growth::ReplacesMatches),
    (CONCATENATION.name, Growth::Concatenates),
    ("concat", Growth::Concatenates),
    ("concat_ws", Growth::SeparatesArguments),
    ("array_to_string", Growth::SeparatesElements),
    ("range", Growth::Counts),
    ("generate_series", Growth::Counts),
];

pub fn register(state: &mut SessionState, memory_limit: usize) -> Result<()> {
    state.register_udf(Arc::new(CONCATENATION.udf()))?;
    for (name, growth) in GROWING {
        let sized = SizeChecked {
            function: state.udf(name)?,
            growth: *growth,
            limits: ValueLimits::under(memory_limit),
        };
        state.register_udf(Arc::new(ScalarUDF::new_from_impl(sized)))?;
    }
    Ok(())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SizeChecked {
    function: Arc<ScalarUDF>,
    growth: Growth,
    limits: ValueLimits,
}

impl SizeChecked {
    fn check(&self, call: &ScalarFunctionArgs) -> Result<()> {
        if self.growth.total_bound(call).is_some_and(|bytes| bytes <= self.limits.value_bytes) {
            return Ok(());
        }
        let args = ColumnarValue::values_to_arrays(&call.args)?;
        let sizes = self.growth.sizes(&args)?;
        let largest = sizes.iter().copied().max().unwrap_or(0);
        self.limits.check_value(self.name(), largest)?;
        // Constant arguments give one value, which is then copied to every row.
        let total = if sizes.len() == 1 { largest * call.number_rows as u128 } else { sizes.iter().sum() };
        Ok(self.limits.check_batch(self.name(), total, call.number_rows)?)
    }
}

impl ScalarUDFImpl for SizeChecked {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.function.return_field_from_args(args)
    }

    fn is_strict(&self) -> bool {
        self.function.is_strict()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.function.documentation()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.check(&call)?;
        self.function.invoke_with_args(call)
    }
}
