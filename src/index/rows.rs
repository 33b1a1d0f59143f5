//! A set of a segment's rows, in the form that is quickest to combine: a list if they are few, or else a bit for each row.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use roaring::RoaringBitmap;

use crate::cpu::count_ones;

/// A union is listed only if it has fewer than one row in this many.
const SPARSE: usize = 1024;

#[derive(Clone, Debug)]
pub enum Rows {
    /// Ascending.
    Listed(Vec<u32>),
    Bits(BooleanBuffer),
}

impl Rows {
    /// Those of `bitmap` that are among `total` rows.
    pub fn of(bitmap: &RoaringBitmap, total: usize) -> Self {
        let mut rows = Vec::with_capacity(bitmap.len() as usize);
        bitmap.iter().for_each(|row| rows.push(row));
        rows.truncate(rows.partition_point(|row| (*row as usize) < total));
        Self::union(&[&rows], &[], total)
    }

    /// The rows in any of some ascending `lists`, or of some `bits`, out of `total` rows.
    pub fn union(lists: &[&[u32]], bits: &[&BooleanBuffer], total: usize) -> Self {
        let listed: usize = lists.iter().map(|list| list.len()).sum();
        if bits.is_empty() && listed <= total / SPARSE {
            let mut rows = lists.concat();
            rows.sort_unstable();
            rows.dedup();
            return Self::Listed(rows);
        }
        let of_lists = (listed > 0).then(|| {
            let mut bytes = vec![0u8; total.div_ceil(8)];
            for list in lists {
                list.iter().for_each(|row| bytes[*row as usize / 8] |= 1 << (row % 8));
            }
            BooleanBuffer::new(bytes.into(), 0, total)
        });
        let united = of_lists.into_iter().chain(bits.iter().copied().cloned()).reduce(|a, b| &a | &b);
        united.map_or(Self::Listed(Vec::new()), Self::Bits)
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Listed(rows) => rows.len(),
            Self::Bits(bits) => count_ones(bits),
        }
    }

    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bits(a), Self::Bits(b)) => Self::Bits(&a & &b),
            (Self::Listed(mut rows), other) | (other, Self::Listed(mut rows)) => {
                rows.retain(|row| other.contains(*row));
                Self::Listed(rows)
            }
        }
    }

    pub fn or(&self, other: &Self, total: usize) -> Self {
        let mut lists = Vec::new();
        let mut all_bits = Vec::new();
        for side in [self, other] {
            match side {
                Self::Listed(rows) => lists.push(rows.as_slice()),
                Self::Bits(bits) => all_bits.push(bits),
            }
        }
        Self::union(&lists, &all_bits, total)
    }

    /// The others of `total` rows.
    pub fn not(&self, total: usize) -> Self {
        match self {
            Self::Bits(bits) => Self::Bits(!bits),
            Self::Listed(rows) => {
                let mut bytes = vec![u8::MAX; total.div_ceil(8)];
                rows.iter().for_each(|row| bytes[*row as usize / 8] &= !(1 << (row % 8)));
                Self::Bits(BooleanBuffer::new(bytes.into(), 0, total))
            }
        }
    }

    /// Those in `range`, counted from its start.
    pub fn within(&self, range: &Range<u32>) -> Self {
        match self {
            Self::Bits(bits) => Self::Bits(bits.slice(range.start as usize, range.len())),
            Self::Listed(rows) => {
                let position = |bound: u32| rows.partition_point(|row| *row < bound);
                let inside = &rows[position(range.start)..position(range.end)];
                Self::Listed(inside.iter().map(|row| row - range.start).collect())
            }
        }
    }

    fn contains(&self, row: u32) -> bool {
        match self {
            Self::Listed(rows) => rows.binary_search(&row).is_ok(),
            Self::Bits(bits) => bits.value(row as usize),
        }
    }
}
