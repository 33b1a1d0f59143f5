//! A value in a row that a spec is working on. As in Druid, its type is its own, not its column's.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimestampMicrosecondType};

use crate::error::Result;
use crate::render::Values;
use crate::table::cast_exactly;
use crate::time::{Instant, timestamp_type};
use crate::types::{self, Cell, Scalar};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Long(i64),
    Double(f64),
    Text(Cow<'a, str>),
    List(Vec<Value<'a>>),
    /// The JSON text of an object.
    Object(Cow<'a, str>),
}

impl<'a> Value<'a> {
    /// `list_delimiter` splits a CSV field into a list.
    pub fn of_cell(cell: Cell<'a>, list_delimiter: &str) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Bool(value) => Self::Bool(value),
            Cell::Field(text) if text.contains(list_delimiter) => {
                Self::List(text.split(list_delimiter).map(|part| part.to_owned().into()).collect())
            }
            Cell::Field(text) | Cell::Text(text) => Self::Text(text),
            Cell::Number(digits) => match digits.parse() {
                Ok(number) => Self::Long(number),
                Err(_) if digits.contains(['.', 'e', 'E']) => digits.parse().map_or(Self::Null, Self::Double),
                // Too long for a long: as text it keeps its digits, and is reported if a long is wanted.
                Err(_) => Self::Text(digits.into()),
            },
            Cell::Json(json) => match types::elements(json) {
                Ok(cells) => {
                    Self::List(cells.into_iter().map(|cell| Self::of_cell(cell, list_delimiter)).collect())
                }
                Err(_) => Self::Object(json.into()),
            },
        }
    }

    /// A time becomes milliseconds.
    pub fn of_array(array: &'a ArrayRef) -> Result<Vec<Self>> {
        fn each<'a, T>(
            values: impl IntoIterator<Item = Option<T>>,
            wrap: impl Fn(T) -> Value<'a>,
        ) -> Result<Vec<Value<'a>>> {
            Ok(values.into_iter().map(|value| value.map_or(Value::Null, &wrap)).collect())
        }
        match array.data_type() {
            DataType::Utf8View => each(array.as_string_view(), |text| Self::Text(text.into())),
            DataType::Boolean => each(array.as_boolean(), Self::Bool),
            DataType::Timestamp(..) | DataType::Date32 => {
                let times = cast_exactly(array, &timestamp_type())?;
                each(times.as_primitive::<TimestampMicrosecondType>(), |micros| {
                    Self::Long(Instant::from_micros(micros).millis())
                })
            }
            other if other.is_integer() => {
                each(cast_exactly(array, &DataType::Int64)?.as_primitive::<Int64Type>(), Self::Long)
            }
            other if other.is_floating() => {
                each(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>(), Self::Double)
            }
            _ => {
                let values = Values::new(array)?;
                let through_json = |row| {
                    let mut json = String::new();
                    values.write_json(row, &mut json)?;
                    Ok(Value::of_cell(Cell::parse(&json)?, "").into_owned())
                };
                (0..array.len()).map(through_json).collect()
            }
        }
    }

    pub fn of_json(json: &serde_json::Value) -> Value<'static> {
        Cell::parse(&json.to_string()).map_or(Value::Null, |cell| Value::of_cell(cell, "").into_owned())
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Long(value) => Value::Long(value),
            Self::Double(value) => Value::Double(value),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Object(json) => Value::Object(json.into_owned().into()),
            Self::List(values) => Value::List(values.into_iter().map(Self::into_owned).collect()),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The elements of a list, or else the value alone.
    pub fn elements(&self) -> &[Self] {
        if let Self::List(values) = self { values } else { std::slice::from_ref(self) }
    }

    pub fn text(&self) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(value) => if *value { "true" } else { "false" }.into(),
            Self::Long(value) => value.to_string().into(),
            Self::Double(value) => format!("{value:?}").into(),
            Self::Text(text) | Self::Object(text) => text.as_ref().into(),
            Self::List(_) => self.json().into(),
        })
    }

    /// `None` for NULL, a list or an object.
    pub fn scalar(&self) -> Option<Scalar<'_>> {
        match self {
            Self::Bool(value) => Some(Scalar::Bool(*value)),
            Self::Long(value) => Some(Scalar::Long(*value)),
            Self::Double(value) => Some(Scalar::Double(*value)),
            Self::Text(text) => Some(Scalar::Text(text.trim())),
            Self::Null | Self::List(_) | Self::Object(_) => None,
        }
    }

    pub fn json(&self) -> String {
        match self {
            Self::Text(text) => serde_json::Value::from(text.as_ref()).to_string(),
            Self::List(values) => {
                format!("[{}]", values.iter().map(Self::json).collect::<Vec<_>>().join(","))
            }
            other => other.text().map_or("null".into(), Cow::into_owned),
        }
    }

    /// As an expression reads it: text and fractions are cut to a whole number.
    pub fn long(&self) -> Option<i64> {
        match self {
            Self::Long(value) => Some(*value),
            Self::Text(text) if let Ok(value) = text.trim().parse() => Some(value),
            other => other.double().filter(|value| value.abs() < i64::MAX as f64).map(|value| value as i64),
        }
    }

    pub fn double(&self) -> Option<f64> {
        match self {
            Self::Bool(value) => Some(f64::from(*value)),
            Self::Long(value) => Some(*value as f64),
            Self::Double(value) => Some(*value),
            Self::Text(text) => text.trim().parse().ok(),
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Text(text) => text.eq_ignore_ascii_case("true"),
            other => other.double().is_some_and(|value| value > 0.0),
        }
    }

    /// Two texts compare as text, two whole numbers exactly, and anything else as doubles.
    pub fn compare(&self, other: &Self) -> Option<std::cmp::Ordering> {
        match (self, other) {
            (Self::Long(a), Self::Long(b)) => Some(a.cmp(b)),
            (Self::Text(_), Self::Text(_) | Self::Bool(_)) | (Self::Bool(_), Self::Text(_)) => {
                Some(self.text().cmp(&other.text()))
            }
            (Self::Long(a), Self::Text(b)) if let Ok(b) = b.parse() => Some(a.cmp(&b)),
            (Self::Text(a), Self::Long(b)) if let Ok(a) = a.parse::<i64>() => Some(a.cmp(b)),
            _ => self.double()?.partial_cmp(&other.double()?),
        }
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Value<'_> {
    fn from(value: i64) -> Self {
        Self::Long(value)
    }
}

impl From<f64> for Value<'_> {
    fn from(value: f64) -> Self {
        Self::Double(value)
    }
}

/// Druid's expressions have no booleans: a condition gives 1 or 0.
impl From<bool> for Value<'_> {
    fn from(value: bool) -> Self {
        Self::Long(value.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
