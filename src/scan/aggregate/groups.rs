//! Numbers the combinations of codes that occur, from 0 and with no gaps, as accumulators need them.
//!
//! A row's codes are packed into one `u64`, each in as many bits as its key has needed so far. That is an
//! index into an array once the array is small beside the rows, and until then a key of a hash table.

use ahash::AHashMap;

use super::{Attempt, Code, Stop};
use crate::cpu::{prefetch, vectorized};

/// To clear this many bytes of an array takes about as long as one lookup in a hash table.
const ARRAY_BYTES_PER_ROW: usize = 64;
const SMALL_ARRAY_BYTES: usize = 16 << 10;

/// A larger array does not stay in the processor's cache, so its slots are fetched this many rows ahead.
const CACHED_SLOTS: usize = 1 << 16;
const LOOKAHEAD: usize = 32;

/// Runs of equal keys are worth handling whole if they are this long on average.
const LONG_RUN: usize = 1024;

pub struct Groups {
    /// The bits of each key. The first key has the lowest.
    widths: Vec<u32>,
    /// The packed codes of each group.
    keys: Vec<u64>,
    lookup: Lookup,
    is_numbered: bool,
    rows_seen: usize,
    max_array_bytes: usize,
    /// The packed codes of the rows in hand.
    packed: Vec<u64>,
}

enum Lookup {
    /// A group's number plus 1, or 0 where there is none.
    Slots(Vec<u32>),
    /// Whether there is a group.
    Bits(Vec<u64>),
    Hashed(AHashMap<u64, u32>),
}

impl Groups {
    /// Unless `is_numbered`, it is only a set, which takes a bit for each possible group.
    pub fn new(key_count: usize, is_numbered: bool, max_array_bytes: usize) -> Self {
        Self {
            widths: vec![0; key_count],
            keys: Vec::new(),
            lookup: Lookup::Hashed(AHashMap::new()),
            is_numbered,
            rows_seen: 0,
            max_array_bytes,
            packed: Vec::new(),
        }
    }

    /// With no keys there is one group, even of no rows.
    pub fn len(&self) -> usize {
        if self.widths.is_empty() { 1 } else { self.keys.len() }
    }

    pub fn bytes(&self) -> usize {
        let lookup = match &self.lookup {
            Lookup::Slots(slots) => size_of_val(slots.as_slice()),
            Lookup::Bits(bits) => size_of_val(bits.as_slice()),
            Lookup::Hashed(numbers) => numbers.capacity() * size_of::<(u64, u32, u32)>(),
        };
        lookup + self.keys.capacity() * size_of::<u64>()
    }

    /// Adds the groups of some rows, given as a column of codes for each key. If it is numbered,
    /// `numbers` gets each row's group. If the rows form a few long runs of one group, it returns their ends.
    pub fn assign(&mut self, codes: &[&[Code]], numbers: &mut Vec<usize>) -> Attempt<Option<Vec<usize>>> {
        numbers.clear();
        let Some(rows) = codes.first().map(|codes| codes.len()) else { return Ok(None) };
        self.rows_seen += rows;
        self.make_room(codes)?;
        let mut packed = std::mem::take(&mut self.packed);
        self.pack(codes, &mut packed);
        let ends = run_ends(&packed, rows / LONG_RUN);
        match &ends {
            None => self.look_up(&packed, numbers),
            Some(ends) => {
                let mut of_runs = Vec::new();
                self.look_up(&Vec::from_iter(ends.iter().map(|end| packed[end - 1])), &mut of_runs);
                ends.iter().zip(of_runs).for_each(|(end, number)| numbers.resize(*end, number));
            }
        }
        self.packed = packed;
        Ok(ends)
    }

    /// For each key, the code of each group.
    pub fn codes(&self) -> Vec<Vec<Code>> {
        let unpack = |(shift, width): (u32, u32)| {
            let mask = (1u64 << width) - 1;
            self.keys.iter().map(|key| (key.unbounded_shr(shift) & mask) as Code).collect()
        };
        layout(&self.widths).map(unpack).collect()
    }

    fn pack(&self, codes: &[&[Code]], packed: &mut Vec<u64>) {
        packed.clear();
        vectorized(
            #[inline(always)]
            || {
                packed.extend(codes[0].iter().map(|code| u64::from(*code)));
                for (codes, (shift, width)) in codes.iter().zip(layout(&self.widths)).skip(1) {
                    if width > 0 {
                        packed
                            .iter_mut()
                            .zip(*codes)
                            .for_each(|(key, code)| *key |= u64::from(*code) << shift);
                    }
                }
            },
        );
    }

    /// Widens the keys that `codes` do not fit, and moves to an array when that has come to pay.
    fn make_room(&mut self, codes: &[&[Code]]) -> Attempt<()> {
        let needed = |(codes, width): (&&[Code], &u32)| {
            let bits = vectorized(
                #[inline(always)]
                || codes.iter().fold(0, |bits, code| bits | code),
            );
            (Code::BITS - bits.leading_zeros()).max(*width)
        };
        let widths: Vec<u32> = codes.iter().zip(&self.widths).map(needed).collect();
        let total: u32 = widths.iter().sum();
        if total > u64::BITS {
            return Err(Stop::GiveWay("the keys have too many combinations"));
        }
        let bits_per_group = if self.is_numbered { u32::BITS } else { 1 };
        let affordable =
            (self.rows_seen * ARRAY_BYTES_PER_ROW).max(SMALL_ARRAY_BYTES).min(self.max_array_bytes);
        let wants_array = (u128::from(bits_per_group) << total) / 8 <= affordable as u128;
        if widths == self.widths && wants_array != matches!(self.lookup, Lookup::Hashed(_)) {
            return Ok(());
        }

        let old_codes = self.codes();
        self.widths = widths;
        self.keys.clear();
        self.lookup = match (wants_array, self.is_numbered) {
            (true, true) => Lookup::Slots(vec![0; 1 << total]),
            (true, false) => Lookup::Bits(vec![0; (1usize << total).div_ceil(64)]),
            (false, _) => Lookup::Hashed(AHashMap::with_capacity(old_codes[0].len() + codes[0].len() / 4)),
        };
        // They are added in the order of their numbers, and so keep them.
        let mut old_keys = Vec::new();
        self.pack(&Vec::from_iter(old_codes.iter().map(Vec::as_slice)), &mut old_keys);
        self.look_up(&old_keys, &mut Vec::new());
        Ok(())
    }

    fn look_up(&mut self, packed: &[u64], numbers: &mut Vec<usize>) {
        let keys = &mut self.keys;
        match &mut self.lookup {
            Lookup::Slots(slots) => {
                let slots = slots.as_mut_slice();
                let lookahead = if slots.len() > CACHED_SLOTS { LOOKAHEAD } else { usize::MAX / 2 };
                numbers.extend(packed.iter().enumerate().map(|(at, key)| {
                    if let Some(later) = packed.get(at + lookahead) {
                        prefetch(slots, *later as usize);
                    }
                    let slot = &mut slots[*key as usize];
                    if *slot == 0 {
                        keys.push(*key);
                        *slot = keys.len() as u32;
                    }
                    *slot as usize - 1
                }));
            }
            Lookup::Bits(bits) => {
                for key in packed {
                    let word = &mut bits[*key as usize / 64];
                    if *word >> (key % 64) & 1 == 0 {
                        *word |= 1 << (key % 64);
                        keys.push(*key);
                    }
                }
            }
            Lookup::Hashed(known) => numbers.extend(packed.iter().map(|key| {
                let add = || {
                    keys.push(*key);
                    keys.len() as u32 - 1
                };
                *known.entry(*key).or_insert_with(add) as usize
            })),
        }
    }
}

/// The shift and the width of each key.
fn layout(widths: &[u32]) -> impl Iterator<Item = (u32, u32)> {
    widths.iter().scan(0, |next, width| Some((std::mem::replace(next, *next + width), *width)))
}

/// Where each run of equal values ends, or `None` if there are more than `most`, or if many at the start are short.
pub fn run_ends<T: Copy + PartialEq>(values: &[T], most: usize) -> Option<Vec<usize>> {
    const STRIDE: usize = 32;
    let mut ends = Vec::new();
    let mut at = 0;
    while let Some(&value) = values.get(at) {
        if ends.len() >= most || (ends.len() > STRIDE && ends.len() * values.len() > 2 * most * at) {
            return None;
        }
        let (strides, _) = values[at..].as_chunks::<STRIDE>();
        let is_level = |stride: &&[T; STRIDE]| stride.iter().fold(true, |all, other| all & (*other == value));
        at += STRIDE
            * vectorized(
                #[inline(always)]
                || strides.iter().take_while(is_level).count(),
            );
        at += values[at..].iter().take_while(|other| **other == value).count();
        ends.push(at);
    }
    Some(ends)
}
