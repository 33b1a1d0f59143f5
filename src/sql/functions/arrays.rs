//! Druid's `MV_` functions, over arrays.
//!
//! A plain value counts as an array of one, as a single-valued string does in Druid. A NULL array
//! gives NULL, and a NULL element equals nothing.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, StringArray, UInt64Array, make_comparator,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, interleave, take};
use arrow::datatypes::Field;

use super::scalar::Kind::{Boolean, Element, Integer, List, Text};
use super::scalar::{Arguments, Function};
use crate::error::Result;
use crate::render::Values;

pub const FUNCTIONS: &[Function] = &[
    Function { usage: "mv_length(array)", parameters: &[List], result: Integer, body: length },
    Function {
        usage: "mv_offset(array, offset)",
        parameters: &[List, Integer],
        result: Element,
        body: |args| element(args, 0),
    },
    Function {
        usage: "mv_ordinal(array, ordinal)",
        parameters: &[List, Integer],
        result: Element,
        body: |args| element(args, 1),
    },
    Function {
        usage: "mv_offset_of(array, value)",
        parameters: &[List, Element],
        result: Integer,
        body: |args| position(args, 0),
    },
    Function {
        usage: "mv_ordinal_of(array, value)",
        parameters: &[List, Element],
        result: Integer,
        body: |args| position(args, 1),
    },
    Function {
        usage: "mv_contains(array, values)",
        parameters: &[List, List],
        result: Boolean,
        body: |args| holds(args, true),
    },
    Function {
        usage: "mv_overlap(array, array)",
        parameters: &[List, List],
        result: Boolean,
        body: |args| holds(args, false),
    },
    Function {
        usage: "mv_append(array, value)",
        parameters: &[List, Element],
        result: List,
        body: |args| concat(&Lists::of(args, 0)?, &Lists::singles(args.array(1)?, None)),
    },
    Function {
        usage: "mv_prepend(value, array)",
        parameters: &[Element, List],
        result: List,
        body: |args| concat(&Lists::singles(args.array(0)?, None), &Lists::of(args, 1)?),
    },
    Function {
        usage: "mv_concat(array, array)",
        parameters: &[List, List],
        result: List,
        body: |args| concat(&Lists::of(args, 0)?, &Lists::of(args, 1)?),
    },
    Function {
        usage: "mv_slice(array, from [, to])",
        parameters: &[List, Integer, Integer],
        result: List,
        body: slice,
    },
    Function {
        usage: "mv_filter_only(array, values)",
        parameters: &[List, List],
        result: List,
        body: |args| filter(args, true),
    },
    Function {
        usage: "mv_filter_none(array, values)",
        parameters: &[List, List],
        result: List,
        body: |args| filter(args, false),
    },
    Function { usage: "mv_to_string(array, separator)", parameters: &[List, Text], result: Text, body: join },
    Function {
        usage: "mv_to_array(array)",
        parameters: &[List],
        result: List,
        body: |args| {
            let lists = Lists::of(args, 0)?;
            list_array(lists.values, lists.offsets, lists.nulls)
        },
    },
];

/// An array for each row.
struct Lists {
    values: ArrayRef,
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
}

impl Lists {
    fn of(args: &Arguments, at: usize) -> Result<Self> {
        let array = args.array(at)?;
        Ok(match array.as_list_opt::<i32>() {
            Some(lists) => Self {
                values: lists.values().clone(),
                offsets: lists.offsets().clone(),
                nulls: lists.nulls().cloned(),
            },
            None => Self::singles(array.clone(), array.logical_nulls()),
        })
    }

    fn singles(values: ArrayRef, nulls: Option<NullBuffer>) -> Self {
        Self { offsets: OffsetBuffer::from_repeated_length(1, values.len()), values, nulls }
    }

    /// Where each row's elements are in `values`.
    fn rows(&self) -> impl Iterator<Item = Option<Range<usize>>> {
        self.offsets.windows(2).enumerate().map(|(row, ends)| {
            self.nulls
                .as_ref()
                .is_none_or(|nulls| nulls.is_valid(row))
                .then(|| ends[0] as usize..ends[1] as usize)
        })
    }

    /// The same for two arguments, where neither is NULL.
    fn pairs(&self, other: &Self) -> impl Iterator<Item = Option<(Range<usize>, Range<usize>)>> {
        self.rows().zip(other.rows()).map(|(a, b)| a.zip(b))
    }

    /// Tells whether one of these values equals one of `other`'s.
    fn equality(&self, other: &Self) -> Result<impl Fn(usize, usize) -> bool> {
        let compare = make_comparator(&self.values, &other.values, SortOptions::default())?;
        Ok(move |own, others| self.values.is_valid(own) && compare(own, others).is_eq())
    }
}

fn list_array(values: ArrayRef, offsets: OffsetBuffer<i32>, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, values, nulls)?))
}

/// Builds arrays from elements of `sources`, each picked by its source and its position there.
fn gather(
    sources: &[&dyn Array],
    rows: impl Iterator<Item = Option<impl Iterator<Item = (usize, usize)>>>,
) -> Result<ArrayRef> {
    let (mut picks, mut lengths, mut valid) = (Vec::new(), Vec::new(), Vec::new());
    for row in rows {
        let before = picks.len();
        valid.push(row.is_some());
        picks.extend(row.into_iter().flatten());
        lengths.push(picks.len() - before);
    }
    list_array(interleave(sources, &picks)?, OffsetBuffer::from_lengths(lengths), Some(valid.into()))
}

fn length(args: &Arguments) -> Result<ArrayRef> {
    Ok(Arc::new(Lists::of(args, 0)?.rows().map(|row| Some(row?.len() as i64)).collect::<Int64Array>()))
}

/// `first` is the number of the first element.
fn element(args: &Arguments, first: i64) -> Result<ArrayRef> {
    let (lists, numbers) = (Lists::of(args, 0)?, args.integers(1)?);
    let picks = lists
        .rows()
        .zip(&numbers)
        .map(|(row, number)| row?.nth(number?.checked_sub(first)?.try_into().ok()?).map(|at| at as u64));
    Ok(take(&lists.values, &picks.collect::<UInt64Array>(), None)?)
}

fn position(args: &Arguments, first: i64) -> Result<ArrayRef> {
    let (lists, wanted) = (Lists::of(args, 0)?, Lists::singles(args.array(1)?, None));
    let equal = lists.equality(&wanted)?;
    let found = lists
        .rows()
        .enumerate()
        .map(|(row, places)| Some(places?.position(|at| equal(at, row))? as i64 + first));
    Ok(Arc::new(found.collect::<Int64Array>()))
}

/// Whether the first array holds all of the second's elements, or else any.
fn holds(args: &Arguments, all: bool) -> Result<ArrayRef> {
    let (lists, wanted) = (Lists::of(args, 0)?, Lists::of(args, 1)?);
    let equal = lists.equality(&wanted)?;
    let answers = lists.pairs(&wanted).map(|pair| {
        let (own, mut wanted) = pair?;
        let is_held = |value| own.clone().any(|at| equal(at, value));
        Some(if all { wanted.all(is_held) } else { wanted.any(is_held) })
    });
    Ok(Arc::new(answers.collect::<BooleanArray>()))
}

fn concat(first: &Lists, second: &Lists) -> Result<ArrayRef> {
    let rows =
        first.pairs(second).map(|pair| pair.map(|(a, b)| a.map(|at| (0, at)).chain(b.map(|at| (1, at)))));
    gather(&[&first.values, &second.values], rows)
}

fn slice(args: &Arguments) -> Result<ArrayRef> {
    let (lists, from, to) = (Lists::of(args, 0)?, args.integers(1)?, args.integers_or(2, i64::MAX)?);
    let rows = lists.rows().zip(from.iter().zip(&to)).map(|(row, (from, to))| {
        let row = row?;
        let length = row.len() as i64;
        let place = |offset: i64| {
            row.start + (if offset < 0 { offset + length } else { offset }).clamp(0, length) as usize
        };
        Some((place(from?)..place(to?)).map(|at| (0, at)))
    });
    gather(&[&lists.values], rows)
}

fn filter(args: &Arguments, keep_listed: bool) -> Result<ArrayRef> {
    let (lists, listed) = (Lists::of(args, 0)?, Lists::of(args, 1)?);
    let equal = &lists.equality(&listed)?;
    let rows = lists.pairs(&listed).map(|pair| {
        let (own, listed) = pair?;
        Some(
            own.filter(move |at| listed.clone().any(|value| equal(*at, value)) == keep_listed)
                .map(|at| (0, at)),
        )
    });
    gather(&[&lists.values], rows)
}

fn join(args: &Arguments) -> Result<ArrayRef> {
    let (lists, separators) = (Lists::of(args, 0)?, args.texts(1)?);
    let values = Values::new(&lists.values)?;
    let texts = lists.rows().zip(&separators).map(|(row, separator)| {
        let Some((row, separator)) = row.zip(separator) else { return Ok(None) };
        let mut text = String::new();
        for (written, at) in row.filter(|at| !values.is_null(*at)).enumerate() {
            text.push_str(if written == 0 { "" } else { separator });
            values.write_text(at, &mut text)?;
        }
        Ok(Some(text))
    });
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}
