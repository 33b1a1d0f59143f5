//! Delimited text, with separators of any length.
//!
//! A quote opens a field only at its start, and closes it only before a separator or a line's end.
//! Any other quote is data.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;

use super::cells::NOT_UTF8;
use super::{Frame, Rows};
use crate::error::{Result, bail, counted};
use crate::ingest::ReadOptions;
use crate::types::Cell;

#[derive(Clone, Debug)]
pub struct Dialect {
    pub separator: Vec<u8>,
    /// A carriage return before a line feed is dropped too.
    pub line_end: Vec<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// The file has a space after every separator, which is not data.
    pub skips_spaces: bool,
    /// The fields that a short row lacks are NULL.
    pub pads_short_rows: bool,
    pub names: Vec<String>,
    /// The positions of the fields that have no name, and may be nothing but a stray separator.
    pub nameless: Vec<usize>,
}

/// One field of a record.
pub struct Field {
    range: Range<usize>,
    is_quoted: bool,
}

impl Field {
    pub fn is_blank_or_follows_space(&self, record: &[u8]) -> bool {
        match self.is_quoted {
            true => record[..self.range.start - 1].ends_with(b" "),
            false => record[self.range.clone()].first().is_none_or(|first| *first == b' '),
        }
    }
}

/// What follows an opening quote.
enum Quoted {
    /// The closing quote is here, and the field ends there.
    Closed(usize, usize),
    /// The next lone quote is here, and text follows it.
    Stray(usize),
    Open,
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    if let [byte] = wanted { memchr::memchr(*byte, bytes) } else { memmem::find(bytes, wanted) }
}

impl Dialect {
    /// Finds the end of the record at the start of `bytes`.
    pub(super) fn frame(&self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        let line_end_from = |at: usize| find(&bytes[at..], &self.line_end).map(|found| at + found);
        let (mut at, mut end) = (0, line_end_from(0));
        // Only a quote can carry a record past the end of its line.
        while self
            .quote
            .is_some_and(|quote| memchr::memchr(quote, &bytes[at..end.unwrap_or(bytes.len())]).is_some())
        {
            if let Some(open) = self.opening_quote(bytes, at) {
                match self.quoted(bytes, open + 1) {
                    Quoted::Closed(_, after) => at = after,
                    Quoted::Stray(stray)
                        if !at_end
                            && stray + self.separator.len() + self.line_end.len() + 8 >= bytes.len() =>
                    {
                        return Ok(Frame::Incomplete);
                    }
                    Quoted::Stray(_) => {}
                    Quoted::Open if at_end => bail!(
                        "a quote is never closed. The file may be cut short; if its quotes are plain data, give the option enclose = ''"
                    ),
                    Quoted::Open => return Ok(Frame::Incomplete),
                }
                if end.is_some_and(|end| end < at) {
                    end = line_end_from(at);
                }
            }
            match find(&bytes[at..end.unwrap_or(bytes.len())], &self.separator) {
                Some(found) => at += found + self.separator.len(),
                None => break,
            }
        }
        let (end, taken) = match end {
            Some(end) => (end, end + self.line_end.len()),
            None if at_end => (bytes.len(), bytes.len()),
            None => return Ok(Frame::Incomplete),
        };
        let has_return = self.line_end == b"\n" && bytes[..end].ends_with(b"\r");
        Ok(Frame::Record(0..end - usize::from(has_return), taken))
    }

    fn opening_quote(&self, bytes: &[u8], field_start: usize) -> Option<usize> {
        let at = self.after_spaces(bytes, field_start);
        (self.quote.is_some() && bytes.get(at) == self.quote.as_ref()).then_some(at)
    }

    fn after_spaces(&self, bytes: &[u8], at: usize) -> usize {
        if self.separator[0] == b' ' {
            at
        } else {
            at + bytes[at..].iter().take_while(|byte| **byte == b' ').count()
        }
    }

    fn quoted(&self, bytes: &[u8], mut at: usize) -> Quoted {
        let quote = self.quote.unwrap_or_default();
        loop {
            let Some(found) =
                bytes.get(at..).and_then(|rest| memchr::memchr2(quote, self.escape.unwrap_or(quote), rest))
            else {
                return Quoted::Open;
            };
            at += found;
            if bytes[at] != quote || bytes.get(at + 1) == Some(&quote) {
                at += 2;
                continue;
            }
            let after = self.after_spaces(bytes, at + 1);
            let rest = &bytes[after..];
            let ends_field =
                [&self.separator[..], &self.line_end, b"\r\n"].iter().any(|end| rest.starts_with(end));
            return if ends_field || rest.is_empty() || rest == b"\r" {
                Quoted::Closed(at, after)
            } else {
                Quoted::Stray(at)
            };
        }
    }

    /// Splits a record. Returns false if a quote opens a field and does not close it.
    pub fn split(&self, record: &[u8], fields: &mut Vec<Field>) -> bool {
        fields.clear();
        let (mut at, mut is_whole) = (0, true);
        loop {
            let quoted = self.opening_quote(record, at).map(|open| (open, self.quoted(record, open + 1)));
            let end = if let Some((open, Quoted::Closed(close, after))) = quoted {
                fields.push(Field { range: open + 1..close, is_quoted: true });
                after
            } else {
                is_whole &= !matches!(quoted, Some((_, Quoted::Open)));
                let end = find(&record[at..], &self.separator).map_or(record.len(), |found| at + found);
                let start = if self.skips_spaces { self.after_spaces(record, at).min(end) } else { at };
                fields.push(Field { range: start..end, is_quoted: false });
                end
            };
            if !record[end..].starts_with(&self.separator) {
                // Tab-separated files often hold lone quotes as data.
                return is_whole || self.separator == b"\t";
            }
            at = end + self.separator.len();
        }
    }

    /// A field's text, without its quotes and escapes. `None` if a delimiter cuts a character.
    pub fn text<'a>(&self, record: &'a str, field: &Field) -> Option<Cow<'a, str>> {
        let text = record.get(field.range.clone())?;
        let (quote, escape) =
            (self.quote.filter(|_| field.is_quoted).map(char::from), self.escape.map(char::from));
        if !quote.into_iter().chain(escape).any(|special| text.contains(special)) {
            return Some(text.into());
        }
        let (mut plain, mut chars) = (String::with_capacity(text.len()), text.chars().peekable());
        while let Some(next) = chars.next() {
            let is_literal = |after: &char| match Some(next) == escape {
                true => Some(*after) == escape || Some(*after) == self.quote.map(char::from),
                false => Some(next) == quote && *after == next,
            };
            plain.push(chars.next_if(is_literal).unwrap_or(next));
        }
        Some(plain.into())
    }

    fn is_blank(&self, record: &[u8], fields: &[Field]) -> bool {
        let is_blank = |field: &Field| {
            record[field.range.clone()].trim_ascii().is_empty() && !(field.is_quoted && self.names.len() == 1)
        };
        fields.iter().all(is_blank)
    }

    /// Whether a record is skipped as blank though it could be a row of NULLs: it is nothing but
    /// separators, or an empty line in a file of one column.
    pub fn is_row_of_blanks(&self, record: &[u8]) -> bool {
        let is_filler = |byte: &u8| {
            byte.is_ascii_whitespace() || self.separator.contains(byte) || Some(*byte) == self.quote
        };
        if !record.iter().all(is_filler) {
            return false;
        }
        let mut fields = Vec::new();
        self.split(record, &mut fields);
        fields.len() == self.names.len() && self.is_blank(record, &fields)
    }

    pub(super) fn decode<'a>(
        &self,
        records: impl ExactSizeIterator<Item = (u64, &'a [u8])>,
        options: &ReadOptions,
        rows: &mut Rows<'a>,
    ) {
        rows.names = self.names.clone();
        rows.nameless = self.nameless.clone();
        rows.columns = self.names.iter().map(|_| Vec::with_capacity(records.len())).collect();
        let mut fields = Vec::new();
        for (line, record) in records {
            let is_whole = self.split(record, &mut fields);
            if record.is_empty() || (!options.is_verbatim && self.is_blank(record, &fields)) {
                continue;
            }
            let (found, wanted) = (fields.len(), self.names.len());
            match str::from_utf8(record) {
                Err(_) => rows.reject_record(line, record, NOT_UTF8),
                Ok(_) if !is_whole => rows.reject_record(line, record, "a quote is never closed"),
                Ok(_) if found > wanted || (found < wanted && !self.pads_short_rows) => rows.reject_record(
                    line,
                    record,
                    format_args!("the row has {}, and should have {wanted}", counted(found as u64, "field")),
                ),
                Ok(text) => {
                    let row = rows.len() as u32;
                    for (column, field) in rows.columns.iter_mut().zip(&fields) {
                        column.push((row, self.cell(text, field, options)));
                    }
                    rows.columns[found..].iter_mut().for_each(|column| column.push((row, Cell::Null)));
                    rows.origins.push((line, record));
                }
            }
        }
    }

    fn cell<'a>(&self, record: &'a str, field: &Field, options: &ReadOptions) -> Cell<'a> {
        let raw = &record.as_bytes()[field.range.clone()];
        let is_usual_null = !field.is_quoted && matches!(raw, b"" | b"\\N") && !options.has_only_null_texts;
        let is_null = is_usual_null || options.is_null_text(raw);
        match self.text(record, field) {
            _ if raw.is_empty() && options.is_verbatim => Cell::Text("".into()),
            _ if is_null => Cell::Null,
            Some(Cow::Borrowed(text)) if options.trim_double_quotes && !field.is_quoted => Cell::Field(
                text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text).into(),
            ),
            text => Cell::Field(text.unwrap_or_else(|| String::from_utf8_lossy(raw))),
        }
    }
}
