//! Stand-ins for those of DataFusion's functions and casts that know fewer years or fewer spellings.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, DurationMicrosecondArray, TimestampMicrosecondArray};
use arrow::datatypes::{
    DataType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType,
};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarUDF, TryCast, Volatility, create_udf,
};

use crate::error::{excerpt, invalid};
use crate::time::{Granularity, Instant, parse_times, timestamp_type};

/// The units of `date_trunc`, as periods.
const UNITS: &[(&str, &str)] = &[
    ("second", "PT1S"),
    ("minute", "PT1M"),
    ("hour", "PT1H"),
    ("day", "P1D"),
    ("week", "P1W"),
    ("month", "P1M"),
    ("quarter", "P3M"),
    ("year", "P1Y"),
];

static TO_TIME: LazyLock<ScalarUDF> =
    LazyLock::new(|| time_function("text_to_time", DataType::Utf8View, text_to_time));
static TRY_TO_TIME: LazyLock<ScalarUDF> =
    LazyLock::new(|| time_function("try_text_to_time", DataType::Utf8View, |texts| Ok(parse_times(texts)?)));

/// An interval as a duration.
pub static LENGTH: LazyLock<ScalarUDF> = LazyLock::new(|| {
    let (from, to) =
        (DataType::Interval(IntervalUnit::MonthDayNano), DataType::Duration(TimeUnit::Microsecond));
    function("interval_length", from, to, |intervals| {
        let lengths: DurationMicrosecondArray =
            intervals.as_primitive::<IntervalMonthDayNanoType>().unary(micros_in);
        Ok(Arc::new(lengths))
    })
});

pub fn replacement(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let is_text = |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| data_type.is_string());
    let is_time = |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| data_type == timestamp_type());
    let (function, argument): (ScalarUDF, &Expr) = match expr {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == timestamp_type() && is_text(expr) => {
            (TO_TIME.clone(), expr)
        }
        Expr::TryCast(TryCast { expr, field }) if *field.data_type() == timestamp_type() && is_text(expr) => {
            (TRY_TO_TIME.clone(), expr)
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) => match (func.name(), &args[..]) {
            ("to_timestamp", [text]) if is_text(text) => (TO_TIME.clone(), text),
            ("date_trunc", [unit, time]) if is_time(time) => (date_trunc(unit.as_literal()?)?, time),
            ("date_bin", [stride, time]) if is_time(time) => (date_bin(stride.as_literal()?)?, time),
            _ => return None,
        },
        _ => return None,
    };
    Some(function.call(vec![argument.clone()]))
}

/// The function of this file that has this name.
#[cfg(feature = "cluster")]
pub fn stand_in(name: &str) -> Option<ScalarUDF> {
    if let Some(unit) = name.strip_prefix("start_of_") {
        return date_trunc(&unit.into());
    }
    if let Some(stride) = name.strip_prefix("bin_of_") {
        return stride.strip_suffix("_micros")?.parse().ok().map(bins_of);
    }
    [&TO_TIME, &TRY_TO_TIME, &LENGTH]
        .into_iter()
        .find(|function| function.name() == name)
        .map(|function| ScalarUDF::clone(function))
}

fn function(
    name: &str,
    parameter: DataType,
    result: DataType,
    body: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    let invoke = move |args: &[ColumnarValue]| {
        let values = body(&ColumnarValue::values_to_arrays(args)?[0])?;
        Ok(match args[0] {
            ColumnarValue::Scalar(_) => ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?),
            ColumnarValue::Array(_) => ColumnarValue::Array(values),
        })
    };
    create_udf(name, vec![parameter], result, Volatility::Immutable, Arc::new(invoke))
}

fn time_function(
    name: &str,
    parameter: DataType,
    body: impl Fn(&ArrayRef) -> Result<TimestampMicrosecondArray> + Send + Sync + 'static,
) -> ScalarUDF {
    function(name, parameter, timestamp_type(), move |values| {
        Ok(Arc::new(body(values)?.with_data_type(timestamp_type())))
    })
}

fn text_to_time(texts: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    let times = parse_times(texts)?;
    match texts.as_string_view().iter().zip(&times).find_map(|(text, time)| text.filter(|_| time.is_none())) {
        Some(text) => {
            Err(invalid!("'{}' is not a time; write one like '2026-01-05 14:30:00'", excerpt(text)).into())
        }
        None => Ok(times),
    }
}

fn date_trunc(unit: &ScalarValue) -> Option<ScalarUDF> {
    let unit = unit.try_as_str()??;
    let (unit, period) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    let granularity: Granularity = period.parse().ok()?;
    Some(time_function(&format!("start_of_{unit}"), timestamp_type(), move |times| {
        // Rows mostly come in time order, so the last bucket is nearly always the next one too.
        let last = std::cell::Cell::new(granularity.bucket(Instant::FIRST));
        Ok(times.as_primitive::<TimestampMicrosecondType>().unary(|micros| {
            if !last.get().contains(Instant::from_micros(micros)) {
                last.set(granularity.bucket(Instant::from_micros(micros)));
            }
            last.get().start().micros()
        }))
    }))
}

/// Only for a stride of a fixed number of microseconds.
fn date_bin(stride: &ScalarValue) -> Option<ScalarUDF> {
    let ScalarValue::IntervalMonthDayNano(Some(stride)) = stride else { return None };
    let stride = Some(micros_in(*stride))
        .filter(|micros| *micros > 0 && stride.months == 0 && stride.nanoseconds % 1000 == 0)?;
    Some(bins_of(stride))
}

fn bins_of(stride: i64) -> ScalarUDF {
    time_function(&format!("bin_of_{stride}_micros"), timestamp_type(), move |times| {
        let times = times.as_primitive::<TimestampMicrosecondType>();
        Ok(times.unary(|micros| micros.saturating_sub(micros.rem_euclid(stride))))
    })
}

/// As in PostgreSQL, a month counts as 30 days.
fn micros_in(interval: IntervalMonthDayNano) -> i64 {
    let days = i64::from(interval.months) * 30 + i64::from(interval.days);
    days.saturating_mul(86_400_000_000).saturating_add(interval.nanoseconds / 1000)
}
