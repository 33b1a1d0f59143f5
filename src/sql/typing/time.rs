//! Arithmetic on dates, times and intervals, and `AT TIME ZONE`.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as df, Operator, binary_expr};

use super::{Text, Typed, by_signature, cast, cast_as_written, comparable, mismatch, unify};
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

pub fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_))) && !is_local_time(data_type)
}

pub fn arithmetic(left: Typed, op: Operator, right: Typed) -> Result<Typed> {
    let (a, b) = (&left.data_type, &right.data_type);
    let operands = if a.is_null() || b.is_null() {
        return Typed::null(if a.is_null() { b } else { a });
    } else if (a, op, b) == (&DataType::Date32, Operator::Minus, &DataType::Date32) {
        // DataFusion's estimates take the difference for an interval, and fail where it meets a number.
        let days = |date| Ok::<_, Error>(cast(date, &DataType::Int64)?.expr);
        return Ok(Typed::new(days(left)? - days(right)?, DataType::Int64));
    } else if *a == DataType::Date32 && b.is_integer() && matches!(op, Operator::Plus | Operator::Minus) {
        // The same estimates fail on DataFusion's own way to count days.
        let day = Typed::literal(ScalarValue::new_interval_mdn(0, 1, 0));
        vec![left, scaled(day, Operator::Multiply, right)?]
    } else if a.is_integer() && *b == DataType::Date32 && op == Operator::Plus {
        return arithmetic(right, op, left);
    } else if is_span(a) && b.is_numeric() && matches!(op, Operator::Multiply | Operator::Divide) {
        return scaled(left, op, right);
    } else if a.is_numeric() && is_span(b) && op == Operator::Multiply {
        return scaled(right, op, left);
    } else if is_span(a) && is_span(b) && op == Operator::Divide {
        return super::arithmetic(length(left)?, op, length(right)?);
    } else if is_point(a)
        && is_span(b)
        && matches!(op, Operator::Plus | Operator::Minus)
        && let Some(zone) = zone_for(&left, &right)
    {
        let span = if op == Operator::Minus { super::negative(right)? } else { right };
        let operands = vec![cast_as_written(left, &timestamp_type())?, cast(span, &INTERVAL)?, zone];
        return Ok(Typed::of_kernel(&kernels::ADD_IN_ZONE, operands));
    } else if (is_point(a) && is_point(b)) || (is_span(a) && is_span(b)) {
        unify(vec![left, right], Text::IsParsed, "arithmetic")?
    } else if is_point(a) && is_span(b) {
        shifted(left, right)?
    } else if a.is_string() && is_span(b) && left.constant().is_some() {
        let zone = left.zone.clone();
        return arithmetic(Typed { zone, ..cast_as_written(left, &timestamp_type())? }, op, right);
    } else if is_span(a) && is_point(b) && op == Operator::Plus {
        return arithmetic(right, op, left);
    } else {
        vec![left, right]
    };
    let result = by_signature(operands, |it| Ok(binary_expr(it[0].clone(), op, it[1].clone())))?;
    super::in_own_types(result)
}

/// The session's zone, if its calendar decides where an interval takes an instant.
fn zone_for(point: &Typed, span: &Typed) -> Option<Typed> {
    let follows_calendar = is_instant(&point.data_type) && matches!(span.data_type, DataType::Interval(_));
    point.zone.as_deref().filter(|_| follows_calendar).map(Typed::literal)
}

/// In microseconds, as a `DOUBLE`.
fn length(span: Typed) -> Result<Typed> {
    let micros = Typed::new(df::cast(comparable(span)?.expr, DataType::Int64), DataType::Int64);
    cast(micros, &DataType::Float64)
}

/// A span times a number, or divided by one. A duration stays a duration.
fn scaled(span: Typed, op: Operator, number: Typed) -> Result<Typed> {
    let is_duration = matches!(span.data_type, DataType::Duration(_));
    let mut operands = vec![cast(span, &INTERVAL)?, Typed::literal(1.0)];
    operands.insert(if op == Operator::Multiply { 1 } else { 2 }, cast(number, &DataType::Float64)?);
    let result = Typed::of_kernel(&kernels::SCALE_INTERVAL, operands).folded();
    if is_duration { comparable(result) } else { Ok(result) }
}

fn is_whole_days(span: &Typed) -> bool {
    matches!(span.constant(), Some(ScalarValue::IntervalMonthDayNano(span)) if span.is_none_or(|it| it.nanoseconds == 0))
}

/// The bounds and step of a series, as DataFusion takes them: `BIGINT`s, dates with a step of whole
/// days, or times in nanoseconds. Instants get the session's zone, whose calendar it then steps on.
pub fn series_bounds(mut bounds: Vec<Typed>) -> Result<Vec<Typed>> {
    if let [start, stop, step] = bounds.as_slice()
        && (is_point(&start.data_type) || is_point(&stop.data_type))
    {
        let step = cast(step.clone(), &INTERVAL)?;
        let zone = start.zone.clone();
        bounds = unify(vec![start.clone(), stop.clone()], Text::IsParsed, "a series")?;
        let wanted = match &bounds[0].data_type {
            DataType::Date32 if is_whole_days(&step) => DataType::Date32,
            instant if is_instant(instant) => {
                DataType::Timestamp(TimeUnit::Nanosecond, zone.or(Some("UTC".into())))
            }
            DataType::Timestamp(_, clock) => DataType::Timestamp(TimeUnit::Nanosecond, clock.clone()),
            _ => DataType::Timestamp(TimeUnit::Nanosecond, None),
        };
        bounds = vec![cast(bounds.remove(0), &wanted)?, cast(bounds.remove(0), &wanted)?, step];
    }
    // `--var` gives text.
    let is_number = |bound: &Typed| bound.data_type.is_integer() || bound.data_type.is_string();
    let convert = |bound: Typed| if is_number(&bound) { cast(bound, &DataType::Int64) } else { Ok(bound) };
    bounds.into_iter().map(|bound| convert(bound).map(Typed::folded)).collect()
}

/// The operands for moving a point by a span. A date stays one only if that is known to be whole days.
fn shifted(point: Typed, span: Typed) -> Result<Vec<Typed>> {
    let span = cast(span, &INTERVAL)?;
    let keeps_type = is_whole_days(&span) || matches!(point.data_type, DataType::Timestamp(..));
    Ok(vec![if keeps_type { point } else { cast_as_written(point, &timestamp_type())? }, span])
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
    let kernel = if is_instant(&from) { &kernels::LOCAL_TIME } else { &kernels::INSTANT_AT };
    Ok(Typed::of_kernel(kernel, vec![cast(time, &timestamp_type())?, cast(zone, &DataType::Utf8)?]))
}
