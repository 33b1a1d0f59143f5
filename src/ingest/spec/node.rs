//! A place in a spec's JSON, which knows its own path so that errors can name it.

use std::str::FromStr;

use serde_json::Value;

use crate::error::{Context, Error, Result, bail, excerpt, invalid};
use crate::time::Instant;

#[derive(Clone, Debug)]
pub struct Node<'a> {
    pub json: &'a Value,
    pub path: String,
    /// The path of an ancestor that should be an object and is not.
    broken: Option<String>,
}

impl<'a> Node<'a> {
    pub fn root(json: &'a Value) -> Self {
        Self { json, path: String::new(), broken: None }
    }

    pub fn get(&self, key: &str) -> Self {
        let is_broken = !self.json.is_object() && !self.json.is_null();
        let broken = self
            .broken
            .clone()
            .or(is_broken.then(|| if self.path.is_empty() { "the spec".into() } else { self.path.clone() }));
        Self {
            json: &self.json[key],
            path: format!("{}{}{key}", self.path, if self.path.is_empty() { "" } else { "." }),
            broken,
        }
    }

    pub fn is_absent(&self) -> bool {
        self.json.is_null() && self.broken.is_none()
    }

    fn read<T>(&self, wanted: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Result<Option<T>> {
        if let Some(path) = &self.broken {
            bail!("{path} must be an object");
        }
        let misread = || invalid!("{} must be {wanted}, not {}", self.path, excerpt(&self.json.to_string()));
        (!self.is_absent()).then(|| read(self.json).ok_or_else(misread)).transpose()
    }

    pub fn missing(&self) -> Error {
        invalid!("{} is missing", self.path)
    }

    /// For a setting that is not built.
    pub fn refuse(&self) -> Result<()> {
        if !self.json.is_null() {
            bail!("{} is not supported", self.path);
        }
        Ok(())
    }

    pub fn text(&self) -> Result<Option<&'a str>> {
        self.read("a string", Value::as_str)
    }

    pub fn required_text(&self) -> Result<&'a str> {
        self.text()?.ok_or_else(|| self.missing())
    }

    pub fn parsed<T: FromStr<Err = Error>>(&self) -> Result<Option<T>> {
        self.text()?.map(|text| text.parse().context(|| &self.path)).transpose()
    }

    pub fn required_parsed<T: FromStr<Err = Error>>(&self) -> Result<T> {
        self.parsed()?.ok_or_else(|| self.missing())
    }

    /// Druid's JSON reader also takes a boolean or a number in quotes.
    pub fn flag(&self, default: bool) -> Result<bool> {
        Ok(self
            .read("true or false", |json| json.as_bool().or_else(|| json.as_str()?.parse().ok()))?
            .unwrap_or(default))
    }

    pub fn count(&self) -> Result<Option<u64>> {
        self.read("a whole number", |json| json.as_u64().or_else(|| json.as_str()?.parse().ok()))
    }

    pub fn positive(&self) -> Result<Option<u64>> {
        self.read("a whole number above 0", |_| self.count().ok()?.filter(|count| *count > 0))
    }

    pub fn time(&self) -> Result<Option<Instant>> {
        self.read("a time", |json| {
            json.as_i64().map(Instant::from_millis).or_else(|| Instant::parse(json.as_str()?))
        })
    }

    /// None if it is absent.
    pub fn items(&self) -> Result<Vec<Self>> {
        let items = self.read("a list", Value::as_array)?.into_iter().flatten().enumerate();
        Ok(items
            .map(|(at, json)| Self { json, path: format!("{}[{at}]", self.path), broken: None })
            .collect())
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items()?.iter().map(|item| item.required_text().map(str::to_owned)).collect()
    }
}
