//! Inner functions that turn a pattern into the form that DataFusion takes.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;

use super::Kernel;
use crate::error::{Result, bail, excerpt};
use crate::sql::functions::scalar::Arguments;

/// `(pattern, escape)`: the same `LIKE` pattern, with a backslash as its escape.
pub static LIKE_PATTERN: Kernel =
    Kernel { name: "like_pattern", result: |_| DataType::Utf8, body: |args| translate(args, like_pattern) };

/// `(pattern, escape)`: the regular expression that a pattern of `SIMILAR TO` stands for.
pub static SIMILAR_PATTERN: Kernel = Kernel {
    name: "similar_pattern",
    result: |_| DataType::Utf8,
    body: |args| translate(args, similar_pattern),
};

/// A pattern for a time as it is, or an error if it would be written out unchanged.
pub static STRFTIME_PATTERN: Kernel = Kernel {
    name: "strftime_pattern",
    result: |_| DataType::Utf8,
    body: |args| {
        if let Some(java) = args.texts(0)?.iter().flatten().find(|pattern| !pattern.contains('%')) {
            bail!("the pattern '{}' has no %, so it is Java's, and must be a constant", excerpt(java));
        }
        args.array(0)
    },
};

fn translate(args: &Arguments, translation: fn(&str, Option<char>) -> Result<String>) -> Result<ArrayRef> {
    let escape = args.optional_text(1)?.and_then(|escape| escape.chars().next());
    let patterns = args.texts(0)?;
    let translated = patterns.iter().map(|pattern| pattern.map(|it| translation(it, escape)).transpose());
    Ok(Arc::new(translated.collect::<Result<StringArray>>()?))
}

/// The characters of a pattern, each with whether the escape stood before it.
fn unescaped(pattern: &str, escape: Option<char>) -> Result<Vec<(char, bool)>> {
    let mut marked = Vec::new();
    let mut rest = pattern.chars();
    while let Some(next) = rest.next() {
        if Some(next) != escape {
            marked.push((next, false));
        } else if let Some(escaped) = rest.next() {
            marked.push((escaped, true));
        } else {
            bail!("the pattern '{}' ends in its escape character; write that twice", excerpt(pattern));
        }
    }
    Ok(marked)
}

fn like_pattern(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut translated = String::new();
    for (next, is_escaped) in unescaped(pattern, escape)? {
        if next == '\\' || (is_escaped && matches!(next, '%' | '_')) {
            translated.push('\\');
        }
        translated.push(next);
    }
    Ok(translated)
}

/// The standard's wildcards are `%` and `_`, and its dot is a dot. DuckDB takes a plain regular
/// expression. A pattern with no `%` and with a mark that only the latter has is read as the latter.
fn similar_pattern(pattern: &str, escape: Option<char>) -> Result<String> {
    if escape.is_none() && !pattern.contains('%') && pattern.contains(['.', '\\', '$']) {
        return Ok(format!("^(?:{pattern})$"));
    }
    let mut body = String::new();
    let mut is_in_class = false;
    for (next, is_escaped) in unescaped(pattern, escape)? {
        match next {
            _ if is_escaped => body.push_str(&regex::escape(&next.to_string())),
            '[' | ']' => {
                is_in_class = next == '[';
                body.push(next);
            }
            '%' if !is_in_class => body.push_str(".*"),
            '_' if !is_in_class => body.push('.'),
            '.' | '^' | '$' if !is_in_class && !body.ends_with('\\') => body.extend(['\\', next]),
            _ => body.push(next),
        }
    }
    Ok(format!("(?s)^(?:{body})$"))
}
