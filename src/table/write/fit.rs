//! Makes values fit the type of their column, or says which value does not.
//!
//! Nothing wraps, turns into NULL or loses its fraction unseen. The only silent changes are the
//! rounding of a decimal to its scale, a float to its width, and a time to microseconds or days.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::kernels::cmp;
use arrow::compute::{can_cast_types, cast, nullif};
use arrow::datatypes::{
    DataType, Date32Type, Field, Fields, Float32Type, Float64Type, TimestampMicrosecondType,
};
use arrow::util::display::array_value_to_string;

use crate::error::{Error, Result, bail, excerpt, invalid};
use crate::table::read::cast_exactly;
use crate::table::schema::{self, StructField, sql_type};
use crate::time::{Instant, is_local_time, parse_times};

/// `array` as a column of type `wanted`. A value that does not fit is an error.
pub fn exactly(array: &ArrayRef, wanted: &DataType, column: &str) -> Result<ArrayRef> {
    let (fitted, misfits) = leniently(array, wanted, column)?;
    match misfits.first() {
        Some(row) => Err(misfit(&array_value_to_string(array, *row)?, wanted, column)),
        None => Ok(fitted),
    }
}

pub fn misfit(value: &str, wanted: &DataType, column: &str) -> Error {
    invalid!("the value '{}' does not fit the column {column} ({})", excerpt(value), sql_type(wanted))
}

/// As [`exactly`], but a value that does not fit becomes NULL, and its row is listed. Inside a
/// struct, array or map it is still an error.
pub fn leniently(array: &ArrayRef, wanted: &DataType, column: &str) -> Result<(ArrayRef, Vec<usize>)> {
    if array.data_type() == wanted && !wanted.is_temporal() && !wanted.is_nested() {
        return Ok((array.clone(), Vec::new()));
    }
    if array.logical_null_count() == array.len() {
        return Ok((new_null_array(wanted, array.len()), Vec::new()));
    }
    if let DataType::Dictionary(_, values) = array.data_type() {
        return leniently(&cast(array, values)?, wanted, column);
    }
    if wanted.is_nested() {
        return Ok((nested(array, wanted, column)?, Vec::new()));
    }
    let mut fitted = convert(array, wanted, column)?;
    if let Some(changed) = changed_values(array, &fitted)? {
        fitted = nullif(&fitted, &changed)?;
    }
    let misfits = match fitted.null_count() > array.null_count() {
        true => (0..array.len()).filter(|row| array.is_valid(*row) && fitted.is_null(*row)).collect(),
        false => Vec::new(),
    };
    Ok((fitted, misfits))
}

/// As [`leniently`], with the reason for each row that does not fit.
pub fn with_reasons(array: &ArrayRef, field: &Field) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
    let (fitted, rows) = leniently(array, field.data_type(), field.name())?;
    let reason =
        |row| Ok((row, misfit(&array_value_to_string(array, row)?, field.data_type(), field.name())));
    Ok((fitted, rows.into_iter().map(reason).collect::<Result<_>>()?))
}

fn mismatch(array: &ArrayRef, wanted: &DataType, column: &str) -> Error {
    let row = (0..array.len()).find(|row| array.is_valid(*row)).unwrap_or(0);
    let value = array_value_to_string(array, row).unwrap_or_default();
    misfit(&value, wanted, column)
        .note(format_args!("It is {}; convert it first", sql_type(array.data_type())))
}

/// Casts, with NULL for what cannot be cast.
fn convert(array: &ArrayRef, wanted: &DataType, column: &str) -> Result<ArrayRef> {
    let found = array.data_type();
    // A number has no unit, so it is no time; and Arrow would read its digits as microseconds.
    let mixes_time = found.is_temporal() != wanted.is_temporal() && !found.is_string() && !wanted.is_string();
    if mixes_time || found.is_nested() || !can_cast_types(found, wanted) {
        return Err(mismatch(array, wanted, column));
    }
    if is_local_time(found) && matches!(wanted, DataType::Timestamp(_, Some(_))) {
        bail!(
            "AT TIME ZONE gives the time on a zone's clocks, and the column {column} holds instants, so it would shift. \
             Leave out AT TIME ZONE to store the instant, or make the column TIMESTAMP_NTZ"
        );
    }
    Ok(match (found, wanted) {
        (DataType::Timestamp(..), DataType::Timestamp(..)) => {
            cast_exactly(array, wanted).or_else(|_| cast(array, wanted))?
        }
        (_, DataType::Timestamp(..)) if found.is_string() => {
            Arc::new(parse_times(array)?.with_data_type(wanted.clone()))
        }
        // Through the shortest text, so that 1.1 stays 1.1 at any scale.
        (DataType::Float32 | DataType::Float64, DataType::Decimal128(..)) => {
            let wide = cast(&cast(array, &DataType::Utf8)?, &DataType::Float64)?;
            let digits =
                wide.as_primitive::<Float64Type>().iter().map(|value| value.map(|value| value.to_string()));
            cast(&arrow::array::StringArray::from_iter(digits), wanted)?
        }
        _ => cast(array, wanted)?,
    })
}

/// The rows where a cast succeeded but gave another value, or one out of range.
fn changed_values(source: &ArrayRef, fitted: &ArrayRef) -> Result<Option<BooleanArray>> {
    let (found, wanted) = (source.data_type(), fitted.data_type());
    let mask = |test: &dyn Fn(usize) -> bool| Some(BooleanBuffer::collect_bool(fitted.len(), test).into());
    Ok(match wanted {
        DataType::Timestamp(..) => {
            let micros = fitted.as_primitive::<TimestampMicrosecondType>().values();
            let is_outside = |micros: &i64| !Instant::from_micros(*micros).is_storable();
            if micros.iter().any(is_outside) { mask(&|row| is_outside(&micros[row])) } else { None }
        }
        DataType::Date32 => {
            let days = fitted.as_primitive::<Date32Type>().values();
            mask(&|row| !Instant::from_millis(i64::from(days[row]) * 86_400_000).is_storable())
        }
        DataType::Float32 => {
            let (narrow, wide) = (fitted.as_primitive::<Float32Type>(), cast(source, &DataType::Float64)?);
            mask(&|row| {
                narrow.value(row).is_infinite() && wide.as_primitive::<Float64Type>().value(row).is_finite()
            })
        }
        _ if found.is_floating() && (wanted.is_integer() || *wanted == DataType::Boolean) => {
            let (back, wide) = (cast(fitted, &DataType::Float64)?, cast(source, &DataType::Float64)?);
            mask(&|row| {
                back.as_primitive::<Float64Type>().value(row) != wide.as_primitive::<Float64Type>().value(row)
            })
        }
        _ if (found.is_decimal() && wanted.is_integer())
            || (found.is_integer() && *wanted == DataType::Boolean) =>
        {
            Some(cmp::neq(&cast(fitted, found)?, source)?)
        }
        _ => None,
    })
}

fn nested(array: &ArrayRef, wanted: &DataType, column: &str) -> Result<ArrayRef> {
    Ok(match (array.data_type(), wanted) {
        (DataType::Struct(found), DataType::Struct(fields)) => {
            let source = array.as_struct();
            let sources = match_fields(found, fields, column)?;
            let children = fields.iter().zip(sources).map(|(field, at)| match at {
                Some(at) => {
                    exactly(&child_of(source, at)?, field.data_type(), &format!("{column}.{}", field.name()))
                }
                None => Ok(new_null_array(field.data_type(), array.len())),
            });
            Arc::new(StructArray::try_new(
                fields.clone(),
                children.collect::<Result<_>>()?,
                source.nulls().cloned(),
            )?)
        }
        (DataType::LargeList(element) | DataType::FixedSizeList(element, _), DataType::List(_)) => {
            nested(&cast(array, &DataType::List(element.clone()))?, wanted, column)?
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            let (offsets, values) = trimmed(list.offsets(), list.values());
            Arc::new(ListArray::try_new(
                element.clone(),
                offsets,
                exactly(&values, element.data_type(), column)?,
                list.nulls().cloned(),
            )?)
        }
        (DataType::Map(..), DataType::Map(entries, _)) => {
            let (map, DataType::Struct(pair)) = (array.as_map(), entries.data_type()) else {
                return Err(mismatch(array, wanted, column));
            };
            let ((offsets, keys), (_, values)) =
                (trimmed(map.offsets(), map.keys()), trimmed(map.offsets(), map.values()));
            let arrays = vec![
                exactly(&keys, pair[0].data_type(), column)?,
                exactly(&values, pair[1].data_type(), column)?,
            ];
            Arc::new(MapArray::try_new(
                entries.clone(),
                offsets,
                StructArray::try_new(pair.clone(), arrays, None)?,
                map.nulls().cloned(),
                false,
            )?)
        }
        _ => return Err(mismatch(array, wanted, column)),
    })
}

/// A struct's field, NULL wherever the struct is.
pub fn child_of(array: &StructArray, at: usize) -> Result<ArrayRef> {
    match array.nulls() {
        Some(nulls) if *array.column(at).data_type() != DataType::Null => {
            Ok(nullif(array.column(at), &(!nulls.inner()).into())?)
        }
        _ => Ok(array.column(at).clone()),
    }
}

/// The part of a list's values that its offsets reach, which is less than all in a slice.
fn trimmed(offsets: &OffsetBuffer<i32>, values: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), values.slice(first, last - first))
}

/// For each wanted field, its position among those found: by name, or by position if they have none.
fn match_fields(found: &Fields, wanted: &Fields, column: &str) -> Result<Vec<Option<usize>>> {
    let is_unnamed = found.iter().enumerate().all(|(at, field)| *field.name() == format!("c{at}"));
    if is_unnamed && found.len() == wanted.len() && schema::find_field(wanted, "c0").is_none() {
        return Ok((0..found.len()).map(Some).collect());
    }
    if let Some(extra) = found.iter().find(|field| schema::find_field(wanted, field.name()).is_none()) {
        bail!("the struct {column} has no field {}; SET schema.auto_merge = true to add it", extra.name());
    }
    Ok(wanted.iter().map(|field| schema::find_field(found, field.name())).collect())
}

/// The rows that break a column's `NOT NULL` or its `VARCHAR` length, each with the reason. A NULL
/// where a type forbids one inside a struct, array or map is an error.
pub fn violations<'a>(
    array: &'a ArrayRef,
    field: &'a StructField,
) -> Result<impl Iterator<Item = (usize, Error)> + 'a> {
    check_nulls(array, None, &field.data_type, true, &field.name)?;
    let nulls = array.nulls().filter(|nulls| !field.nullable && nulls.null_count() > 0).into_iter();
    let nulls = nulls
        .flat_map(|nulls| (0..nulls.len()).filter(|row| nulls.is_null(*row)))
        .map(|row| (row, is_null(&field.name)));
    let too_long = schema::max_length(field).zip(array.as_string_view_opt()).into_iter().flat_map(
        move |(most, texts)| {
            let longer = texts.iter().enumerate().filter_map(move |(row, text)| {
                Some((row, text.filter(|text| text.chars().nth(most).is_some())?))
            });
            longer.map(move |(row, text)| {
                (
                    row,
                    invalid!(
                        "the value '{}' does not fit the column {} (VARCHAR({most}))",
                        excerpt(text),
                        field.name
                    ),
                )
            })
        },
    );
    Ok(nulls.chain(too_long))
}

/// Refuses a batch that has any [`violations`].
pub fn check(batch: &RecordBatch, fields: &[StructField]) -> Result<()> {
    batch.columns().iter().zip(fields).try_for_each(|(array, field)| {
        violations(array, field)?.next().map_or(Ok(()), |(_, reason)| Err(reason))
    })
}

fn is_null(column: &str) -> Error {
    invalid!("the value NULL does not fit the column {column}, which is NOT NULL")
}

fn check_nulls(
    array: &ArrayRef,
    parent: Option<&StructArray>,
    data_type: &schema::DataType,
    nullable: bool,
    name: &str,
) -> Result<()> {
    if !nullable && array.null_count() > parent.map_or(0, Array::null_count) {
        return Err(is_null(name));
    }
    match data_type {
        schema::DataType::Struct(fields) => fields.fields().enumerate().try_for_each(|(at, field)| {
            let parent = array.as_struct();
            check_nulls(
                &child_of(parent, at)?,
                Some(parent),
                &field.data_type,
                field.nullable,
                &format!("{name}.{}", field.name),
            )
        }),
        schema::DataType::Array(list) => {
            let (_, values) = trimmed(array.as_list::<i32>().offsets(), array.as_list::<i32>().values());
            check_nulls(&values, None, &list.element_type, list.contains_null, &format!("{name}[]"))
        }
        schema::DataType::Map(map) => {
            let (_, values) = trimmed(array.as_map().offsets(), array.as_map().values());
            check_nulls(&values, None, &map.value_type, map.value_contains_null, &format!("{name}[]"))
        }
        _ => Ok(()),
    }
}
