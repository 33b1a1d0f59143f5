//! Parquet's hybrid of run lengths and bit-packing, in which a page holds its codes and definition levels.
//!
//! It is a series of runs, each with a varint for a header. An even header is twice a count, and one value
//! that is repeated follows. An odd one is twice a count of groups plus one, and each group that follows
//! has eight values of `width` bits, the lowest bit first. The `parquet` crate keeps its own codec private.

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;
use bytes::Buf;

const GROUP: usize = 8;

/// Fewer equal values than this are packed, since each run costs a reader time. It is a multiple of [`GROUP`].
const LEAST_REPEATS: usize = 64;

/// Appends `values`, each of which fits in `width` bits. That is from 1 to 32.
pub fn encode(mut values: &[u32], width: usize, out: &mut Vec<u8>) {
    let repeats_in = |values: &[u32]| values.iter().take_while(|value| **value == values[0]).count();
    while let Some(first) = values.first() {
        let mut count = repeats_in(values);
        if count >= LEAST_REPEATS {
            put_varint(count << 1, out);
            out.extend_from_slice(&first.to_le_bytes()[..width.div_ceil(8)]);
        } else {
            let varied = values.chunks(LEAST_REPEATS).take_while(|values| repeats_in(values) < LEAST_REPEATS);
            count = varied.map(<[u32]>::len).sum();
            put_varint(count.div_ceil(GROUP) << 1 | 1, out);
            pack(&values[..count], width, out);
        }
        values = &values[count..];
    }
}

/// As [`encode`], for a width of 1.
pub fn encode_bits(bits: &BooleanBuffer, out: &mut Vec<u8>) {
    if bits.count_set_bits() == bits.len() {
        put_varint(bits.len() << 1, out);
        out.push(1);
    } else {
        let groups = bits.len().div_ceil(GROUP);
        put_varint(groups << 1 | 1, out);
        out.extend(bits.bit_chunks().iter_padded().flat_map(u64::to_le_bytes).take(groups));
    }
}

/// The last group is filled up with zeros.
fn pack(values: &[u32], width: usize, out: &mut Vec<u8>) {
    let end = out.len() + values.len().div_ceil(GROUP) * width;
    let mut pending = 0u64;
    let mut pending_bits = 0;
    for value in values {
        pending |= u64::from(*value) << pending_bits;
        pending_bits += width;
        if pending_bits >= 32 {
            out.extend_from_slice(&(pending as u32).to_le_bytes());
            pending >>= 32;
            pending_bits -= 32;
        }
    }
    out.extend_from_slice(&pending.to_le_bytes());
    out.resize(end, 0);
}

fn put_varint(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends to `out` the values at `positions`, which ascend. `None` if `bytes` do not have them.
pub fn pick(mut bytes: &[u8], width: usize, mut positions: &[usize], out: &mut Vec<u32>) -> Option<()> {
    let mut start = 0usize;
    while !positions.is_empty() {
        let (run, count) = Run::take(&mut bytes, width)?;
        let end = start.checked_add(count)?;
        let inside =
            positions.split_off(..positions.iter().take_while(|position| **position < end).count())?;
        out.extend(inside.iter().map(|position| match run {
            Run::Repeated(value) => value,
            Run::Packed(packed) => unpack(packed, width, position - start),
        }));
        start = end;
    }
    Some(())
}

/// The first `count` values, which have a width of 1. `None` if `bytes` do not have them.
pub fn decode_bits(mut bytes: &[u8], count: usize) -> Option<BooleanBuffer> {
    let mut bits = BooleanBufferBuilder::new(count);
    while bits.len() < count {
        let (run, length) = Run::take(&mut bytes, 1)?;
        let length = length.min(count - bits.len());
        match run {
            Run::Repeated(bit @ (0 | 1)) => bits.append_n(length, bit == 1),
            Run::Repeated(_) => return None,
            Run::Packed(packed) => bits.append_packed_range(0..length, packed),
        }
    }
    Some(bits.finish())
}

#[derive(Clone, Copy)]
enum Run<'a> {
    Repeated(u32),
    Packed(&'a [u8]),
}

impl<'a> Run<'a> {
    /// Takes the first run off `bytes`, and also gives its count of values.
    fn take(bytes: &mut &'a [u8], width: usize) -> Option<(Self, usize)> {
        let header = take_varint(bytes).filter(|_| width <= 32)?;
        let count = header >> 1;
        if header & 1 == 0 {
            let value = bytes.try_get_uint_le(width.div_ceil(8)).ok()?;
            return Some((Self::Repeated(value as u32), count));
        }
        Some((Self::Packed(bytes.split_off(..count.checked_mul(width)?)?), count.checked_mul(GROUP)?))
    }
}

fn unpack(packed: &[u8], width: usize, position: usize) -> u32 {
    let first_bit = position * width;
    let rest = &packed[first_bit / 8..];
    let word = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    (word >> (first_bit % 8) & ((1 << width) - 1)) as u32
}

fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    const MOST_BYTES: usize = 5;
    let last = bytes.iter().take(MOST_BYTES).position(|byte| *byte < 0x80)?;
    Some(bytes.split_off(..=last)?.iter().rfold(0, |number, byte| number << 7 | usize::from(byte & 0x7F)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_to_seven_are_packed_as_the_format_shows() {
        let mut bytes = Vec::new();
        encode(&[0, 1, 2, 3, 4, 5, 6, 7], 3, &mut bytes);
        assert_eq!(bytes, [0b11, 0b1000_1000, 0b1100_0110, 0b1111_1010]);
    }

    #[test]
    fn values_of_every_width_are_picked_back_and_bytes_cut_short_give_none() {
        for width in 1..=32 {
            let value =
                |at: u32| if (100..400).contains(&at) { u32::MAX } else { at.wrapping_mul(2_654_435_761) };
            let values: Vec<u32> = (0..1003).map(|at| value(at) >> (32 - width)).collect();
            let mut bytes = Vec::new();
            encode(&values, width, &mut bytes);
            for step in [1, 167] {
                let positions = Vec::from_iter((0..values.len()).step_by(step));
                let mut picked = Vec::new();
                pick(&bytes, width, &positions, &mut picked).unwrap();
                assert_eq!(picked, Vec::from_iter(values.iter().copied().step_by(step)));
                assert!(
                    (0..bytes.len()).all(|cut| pick(&bytes[..cut], width, &positions, &mut picked).is_none())
                );
            }
        }
    }
}
