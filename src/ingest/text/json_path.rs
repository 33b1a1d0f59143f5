//! JSON paths of `$`, `.key`, `['key']` and `[0]`. A query's can also have the wildcards `.*`, `[*]` and `..key`.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, invalid};
use crate::types::{Cell, elements, entries};

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(String),
    /// A negative one counts from the end.
    Index(i64),
    /// A JSON Pointer's step, which is a key or an index as the value has it.
    KeyOrIndex(String),
    EachElement,
    EachValue,
    /// The value itself, and all that lie within it.
    Descendants,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JsonPath {
    text: String,
    steps: Vec<Step>,
}

impl JsonPath {
    pub fn of_keys(keys: &[String]) -> Self {
        Self { text: format!("$.{}", keys.join(".")), steps: keys.iter().cloned().map(Step::Key).collect() }
    }

    pub fn with_wildcards(text: &str) -> Result<Self> {
        let steps = Self::parse(text).ok_or_else(|| not_a_path(text))?;
        Ok(Self { text: text.to_owned(), steps })
    }

    /// As `->` takes it: a path, a JSON Pointer such as `/a/0`, or else one key.
    pub fn pattern(text: &str) -> Result<Self> {
        let step = |key: &str| Step::KeyOrIndex(key.replace("~1", "/").replace("~0", "~"));
        let steps = match text.strip_prefix('/') {
            _ if text == "$" || text.starts_with("$.") || text.starts_with("$[") => {
                return Self::with_wildcards(text);
            }
            Some(pointer) => pointer.split('/').map(step).collect(),
            None => vec![Step::Key(text.to_owned())],
        };
        Ok(Self { text: text.to_owned(), steps })
    }

    pub fn has_wildcard(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::EachElement | Step::EachValue | Step::Descendants))
    }

    /// The last key, which makes a fair name for what the path finds.
    pub fn last_key(&self) -> Option<&str> {
        self.steps
            .iter()
            .rev()
            .find_map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
    }

    /// The value at this path in `root`, or `None` if there is none.
    pub fn find<'a>(&self, root: Cell<'a>) -> Option<Cell<'a>> {
        self.steps.iter().try_fold(root, |cell, step| step.one_in(&cell))
    }

    /// All the values at a path that may have wildcards.
    pub fn find_all<'a>(&self, root: Cell<'a>) -> Vec<Cell<'a>> {
        let take = |cells: Vec<Cell<'a>>, step: &Step| {
            cells.into_iter().flat_map(|cell| step.all_in(cell)).collect()
        };
        self.steps.iter().fold(vec![root], take)
    }

    fn parse(text: &str) -> Option<Vec<Step>> {
        let (mut rest, mut steps) = (text.trim().strip_prefix('$')?, Vec::new());
        let quoted = |rest: &'_ str| -> Option<(String, usize)> {
            let quote = rest.chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
            let key = rest[1..].split_once(quote)?.0;
            Some((key.to_owned(), key.len() + 2))
        };
        while !matches!(rest, "" | ".") {
            if let Some(after) = rest.strip_prefix("[*]") {
                steps.push(Step::EachElement);
                rest = after;
            } else if let Some(after) = rest.strip_prefix(".*") {
                steps.push(Step::EachValue);
                rest = after;
            } else if rest.starts_with("..") {
                steps.push(Step::Descendants);
                rest = &rest[1..];
            } else if let Some(inside) = rest.strip_prefix('[').or_else(|| rest.strip_prefix(".[")) {
                let (step, length) = match quoted(inside) {
                    Some((key, length)) => (Step::Key(key), length),
                    None => inside.split_once(']').and_then(|(digits, _)| {
                        Some((Step::Index(digits.trim().trim_start_matches('#').parse().ok()?), digits.len()))
                    })?,
                };
                steps.push(step);
                rest = inside[length..].strip_prefix(']')?;
            } else {
                let after = rest.strip_prefix('.')?;
                let bare = || {
                    Some(after.split(['.', '[']).next()?)
                        .filter(|key| !key.is_empty() && !key.contains(['*', '(', '|']))
                        .map(|key| (key.to_owned(), key.len()))
                };
                let (key, length) = quoted(after).or_else(bare)?;
                steps.push(Step::Key(key));
                rest = &after[length..];
            }
        }
        Some(steps)
    }
}

impl FromStr for JsonPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Some(Self::with_wildcards(text)?).filter(|path| !path.has_wildcard()).ok_or_else(|| not_a_path(text))
    }
}

fn not_a_path(text: &str) -> Error {
    invalid!("'{text}' is not a JSON path of keys and positions, such as $.a.b[0] or $['a b']")
}

impl Step {
    fn one_in<'a>(&self, cell: &Cell<'a>) -> Option<Cell<'a>> {
        let Cell::Json(json) = *cell else { return None };
        match self {
            Self::KeyOrIndex(index) if json.starts_with('[') => Self::Index(index.parse().ok()?).one_in(cell),
            Self::Key(wanted) | Self::KeyOrIndex(wanted) => {
                entries(json).ok()?.into_iter().rfind(|(key, _)| key == wanted).map(|(_, cell)| cell)
            }
            Self::Index(index) => {
                let elements = elements(json).ok()?;
                let at = if *index < 0 { elements.len() as i64 + index } else { *index };
                elements.into_iter().nth(at.try_into().ok()?)
            }
            Self::EachElement | Self::EachValue | Self::Descendants => None,
        }
    }

    fn all_in<'a>(&self, cell: Cell<'a>) -> Vec<Cell<'a>> {
        let Cell::Json(json) = cell else { return Vec::new() };
        match self {
            Self::EachElement => elements(json).unwrap_or_default(),
            Self::EachValue => entries(json).into_iter().flatten().map(|(_, cell)| cell).collect(),
            Self::Descendants => {
                let mut found = Vec::new();
                let mut waiting = vec![cell];
                while let Some(next) = waiting.pop() {
                    let children = [Self::EachElement, Self::EachValue].map(|step| step.all_in(next.clone()));
                    waiting.extend(children.into_iter().flatten().rev());
                    found.push(next);
                }
                found
            }
            _ => self.one_in(&cell).into_iter().collect(),
        }
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
