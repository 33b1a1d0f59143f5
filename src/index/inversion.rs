//! Turns a column inside out: its distinct values in order, and the rows of each.

use ahash::AHashMap;
use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;

use super::text_sort::sorted_groups;
use crate::cpu::{count_ones, set_positions};

/// Up to this many values are found by hashing. A larger table would not stay in the processor's
/// cache, and sorting all the rows is quicker.
const FEW_VALUES: usize = 16_384;

pub struct Inversion<'a> {
    grouped: Grouped<'a>,
    /// A bit for each row, set unless it is NULL.
    pub present: BooleanBuffer,
}

/// The rows that are not NULL, in the order of their values.
#[derive(Default)]
struct Grouped<'a> {
    values: Vec<&'a str>,
    /// Where the rows of each value end.
    ends: Vec<u32>,
    /// Those of one value ascend.
    rows: Vec<u32>,
}

impl<'a> Inversion<'a> {
    /// `parts` are the consecutive parts of a column of text, or of booleans, which count as `false` and `true`.
    pub fn of(parts: &'a [ArrayRef]) -> Self {
        let present = joined_bits(parts, present_in);
        let grouped = match parts.first().map(Array::data_type) {
            Some(DataType::Boolean) => Grouped::of_booleans(parts, &present),
            _ => Grouped::of_texts(parts, &positions(&present)),
        };
        Self { grouped, present }
    }

    /// Each value, in order, with its rows.
    pub fn entries(&self) -> impl Iterator<Item = (&'a str, &[u32])> {
        let Grouped { values, ends, rows } = &self.grouped;
        (0..values.len()).map(move |at| {
            let start = at.checked_sub(1).map_or(0, |before| ends[before]);
            (values[at], &rows[start as usize..ends[at] as usize])
        })
    }

    /// The least value and the greatest, unless all are NULL.
    pub fn extremes(&self) -> Option<[&'a str; 2]> {
        Some([self.grouped.values.first()?, self.grouped.values.last()?])
    }

    pub fn null_rows(&self) -> Vec<u32> {
        positions(&!&self.present)
    }
}

impl<'a> Grouped<'a> {
    fn of_booleans(parts: &[ArrayRef], present: &BooleanBuffer) -> Self {
        let trues = joined_bits(parts, |part| part.as_boolean().values().clone());
        let mut grouped = Self::default();
        for (text, is_it) in [("false", !&trues), ("true", trues)] {
            let rows = positions(&(&is_it & present));
            if !rows.is_empty() {
                grouped.rows.extend(rows);
                grouped.values.push(text);
                grouped.ends.push(grouped.rows.len() as u32);
            }
        }
        grouped
    }

    /// `rows` are those that are not NULL.
    fn of_texts(parts: &'a [ArrayRef], rows: &[u32]) -> Self {
        let mut texts: Vec<&str> = Vec::with_capacity(rows.len());
        for part in parts {
            let present = present_in(part);
            if let Some(plain) = part.as_string_opt::<i32>() {
                texts.extend(present.set_indices().map(|row| plain.value(row)));
            } else if let Some(views) = part.as_string_view_opt() {
                texts.extend(present.set_indices().map(|row| views.value(row)));
            }
        }
        Self::by_hashing(&texts, rows).unwrap_or_else(|| {
            let (order, ends) = sorted_groups(&texts);
            Self {
                values: ends.iter().map(|end| texts[order[*end as usize - 1] as usize]).collect(),
                rows: order.into_iter().map(|at| rows[at as usize]).collect(),
                ends,
            }
        })
    }

    /// `None` if there are more than a few values.
    fn by_hashing(texts: &[&'a str], rows: &[u32]) -> Option<Self> {
        let mut known: AHashMap<&str, u16> = AHashMap::new();
        let mut values = Vec::new();
        let mut counts = Vec::new();
        let mut codes = Vec::with_capacity(texts.len());
        for text in texts {
            let code = match known.get(text) {
                Some(code) => *code,
                None if values.len() == FEW_VALUES => return None,
                None => {
                    known.insert(text, values.len() as u16);
                    values.push(*text);
                    counts.push(0);
                    values.len() as u16 - 1
                }
            };
            counts[usize::from(code)] += 1;
            codes.push(code);
        }

        // A counting sort.
        let mut grouped = Self { rows: vec![0; rows.len()], ..Self::default() };
        let mut next = vec![0; values.len()];
        let mut end = 0;
        for code in sorted_groups(&values).0.into_iter().map(|code| code as usize) {
            next[code] = end as usize;
            end += counts[code];
            grouped.values.push(values[code]);
            grouped.ends.push(end);
        }
        for (code, row) in codes.into_iter().zip(rows) {
            grouped.rows[next[usize::from(code)]] = *row;
            next[usize::from(code)] += 1;
        }
        Some(grouped)
    }
}

/// `None` for NULL, and in a column that is not text.
pub fn text_at(part: &ArrayRef, row: usize) -> Option<&str> {
    let plain = || Some(part.as_string_opt::<i32>()?.value(row));
    plain().or_else(|| Some(part.as_string_view_opt()?.value(row))).filter(|_| part.is_valid(row))
}

fn present_in(part: &ArrayRef) -> BooleanBuffer {
    part.nulls().map_or_else(|| BooleanBuffer::new_set(part.len()), |nulls| nulls.inner().clone())
}

/// The bits of the whole column, from those of each part.
fn joined_bits(parts: &[ArrayRef], bits_of: impl Fn(&ArrayRef) -> BooleanBuffer) -> BooleanBuffer {
    let mut bits = BooleanBufferBuilder::new(parts.iter().map(Array::len).sum());
    parts.iter().for_each(|part| bits.append_buffer(&bits_of(part)));
    bits.finish()
}

fn positions(bits: &BooleanBuffer) -> Vec<u32> {
    set_positions(bits, count_ones(bits))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn values_are_in_order_with_their_rows_however_many_there_are() {
        for distinct in [50, 4 * FEW_VALUES] {
            let text = |row: usize| {
                let n = row * 7919 % distinct;
                (!row.is_multiple_of(11))
                    .then(|| format!("{}{}{}", "é".repeat(n % 29), n / 3, "\0".repeat(n % 3)))
            };
            let rows = 5 * FEW_VALUES;
            let whole: ArrayRef = Arc::new(StringArray::from_iter((0..rows).map(text)));
            let parts = [whole.slice(0, 1001), whole.slice(1001, rows - 1001)];
            let mut expected: BTreeMap<Option<String>, Vec<u32>> = BTreeMap::new();
            (0..rows).for_each(|row| expected.entry(text(row)).or_default().push(row as u32));

            let inversion = Inversion::of(&parts);
            let entries = inversion.entries().map(|(value, rows)| (Some(value.to_owned()), rows.to_vec()));
            let found: Vec<_> = [(None, inversion.null_rows())].into_iter().chain(entries).collect();
            assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
