//! A value of a CSV or JSON file that is still text. It borrows from the bytes that it came from.
//!
//! JSON is parsed one level at a time, and numbers stay text, so that none loses a digit.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A CSV field, which could be anything.
    Field(Cow<'a, str>),
    /// A JSON string.
    Text(Cow<'a, str>),
    /// A JSON number, with every digit that it was written with.
    Number(&'a str),
    Bool(bool),
    /// The text of a JSON array or object.
    Json(&'a str),
}

impl Cell<'_> {
    /// Its text with no space around it.
    pub fn trimmed(&self) -> Option<&str> {
        match self {
            Self::Field(text) | Self::Text(text) => Some(text.trim()),
            other => other.text(),
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Field(text) | Self::Text(text) => Some(text),
            Self::Number(text) | Self::Json(text) => Some(text),
            Self::Bool(value) => Some(if *value { "true" } else { "false" }),
        }
    }
}

/// The cells of one column, each with its row, ascending. A row that lacks the column has no entry.
pub type Column<'a> = Vec<(u32, Cell<'a>)>;

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Cell<'a> {
    /// The cell of a whole JSON text.
    pub fn parse(json: &'a str) -> serde_json::Result<Self> {
        Self::of(serde_json::from_str(json)?)
    }

    fn of(raw: &'a RawValue) -> serde_json::Result<Self> {
        let json = raw.get();
        Ok(match json.as_bytes()[0] {
            b'n' => Self::Null,
            b't' | b'f' => Self::Bool(json == "true"),
            b'{' | b'[' => Self::Json(json),
            b'"' if memchr::memchr(b'\\', json.as_bytes()).is_none() => {
                Self::Text(json[1..json.len() - 1].into())
            }
            b'"' => Self::Text(serde_json::from_str::<Text<'_>>(json)?.0),
            _ => Self::Number(json),
        })
    }
}

struct Entries;

impl<'a> Visitor<'a> for Entries {
    type Value = Vec<(Cow<'a, str>, Cell<'a>)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::new();
        while let Some((Text(key), raw)) = map.next_entry()? {
            entries.push((key, Cell::of(raw).map_err(A::Error::custom)?));
        }
        Ok(entries)
    }
}

/// The keys and values of an object.
pub fn entries(json: &str) -> serde_json::Result<Vec<(Cow<'_, str>, Cell<'_>)>> {
    let mut parser = serde_json::Deserializer::from_str(json);
    let entries = parser.deserialize_map(Entries)?;
    parser.end().map(|()| entries)
}

/// The elements of an array.
pub fn elements(json: &str) -> serde_json::Result<Vec<Cell<'_>>> {
    serde_json::from_str::<Vec<&RawValue>>(json)?.into_iter().map(Cell::of).collect()
}
