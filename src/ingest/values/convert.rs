//! Turns a column of cells into an Arrow array, and lists the cells that do not fit.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, NullArray, PrimitiveArray, StringArray,
    StringViewArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, FieldRef, Fields, Float32Type, Float64Type,
    Int8Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};

use super::{Ambiguous, Spelling, date, number};
use crate::error::{Error, Result, bail, excerpt, invalid};
use crate::ingest::text::{self, Cell, Column};
use crate::table::schema::{find_field, sql_type};
use crate::time::Instant;

const DAY_MICROS: i64 = 86_400_000_000;

/// A cell that did not fit its type, and became NULL.
#[derive(Clone, Debug)]
pub struct Misfit {
    pub row: usize,
    pub value: String,
}

/// The `rows` values of a column. An error means that a cell could be read in two ways.
pub fn convert(
    cells: &[(u32, Cell<'_>)],
    rows: usize,
    data_type: &DataType,
    spelling: &Spelling,
) -> Result<(ArrayRef, Vec<Misfit>), (usize, Error)> {
    let mut converter = Converter { cells, rows, spelling, misfits: Vec::new(), failed_row: 0 };
    match converter.array(data_type) {
        Ok(array) => Ok((array, converter.misfits)),
        Err(error) => Err((converter.failed_row, error)),
    }
}

/// JSON texts as values of a nested type, and the first fault. What is at fault is NULL.
pub fn parse_documents(texts: &StringViewArray, data_type: &DataType) -> Result<(ArrayRef, Option<Error>)> {
    let (mut cells, mut malformed) = (Vec::new(), None);
    for (row, text) in (0..).zip(texts).filter_map(|(row, text)| Some((row, text?))) {
        match Cell::parse(text) {
            Ok(cell) => cells.push((row, cell)),
            Err(cause) => {
                _ = malformed.get_or_insert_with(|| invalid!("'{}' is not JSON ({cause})", excerpt(text)))
            }
        }
    }
    let (array, misfits) =
        convert(&cells, texts.len(), data_type, &Spelling::default()).map_err(|(_, cause)| cause)?;
    let describe = |misfit: &Misfit| {
        let (value, document) = (excerpt(&misfit.value), excerpt(texts.value(misfit.row)));
        invalid!("the value '{value}' in {document} does not fit {}", sql_type(data_type))
    };
    Ok((array, malformed.or(misfits.first().map(describe))))
}

struct Converter<'c, 'a> {
    cells: &'c [(u32, Cell<'a>)],
    rows: usize,
    spelling: &'c Spelling,
    misfits: Vec<Misfit>,
    failed_row: usize,
}

impl<'c> Converter<'c, '_> {
    fn array(&mut self, data_type: &DataType) -> Result<ArrayRef> {
        let spelling = self.spelling;
        Ok(match data_type {
            DataType::Utf8View => Arc::new(StringViewArray::from_iter(self.texts())),
            DataType::Utf8 => Arc::new(StringArray::from_iter(self.texts())),
            DataType::Binary => Arc::new(BinaryArray::from_iter(self.texts())),
            DataType::Null => Arc::new(NullArray::new(self.rows)),
            DataType::Boolean => Arc::new(BooleanArray::from(self.parse(|_, text| Ok(boolean(text)))?)),
            DataType::Int8 => self.integers::<Int8Type>()?,
            DataType::Int16 => self.integers::<Int16Type>()?,
            DataType::Int32 => self.integers::<Int32Type>()?,
            DataType::Int64 => self.integers::<Int64Type>()?,
            DataType::Float64 => {
                self.primitives::<Float64Type>(data_type, |cell, text| float(cell, text, spelling))?
            }
            DataType::Float32 => self.primitives::<Float32Type>(data_type, |cell, text| {
                Ok(float(cell, text, spelling)?
                    .filter(|wide| (*wide as f32).is_finite() || !wide.is_finite())
                    .map(|wide| wide as f32))
            })?,
            DataType::Decimal128(precision, scale) => {
                self.primitives::<Decimal128Type>(data_type, |cell, text| {
                    Ok(plain_number(cell, text, spelling)?
                        .and_then(|plain| decimal(&plain, *scale, true))
                        .filter(|value| value.unsigned_abs() < 10u128.pow((*precision).into())))
                })?
            }
            DataType::Timestamp(_, zone) => {
                let spelling =
                    Spelling { timezone: spelling.timezone.filter(|_| zone.is_some()), ..spelling.clone() };
                self.primitives::<TimestampMicrosecondType>(data_type, |_, text| {
                    Ok(time(text, &spelling)?.map(Instant::micros))
                })?
            }
            DataType::Date32 => {
                let spelling = Spelling { timezone: None, ..spelling.clone() };
                let days = |time: Instant| {
                    (time.micros() % DAY_MICROS == 0).then_some((time.micros() / DAY_MICROS) as i32)
                };
                self.primitives::<Date32Type>(data_type, |_, text| Ok(time(text, &spelling)?.and_then(days)))?
            }
            DataType::Struct(fields) => self.structs(fields)?,
            DataType::List(element) => self.lists(element)?,
            DataType::Map(entries, _) => self.maps(entries)?,
            other => bail!("text cannot be read as {}", sql_type(other)),
        })
    }

    fn texts(&self) -> Vec<Option<&'c str>> {
        let mut texts = vec![None; self.rows];
        self.cells.iter().for_each(|(row, cell)| texts[*row as usize] = cell.text());
        texts
    }

    /// Runs `parse` on each cell that has a value. Where it answers `None`, the cell is a misfit.
    fn parse<T>(
        &mut self,
        mut parse: impl FnMut(&'c Cell<'_>, &'c str) -> Result<Option<T>>,
    ) -> Result<Vec<Option<T>>> {
        let mut values: Vec<Option<T>> = std::iter::repeat_with(|| None).take(self.rows).collect();
        for (row, cell) in self.cells {
            let Some(text) =
                cell.text().map(str::trim).filter(|text| !text.is_empty() || !matches!(cell, Cell::Field(_)))
            else {
                continue;
            };
            self.failed_row = *row as usize;
            match parse(cell, text)? {
                Some(value) => values[*row as usize] = Some(value),
                None => self.misfits.push(Misfit { row: *row as usize, value: text.to_owned() }),
            }
        }
        Ok(values)
    }

    fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        data_type: &DataType,
        parse: impl Fn(&Cell<'_>, &str) -> Result<Option<T::Native>>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(PrimitiveArray::<T>::from_iter(self.parse(parse)?).with_data_type(data_type.clone())))
    }

    fn integers<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(&mut self) -> Result<ArrayRef> {
        let spelling = self.spelling;
        self.primitives::<T>(&T::DATA_TYPE, |cell, text| {
            let value = match text.parse::<i64>() {
                Ok(value) => Some(value.into()),
                Err(_) => plain_number(cell, text, spelling)?.and_then(|plain| decimal(&plain, 0, false)),
            };
            Ok(value.and_then(|value| value.try_into().ok()))
        })
    }

    /// Converts the cells inside nested values. `parent` gives the row that each belongs to.
    fn inner(
        &mut self,
        cells: &Column<'_>,
        rows: usize,
        data_type: &DataType,
        parent: impl Fn(usize) -> usize,
    ) -> Result<ArrayRef> {
        let (array, misfits) = convert(cells, rows, data_type, self.spelling).map_err(|(row, error)| {
            self.failed_row = parent(row);
            error
        })?;
        self.misfits.extend(misfits.into_iter().map(|misfit| Misfit { row: parent(misfit.row), ..misfit }));
        Ok(array)
    }

    fn structs(&mut self, fields: &Fields) -> Result<ArrayRef> {
        let objects = self.parse(|_, json| Ok(text::entries(json).ok()))?;
        let nulls = NullBuffer::from_iter(objects.iter().map(Option::is_some));
        let mut columns: Vec<Column<'_>> = vec![Vec::new(); fields.len()];
        for (row, entries) in (0..).zip(objects) {
            for (key, cell) in entries.into_iter().flatten() {
                find_field(fields, &key).into_iter().for_each(|at| columns[at].push((row, cell.clone())));
            }
        }
        let children = fields
            .iter()
            .zip(&columns)
            .map(|(field, cells)| self.inner(cells, self.rows, field.data_type(), |row| row));
        Ok(Arc::new(StructArray::try_new(fields.clone(), children.collect::<Result<_>>()?, Some(nulls))?))
    }

    fn lists(&mut self, element: &FieldRef) -> Result<ArrayRef> {
        let (offsets, nulls, cells) = flatten(self.parse(|_, json| Ok(text::elements(json).ok()))?);
        let values = self.inner(
            &(0..).zip(cells).collect(),
            offsets[self.rows] as usize,
            element.data_type(),
            |at| parent_of(&offsets, at),
        )?;
        Ok(Arc::new(ListArray::try_new(element.clone(), offsets, values, Some(nulls))?))
    }

    fn maps(&mut self, entries: &FieldRef) -> Result<ArrayRef> {
        let DataType::Struct(pair) = entries.data_type() else { bail!("a map must have keys and values") };
        let has_valid_keys = |entries: &Vec<(Cow<'_, str>, Cell<'_>)>| {
            let keys = StringArray::from_iter_values(entries.iter().map(|(key, _)| key));
            cast(&keys, pair[0].data_type()).is_ok_and(|keys| keys.null_count() == 0)
        };
        let (offsets, nulls, pairs) =
            flatten(self.parse(|_, json| Ok(text::entries(json).ok().filter(has_valid_keys)))?);
        let keys =
            cast(&StringArray::from_iter_values(pairs.iter().map(|(key, _)| key)), pair[0].data_type())?;
        let cells = (0..).zip(pairs.into_iter().map(|(_, cell)| cell)).collect();
        let values = self.inner(&cells, keys.len(), pair[1].data_type(), |at| parent_of(&offsets, at))?;
        Ok(Arc::new(MapArray::try_new(
            entries.clone(),
            offsets,
            StructArray::try_new(pair.clone(), vec![keys, values], None)?,
            Some(nulls),
            false,
        )?))
    }
}

fn flatten<T>(lists: Vec<Option<Vec<T>>>) -> (OffsetBuffer<i32>, NullBuffer, Vec<T>) {
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    (offsets, lists.iter().map(Option::is_some).collect(), lists.into_iter().flatten().flatten().collect())
}

fn parent_of(offsets: &OffsetBuffer<i32>, element: usize) -> usize {
    offsets.partition_point(|offset| *offset as usize <= element) - 1
}

fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any(["true", "1", "t", "yes", "y"]) {
        Some(true)
    } else {
        is_any(["false", "0", "f", "no", "n"]).then_some(false)
    }
}

fn plain_number<'t>(cell: &Cell<'_>, text: &'t str, spelling: &Spelling) -> Result<Option<Cow<'t, str>>> {
    match cell {
        Cell::Number(_) => Ok(Some(text.into())),
        Cell::Bool(value) => Ok(Some(if *value { "1" } else { "0" }.into())),
        _ => number::read(text).choose(spelling.decimal_comma).map_err(|Ambiguous| {
            invalid!("'{text}' is one number with a decimal point and another with a decimal comma; give the option decimal_separator = '.' or ','")
        }),
    }
}

fn float(cell: &Cell<'_>, text: &str, spelling: &Spelling) -> Result<Option<f64>> {
    if number::is_special(text) {
        return Ok(text.parse().ok());
    }
    Ok(plain_number(cell, text, spelling)?
        .and_then(|plain| plain.parse::<f64>().ok())
        .filter(|value| value.is_finite()))
}

/// A number in plain notation, times ten to the `scale`. Further digits round, or else do not fit.
fn decimal(plain: &str, scale: i8, may_round: bool) -> Option<i128> {
    let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((plain, "0"));
    let unsigned = mantissa.trim_start_matches(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let kept = whole.len() as isize + isize::from(exponent.parse::<i16>().ok()?) + isize::from(scale);
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
    let value = (0..kept)
        .try_fold(0i128, |value, _| value.checked_mul(10)?.checked_add(digits.next().unwrap_or(0)))?;
    let rounded = match may_round {
        true => value.checked_add((kept >= 0 && digits.next() >= Some(5)).into())?,
        false => digits.all(|digit| digit == 0).then_some(value)?,
    };
    Some(if mantissa.starts_with('-') { -rounded } else { rounded })
}

fn time(text: &str, spelling: &Spelling) -> Result<Option<Instant>> {
    if let Some(format) = &spelling.date_format {
        return Ok(format
            .parse(text, spelling.timezone)
            .or_else(|| Some(date::read_iso(text, spelling.timezone)?.instant)));
    }
    let moment = date::read(text, spelling.timezone).choose(spelling.day_first).map_err(|Ambiguous| {
        invalid!("the date '{text}' is ambiguous: the day or the month may come first; give the option date_format = 'dd/MM/yyyy' or 'MM/dd/yyyy'")
    })?;
    Ok(moment.map(|moment| moment.instant))
}
