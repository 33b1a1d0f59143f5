//! Sorts many texts by sorting numbers, which needs no pointer to be followed for each comparison.
//!
//! Each number holds a *digit* of a text: its next few bytes. Texts that tie are sorted again, by the digit
//! after all that they have in common.

use std::ops::Range;

use crate::cpu::{prefetch, prefetch_text};

const DIGIT_BYTES: usize = 11;

/// The texts of ties lie far apart, so they are fetched this many places before they are needed.
const LOOKAHEAD: usize = 48;

/// From the top down: a digit, how many bytes of the text were left for it, and the text's position.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key(u128);

impl Key {
    fn new(position: u32, rest: &[u8]) -> Self {
        const BELOW_DIGIT: usize = 8 * (16 - DIGIT_BYTES);
        let digit = leading_bytes(rest) >> BELOW_DIGIT << BELOW_DIGIT;
        let bytes_left = rest.len().min(DIGIT_BYTES + 1) as u128;
        Self(digit | bytes_left << u32::BITS | u128::from(position))
    }

    fn position(self) -> u32 {
        self.0 as u32
    }

    fn ties_with(&self, other: &Self) -> bool {
        self.0 >> u32::BITS == other.0 >> u32::BITS
    }

    /// Whether the text has bytes after the digit.
    fn goes_on(self) -> bool {
        usize::from((self.0 >> u32::BITS) as u8) > DIGIT_BYTES
    }
}

/// The positions of `texts` in their order, equal ones ascending, and where each group of equal ones ends.
pub fn sorted_groups(texts: &[&str]) -> (Vec<u32>, Vec<u32>) {
    let mut sorter = Sorter {
        texts,
        keys: (0..).zip(texts).map(|(at, text)| Key::new(at, text.as_bytes())).collect(),
        is_end: vec![false; texts.len()],
        ties: Vec::new(),
        fetched: 0,
    };
    sorter.sort(0..texts.len(), 0);
    while let Some((places, depth)) = sorter.ties.pop() {
        sorter.fetch_past(&places);
        sorter.break_tie(places, depth);
    }
    let ends = (1..).zip(sorter.is_end).filter_map(|(end, is_end)| is_end.then_some(end));
    (sorter.keys.iter().map(|key| key.position()).collect(), ends.collect())
}

struct Sorter<'a> {
    texts: &'a [&'a str],
    keys: Vec<Key>,
    /// For each place in `keys`, whether it is the last of a group of equal texts.
    is_end: Vec<bool>,
    /// Places that are still to be sorted, with how many bytes of their texts are equal. The first are on top.
    ties: Vec<(Range<usize>, usize)>,
    /// The texts before this place have been prefetched.
    fetched: usize,
}

impl<'a> Sorter<'a> {
    fn text_of(&self, key: Key) -> &'a [u8] {
        self.texts[key.position() as usize].as_bytes()
    }

    /// Sorts some keys, whose digits start at `depth`.
    fn sort(&mut self, places: Range<usize>, depth: usize) {
        let mut end = places.end;
        let keys = &mut self.keys[places];
        keys.sort_unstable();
        for tied in keys.chunk_by(Key::ties_with).rev() {
            if tied.len() > 1 && tied[0].goes_on() {
                self.ties.push((end - tied.len()..end, depth + DIGIT_BYTES));
            } else {
                self.is_end[end - 1] = true;
            }
            end -= tied.len();
        }
    }

    fn break_tie(&mut self, places: Range<usize>, depth: usize) {
        let rests = self.keys[places.clone()].iter().map(|key| &self.text_of(*key)[depth..]);
        let depth = depth + rests.reduce(common_words).map_or(0, <[u8]>::len);
        for at in places.clone() {
            self.keys[at] = Key::new(self.keys[at].position(), &self.text_of(self.keys[at])[depth..]);
        }
        self.sort(places, depth);
    }

    fn fetch_past(&mut self, places: &Range<usize>) {
        let end = self.keys.len().min(places.end + LOOKAHEAD);
        for at in self.fetched.max(places.start)..end {
            self.keys.get(at + LOOKAHEAD).inspect(|later| prefetch(self.texts, later.position() as usize));
            prefetch_text(self.text_of(self.keys[at]));
        }
        self.fetched = self.fetched.max(end);
    }
}

/// The start that two texts share, in whole words of eight bytes.
fn common_words<'a>(a: &'a [u8], b: &'a [u8]) -> &'a [u8] {
    let pairs = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    &a[..8 * pairs.take_while(|(a, b)| a == b).count()]
}

/// The first 16 bytes, filled up with zeros. Two loads that may overlap are several times quicker than a `memcpy`.
fn leading_bytes(text: &[u8]) -> u128 {
    let text = &text[..text.len().min(16)];
    let ending_at = |end: usize, bytes: u64| u128::from(bytes) << (8 * (16 - end));
    if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
        ending_at(8, u64::from_be_bytes(*first)) | ending_at(text.len(), u64::from_be_bytes(*last))
    } else if let (Some(first), Some(last)) = (text.first_chunk(), text.last_chunk()) {
        ending_at(4, u32::from_be_bytes(*first).into())
            | ending_at(text.len(), u32::from_be_bytes(*last).into())
    } else {
        (1..).zip(text).fold(0, |bytes, (end, byte)| bytes | ending_at(end, (*byte).into()))
    }
}
