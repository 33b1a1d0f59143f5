//! The statistics that the log keeps for each data file.
//!
//! Bounds may be wider than the values but never narrower. Where a writer could have rounded or
//! cut one, it is widened on reading or not believed at all.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::error::Result;
use crate::time::Instant;

/// Strings in statistics are cut to this many characters, as Spark cuts them.
const PREFIX_CHARS: usize = 32;

/// Decimals of more digits than this do not survive the `f64` that some writers put them through.
const FLOAT_DIGITS: u8 = 15;

/// What is known about a column's values in some rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    pub min: Option<ScalarValue>,
    pub max: Option<ScalarValue>,
    pub may_have_null: bool,
    pub may_have_value: bool,
}

impl Bounds {
    pub const UNKNOWN: Self = Self { min: None, max: None, may_have_null: true, may_have_value: true };

    pub fn exactly(value: ScalarValue) -> Self {
        let may_have_null = value.is_null();
        let value = Some(value).filter(|value| !value.is_null());
        Self { may_have_null, may_have_value: !may_have_null, min: value.clone(), max: value }
    }

    /// A value of a time column, as an instant.
    pub fn instant(value: &ScalarValue) -> Option<Instant> {
        match value {
            ScalarValue::TimestampMicrosecond(micros, _) => micros.map(Instant::from_micros),
            ScalarValue::Date32(days) => days.map(|days| Instant::from_millis(i64::from(days) * 86_400_000)),
            _ => None,
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileStats {
    num_records: Option<u64>,
    min_values: HashMap<String, Box<RawValue>>,
    max_values: HashMap<String, Box<RawValue>>,
    null_count: HashMap<String, serde_json::Value>,
}

impl FileStats {
    pub fn parse(json: Option<&str>) -> Self {
        json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// `is_ours` says that lakesh wrote them, for a column whose floats had this type.
    pub fn bounds(&self, column: &str, data_type: &DataType, is_ours: bool) -> Bounds {
        let believable = match data_type {
            // Other writers leave NaN out, and NaN is greater than every number.
            DataType::Float32 | DataType::Float64 => is_ours,
            DataType::Decimal128(precision, _) => is_ours || *precision <= FLOAT_DIGITS,
            DataType::Binary => false,
            other => !other.is_nested(),
        };
        let value = |values: &HashMap<String, Box<RawValue>>| {
            parse_value(values.get(column).filter(|_| believable)?, data_type)
        };
        let nulls = self
            .null_count
            .get(column)
            .and_then(serde_json::Value::as_u64)
            .filter(|_| !data_type.is_nested());
        Bounds {
            min: value(&self.min_values),
            max: value(&self.max_values).map(widen_max),
            may_have_null: nulls != Some(0),
            may_have_value: nulls.is_none() || nulls != self.num_records.filter(|rows| *rows > 0),
        }
    }
}

fn parse_value(json: &RawValue, data_type: &DataType) -> Option<ScalarValue> {
    let text = match json.get() {
        "null" => return None,
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).ok()?,
        bare => bare.to_owned(),
    };
    match data_type {
        DataType::Utf8View => Some(ScalarValue::Utf8View(Some(text))),
        DataType::Timestamp(_, zone) => {
            Some(ScalarValue::TimestampMicrosecond(Some(Instant::parse(&text)?.micros()), zone.clone()))
        }
        _ => ScalarValue::try_from_string(text, data_type).ok(),
    }
}

fn widen_max(max: ScalarValue) -> ScalarValue {
    match max {
        // The protocol lets a writer cut times to milliseconds.
        ScalarValue::TimestampMicrosecond(Some(micros), zone) if micros % 1000 == 0 => {
            ScalarValue::TimestampMicrosecond(Some(micros + 999), zone)
        }
        ScalarValue::Utf8View(Some(text)) if text.encode_utf16().count() >= PREFIX_CHARS => {
            ScalarValue::Utf8View(Some(text + "\u{10FFFF}"))
        }
        other => other,
    }
}

/// The statistics of one column of a file being written, or of a struct's field.
#[derive(Debug)]
pub struct ColumnStats {
    path: Vec<String>,
    min: Option<Box<RawValue>>,
    max: Option<Box<RawValue>>,
    nulls: usize,
}

impl ColumnStats {
    /// `None` for a type that has no statistics. If there are `extremes`, the least and greatest text are among them.
    pub fn of(path: &[String], parts: &[ArrayRef], extremes: &[&str]) -> Result<Option<Self>> {
        let data_type = parts.first().map_or(&DataType::Null, |part| part.data_type());
        if data_type.is_nested() || matches!(data_type, DataType::Binary | DataType::Null) {
            return Ok(None);
        }
        let mut min = MinAccumulator::try_new(data_type)?;
        let mut max = MaxAccumulator::try_new(data_type)?;
        let extremes =
            (!extremes.is_empty()).then(|| [Arc::new(StringArray::from(extremes.to_vec())) as ArrayRef]);
        for part in extremes.as_ref().map_or(parts, |extremes| extremes) {
            min.update_batch(std::slice::from_ref(part))?;
            max.update_batch(std::slice::from_ref(part))?;
        }
        // Readers take a missing bound in different ways, so a column has both or neither.
        let (min, max) = json_bound(&min.evaluate()?, false).zip(json_bound(&max.evaluate()?, true)).unzip();
        Ok(Some(Self { path: path.to_vec(), min, max, nulls: parts.iter().map(Array::null_count).sum() }))
    }
}

fn json_bound(value: &ScalarValue, is_max: bool) -> Option<Box<RawValue>> {
    let text = || array_value_to_string(&value.to_array().ok()?, 0).ok();
    match value {
        _ if value.is_null() => None,
        ScalarValue::Utf8(Some(text)) => to_raw_value(&cut(text, is_max)).ok(),
        ScalarValue::TimestampMicrosecond(Some(micros), zone) => {
            let iso = Instant::from_micros(*micros).to_string();
            to_raw_value(if zone.is_some() { iso.as_str() } else { iso.trim_end_matches('Z') }).ok()
        }
        ScalarValue::Date32(_) => to_raw_value(&text()?).ok(),
        // NaN and the infinities are not JSON, and so give no bound.
        _ => RawValue::from_string(text()?).ok(),
    }
}

/// A short string that is at most `text`, or for a maximum at least `text`.
pub fn cut(text: &str, is_max: bool) -> String {
    let mut kept: Vec<char> = text.chars().take(PREFIX_CHARS + 1).collect();
    if kept.len() <= PREFIX_CHARS {
        return text.to_owned();
    }
    kept.truncate(PREFIX_CHARS);
    while is_max && let Some(last) = kept.pop() {
        if let Some(next) = (last..=char::MAX).nth(1) {
            kept.push(next);
            break;
        }
    }
    if kept.is_empty() { text.to_owned() } else { kept.into_iter().collect() }
}

/// One statistic of each column, in objects as deep as the columns' structs.
#[derive(Serialize)]
#[serde(untagged)]
enum Tree<'a, T> {
    Leaf(T),
    Struct(BTreeMap<&'a str, Self>),
}

impl<'a, T> Tree<'a, T> {
    fn of(columns: &[&'a ColumnStats], statistic: impl Fn(&'a ColumnStats) -> Option<T>) -> Self {
        let mut tree = Self::Struct(BTreeMap::new());
        for column in columns {
            statistic(column).into_iter().for_each(|value| tree.insert(&column.path, value));
        }
        tree
    }

    fn insert(&mut self, path: &'a [String], value: T) {
        match (self, path) {
            (Self::Struct(fields), [name, rest @ ..]) => {
                fields.entry(name).or_insert(Self::Struct(BTreeMap::new())).insert(rest, value)
            }
            (leaf, _) => *leaf = Self::Leaf(value),
        }
    }
}

/// The `stats` text of a file's `add` action.
pub fn to_json(rows: usize, columns: &[&ColumnStats]) -> Result<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Json<'a> {
        num_records: usize,
        min_values: Tree<'a, &'a RawValue>,
        max_values: Tree<'a, &'a RawValue>,
        null_count: Tree<'a, usize>,
    }
    Ok(serde_json::to_string(&Json {
        num_records: rows,
        min_values: Tree::of(columns, |column| column.min.as_deref()),
        max_values: Tree::of(columns, |column| column.max.as_deref()),
        null_count: Tree::of(columns, |column| Some(column.nulls)),
    })?)
}
