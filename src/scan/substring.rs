//! Finds the few texts that might match a `LIKE`, without looking at each.
//!
//! A stripe's texts lie in a few large buffers. Those are searched whole for a piece that every match
//! must have, which is several times quicker than starting a search in each text.

use arrow::array::{Array, ByteView, StringViewArray};
use arrow::buffer::BooleanBuffer;
use datafusion::logical_expr::{Expr, Like};
use memchr::memmem::Finder;

/// A shorter piece is found too often.
const LEAST_BYTES: usize = 3;

/// Where the piece starts is noted to within this many bytes.
const BLOCK_BYTES: usize = 64;

/// A view holds a text of up to this length itself.
const INLINE_BYTES: usize = 12;

/// The search is given up once the piece has turned up for one row in this many.
const COMMON: usize = 8;

#[derive(Debug)]
pub struct Substring {
    finder: Finder<'static>,
    /// Whether the condition is `NOT LIKE`, and so true of the texts that lack the piece.
    pub is_negated: bool,
}

impl Substring {
    /// For `column [NOT] LIKE '%…'`. A pattern with a fixed start is quick to test as it is.
    pub fn of(condition: &Expr) -> Option<Self> {
        let (like, is_inverted) = match condition {
            Expr::Not(inner) => (inner.as_ref(), true),
            other => (other, false),
        };
        let Expr::Like(Like {
            negated,
            expr,
            pattern,
            escape_char: None | Some('\\'),
            case_insensitive: false,
        }) = like
        else {
            return None;
        };
        let pattern = expr.try_as_col().and(pattern.as_literal()?.try_as_str()?)?;
        let piece = pattern.split(['%', '_']).max_by_key(|piece| piece.len())?;
        let is_suited = pattern.starts_with('%') && pattern.ends_with('%') && !pattern.contains('\\');
        (is_suited && piece.len() >= LEAST_BYTES)
            .then(|| Self { finder: Finder::new(piece).into_owned(), is_negated: *negated != is_inverted })
    }

    /// Some rows, among which are all whose text has the piece. `None` if finding them would not pay.
    pub fn candidates(&self, texts: &StringViewArray) -> Option<BooleanBuffer> {
        let buffers = texts.data_buffers();
        let sampled = texts.views().iter().step_by(64).map(|view| *view as u32 as usize);
        if buffers.iter().map(|buffer| buffer.len()).sum::<usize>() > 4 * 64 * sampled.sum::<usize>() {
            return None;
        }
        let mut budget = texts.len() / COMMON;
        let mut marked = Vec::new();
        for buffer in buffers {
            let mut blocks = vec![0u8; buffer.len() / BLOCK_BYTES / 8 + 1 + size_of::<u64>()];
            let mut from = 0;
            while let Some(found) = buffer.get(from..).and_then(|rest| self.finder.find(rest)) {
                budget = budget.checked_sub(1)?;
                let block = (from + found) / BLOCK_BYTES;
                blocks[block / 8] |= 1 << (block % 8);
                from = (block + 1) * BLOCK_BYTES;
            }
            marked.push(blocks);
        }

        let piece_bytes = self.finder.needle().len();
        let views = texts.views();
        Some(BooleanBuffer::collect_bool(texts.len(), |row| {
            let ByteView { length, buffer_index, offset, .. } = views[row].into();
            if length as usize <= INLINE_BYTES {
                return length as usize >= piece_bytes;
            }
            let first = offset as usize / BLOCK_BYTES;
            let count = (offset as usize + length as usize) / BLOCK_BYTES - first + 1;
            // One word has the marks of at least 57 blocks from the first on.
            let word =
                marked.get(buffer_index as usize).and_then(|blocks| blocks.get(first / 8..)?.first_chunk());
            count > 56
                || word
                    .is_none_or(|word| (u64::from_le_bytes(*word) >> (first % 8)) & ((1 << count) - 1) != 0)
        }))
    }
}
