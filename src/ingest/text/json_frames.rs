//! Finds where JSON records end, without parsing them.
//!
//! A file is lines, documents that span lines, or arrays of rows. Lines are tried first, because a
//! broken line then costs only itself.

use serde::de::IgnoredAny;

use super::Frame;
use crate::error::{Result, bail};
use crate::ingest::ReadOptions;

pub enum JsonFramer {
    Lines(Vec<u8>),
    Documents,
    /// The elements of arrays, so that a large array is never held whole.
    Elements {
        is_open: bool,
    },
}

impl JsonFramer {
    /// The framer for the file that starts with `head`.
    pub fn new(head: &[u8], options: &ReadOptions) -> Self {
        let head = head.trim_ascii_start();
        let is_old_mac = !head.contains(&b'\n') && head.contains(&b'\r');
        let lines = Self::Lines(
            options.line_delimiter.clone().unwrap_or_else(|| if is_old_mac { b"\r" } else { b"\n" }.to_vec()),
        );
        if options.read_json_by_line == Some(true) || options.line_delimiter.is_some() {
            return lines;
        }
        if head.starts_with(b"[") && options.json_root.is_none() && options.strip_outer_array != Some(false) {
            return Self::Elements { is_open: false };
        }
        let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
        let first_line =
            memchr::memchr2(b'\n', b'\r', head).map_or(head, |end| &head[..end]).trim_ascii_end();
        let is_document = match values.next() {
            Some(Ok(_)) => {
                values.byte_offset() != first_line.len() && head.starts_with(b"{")
                    || values.byte_offset() > first_line.len()
            }
            // A bracket alone on its line starts a document, however broken the rest is.
            Some(Err(cause)) => cause.is_eof() || first_line.len() == 1,
            None => false,
        };
        if is_document || options.read_json_by_line == Some(false) { Self::Documents } else { lines }
    }

    pub fn strips_array(&self) -> bool {
        matches!(self, Self::Elements { .. })
    }

    pub(super) fn frame(&mut self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        let spaces = bytes.len() - bytes.trim_ascii_start().len();
        Ok(match (self, bytes[0]) {
            (Self::Lines(line_end), _) => {
                let end = if let [byte] = line_end[..] {
                    memchr::memchr(byte, bytes)
                } else {
                    memchr::memmem::find(bytes, line_end)
                };
                match end {
                    Some(end) => Frame::Record(0..end, end + line_end.len()),
                    None if at_end => Frame::Record(0..bytes.len(), bytes.len()),
                    None => Frame::Incomplete,
                }
            }
            _ if spaces > 0 => Frame::Skip(spaces),
            (Self::Elements { is_open: is_open @ false }, b'[')
            | (Self::Elements { is_open: is_open @ true }, b']') => {
                *is_open = !*is_open;
                Frame::Skip(1)
            }
            (Self::Elements { is_open: false }, _) => bail!(
                "text follows the end of the JSON array; if each line is a row, give the option read_json_by_line = true"
            ),
            (_, b',') => Frame::Skip(1),
            (framer, _) => match value_end(bytes) {
                Some(end) => Frame::Record(0..end, end),
                None if !at_end => Frame::Incomplete,
                None if framer.strips_array() => {
                    bail!("the JSON array is never closed; the file may be cut short")
                }
                None => Frame::Record(0..bytes.len(), bytes.len()),
            },
        })
    }

    pub fn finish(self) -> Result<()> {
        if let Self::Elements { is_open: true } = self {
            bail!("the JSON array is never closed; the file may be cut short");
        }
        Ok(())
    }
}

/// Each bracket, comma and line break outside strings, with its position.
pub fn structure(bytes: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let byte = *bytes.get(at)?;
            at += 1;
            match byte {
                b'{' | b'}' | b'[' | b']' | b',' | b'\n' => return Some((at - 1, byte)),
                b'"' => loop {
                    at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)? + 1;
                    if bytes[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                },
                _ => {}
            }
        }
    })
}

/// Where the value at the start of `bytes` ends. It is at least one byte long.
fn value_end(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    structure(bytes).find_map(|(at, byte)| {
        match (byte, depth) {
            (b'{' | b'[', _) => depth += 1,
            (_, 0) => return Some(at.max(1)),
            (b'}' | b']', 1) => return Some(at + 1),
            (b'}' | b']', _) => depth -= 1,
            _ => {}
        }
        None
    })
}
