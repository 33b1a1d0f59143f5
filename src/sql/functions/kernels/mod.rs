//! Inner functions: those that planning puts into a plan, and that no user calls by name.
//!
//! The planner has checked and converted their arguments, so they declare no signature.

mod entries;
mod intervals;
mod keys;
mod nested;
mod numbers;
mod patterns;
mod times;
mod variants;

use arrow::array::{ArrayRef, AsArray, new_null_array};
use arrow::compute::kernels::concat_elements::concat_elements_dyn;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub use entries::*;
pub use intervals::*;
pub use keys::*;
pub use nested::*;
pub use numbers::*;
pub use patterns::*;
pub use times::*;
pub use variants::*;

use super::scalar::Arguments;
use crate::error::{Result, bail};

#[derive(Debug)]
pub struct Kernel {
    pub name: &'static str,
    /// The type of the result, from those of the arguments.
    pub result: fn(&[DataType]) -> DataType,
    pub(super) body: fn(&Arguments) -> Result<ArrayRef>,
}

/// `(rows, value)`: the value of a scalar subquery that gave that many rows.
pub static SOLE_VALUE: Kernel = Kernel {
    name: "sole_value",
    result: |types| types[1].clone(),
    body: |args| {
        if args.array(0)?.as_primitive::<Int64Type>().iter().any(|rows| rows > Some(1)) {
            bail!(
                "a subquery that stands for one value gave more than one row; aggregate them, or add ORDER BY and LIMIT 1"
            );
        }
        args.array(1)
    },
};

/// `(count)`: a count of rows for `LIMIT` or `OFFSET` that is known only when the query runs.
pub static ROW_COUNT: Kernel = Kernel {
    name: "row_count",
    result: |_| DataType::Int64,
    body: |args| {
        if let Some(count) = args.integers(0)?.iter().flatten().find(|count| *count < 0) {
            bail!("LIMIT and OFFSET cannot be negative, and one is {count}");
        }
        args.array(0)
    },
};

/// `(message)`: fails with the message, for any row that it is computed for.
pub static RAISE: Kernel = Kernel {
    name: "error",
    result: |_| DataType::Null,
    body: |args| match args.texts(0)?.iter().next() {
        Some(message) => bail!("{}", message.unwrap_or("error() was given NULL")),
        None => Ok(new_null_array(&DataType::Null, 0)),
    },
};

/// `(a, b, …)`: `a || b || …` for texts or bytes. It is a function so that the size of its result can be checked.
pub static CONCATENATION: Kernel = Kernel {
    name: "||",
    result: |types| types.iter().find(|given| !given.is_null()).cloned().unwrap_or(DataType::Null),
    body: |args| {
        let append = |start: ArrayRef, at| Ok(concat_elements_dyn(&start, &args.array(at)?)?);
        (1..args.count()).try_fold(args.array(0)?, append)
    },
};

impl Kernel {
    pub fn udf(&'static self) -> ScalarUDF {
        ScalarUDF::new_from_impl(Declared {
            kernel: self,
            signature: Signature::variadic_any(Volatility::Immutable),
        })
    }

    /// For an executor of the cluster, which is sent only the name.
    #[cfg(feature = "cluster")]
    pub fn named(name: &str) -> Option<ScalarUDF> {
        let all = [
            &SOLE_VALUE,
            &ROW_COUNT,
            &RENAME_FIELDS,
            &FIELD,
            &EMPTY_NULLS,
            &SORT_KEY,
            &VALUE_OF_SORT_KEY,
            &ENTRY,
            &VALUES_IN_ORDER,
            &SHIFT_COUNT,
            &CANONICAL,
            &FLOAT_RANK,
            &FLOAT_OF_RANK,
            &ROUND_DOUBLE,
            &DECIMAL_QUOTIENT,
            &WITHIN_PRECISION,
            &LIKE_PATTERN,
            &SIMILAR_PATTERN,
            &STRFTIME_PATTERN,
            &TEXT_TO_TIME,
            &TRY_TEXT_TO_TIME,
            &LOCAL_TIME,
            &INSTANT_AT,
            &DURATION_TO_INTERVAL,
            &INTERVAL_LENGTH,
            &INTERVAL_EPOCH,
            &INTERVAL_PART,
            &SCALE_INTERVAL,
            &ADD_IN_ZONE,
            &INTERVAL_TO_TEXT,
            &TEXT_TO_INTERVAL,
            &TRY_TEXT_TO_INTERVAL,
            &JSON_TO_NESTED,
            &TO_VARIANT,
            &JSON_TO_VARIANT,
            &VARIANT_TO_JSON,
            &VARIANT_ELEMENT,
            &VARIANT_TO_TEXT,
            &VARIANT_FIELD,
            &RAISE,
            &QUOTIENT,
            &super::events::CONDITION_BITS,
        ];
        all.into_iter().find(|kernel| kernel.name == name).map(Self::udf)
    }
}

#[derive(Debug)]
struct Declared {
    kernel: &'static Kernel,
    signature: Signature,
}

compared_by_name!(Declared);

impl ScalarUDFImpl for Declared {
    fn name(&self) -> &str {
        self.kernel.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, given: &[DataType]) -> DfResult<DataType> {
        Ok((self.kernel.result)(given))
    }

    /// Whether a NULL argument gives NULL. A condition on such a function can make an outer join an inner one.
    fn is_strict(&self) -> bool {
        self.name() == CONCATENATION.name
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        // The optimizer tries a condition on a NULL of no type, to learn whether it rejects NULLs.
        if call.args.iter().any(|arg| arg.data_type().is_null()) && !call.return_type().is_null() {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_new_null(call.return_type())?));
        }
        Arguments::apply(call, self.kernel.body)
    }
}
