//! An `.xlsx` workbook of one sheet.
//!
//! Numbers, booleans, dates and times get cells of their own kinds. Text is always a text cell, and so
//! never a formula. A value that its own kind of cell would change is written as text, with a warning.

use std::io::Write;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, TimeUnit};
use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};

use super::grouped;
use crate::error::{Context, Error, ErrorKind, Result, bail, invalid};
use crate::table::cast_exactly;
use crate::time::{Instant, timestamp_type};
use crate::types::serial;

/// Excel's limits for a sheet, and for the UTF-16 units in a cell.
pub const MAX_ROWS: u32 = 1_048_576;
pub const MAX_COLUMNS: u32 = 16_384;
const MAX_TEXT: usize = 32_767;

/// A spreadsheet keeps this many digits of a number.
const MAX_DIGITS: usize = 15;

const DAY_MICROS: f64 = 86_400_000_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Text,
    Boolean,
    Float,
    /// An integer or a decimal.
    Exact,
    /// A date, or a timestamp in UTC.
    Moment,
    TimeOfDay,
}

struct Column {
    name: String,
    kind: Kind,
    format: Format,
    /// What the user must be told about its values.
    warnings: Vec<&'static str>,
}

/// Refuses a name that Excel would.
pub fn check_sheet_name(name: &str) -> Result<()> {
    rust_xlsxwriter::check_sheet_name(name).map_err(|_| {
        invalid!("'{name}' cannot name a sheet: use 1 to 31 characters, none of * ? : [ ] \\ /, and no apostrophe at either end")
    })
}

/// Returns the warnings. Rows wait in a temporary file, so memory does not grow with them.
pub fn write(
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    sheet_name: &str,
    has_header: bool,
    out: &mut (dyn Write + Send),
) -> Result<Vec<String>> {
    if schema.fields().len() > MAX_COLUMNS as usize {
        bail!("a sheet holds at most {} columns; write CSV or Parquet instead", grouped(MAX_COLUMNS.into()));
    }
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet_with_constant_memory()?.set_name(sheet_name)?;
    let mut columns = Vec::new();
    for (at, field) in (0..).zip(schema.fields()) {
        columns.push(Column::start(sheet, at, field)?);
        if has_header {
            sheet.write_string_with_format(0, at, field.name(), &Format::new().set_bold())?;
        }
    }
    sheet.set_freeze_panes(has_header.into(), 0)?;

    let mut next_row = u32::from(has_header);
    let mut has_blank_row = false;
    for batch in batches {
        let batch = batch?;
        if next_row as usize + batch.num_rows() > MAX_ROWS as usize {
            bail!(
                "a sheet holds at most {} rows, counting the header; narrow the query, or write CSV or Parquet instead",
                grouped(MAX_ROWS.into())
            );
        }
        has_blank_row |= write_rows(sheet, next_row, &batch, &mut columns)?;
        next_row += batch.num_rows() as u32;
    }
    workbook.save_to_writer(out)?;

    let mut warnings = Vec::new();
    for Column { name, warnings: own, .. } in &columns {
        warnings.extend(own.iter().map(|warning| format!("in the column {name}, {warning}")));
    }
    if has_blank_row {
        warnings.push("a row of nothing but NULLs is an empty row of the sheet, which readers skip".into());
    }
    Ok(warnings)
}

/// Returns whether a row had no value at all.
fn write_rows(
    sheet: &mut Worksheet,
    first_row: u32,
    batch: &RecordBatch,
    columns: &mut [Column],
) -> Result<bool> {
    let values = super::columns(batch)?;
    let times = batch.columns().iter().zip(&*columns).map(|(array, column)| column.micros_of(array));
    let times = times.collect::<Result<Vec<_>>>()?;
    let mut text = String::new();
    let mut has_blank_row = false;
    for (row, number) in (0..batch.num_rows()).zip(first_row..) {
        let mut is_blank = true;
        for (at, column) in columns.iter_mut().enumerate().filter(|(at, _)| !values[*at].is_null(row)) {
            text.clear();
            values[at].write_text(row, &mut text)?;
            is_blank &= text.is_empty();
            let micros = times[at].as_ref().map_or(0, |times| times.as_primitive::<Int64Type>().value(row));
            let written = column.write(sheet, (number, at as u16), &text, micros);
            written.context(|| format!("row {} of the sheet, column {}", number + 1, column.name))?;
        }
        has_blank_row |= is_blank;
    }
    Ok(has_blank_row)
}

impl Column {
    fn start(sheet: &mut Worksheet, at: u16, field: &Field) -> Result<Self> {
        let data_type = match field.data_type() {
            DataType::Dictionary(_, values) => values,
            other => other,
        };
        let (kind, pattern) = match data_type {
            DataType::Boolean => (Kind::Boolean, "General".to_owned()),
            DataType::Date32 | DataType::Date64 => (Kind::Moment, "yyyy-mm-dd".to_owned()),
            DataType::Timestamp(..) => (Kind::Moment, "yyyy-mm-dd hh:mm:ss".to_owned()),
            DataType::Time32(_) | DataType::Time64(_) => (Kind::TimeOfDay, "hh:mm:ss".to_owned()),
            DataType::Decimal128(_, scale @ 1..=30) => {
                (Kind::Exact, format!("0.{}", "0".repeat(*scale as usize)))
            }
            other if other.is_floating() => (Kind::Float, "General".to_owned()),
            other if other.is_integer() => (Kind::Exact, "0".to_owned()),
            other if other.is_numeric() => (Kind::Exact, "General".to_owned()),
            _ => (Kind::Text, "General".to_owned()),
        };
        // A date or a number that is wider than its column shows as ####.
        let width = field.name().chars().count().max(pattern.len()).clamp(14, 40) + 2;
        sheet.set_column_width(at, width as f64)?;
        let format = Format::new().set_num_format(pattern);
        Ok(Self { name: field.name().clone(), kind, format, warnings: Vec::new() })
    }

    /// For dates and times, the microseconds since 1970 or since midnight.
    fn micros_of(&self, array: &ArrayRef) -> Result<Option<ArrayRef>> {
        let in_micros = match self.kind {
            Kind::Moment => cast_exactly(array, &timestamp_type())?,
            Kind::TimeOfDay => cast(array, &DataType::Time64(TimeUnit::Microsecond))?,
            _ => return Ok(None),
        };
        Ok(Some(cast(&in_micros, &DataType::Int64)?))
    }

    /// Writes one value, which prints as `text`.
    fn write(&mut self, sheet: &mut Worksheet, (row, at): (u32, u16), text: &str, micros: i64) -> Result<()> {
        let number = match self.kind {
            Kind::Text => None,
            Kind::Boolean => return Ok(sheet.write_boolean(row, at, text == "true").map(drop)?),
            Kind::Float => text.parse().ok().filter(|number: &f64| number.is_finite()),
            Kind::Exact => self.exact_number(text),
            Kind::Moment => self.serial(Instant::from_micros(micros)),
            Kind::TimeOfDay => Some(micros as f64 / DAY_MICROS),
        };
        match number {
            Some(number) => Ok(sheet.write_number_with_format(row, at, number, &self.format).map(drop)?),
            None => write_text(sheet, (row, at), text),
        }
    }

    fn exact_number(&mut self, text: &str) -> Option<f64> {
        let significant = text.trim_matches(['-', '0', '.']);
        if significant.bytes().filter(u8::is_ascii_digit).count() > MAX_DIGITS {
            self.warn(
                "numbers of more than 15 digits are written as text, since a spreadsheet would round them",
            );
            return None;
        }
        text.parse().ok()
    }

    fn serial(&mut self, instant: Instant) -> Option<f64> {
        let serial = serial::of_instant(instant);
        match serial.and_then(serial::to_instant) {
            None => self
                .warn("dates outside March 1900 to 9999 are written as text, since a spreadsheet has none"),
            Some(read) if read != instant => self.warn("some times keep only their milliseconds"),
            Some(_) => {}
        }
        serial
    }

    fn warn(&mut self, warning: &'static str) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

fn write_text(sheet: &mut Worksheet, (row, at): (u32, u16), text: &str) -> Result<()> {
    if text.len() > MAX_TEXT && text.encode_utf16().count() > MAX_TEXT {
        bail!(
            "a cell holds at most {} characters; shorten the text with left(), or write CSV or Parquet instead",
            grouped(MAX_TEXT as u64)
        );
    }
    if text.starts_with(['=', '+', '-', '@']) {
        // With the prefix, it stays text even after someone edits the cell.
        sheet.write_string_with_format(row, at, text, &Format::new().set_quote_prefix())?;
    } else {
        sheet.write_string(row, at, text)?;
    }
    Ok(())
}

impl From<XlsxError> for Error {
    fn from(error: XlsxError) -> Self {
        match error {
            XlsxError::IoError(cause) | XlsxError::TempFileError(_, cause) => cause.into(),
            other => Self::from_cause(ErrorKind::Storage, &other),
        }
    }
}
