//! Casts, and the one type that several values are brought to where they meet.

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::logical_expr::type_coercion::binary::{comparison_coercion, type_union_coercion};
use datafusion::logical_expr::{self as df, lit};

use super::decimal::{self, Digits};
use super::time::{is_instant, is_point, is_span, zoneless_type};
use super::{Typed, case, evaluate, nested};
use crate::error::{Error, Result, bail, invalid};
use crate::sql::functions::{is_json, kernels};
use crate::table::schema::sql_type;
use crate::time::{is_local_time, local_time_type, timestamp_type};
use crate::variant::is_variant;

/// What happens where text meets a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Text {
    /// The text is read as a number, as in a comparison.
    IsParsed,
    /// The number is written as text, as in `CASE` and `UNION`.
    Wins,
}

/// A value that does not convert is an error: at once if it is a literal, and else when it is met.
pub fn cast(value: Typed, to: &DataType) -> Result<Typed> {
    let is_literal = value.expr.as_literal().is_some();
    if value.data_type == *to {
        return Ok(value);
    }
    let converted = convert(value, to, false)?;
    Ok(if is_literal { Typed::new(lit(evaluate(&converted.expr)?), converted.data_type) } else { converted })
}

/// A conversion that the user asked for, by `CAST` or by putting two types side by side. Between an instant
/// and a date, a clock or a text, it goes by the session's zone, where [`cast`] goes by UTC.
pub fn cast_as_written(value: Typed, to: &DataType) -> Result<Typed> {
    let is_literal = value.expr.as_literal().is_some();
    match rezoned(&value, to, false)? {
        Some(moved) if is_literal => cast(Typed::new(lit(evaluate(&moved.expr)?), moved.data_type), to),
        Some(moved) => cast(moved, to),
        None => cast(value, to),
    }
}

/// What is to be used as text, with any instant in it written in the session's zone.
pub fn for_text(value: Typed) -> Result<Typed> {
    match &value.data_type {
        _ if value.zone.is_none() => Ok(value),
        instant if is_instant(instant) => cast_as_written(value, &DataType::Utf8),
        DataType::List(element) if is_instant(element.data_type()) => {
            cast_as_written(value, &DataType::new_list(DataType::Utf8, true))
        }
        _ => Ok(value),
    }
}

/// Values that meet are all converted in the session's zone, also those that the user did not write out.
pub fn in_one_zone(values: Vec<Typed>) -> impl Iterator<Item = Typed> {
    let zone = values.iter().find_map(|value| value.zone.clone());
    values.into_iter().map(move |value| Typed { zone: zone.clone(), ..value })
}

/// The same as [`cast_as_written`], but a value that does not convert is NULL.
pub fn try_cast(value: Typed, to: &DataType) -> Result<Typed> {
    convert(rezoned(&value, to, true)?.unwrap_or(value), to, true)
}

/// The step of a conversion that depends on the session's zone, if there is one.
fn rezoned(value: &Typed, to: &DataType, is_lenient: bool) -> Result<Option<Typed>> {
    let Some(zone) = &value.zone else { return Ok(None) };
    let from = &value.data_type;
    let in_zone = |kernel, operand: &DataType| {
        Ok::<_, Error>(Typed::of_kernel(
            kernel,
            vec![cast(value.clone(), operand)?, Typed::literal(zone.as_ref())],
        ))
    };
    if is_variant(from) || is_variant(to) {
        return Ok(None);
    }
    if from.is_nested() && to.is_nested() {
        // Arrow converts by the zone that a type is marked with.
        let (marked_from, marked_to) = (nested::marked(from, zone), nested::marked(to, zone));
        let depends_on_zone = from != to && (marked_from != *from || marked_to != *to);
        let converted = || convert(cast(value.clone(), &marked_from)?, &marked_to, is_lenient);
        return depends_on_zone.then(converted).transpose();
    }
    Ok(Some(match (is_instant(from), is_instant(to)) {
        (false, true) if from.is_string() => in_zone(
            if is_lenient { &kernels::TRY_TEXT_TO_TIME } else { &kernels::TEXT_TO_TIME },
            &DataType::Utf8View,
        )?,
        (false, true) if is_point(from) => in_zone(&kernels::INSTANT_AT, &timestamp_type())?,
        (true, false) if to.is_temporal() => in_zone(&kernels::LOCAL_TIME, &timestamp_type())?,
        (true, false) if to.is_string() => {
            cast(value.clone(), &DataType::Timestamp(TimeUnit::Microsecond, Some(zone.clone())))?
        }
        _ => return Ok(None),
    }))
}

/// Text becomes a struct or a map by being read as JSON. So it does an array if it starts with `[`, and
/// otherwise it is an array of one.
fn from_json(text: Typed, to: &DataType, is_lenient: bool) -> Result<Typed> {
    let operands =
        vec![cast(text.repeated()?, &DataType::Utf8View)?, Typed::null(to)?, Typed::literal(is_lenient)];
    let parsed = Typed::of_kernel(&kernels::JSON_TO_NESTED, operands);
    if !can_cast_types(&text.data_type, to) {
        return Ok(parsed);
    }
    let is_array = cast(text.repeated()?, &DataType::Utf8)?.expr.like(lit("[%"));
    let function = if is_lenient { df::try_cast } else { df::cast };
    case(vec![(is_array, parsed)], Some(Typed::new(function(text.expr, to.clone()), to.clone())))
}

/// As in Spark, a text becomes a string in a variant, unless it is known to be JSON. A variant becomes
/// anything else by way of its text.
fn convert_variant(value: Typed, to: &DataType, is_lenient: bool) -> Result<Typed> {
    Ok(match is_variant(to) {
        true if is_json(&value.expr) => {
            Typed::of_kernel(&kernels::JSON_TO_VARIANT, vec![value, Typed::literal(is_lenient)])
        }
        true => Typed::of_kernel(&kernels::TO_VARIANT, vec![value]),
        false => convert(Typed::of_kernel(&kernels::VARIANT_TO_TEXT, vec![value]), to, is_lenient)?,
    })
}

fn convert(mut value: Typed, to: &DataType, is_lenient: bool) -> Result<Typed> {
    let step = |value: Typed, to: &DataType| {
        if value.data_type == *to {
            return value;
        }
        let function = if is_lenient { df::try_cast } else { df::cast };
        Typed::new(function(value.expr, to.clone()), to.clone())
    };
    let from = value.data_type.clone();
    let is_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
    if from != *to && !from.is_null() && (is_variant(&from) || is_variant(to)) {
        return convert_variant(value, to, is_lenient);
    }
    if from.is_string() && to.is_nested() {
        return from_json(value, to, is_lenient);
    }
    let renamed = nested::named_like(&from, to);
    // Whether DataFusion can pair the fields of structs, only a trial shows.
    let fits = match from.is_nested() {
        true => evaluate(&df::cast(Typed::null(&renamed)?.expr, to.clone())).is_ok(),
        false => can_cast_types(&from, to),
    };
    if !fits {
        let error = invalid!("a value of type {} cannot become {}", sql_type(&from), sql_type(to));
        return Err(error.blame(|culprit| culprit.is_mismatch = true));
    }
    if renamed != from {
        value = Typed::of_kernel(&kernels::RENAME_FIELDS, vec![value, Typed::null(&renamed)?]);
    } else if to.is_decimal() {
        value = decimal::exact(&value).unwrap_or(value);
    } else if from.is_string() && is_time(to) {
        // Unlike Arrow, these read a time that is cut short, as in '2025-03'.
        let parse = if is_lenient { &kernels::TRY_TEXT_TO_TIME } else { &kernels::TEXT_TO_TIME };
        value = Typed::of_kernel(parse, vec![step(value, &DataType::Utf8View)]);
    } else if (is_time(&from) && to.is_numeric()) || (from.is_numeric() && is_time(to)) {
        // As in Druid, a time as a number is milliseconds.
        value = step(value, &DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())));
    } else if from.is_string() && matches!(to, DataType::Interval(_)) {
        let parse = if is_lenient { &kernels::TRY_TEXT_TO_INTERVAL } else { &kernels::TEXT_TO_INTERVAL };
        value = Typed::of_kernel(parse, vec![step(value, &DataType::Utf8)]);
    } else if is_span(&from) && to.is_string() {
        value = Typed::of_kernel(&kernels::INTERVAL_TO_TEXT, vec![value]);
    } else if matches!((&from, to), (DataType::Duration(_), DataType::Interval(_))) {
        value = step(value, &DataType::Duration(TimeUnit::Microsecond));
        value = Typed::of_kernel(&kernels::DURATION_TO_INTERVAL, vec![value]);
    }
    if is_time(&from) && to.is_decimal() {
        value = step(value, &DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())));
    }
    Ok(step(value, to))
}

/// Brings values to one type. `place` says where they meet, for an error.
pub fn unify(values: Vec<Typed>, text: Text, place: &str) -> Result<Vec<Typed>> {
    let common = common_type(&values, text, place)?;
    in_one_zone(values).map(|value| cast_as_written(value, &common)).collect()
}

pub fn common_type(values: &[Typed], text: Text, place: &str) -> Result<DataType> {
    let has_decimal = values.iter().any(|value| value.data_type.is_decimal());
    let mut common = DataType::Null;
    for value in values {
        let exact = has_decimal.then(|| decimal::exact(value)).flatten();
        let next = &exact.as_ref().unwrap_or(value).data_type;
        let Some(wider) = wider(&common, next, text) else {
            bail!("{place} cannot mix {} and {}; CAST one of them", sql_type(&common), sql_type(next))
        };
        common = wider;
    }
    Ok(common)
}

fn wider(a: &DataType, b: &DataType, text: Text) -> Option<DataType> {
    let either = |test: fn(&DataType) -> bool| test(a) || test(b);
    let both = |test: fn(&DataType) -> bool| test(a) && test(b);
    if a == b || b.is_null() {
        return Some(a.clone());
    }
    if a.is_null() {
        return Some(b.clone());
    }
    if either(is_variant) {
        return None;
    }
    if either(|it| matches!(it, DataType::Timestamp(..))) {
        // DataFusion would choose nanoseconds, which hold only the years 1678 to 2262.
        let is_time = |it: &DataType| {
            it.is_string() || matches!(it, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
        };
        return both(is_time).then(|| match () {
            _ if either(is_local_time) => local_time_type(),
            _ if either(|it| matches!(it, DataType::Timestamp(_, Some(_)))) => timestamp_type(),
            _ => zoneless_type(),
        });
    }
    // DataFusion would take a number for days, so that `day < 20250101` is always true.
    if either(DataType::is_temporal) && either(DataType::is_numeric) {
        return None;
    }
    if both(is_span) || (text == Text::IsParsed && either(is_span) && either(DataType::is_string)) {
        return Some(DataType::Interval(IntervalUnit::MonthDayNano));
    }
    if either(DataType::is_decimal) && either(DataType::is_floating) {
        return Some(DataType::Float64);
    }
    if let (true, Some(a), Some(b)) = (either(DataType::is_decimal), Digits::of(a), Digits::of(b)) {
        return Some(a.covering(b).data_type());
    }
    let inner = |a: &DataType, b: &DataType| wider(a, b, text);
    match (a, b) {
        (DataType::List(a), DataType::List(b)) => {
            Some(DataType::new_list(inner(a.data_type(), b.data_type())?, true))
        }
        (DataType::Struct(a), DataType::Struct(b)) => nested::common_struct(a, b, inner),
        (DataType::Map(a, _), DataType::Map(b, _)) => nested::common_map(a, b, inner),
        _ if text == Text::IsParsed => comparison_coercion(a, b),
        _ => type_union_coercion(a, b),
    }
}
