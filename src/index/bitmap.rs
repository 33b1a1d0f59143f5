//! Rows to and from roaring's portable format, without run containers.
//!
//! The `roaring` crate takes and gives rows only one at a time, so the format is written and read here.
//! Its containers of bits are then simply copied.

use arrow::buffer::BooleanBuffer;
use bytes::{Buf, BufMut};

use super::rows::Rows;
use crate::error::{Error, Result, damaged};

/// A bitmap with no run containers starts with this number.
const COOKIE: u32 = 12346;

/// A container is for 65,536 rows. It lists up to this many, and else has a bit for each.
const MOST_LISTED: usize = 4096;
const CONTAINER_BYTES: usize = 1 << 13;

/// From one row in this many on, bits take no more memory than a list.
const DENSE: usize = 32;

pub fn corrupt() -> Error {
    damaged!("it is cut short or corrupt")
}

/// Ascending rows as a roaring bitmap.
pub fn encode_rows(mut rows: &[u32]) -> Vec<u8> {
    let next_container = || {
        let key = rows.first()? >> 16;
        rows.split_off(..rows.partition_point(|row| row >> 16 == key))
    };
    let containers: Vec<&[u32]> = std::iter::from_fn(next_container).collect();
    let bytes_of = |rows: &[u32]| (rows.len() * 2).min(CONTAINER_BYTES);
    let mut offset = 8 + 8 * containers.len();
    let mut bytes = Vec::with_capacity(offset + containers.iter().map(|rows| bytes_of(rows)).sum::<usize>());
    bytes.put_u32_le(COOKIE);
    bytes.put_u32_le(containers.len() as u32);
    for rows in &containers {
        bytes.put_u16_le((rows[0] >> 16) as u16);
        bytes.put_u16_le((rows.len() - 1) as u16);
    }
    for rows in &containers {
        bytes.put_u32_le(offset as u32);
        offset += bytes_of(rows);
    }
    for rows in containers {
        if rows.len() <= MOST_LISTED {
            bytes.extend(rows.iter().flat_map(|row| (*row as u16).to_le_bytes()));
        } else {
            let mut bits = [0u8; CONTAINER_BYTES];
            rows.iter().for_each(|row| bits[usize::from(*row as u16) / 8] |= 1 << (row % 8));
            bytes.extend_from_slice(&bits);
        }
    }
    bytes
}

/// A bitmap's rows, which must be among `total`.
pub fn decode_rows(bytes: &[u8], total: usize) -> Result<Rows> {
    read(bytes, total).ok_or_else(corrupt)
}

fn read(mut bytes: &[u8], total: usize) -> Option<Rows> {
    bytes.try_get_u32_le().ok().filter(|cookie| *cookie == COOKIE)?;
    let container_count = bytes.try_get_u32_le().ok()? as usize;
    let (headers, _) = bytes.split_off(..container_count.checked_mul(4)?)?.as_chunks::<4>();
    let _offsets = bytes.split_off(..container_count * 4)?;
    // Each header has the upper half of its rows' numbers, and their count less 1.
    let containers = headers.iter().map(|[a, b, c, d]| {
        (usize::from(u16::from_le_bytes([*a, *b])) << 16, usize::from(u16::from_le_bytes([*c, *d])) + 1)
    });
    let count: usize = containers.clone().map(|(_, count)| count).sum();
    let is_dense = count * DENSE >= total;
    let mut bits = vec![0u8; if is_dense { total.div_ceil(1 << 16) * CONTAINER_BYTES } else { 0 }];
    let mut listed = Vec::with_capacity(if is_dense { 0 } else { count });

    for (first, count) in containers {
        let is_list = count <= MOST_LISTED;
        let container = bytes.split_off(..if is_list { count * 2 } else { CONTAINER_BYTES })?;
        let lows = container.as_chunks::<2>().0.iter().map(|low| usize::from(u16::from_le_bytes(*low)));
        let own_bits = bits.get_mut(first / 8..first / 8 + CONTAINER_BYTES);
        match (is_dense, is_list) {
            (true, false) => own_bits?.copy_from_slice(container),
            (true, true) => {
                let own_bits = own_bits?;
                lows.for_each(|low| own_bits[low / 8] |= 1 << (low % 8));
            }
            (false, true) => listed.extend(lows.map(|low| (first + low) as u32)),
            (false, false) => {
                let own_bits = BooleanBuffer::new(container.into(), 0, 1 << 16);
                listed.extend(own_bits.set_indices().map(|low| (first + low) as u32));
            }
        }
    }
    if is_dense {
        bits.truncate(total.div_ceil(8));
        bits.shrink_to_fit();
        return Some(Rows::Bits(BooleanBuffer::new(bits.into(), 0, total)));
    }
    listed.iter().all(|row| (*row as usize) < total).then_some(Rows::Listed(listed))
}

#[cfg(test)]
mod tests {
    use roaring::RoaringBitmap;

    use super::*;

    #[test]
    fn the_bytes_are_those_of_the_roaring_crate_and_read_back() {
        let total = 1_000_000;
        let sets: [Vec<u32>; 6] = [
            Vec::new(),
            (0..total).step_by(1000).collect(),
            (0..total).step_by(3).collect(),
            (0..total).step_by(16).collect(),
            (70_000..74_097).collect(),
            (0..total).collect(),
        ];
        for rows in sets {
            let mut expected = Vec::new();
            RoaringBitmap::from_sorted_iter(rows.clone()).unwrap().serialize_into(&mut expected).unwrap();
            assert_eq!(encode_rows(&rows), expected);
            let read = match decode_rows(&expected, total as usize).unwrap() {
                Rows::Listed(rows) => rows,
                Rows::Bits(bits) => bits.set_indices_u32().collect(),
            };
            assert_eq!(read, rows);
        }
    }
}
