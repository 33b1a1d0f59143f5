//! Arithmetic on dates, times and intervals, and `AT TIME ZONE`.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Operator, binary_expr};

use super::{Text, Typed, by_signature, cast, mismatch, unify};
use crate::error::{Error, Result};
use crate::sql::functions::kernels;
use crate::time::{is_local_time, parse_zone, timestamp_type};

pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The type of `TIMESTAMP_NTZ`.
pub fn zoneless_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, None)
}

/// Whether it is an `INTERVAL`, which Arrow has two types for: one as written, and one as measured.
pub fn is_span(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

pub fn is_point(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
}

pub fn arithmetic(left: Typed, op: Operator, right: Typed) -> Result<Typed> {
    let (a, b) = (&left.data_type, &right.data_type);
    let operands = if a.is_null() || b.is_null() {
        return Typed::null(if a.is_null() { b } else { a });
    } else if (a, op, b) == (&DataType::Date32, Operator::Minus, &DataType::Date32) {
        // DataFusion's estimates take the difference for an interval, and fail where it meets a number.
        let days = |date| Ok::<_, Error>(cast(date, &DataType::Int64)?.expr);
        return Ok(Typed::new(days(left)? - days(right)?, DataType::Int64));
    } else if (is_point(a) && is_point(b)) || (is_span(a) && is_span(b)) {
        unify(vec![left, right], Text::IsParsed, "arithmetic")?
    } else if is_point(a) && is_span(b) {
        shifted(left, right)?
    } else if is_span(a) && is_point(b) && op == Operator::Plus {
        shifted(right, left)?
    } else {
        vec![left, right]
    };
    let result = by_signature(operands, |it| Ok(binary_expr(it[0].clone(), op, it[1].clone())))?;
    super::in_own_types(result)
}

/// The operands for moving a point by a span. A date stays one only if that is known to be whole days.
fn shifted(point: Typed, span: Typed) -> Result<Vec<Typed>> {
    let span = cast(span, &INTERVAL)?;
    let is_whole_days = match span.constant() {
        Some(ScalarValue::IntervalMonthDayNano(span)) => span.is_none_or(|span| span.nanoseconds == 0),
        _ => false,
    };
    let keeps_type = is_whole_days || matches!(point.data_type, DataType::Timestamp(..));
    Ok(vec![if keeps_type { point } else { cast(point, &timestamp_type())? }, span])
}

/// An instant becomes the time that the zone's clocks showed, and such a time becomes the instant.
pub fn at_time_zone(time: Typed, zone: Typed) -> Result<Typed> {
    let from = time.data_type.clone();
    let is_text = |it: &DataType| it.is_string() || it.is_null();
    if !(is_point(&from) || is_text(&from)) || !is_text(&zone.data_type) {
        return Err(mismatch("AT TIME ZONE", [&from, &zone.data_type]));
    }
    if let Some(name) = zone.constant_text() {
        parse_zone(&name).map_err(|error| error.about(&name))?;
    }
    let is_instant = matches!(from, DataType::Timestamp(_, Some(_))) && !is_local_time(&from);
    let kernel = if is_instant { &kernels::LOCAL_TIME } else { &kernels::INSTANT_AT };
    Ok(Typed::of_kernel(kernel, vec![cast(time, &timestamp_type())?, cast(zone, &DataType::Utf8)?]))
}
