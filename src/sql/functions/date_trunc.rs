//! `date_trunc` for every year that a `TIMESTAMP` can hold.
//!
//! DataFusion's goes through nanoseconds and a time zone's calendar for each row. Times in UTC are
//! cut here as `TIME_FLOOR` cuts them, and only the other types are passed on.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Result, plan_err};
use datafusion::functions::datetime::date_trunc;
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::scalar::Arguments;
use super::time::{in_buckets, period_of};
use crate::time::{Granularity, timestamp_type};

pub fn udf() -> ScalarUDF {
    ScalarUDF::new_from_impl(DateTrunc(Signature::user_defined(Volatility::Immutable)))
        .with_aliases(["datetrunc"])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateTrunc(Signature);

impl ScalarUDFImpl for DateTrunc {
    fn name(&self) -> &str {
        "date_trunc"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let time = match given {
            [_, time @ (DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_))] => time.clone(),
            [_, DataType::Null | DataType::Date32 | DataType::Date64] => timestamp_type(),
            [_, text] if text.is_string() => timestamp_type(),
            _ => return plan_err!("call it as date_trunc('unit', time)"),
        };
        Ok(vec![DataType::Utf8, time])
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(self.coerce_types(given)?.remove(1))
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        date_trunc().output_ordering(inputs)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let data_type = call.return_type().clone();
        if data_type != timestamp_type() && data_type != DataType::Timestamp(TimeUnit::Microsecond, None) {
            return date_trunc().invoke_with_args(call);
        }
        Arguments::apply(call, |args| {
            let period = period_of(args.text(0)?)?;
            if period.mean_micros() == 1 {
                return args.array(1);
            }
            let granularity = Granularity::new(period, None, None)?;
            let starts = in_buckets(&args.times(1)?, &granularity, |bucket, _| bucket.start());
            Ok(Arc::new(starts.with_data_type(data_type)))
        })
    }
}
