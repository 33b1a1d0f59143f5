//! The name under which a write happens at most once.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, bail, excerpt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label(String);

impl FromStr for Label {
    type Err = Error;

    /// By Doris's rule.
    fn from_str(text: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_:".contains(&byte);
        if !(1..=128).contains(&text.len()) || !text.bytes().all(is_allowed) {
            bail!(
                "'{}' is not a label: it must be 1 to 128 of the letters A to Z, digits, '-', '_' and ':'",
                excerpt(text)
            );
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
