//! A block of input rows as a spec sees it: fields by name, after flattening and transforms.

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, TimestampMicrosecondType};

use super::IndexTask;
use super::expression::Expression;
use super::value::Value;
use crate::error::{Error, Result, invalid};
use crate::ingest::Reject;
use crate::ingest::text::Rows;
use crate::render;
use crate::table::schema::{find_field, same_name};
use crate::table::{Grain, cast_exactly};
use crate::time::{Instant, timestamp_type};
use crate::types::Cell;

pub enum Origin<'a> {
    Text(&'a Rows<'a>),
    Parquet(&'a RecordBatch),
    /// Rows of a table, and the position of its time column.
    Table(&'a RecordBatch, usize),
}

pub struct Block<'a> {
    task: &'a IndexTask,
    origin: Origin<'a>,
    /// Each row's time before transforms, or why it has none.
    read_times: Vec<Result<Instant>>,
}

impl<'a> Block<'a> {
    pub fn new(task: &'a IndexTask, origin: Origin<'a>) -> Result<Self> {
        let mut block = Self { task, origin, read_times: Vec::new() };
        block.read_times = block.read_times()?;
        Ok(block)
    }

    pub fn len(&self) -> usize {
        match self.origin {
            Origin::Text(rows) => rows.len(),
            Origin::Parquet(batch) | Origin::Table(batch, _) => batch.num_rows(),
        }
    }

    /// The records that gave no row.
    pub fn rejects(&self) -> &[Reject] {
        if let Origin::Text(rows) = self.origin { &rows.rejects } else { &[] }
    }

    /// Says which row a fault is in.
    pub fn locate(&self, row: usize, fault: Error) -> Reject {
        match self.origin {
            Origin::Text(rows) => rows.reject(row, fault),
            Origin::Parquet(batch) => Reject::of_typed_row(&"Parquet".into(), 0, batch, row, fault),
            Origin::Table(batch, _) => Reject::of_typed_row(&"table".into(), 0, batch, row, fault),
        }
    }

    /// The fields that discovery may see.
    pub fn names(&self) -> Vec<&'a str> {
        let own: Vec<&str> = match self.origin {
            Origin::Table(batch, time) => batch
                .schema_ref()
                .fields()
                .iter()
                .enumerate()
                .filter(|(at, _)| *at != time)
                .map(|(_, field)| field.name().as_str())
                .collect(),
            _ if self.task.format.hides_other_fields => Vec::new(),
            Origin::Text(rows) => rows.names.iter().map(String::as_str).collect(),
            Origin::Parquet(batch) => {
                batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
            }
        };
        self.task.format.flattened.iter().map(|(name, _)| name.as_str()).chain(own).collect()
    }

    /// A field that came as an Arrow column.
    pub fn array(&self, name: &str) -> Option<&'a ArrayRef> {
        let (Origin::Parquet(batch) | Origin::Table(batch, _)) = self.origin else { return None };
        find_field(batch.schema_ref().fields(), name).map(|at| batch.column(at))
    }

    /// A field's values before transforms.
    pub fn input(&self, name: &str) -> Result<Vec<Value<'a>>> {
        let (format, mut values) = (&self.task.format, vec![Value::Null; self.len()]);
        if name == Grain::DEFAULT_COLUMN && !self.read_times.is_empty() {
            return Ok(self
                .read_times
                .iter()
                .map(|time| time.as_ref().ok().map(|time| time.millis()).into())
                .collect());
        }
        let path =
            format.flattened.iter().find(|(flattened, _)| same_name(flattened, name)).map(|(_, path)| path);
        match (&self.origin, path) {
            (Origin::Text(rows), Some(path)) => {
                for (value, (_, json)) in values.iter_mut().zip(&rows.origins) {
                    *value = str::from_utf8(json)
                        .ok()
                        .and_then(|json| path.find(Cell::Json(json)))
                        .map_or(Value::Null, |cell| Value::of_cell(cell, ""));
                }
            }
            (Origin::Parquet(batch), Some(path)) => {
                let mut lines = Vec::new();
                render::write_json_lines(batch, &mut lines)?;
                for (value, json) in values.iter_mut().zip(String::from_utf8_lossy(&lines).lines()) {
                    *value = path
                        .find(Cell::Json(json))
                        .map_or(Value::Null, |cell| Value::of_cell(cell, "").into_owned());
                }
            }
            (Origin::Text(rows), None) => {
                for (row, cell) in rows.column(name) {
                    values[*row as usize] = Value::of_cell(cell.clone(), &format.list_delimiter);
                }
            }
            _ => return self.array(name).map_or(Ok(values), Value::of_array),
        }
        Ok(values)
    }

    /// An expression's value in each row. `field` gives what it reads.
    pub fn evaluate(
        &self,
        expression: &Expression,
        field: impl Fn(&str) -> Result<Vec<Value<'a>>>,
    ) -> Result<Vec<Result<Value<'a>>>> {
        let columns = expression.fields.iter().map(|name| field(name)).collect::<Result<Vec<_>>>()?;
        Ok((0..self.len()).map(|row| expression.evaluate(&columns, row)).collect())
    }

    /// A field's values after transforms, each of which reads only the original row.
    pub fn transformed(&self, name: &str) -> Result<Vec<Result<Value<'a>>>> {
        match self.transform(name) {
            Some(expression) => self.evaluate(expression, |name| self.input(name)),
            None => Ok(self.input(name)?.into_iter().map(Ok).collect()),
        }
    }

    /// As [`Self::transformed`], with NULL where a transform fails.
    pub fn values(&self, name: &str) -> Result<Vec<Value<'a>>> {
        Ok(self.transformed(name)?.into_iter().map(Result::unwrap_or_default).collect())
    }

    fn transform(&self, name: &str) -> Option<&'a Expression> {
        self.task
            .schema
            .transforms
            .iter()
            .find(|(output, _)| same_name(output, name))
            .map(|(_, expression)| expression)
    }

    /// Each row's time after transforms, or why it has none.
    pub fn times(&self) -> Result<Vec<Result<Instant>>> {
        if self.transform(Grain::DEFAULT_COLUMN).is_none() {
            return Ok(self.read_times.clone());
        }
        let time = |value: Value<'_>| {
            value.long().map(Instant::from_millis).filter(|time| time.is_storable()).ok_or_else(|| {
                invalid!("the transform of __time gives {}, which is not a time", value.json())
            })
        };
        Ok(self.transformed(Grain::DEFAULT_COLUMN)?.into_iter().map(|value| value.and_then(time)).collect())
    }

    fn read_times(&self) -> Result<Vec<Result<Instant>>> {
        let schema = &self.task.schema;
        let (field, missing) = (&schema.time_field, || {
            schema.missing_time.ok_or_else(|| invalid!("the row has no time in {}", schema.time_field))
        });
        let typed = match self.origin {
            Origin::Table(batch, time) => Some(batch.column(time)),
            _ => self
                .array(field)
                .filter(|array| matches!(array.data_type(), DataType::Timestamp(..) | DataType::Date32)),
        };
        if let Some(array) = typed {
            let times = cast_exactly(array, &timestamp_type())?;
            return Ok(times
                .as_primitive::<TimestampMicrosecondType>()
                .iter()
                .map(|micros| micros.map(Instant::from_micros).map_or_else(missing, Ok))
                .collect());
        }
        let parse = |value: &Value<'_>| {
            let text = if let Value::Double(number) = value {
                Some(number.to_string().into())
            } else {
                value.text()
            };
            let Some(text) = text else { return missing() };
            let time = schema.time_format.parse(&text, None).map(|time| Instant::from_millis(time.millis()));
            time.ok_or_else(|| {
                invalid!(
                    "the value '{}' of {field} is not a time in the timestampSpec's format",
                    crate::error::excerpt(&text)
                )
            })
        };
        Ok(self.input(field)?.iter().map(parse).collect())
    }
}
