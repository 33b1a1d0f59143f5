//! Takes apart the JSON objects that most files have, faster than `serde_json` does.
//!
//! It knows only objects of plain values, whose keys have no escapes. For any other text, valid or not,
//! it gives up, so `serde_json` remains the judge of what is JSON, and words every error.

use std::borrow::Cow;

use super::cell::Cell;

/// Calls `each` with the keys and values of `json`, until that gives `None`. It may have called it before it gives up.
#[inline]
pub fn read<'a>(json: &'a str, mut each: impl FnMut(&'a str, Cell<'a>) -> Option<()>) -> Option<()> {
    let mut cursor = Cursor { json, at: 0 };
    cursor.expect(b'{')?;
    loop {
        cursor.expect(b'"')?;
        let key = cursor.plain_string()?;
        cursor.expect(b':')?;
        each(key, cursor.value()?)?;
        match cursor.next_token()? {
            b',' => {}
            b'}' => return (cursor.at == json.len()).then_some(()),
            _ => return None,
        }
    }
}

struct Cursor<'a> {
    json: &'a str,
    at: usize,
}

impl<'a> Cursor<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.json.as_bytes()[self.at..]
    }

    /// Takes the next byte that is no space.
    fn next_token(&mut self) -> Option<u8> {
        loop {
            let byte = *self.rest().first()?;
            self.at += 1;
            if byte != b' ' {
                return Some(byte);
            }
        }
    }

    fn expect(&mut self, wanted: u8) -> Option<()> {
        (self.next_token()? == wanted).then_some(())
    }

    fn skip(&mut self, wanted: &[u8]) -> Option<()> {
        self.rest().starts_with(wanted).then(|| self.at += wanted.len())
    }

    #[inline(always)]
    fn value(&mut self) -> Option<Cell<'a>> {
        match self.next_token()? {
            b'"' => self.plain_string().map(Cow::Borrowed).or_else(|| self.escaped_string()).map(Cell::Text),
            b'n' => self.skip(b"ull").map(|()| Cell::Null),
            b't' => self.skip(b"rue").map(|()| Cell::Bool(true)),
            b'f' => self.skip(b"alse").map(|()| Cell::Bool(false)),
            b'-' | b'0'..=b'9' => self.number().map(Cell::Number),
            _ => None,
        }
    }

    /// The rest of a string that has no escape. With `None`, nothing has been taken.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a str> {
        let start = self.at;
        let end = start + first_special(self.rest())?;
        (self.json.as_bytes()[end] == b'"').then(|| {
            self.at = end + 1;
            &self.json[start..end]
        })
    }

    fn escaped_string(&mut self) -> Option<Cow<'a, str>> {
        let quoted = &self.json[self.at - 1..];
        let mut strings = serde_json::Deserializer::from_str(quoted).into_iter::<String>();
        let text = strings.next()?.ok()?;
        self.at += strings.byte_offset() - 1;
        Some(text.into())
    }

    /// A number with no exponent, whose first byte has been taken.
    fn number(&mut self) -> Option<&'a str> {
        let start = self.at - 1;
        self.at = start + usize::from(self.json.as_bytes()[start] == b'-');
        let whole = self.digits()?;
        if whole.len() > 1 && whole[0] == b'0' {
            return None;
        }
        if self.skip(b".").is_some() {
            self.digits()?;
        }
        Some(&self.json[start..self.at])
    }

    /// Takes one digit or more.
    fn digits(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest();
        let count = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        (count > 0).then_some(&rest[..count])
    }
}

/// The position of the first quote, backslash or control character. It looks at eight bytes at a time.
#[inline(always)]
fn first_special(bytes: &[u8]) -> Option<usize> {
    const EACH: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte that is less than `limit`, and of no byte before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(EACH * u64::from(limit)) & !word & (EACH << 7);
    let equal = |word: u64, byte: u8| below(word ^ (EACH * u64::from(byte)), 1);
    let (words, tail) = bytes.as_chunks::<8>();
    for (at, word) in words.iter().map(|word| u64::from_le_bytes(*word)).enumerate() {
        let found = equal(word, b'"') | equal(word, b'\\') | below(word, b' ');
        if found != 0 {
            return Some(at * 8 + found.trailing_zeros() as usize / 8);
        }
    }
    tail.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')).map(|at| words.len() * 8 + at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::cell::entries;

    #[test]
    fn what_it_reads_serde_reads_alike() {
        let json = r#"{"a":-10.25, "long key, é" : "text of some length é","b":null,"c":true,"":false,"d":"\"\u00e9\\","e":0}"#;
        let mut variants = vec![json.to_owned()];
        for (at, old) in json.char_indices() {
            for new in ["", "\"", "\\", "\t", " ", "0", "-", ".", "e", ",", ":", "{", "}", "[", "é", "\u{7f}"]
            {
                variants.push(format!("{}{new}{}", &json[..at], &json[at + old.len_utf8()..]));
                variants.push(format!("{}{new}{}", &json[..at], &json[at..]));
            }
            variants.push(json[..at].to_owned());
        }
        let read_all = |json| {
            let mut found = Vec::new();
            let read = read(json, |key, cell| {
                found.push((key.into(), cell));
                Some(())
            });
            read.map(|()| found)
        };
        assert!(read_all(json).is_some());
        for variant in &variants {
            if let Some(found) = read_all(variant) {
                assert_eq!(Some(found), entries(variant).ok(), "{variant}");
            }
        }
    }
}
