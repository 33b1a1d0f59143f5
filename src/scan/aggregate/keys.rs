//! Turns the values of a key into codes, and back.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BinaryViewBuilder, Int64Array, make_array};
use arrow::buffer::{MutableBuffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use datafusion::physical_expr::PhysicalExprRef;

use super::dictionary::Dictionary;
use super::groups::run_ends;
use super::text_codes::TextColumn;
use super::{Attempt, Code, NULL_CODE, Stop};
use crate::cpu::min_max;
use crate::scan::integers::integers;
use crate::scan::segment::Scan;

/// A key, or the operand of a distinct count.
#[derive(Debug)]
pub struct Key {
    pub coding: Coding,
    pub data_type: DataType,
    /// Its position in the table, if it is a column as it is.
    pub column: Option<usize>,
}

/// The expressions are on the scan's columns.
#[derive(Debug)]
pub enum Coding {
    /// A text column, by its position in the table. It is not among the scan's columns.
    Text(usize),
    /// Whole numbers or booleans, from `least` to `least + span`. A code is the distance from `least`, plus 1.
    Offset { expr: PhysicalExprRef, least: i64, span: u32 },
    /// Anything else, in a dictionary that lasts for one query.
    Computed(PhysicalExprRef),
}

impl Key {
    /// Whether values of this type are equal exactly if their bytes are. Floats are, since the binder has made
    /// keys [canonical](crate::scan::CANONICAL_FLOATS).
    pub fn supports(data_type: &DataType) -> bool {
        data_type.is_string()
            || data_type.is_numeric()
            || matches!(data_type, DataType::Boolean | DataType::Date32 | DataType::Timestamp(..))
    }
}

/// A key during one run.
pub enum Coder {
    Text(TextColumn),
    Offset { expr: PhysicalExprRef, least: i64, span: u32 },
    Computed(PhysicalExprRef, Dictionary),
}

impl Coder {
    pub fn new(key: &Key, scan: &Scan) -> Self {
        match &key.coding {
            Coding::Text(column) => Self::Text(TextColumn::open(scan, *column)),
            Coding::Offset { expr, least, span } => {
                Self::Offset { expr: expr.clone(), least: *least, span: *span }
            }
            Coding::Computed(expr) => Self::Computed(expr.clone(), Dictionary::new()),
        }
    }

    pub fn expr(&self) -> Option<&PhysicalExprRef> {
        match self {
            Self::Text(_) => None,
            Self::Offset { expr, .. } | Self::Computed(expr, _) => Some(expr),
        }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(column) => column.added_bytes(),
            Self::Offset { .. } => 0,
            Self::Computed(_, dictionary) => dictionary.bytes(),
        }
    }

    pub fn encode(&self, values: &ArrayRef) -> Attempt<Vec<Code>> {
        match self {
            Self::Text(column) => encode_values(&column.dictionary, values),
            Self::Offset { least, span, .. } => offsets(values, *least, *span),
            Self::Computed(_, dictionary) => encode_values(dictionary, values),
        }
    }

    pub fn decode(&self, codes: &[Code], data_type: &DataType) -> crate::error::Result<ArrayRef> {
        let nulls = codes.contains(&NULL_CODE).then(|| codes.iter().map(|code| *code != NULL_CODE).collect());
        let dictionary = match self {
            Self::Text(column) => column.dictionary.as_ref(),
            Self::Computed(_, dictionary) => dictionary,
            Self::Offset { least, .. } => {
                let numbers = codes.iter().map(|code| least + i64::from(code.saturating_sub(1)));
                return Ok(cast(&Int64Array::new(numbers.collect(), nulls), data_type)?);
            }
        };
        let Some(width) = data_type.primitive_width() else {
            let mut texts = BinaryViewBuilder::with_capacity(codes.len());
            dictionary.decode(codes, |text| texts.append_option(text));
            return Ok(cast(&texts.finish().to_string_view()?, data_type)?);
        };
        let mut bytes = MutableBuffer::new(codes.len() * width);
        dictionary.decode(codes, |value| match value {
            Some(value) => bytes.extend_from_slice(value),
            None => bytes.extend_zeros(width),
        });
        let data =
            ArrayData::builder(data_type.clone()).len(codes.len()).add_buffer(bytes.into()).nulls(nulls);
        Ok(make_array(data.build()?))
    }
}

fn offsets(values: &ArrayRef, least: i64, span: u32) -> Attempt<Vec<Code>> {
    let mut codes: Vec<Code> = match integers(values) {
        None => values.as_boolean().values().iter().map(|value| Code::from(value) + 1).collect(),
        Some(numbers) => {
            let is_within = |number: i64| number >= least && number.abs_diff(least) <= span.into();
            if min_max(&numbers, values.nulls())
                .is_some_and(|(low, high)| !is_within(low) || !is_within(high))
            {
                return Err(Stop::GiveWay("a key lies outside its statistics"));
            }
            numbers.iter().map(|number| (number.wrapping_sub(least) as Code).wrapping_add(1)).collect()
        }
    };
    set_nulls(&mut codes, values.nulls());
    Ok(codes)
}

/// Looks up as few values as it can: one for each run of equal numbers, or one for each number of a
/// small range, or else all.
pub fn encode_values(dictionary: &Dictionary, values: &ArrayRef) -> Attempt<Vec<Code>> {
    const LEAST_REPEATS: usize = 8;
    let Some(numbers) = integers(values) else { return encode_each(dictionary, values) };
    let few = values.len() / LEAST_REPEATS;
    let mut codes = Vec::with_capacity(values.len());
    if let Some(ends) = run_ends(&numbers, few).filter(|_| values.null_count() == 0) {
        let lasts: Int64Array = ends.iter().map(|end| *end as i64 - 1).collect();
        for (end, code) in ends.iter().zip(encode_each(dictionary, &take(values, &lasts, None)?)?) {
            codes.resize(*end, code);
        }
    } else if let Some((least, greatest)) = min_max(&numbers, values.nulls())
        && greatest.abs_diff(least) < few as u64
        && !matches!(values.data_type(), DataType::Timestamp(..))
    {
        let range: ArrayRef = Arc::new(Int64Array::from_iter_values(least..=greatest));
        let code_at = encode_each(dictionary, &cast(&range, values.data_type())?)?;
        let code_of = |number: &i64| code_at.get(number.wrapping_sub(least) as usize).copied();
        codes.extend(numbers.iter().map(|number| code_of(number).unwrap_or(NULL_CODE)));
        set_nulls(&mut codes, values.nulls());
    } else {
        return encode_each(dictionary, values);
    }
    Ok(codes)
}

fn encode_each(dictionary: &Dictionary, values: &ArrayRef) -> Attempt<Vec<Code>> {
    let Some(width) = values.data_type().primitive_width() else {
        let texts = cast(values, &DataType::Utf8View)?;
        let texts = texts.as_string_view();
        return dictionary
            .encode(texts.len(), |row| texts.is_valid(row).then(|| texts.value(row).as_bytes()));
    };
    let data = values.to_data();
    let bytes = &data.buffers()[0][data.offset() * width..];
    dictionary.encode(data.len(), |row| data.is_valid(row).then(|| &bytes[row * width..][..width]))
}

pub fn set_nulls(codes: &mut [Code], nulls: Option<&NullBuffer>) {
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else { return };
    for (codes, valid) in codes.chunks_mut(64).zip(nulls.inner().bit_chunks().iter_padded()) {
        for (at, code) in codes.iter_mut().enumerate() {
            *code = if valid >> at & 1 == 1 { *code } else { NULL_CODE };
        }
    }
}
