//! Instructions that only some processors have. They are picked at run time, so one binary suits all.

use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::ArrowNativeTypeOp;
use arrow::util::bit_chunk_iterator::UnalignedBitChunk;

/// Runs `work`, compiled for wide vector instructions if this processor has them. That only reaches
/// code that is inlined, so mark the closure `#[inline(always)]` and keep its loops simple.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            // SAFETY: the processor has them all.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// Starts to bring `items[at]` into the processor's cache, so that a read a little later need not wait.
#[inline(always)]
pub fn prefetch<T>(items: &[T], at: usize) {
    let address = items.as_ptr().wrapping_add(at);
    // SAFETY: every x86-64 processor has the instruction, and it ignores an address that is not valid.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// As [`prefetch`], for both ends of a text. Most texts lie in no more than those two lines of the cache.
#[inline(always)]
pub fn prefetch_text(text: &[u8]) {
    prefetch(text, 0);
    prefetch(text, text.len().saturating_sub(1));
}

/// The least and the greatest of the values that are not NULL, if there are any.
#[inline]
pub fn min_max<T: ArrowNativeTypeOp + Ord>(values: &[T], nulls: Option<&NullBuffer>) -> Option<(T, T)> {
    let widen = |(least, greatest): (T, T), value: T| (least.min(value), greatest.max(value));
    let none = (T::MAX_TOTAL_ORDER, T::MIN_TOTAL_ORDER);
    let (least, greatest) = match nulls {
        Some(nulls) => nulls.valid_indices().map(|row| values[row]).fold(none, widen),
        None => vectorized(
            #[inline(always)]
            || values.iter().copied().fold(none, widen),
        ),
    };
    (least <= greatest).then_some((least, greatest))
}

/// How many bits are set.
pub fn count_ones(bits: &BooleanBuffer) -> usize {
    let words = UnalignedBitChunk::new(bits.values(), bits.offset(), bits.len());
    let ends = words.prefix().into_iter().chain(words.suffix()).map(|word| word.count_ones() as usize);
    let middle: usize = vectorized(
        #[inline(always)]
        || words.chunks().iter().map(|word| word.count_ones() as usize).sum(),
    );
    middle + ends.sum::<usize>()
}

/// The positions of the bits that are set, of which there are `count`.
pub fn set_positions(bits: &BooleanBuffer, count: usize) -> Vec<u32> {
    // A few positions are written for each word whether or not it has them, so that no branch
    // depends on each bit. The next word overwrites what was too much.
    const STRIDE: usize = 4;
    let mut positions = vec![0; count + STRIDE];
    vectorized(
        #[inline(always)]
        || {
            let mut filled = 0;
            for (first, mut word) in (0u32..).step_by(64).zip(bits.bit_chunks().iter_padded()) {
                let end = filled + word.count_ones() as usize;
                while filled < end {
                    for position in &mut positions[filled..filled + STRIDE] {
                        *position = first + word.trailing_zeros();
                        word &= word.wrapping_sub(1);
                    }
                    filled += STRIDE;
                }
                filled = end;
            }
        },
    );
    positions.truncate(count);
    positions
}

/// The bits of `table` at 64 positions, as one word. A position past the end gives one of the last 32 bits.
#[inline(always)]
pub fn gather_bits(table: &[u32], positions: &[u32; 64]) -> u64 {
    let Some(last) = table.len().min(1 << 27).checked_sub(1) else { return 0 };
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        use std::arch::x86_64::*;
        let mut found = 0;
        for (at, positions) in positions.as_chunks::<8>().0.iter().enumerate() {
            // SAFETY: the processor has AVX2, there are eight positions, and no index is past `last`.
            let eight = unsafe {
                let positions = _mm256_loadu_si256(positions.as_ptr().cast());
                let indexes =
                    _mm256_min_epu32(_mm256_srli_epi32::<5>(positions), _mm256_set1_epi32(last as i32));
                let words = _mm256_i32gather_epi32::<4>(table.as_ptr().cast(), indexes);
                // Each wanted bit goes to the top of its word, from where they are collected.
                let tops = _mm256_sllv_epi32(words, _mm256_andnot_si256(positions, _mm256_set1_epi32(31)));
                _mm256_movemask_ps(_mm256_castsi256_ps(tops))
            };
            found |= (eight as u64) << (8 * at);
        }
        return found;
    }
    let bit = |position: u32| u64::from(table[(position as usize / 32).min(last)] >> (position % 32) & 1);
    positions.iter().enumerate().fold(0, |found, (at, position)| found | bit(*position) << at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_counted_listed_and_gathered_as_a_plain_loop_would() {
        let is_set = |at: usize| (at * at) % 7 < 2 || (300..400).contains(&at);
        let whole = BooleanBuffer::collect_bool(1000, is_set);
        for (start, len) in [(0, 1000), (3, 0), (5, 63), (70, 900)] {
            let bits = whole.slice(start, len);
            let expected: Vec<u32> = (0..len).filter(|at| is_set(start + at)).map(|at| at as u32).collect();
            assert_eq!(count_ones(&bits), expected.len());
            assert_eq!(set_positions(&bits, expected.len()), expected);
        }
        let table: Vec<u32> =
            (0..32).map(|word| (0..32).map(|bit| u32::from(is_set(word * 32 + bit)) << bit).sum()).collect();
        let positions = std::array::from_fn(|at| (at * 131 % 1024) as u32);
        let found = gather_bits(&table, &positions);
        assert!((0..64).all(|at| (found >> at & 1 == 1) == is_set(positions[at] as usize)));
    }
}
