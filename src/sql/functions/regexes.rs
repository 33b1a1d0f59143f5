//! The functions of regular expressions that DataFusion lacks.

use arrow::array::{ArrayRef, StringArray};
use regex::Regex;

use super::scalar::Kind::{Integer, Text, Texts};
use super::scalar::{Arguments, Function, text_lists};
use crate::error::{Result, bail, invalid};

pub const FUNCTIONS: &[Function] = &[
    Function {
        usage: "regexp_extract(text, pattern [, group])",
        parameters: &[Text, Text, Integer],
        result: Text,
        body: extract,
    },
    Function {
        usage: "regexp_extract_all(text, pattern [, group])",
        parameters: &[Text, Text, Integer],
        result: Texts,
        body: extract_all,
    },
    Function {
        usage: "regexp_split_to_array(text, pattern)",
        parameters: &[Text, Text],
        result: Texts,
        body: split,
    },
    Function {
        usage: "regexp_escape(text)",
        parameters: &[Text],
        result: Text,
        body: |args| args.each_text::<StringArray, _>(|text| Ok(Some(regex::escape(text)))),
    },
];

/// The text, the compiled pattern and the group of each row. Most rows have the pattern of the row before.
fn each_row<'a, T>(
    texts: &'a StringArray,
    args: &Arguments,
    apply: impl Fn(&'a str, &Regex, usize) -> Option<T>,
) -> Result<Vec<Option<T>>> {
    let (patterns, groups) = (args.texts(1)?, args.integers_or(2, 0)?);
    let mut last: Option<Regex> = None;
    let rows = texts.iter().zip(&patterns).zip(&groups).map(|row| {
        let ((Some(text), Some(pattern)), Some(group)) = row else { return Ok(None) };
        let regex = match last.take().filter(|regex| regex.as_str() == pattern) {
            Some(regex) => regex,
            None => Regex::new(pattern)
                .map_err(|cause| invalid!("'{pattern}' is not a regular expression: {cause}"))?,
        };
        let Some(group) = usize::try_from(group).ok().filter(|group| *group < regex.captures_len()) else {
            bail!("'{pattern}' has no group {group}")
        };
        Ok(apply(text, last.insert(regex), group))
    });
    rows.collect()
}

fn extract(args: &Arguments) -> Result<ArrayRef> {
    let texts = args.texts(0)?;
    let found = each_row(&texts, args, |text, regex, group| match group {
        0 => Some(regex.find(text)?.as_str()),
        _ => Some(regex.captures(text)?.get(group)?.as_str()),
    });
    Ok(std::sync::Arc::new(StringArray::from(found?)))
}

fn extract_all(args: &Arguments) -> Result<ArrayRef> {
    let texts = args.texts(0)?;
    let found = each_row(&texts, args, |text, regex, group| {
        Some(regex.captures_iter(text).map(|found| Some(found.get(group)?.as_str())).collect::<Vec<_>>())
    });
    text_lists(found?.into_iter().map(Ok))
}

fn split(args: &Arguments) -> Result<ArrayRef> {
    let texts = args.texts(0)?;
    let parts = each_row(&texts, args, |text, regex, _| {
        let mut parts = Vec::new();
        let mut start = 0;
        // An empty match cuts only between two characters.
        for cut in regex.find_iter(text).filter(|cut| cut.end() > 0 && cut.start() < text.len()) {
            parts.push(Some(&text[start..cut.start()]));
            start = cut.end();
        }
        parts.push(Some(&text[start..]));
        Some(parts)
    });
    text_lists(parts?.into_iter().map(Ok))
}
