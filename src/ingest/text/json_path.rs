//! JSON paths of `$`, `.key`, `['key']` and `[0]`.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, invalid};
use crate::types::{Cell, elements, entries};

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(String),
    /// A negative one counts from the end.
    Index(i64),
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

    /// The last key, which makes a fair name for what the path finds.
    pub fn last_key(&self) -> Option<&str> {
        self.steps
            .iter()
            .rev()
            .find_map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
    }

    /// The value at this path in `root`, or `None` if there is none.
    pub fn find<'a>(&self, root: Cell<'a>) -> Option<Cell<'a>> {
        self.steps.iter().try_fold(root, |cell, step| {
            let Cell::Json(json) = cell else { return None };
            match step {
                Step::Key(wanted) => {
                    entries(json).ok()?.into_iter().rfind(|(key, _)| key == wanted).map(|(_, cell)| cell)
                }
                Step::Index(index) => {
                    let elements = elements(json).ok()?;
                    let at = if *index < 0 { elements.len() as i64 + index } else { *index };
                    elements.into_iter().nth(at.try_into().ok()?)
                }
            }
        })
    }

    fn parse(text: &str) -> Option<Vec<Step>> {
        let (mut rest, mut steps) = (text.trim().strip_prefix('$')?, Vec::new());
        let quoted = |rest: &'_ str| -> Option<(String, usize)> {
            let quote = rest.chars().next().filter(|quote| matches!(quote, '\'' | '"'))?;
            let key = rest[1..].split_once(quote)?.0;
            Some((key.to_owned(), key.len() + 2))
        };
        while !matches!(rest, "" | ".") {
            if let Some(inside) = rest.strip_prefix('[').or_else(|| rest.strip_prefix(".[")) {
                let (step, length) = match quoted(inside) {
                    Some((key, length)) => (Step::Key(key), length),
                    None => inside.split_once(']').and_then(|(digits, _)| {
                        Some((Step::Index(digits.trim().parse().ok()?), digits.len()))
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
        let steps = Self::parse(text).ok_or_else(|| {
            invalid!("'{text}' is not a JSON path of keys and positions, such as $.a.b[0] or $['a b']")
        })?;
        Ok(Self { text: text.to_owned(), steps })
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
