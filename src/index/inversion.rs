//! Turns a column inside out: its distinct values in order, and the rows of each.

use ahash::AHashMap;
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;

use crate::cpu::prefetch;

/// Up to this many values are found by hashing. A larger table would not stay in the processor's
/// cache, and sorting all the rows is quicker.
const FEW_VALUES: usize = 16_384;

/// Texts are sorted by this many bytes at a time.
const DIGIT_BYTES: usize = 11;

const FETCHED_AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Inversion<'a> {
    /// Each value, in order, with where its rows end in `rows`.
    values: Vec<(&'a str, usize)>,
    /// Those of one value ascend.
    rows: Vec<u32>,
    pub nulls: Vec<u32>,
}

impl<'a> Inversion<'a> {
    /// `parts` are the consecutive parts of a column of text, or of booleans, which count as `false` and `true`.
    pub fn of(parts: &'a [ArrayRef]) -> Self {
        let is_boolean = parts.first().is_some_and(|part| *part.data_type() == DataType::Boolean);
        let mut inversion = if is_boolean { Self::of_booleans(parts) } else { Self::of_texts(parts) };
        add_rows(&mut inversion.nulls, parts, |part| !&present(part));
        inversion
    }

    pub fn entries(&self) -> Vec<(&'a str, &[u32])> {
        let starts = [0].into_iter().chain(self.values.iter().map(|(_, end)| *end));
        self.values
            .iter()
            .zip(starts)
            .map(|((value, end), start)| (*value, &self.rows[start..*end]))
            .collect()
    }

    fn of_booleans(parts: &[ArrayRef]) -> Self {
        let mut inversion = Self::default();
        for (text, value) in [("false", false), ("true", true)] {
            let start = inversion.rows.len();
            add_rows(&mut inversion.rows, parts, |part| {
                let trues = part.as_boolean().values();
                &present(part) & &if value { trues.clone() } else { !trues }
            });
            if inversion.rows.len() > start {
                inversion.values.push((text, inversion.rows.len()));
            }
        }
        inversion
    }

    fn of_texts(parts: &'a [ArrayRef]) -> Self {
        let mut rows = Vec::new();
        add_rows(&mut rows, parts, present);
        let mut texts: Vec<&str> = Vec::with_capacity(rows.len());
        for part in parts {
            let present = present(part);
            if let Some(plain) = part.as_string_opt::<i32>() {
                texts.extend(present.set_indices().map(|row| plain.value(row)));
            } else if let Some(views) = part.as_string_view_opt() {
                texts.extend(present.set_indices().map(|row| views.value(row)));
            }
        }
        Self::by_hashing(&texts, &rows).unwrap_or_else(|| {
            let (order, ends) = sorted_groups(&texts);
            Self {
                values: ends.into_iter().map(|end| (texts[order[end - 1] as usize], end)).collect(),
                rows: order.into_iter().map(|at| rows[at as usize]).collect(),
                nulls: Vec::new(),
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
        let mut inversion = Self { rows: vec![0; rows.len()], ..Self::default() };
        let mut next = vec![0; values.len()];
        let mut end = 0;
        for code in sorted_groups(&values).0.into_iter().map(|code| code as usize) {
            next[code] = end;
            end += counts[code];
            inversion.values.push((values[code], end));
        }
        for (code, row) in codes.into_iter().zip(rows) {
            inversion.rows[next[usize::from(code)]] = *row;
            next[usize::from(code)] += 1;
        }
        Some(inversion)
    }
}

/// `None` for NULL, and in a column that is not text.
pub fn text_at(part: &ArrayRef, row: usize) -> Option<&str> {
    let plain = || Some(part.as_string_opt::<i32>()?.value(row));
    plain().or_else(|| Some(part.as_string_view_opt()?.value(row))).filter(|_| part.is_valid(row))
}

fn present(part: &ArrayRef) -> BooleanBuffer {
    part.nulls().map_or_else(|| BooleanBuffer::new_set(part.len()), |nulls| nulls.inner().clone())
}

/// Adds the positions in the whole column of the rows that `pick` marks in each part.
fn add_rows(rows: &mut Vec<u32>, parts: &[ArrayRef], pick: impl Fn(&ArrayRef) -> BooleanBuffer) {
    let mut first = 0;
    for part in parts {
        let picked = pick(part);
        rows.reserve(picked.count_set_bits());
        rows.extend(picked.set_indices_u32().map(|row| first + row));
        first += part.len() as u32;
    }
}

/// The positions of `texts` in their order, equal ones ascending, and where each group of equal ones ends.
///
/// It sorts numbers, and so follows no pointer to compare. Each holds a *digit* of a text, how many bytes
/// were left for that, and the text's position. Texts that tie are sorted again, by their next digit.
fn sorted_groups(texts: &[&str]) -> (Vec<u32>, Vec<usize>) {
    let position = |key: u128| key as u32;
    let digit = |key: u128| key >> u32::BITS;
    let goes_on = |key: u128| usize::from(digit(key) as u8) > DIGIT_BYTES;
    let key_of = |at: u32, depth: usize| {
        let rest = &texts[at as usize].as_bytes()[depth..];
        let mut bytes = [0; 16];
        match rest.first_chunk::<DIGIT_BYTES>() {
            Some(digit) => bytes[..DIGIT_BYTES].copy_from_slice(digit),
            None => bytes[..rest.len()].copy_from_slice(rest),
        }
        bytes[DIGIT_BYTES] = rest.len().min(DIGIT_BYTES + 1) as u8;
        u128::from_be_bytes(bytes) | u128::from(at)
    };

    let mut keys: Vec<u128> = (0..texts.len() as u128).collect();
    let mut is_end = vec![false; texts.len()];
    let mut unsorted = Vec::from_iter(std::iter::once(0..texts.len()));
    let mut depth = 0;
    while !unsorted.is_empty() {
        // The texts of ties lie far apart, so those of many are fetched at once.
        let places: Vec<u32> = unsorted.iter().cloned().flatten().map(|at| at as u32).collect();
        for places in places.chunks(FETCHED_AT_ONCE) {
            let text_of = |place: &u32| texts[position(keys[*place as usize]) as usize];
            places.iter().for_each(|place| prefetch(text_of(place).as_bytes(), depth));
            for place in places {
                keys[*place as usize] = key_of(position(keys[*place as usize]), depth);
            }
        }
        for range in std::mem::take(&mut unsorted) {
            let mut start = range.start;
            keys[range.clone()].sort_unstable();
            for ties in keys[range].chunk_by(|a, b| digit(*a) == digit(*b)) {
                let end = start + ties.len();
                if ties.len() > 1 && goes_on(ties[0]) {
                    unsorted.push(start..end);
                } else {
                    is_end[end - 1] = true;
                }
                start = end;
            }
        }
        depth += DIGIT_BYTES;
    }
    let ends = (1..).zip(is_end).filter_map(|(end, is_end)| is_end.then_some(end));
    (keys.into_iter().map(position).collect(), ends.collect())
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
                    .then(|| format!("{}{}{}", "é".repeat(n % 13), n / 3, "\0".repeat(n % 3)))
            };
            let rows = 5 * FEW_VALUES;
            let whole: ArrayRef = Arc::new(StringArray::from_iter((0..rows).map(text)));
            let parts = [whole.slice(0, 1001), whole.slice(1001, rows - 1001)];
            let mut expected: BTreeMap<Option<String>, Vec<u32>> = BTreeMap::new();
            (0..rows).for_each(|row| expected.entry(text(row)).or_default().push(row as u32));

            let inversion = Inversion::of(&parts);
            let entries =
                inversion.entries().into_iter().map(|(value, rows)| (Some(value.to_owned()), rows.to_vec()));
            let found: Vec<_> = [(None, inversion.nulls.clone())].into_iter().chain(entries).collect();
            assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
