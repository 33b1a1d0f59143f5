//! Druid's result formats. dsql splits them by hand, so there is no space before or between rows.

use std::str::FromStr;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use serde_json::{Map, Value};

use crate::error::{Error, Result, bail};
use crate::render::{self, Delimited, write_json_string};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResultFormat {
    Object,
    Array,
    ObjectLines,
    ArrayLines,
    Csv,
}

impl FromStr for ResultFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "object" => Self::Object,
            "array" => Self::Array,
            "objectlines" => Self::ObjectLines,
            "arraylines" => Self::ArrayLines,
            "csv" => Self::Csv,
            _ => bail!("'{name}' is not a resultFormat; use object, array, objectLines, arrayLines or csv"),
        })
    }
}

impl ResultFormat {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Object | Self::Array => "application/json",
            Self::ObjectLines | Self::ArrayLines => "text/plain; charset=utf-8",
            Self::Csv => "text/csv; charset=utf-8",
        }
    }

    /// Whether the rows are the items of one JSON array.
    fn is_document(self) -> bool {
        matches!(self, Self::Object | Self::Array)
    }

    fn has_keys(self) -> bool {
        matches!(self, Self::Object | Self::ObjectLines)
    }
}

/// What a header gives besides the names.
#[derive(Clone, Copy)]
pub struct Header {
    types: bool,
    sql_types: bool,
}

impl Header {
    pub fn of(header: Option<bool>, types: Option<bool>, sql_types: Option<bool>) -> Result<Option<Self>> {
        let [header, types, sql_types] = [header, types, sql_types].map(|flag| flag == Some(true));
        if !header && (types || sql_types) {
            bail!("typesHeader and sqlTypesHeader need header to be true");
        }
        Ok(header.then_some(Self { types, sql_types }))
    }

    /// Each kind of type that it gives, under its key in the object formats.
    fn types_of(self, data_type: &DataType) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let (native, sql) = type_names(data_type);
        self.types
            .then_some(("type", native))
            .into_iter()
            .chain(self.sql_types.then(|| ("sqlType", sql.into())))
    }
}

/// Druid's own name for a type, and its name in SQL.
fn type_names(data_type: &DataType) -> (String, &'static str) {
    let (native, sql) = match data_type {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            return (format!("ARRAY<{}>", type_names(item.data_type()).0), "ARRAY");
        }
        DataType::Boolean => ("LONG", "BOOLEAN"),
        DataType::Timestamp(..) => ("LONG", "TIMESTAMP"),
        DataType::Date32 | DataType::Date64 => ("LONG", "DATE"),
        DataType::Int8 | DataType::Int16 | DataType::Int32 => ("LONG", "INTEGER"),
        DataType::Float32 => ("FLOAT", "FLOAT"),
        other if other.is_integer() => ("LONG", "BIGINT"),
        other if other.is_floating() => ("DOUBLE", "DOUBLE"),
        other if other.is_numeric() => ("DOUBLE", "DECIMAL"),
        other if other.is_nested() => ("COMPLEX<json>", "OTHER"),
        _ => ("STRING", "VARCHAR"),
    };
    (native.into(), sql)
}

pub struct Writer {
    /// What has been written and not yet taken.
    pub bytes: Vec<u8>,
    format: ResultFormat,
    csv: Delimited,
    /// What goes before each column's value.
    keys: Vec<String>,
    has_rows: bool,
}

impl Writer {
    pub fn new(
        format: ResultFormat,
        schema: &Schema,
        header: Option<Header>,
        escapes_formulas: bool,
    ) -> Result<Self> {
        let key = |name: &str| {
            let mut key = String::new();
            format.has_keys().then(|| {
                write_json_string(name, &mut key);
                key.push(':');
            });
            key
        };
        let mut writer = Self {
            bytes: if format.is_document() { b"[".into() } else { Vec::new() },
            format,
            csv: Delimited { separator: ",".into(), quotes: true, escapes_formulas, is_for_terminal: false },
            keys: schema.fields().iter().map(|field| key(field.name())).collect(),
            has_rows: false,
        };
        header
            .filter(|_| !schema.fields().is_empty())
            .map(|header| writer.push_header(schema, header))
            .transpose()?;
        Ok(writer)
    }

    fn push_header(&mut self, schema: &Schema, header: Header) -> Result<()> {
        let types: Vec<Vec<_>> =
            schema.fields().iter().map(|field| header.types_of(field.data_type()).collect()).collect();
        if self.format.has_keys() {
            return self.push_row(|column, line| {
                let described: Map<_, _> =
                    types[column].iter().map(|(key, name)| (key.to_string(), name.as_str().into())).collect();
                line.push_str(&if described.is_empty() { Value::Null } else { described.into() }.to_string());
                Ok(())
            });
        }
        let names = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let more = (0..types[0].len())
            .map(|kind| types.iter().map(|types| types[kind].1.as_str()).collect::<Vec<_>>());
        for row in std::iter::once(names).chain(more) {
            match self.format {
                ResultFormat::Csv => self.csv.write_texts(row, &mut self.bytes)?,
                _ => self.push_row(|column, line| {
                    write_json_string(row[column], line);
                    Ok(())
                })?,
            }
        }
        Ok(())
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.format == ResultFormat::Csv {
            return self.csv.write_rows(batch, &mut self.bytes).map(drop);
        }
        let columns = render::columns(batch)?;
        (0..batch.num_rows())
            .try_for_each(|row| self.push_row(|column, line| columns[column].write_json(row, line)))
    }

    fn push_row(&mut self, write: impl Fn(usize, &mut String) -> Result<()>) -> Result<()> {
        let (open, close) = if self.format.has_keys() { ('{', '}') } else { ('[', ']') };
        let follows = std::mem::replace(&mut self.has_rows, true) && self.format.is_document();
        let mut line = String::from_iter(follows.then_some(',').into_iter().chain([open]));
        for (column, key) in self.keys.iter().enumerate() {
            line.extend([if column == 0 { "" } else { "," }, key]);
            write(column, &mut line)?;
        }
        line.extend([close].into_iter().chain((!self.format.is_document()).then_some('\n')));
        self.bytes.extend(line.as_bytes());
        Ok(())
    }

    /// The formats of lines end with a blank one, which shows that nothing is missing.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.extend(if self.format.is_document() { &b"]\n"[..] } else { b"\n" });
        self.bytes
    }
}
