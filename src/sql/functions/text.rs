//! Druid's functions of strings that DataFusion lacks.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use regex::Regex;

use super::format::string_format;
use super::scalar::Kind::{Any, Integer, Text};
use super::scalar::{Arguments, Function};
use crate::error::{Result, bail, invalid};

pub const FUNCTIONS: &[Function] = &[
    Function {
        usage: "regexp_extract(text, pattern [, group])",
        parameters: &[Text, Text, Integer],
        result: Text,
        body: regexp_extract,
    },
    Function {
        usage: "parse_long(text [, radix])",
        parameters: &[Text, Integer],
        result: Integer,
        body: parse_long,
    },
    Function {
        usage: "string_format(pattern [, value, …])",
        parameters: &[Text, Any],
        result: Text,
        body: string_format,
    },
];

fn regexp_extract(args: &Arguments) -> Result<ArrayRef> {
    let (texts, groups) = (args.texts(0)?, args.integers_or(2, 0)?);
    let Some(pattern) = args.optional_text(1)? else {
        return Ok(Arc::new(StringArray::new_null(args.rows())));
    };
    let regex =
        Regex::new(pattern).map_err(|cause| invalid!("'{pattern}' is not a regular expression: {cause}"))?;
    let mut places = regex.capture_locations();
    let found = texts.iter().zip(&groups).map(|(text, group)| {
        let Some((text, group)) = text.zip(group) else { return Ok(None) };
        let Some(group) = usize::try_from(group).ok().filter(|group| *group < regex.captures_len()) else {
            bail!("'{pattern}' has no group {group}")
        };
        Ok(regex
            .captures_read(&mut places, text)
            .and_then(|_| places.get(group))
            .map(|(start, end)| &text[start..end]))
    });
    Ok(Arc::new(found.collect::<Result<StringArray>>()?))
}

fn parse_long(args: &Arguments) -> Result<ArrayRef> {
    let (texts, radixes) = (args.texts(0)?, args.integers_or(1, 10)?);
    let numbers = texts.iter().zip(&radixes).map(|(text, radix)| match text.zip(radix) {
        None => Ok(None),
        Some((text, radix @ 2..=36)) => {
            let unprefixed =
                text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).filter(|_| radix == 16);
            Ok(i64::from_str_radix(unprefixed.unwrap_or(text), radix as u32).ok())
        }
        Some((_, radix)) => bail!("the radix must be 2 to 36, not {radix}"),
    });
    Ok(Arc::new(numbers.collect::<Result<Int64Array>>()?))
}
