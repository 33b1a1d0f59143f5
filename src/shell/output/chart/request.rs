//! The arguments of `\chart`.

use std::sync::LazyLock;

use arrow::datatypes::Fields;
use regex::Regex;

use crate::error::{Result, bail, did_you_mean, invalid};
use crate::table::schema::find_field;

const USAGE: &str = "\\chart [bar | line] [label] [value …] [by column …] [to FILE.svg]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bar,
    Line,
}

/// Columns are given by their positions.
#[derive(Debug, Default)]
pub struct Request {
    pub kind: Option<Kind>,
    /// One value, or a label and values.
    pub columns: Vec<usize>,
    /// Those whose values name the series.
    pub by: Vec<usize>,
    pub file: Option<String>,
}

impl Request {
    pub fn parse(arguments: &str, fields: &Fields) -> Result<Self> {
        static WORD: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""([^"]|"")*"|'([^']|'')*'|\S+"#).expect("a valid pattern"));
        let all: Vec<&str> = WORD.find_iter(arguments).map(|word| word.as_str()).collect();
        let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
        let is_column = |word: &str| find_field(fields, &unquoted(word)).is_some();
        let is_svg = |word: &str| unquoted(word).to_lowercase().ends_with(".svg");

        let mut request = Self::default();
        let mut words = all.as_slice();
        match words {
            [rest @ .., to, file] if (is(to, "to") || *to == ">") && is_svg(file) => {
                request.file = Some(unquoted(file));
                words = rest;
            }
            [rest @ .., file] if is_svg(file) && !is_column(file) => {
                request.file = Some(unquoted(file));
                words = rest;
            }
            [.., to, file] if is(to, "to") && !is_column(to) => {
                bail!("a chart can be saved only as SVG, so the name {file} must end in .svg")
            }
            _ => {}
        }
        if let [first, rest @ ..] = words
            && (is(first, "bar") || is(first, "line"))
        {
            request.kind = Some(if is(first, "bar") { Kind::Bar } else { Kind::Line });
            words = rest;
        }
        let position = |word: &&str| {
            let name = unquoted(word);
            find_field(fields, &name).ok_or_else(|| {
                let hint = did_you_mean(&name, fields.iter().map(|field| field.name()));
                invalid!("the last result has no column {name}{hint}").note(format!("Write {USAGE}"))
            })
        };
        if let Some(at) = words.iter().rposition(|word| is(word, "by")).filter(|at| at + 1 < words.len()) {
            request.by = words[at + 1..].iter().map(position).collect::<Result<_>>()?;
            words = &words[..at];
        }
        request.columns = words.iter().map(position).collect::<Result<_>>()?;
        Ok(request)
    }
}

/// A word without its quotes, or without the comma that may follow it in a list.
fn unquoted(word: &str) -> String {
    let inside = |quote: &str| {
        let text = word.strip_prefix(quote)?.strip_suffix(quote)?;
        Some(text.replace(&quote.repeat(2), quote))
    };
    inside("\"").or_else(|| inside("'")).unwrap_or_else(|| word.trim_end_matches(',').to_owned())
}
