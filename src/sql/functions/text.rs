//! The functions of strings that DataFusion lacks.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::Float64Type;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use unicode_segmentation::UnicodeSegmentation;

use super::format::{Notation, format};
use super::scalar::Kind::{Any, Double, Integer, Text, Texts};
use super::scalar::{Arguments, Function, text_lists};
use crate::error::{Result, bail, invalid};

const MAX_BAR_WIDTH: i64 = 1000;

pub const FUNCTIONS: &[Function] = &[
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
        body: |args| format(args, Notation::Java),
    },
    Function {
        usage: "printf(pattern [, value, …])",
        parameters: &[Text, Any],
        result: Text,
        body: |args| format(args, Notation::C),
    },
    Function {
        usage: "format(pattern [, value, …])",
        parameters: &[Text, Any],
        result: Text,
        body: |args| format(args, Notation::Braces),
    },
    Function {
        usage: "string_split(text, separator)",
        parameters: &[Text, Text],
        result: Texts,
        body: split,
    },
    Function {
        usage: "strip_accents(text)",
        parameters: &[Text],
        result: Text,
        body: |args| {
            let stripped =
                |text: &str| text.nfd().filter(|c| !is_combining_mark(*c)).nfc().collect::<String>();
            args.each_text::<StringArray, _>(|text| Ok(Some(stripped(text))))
        },
    },
    Function {
        usage: "nfc_normalize(text)",
        parameters: &[Text],
        result: Text,
        body: |args| args.each_text::<StringArray, _>(|text| Ok(Some(text.nfc().collect::<String>()))),
    },
    Function {
        usage: "length_grapheme(text)",
        parameters: &[Text],
        result: Integer,
        body: |args| args.each_text::<Int64Array, _>(|text| Ok(Some(text.graphemes(true).count() as i64))),
    },
    Function {
        usage: "damerau_levenshtein(a, b)",
        parameters: &[Text, Text],
        result: Integer,
        body: |args| args.each_pair::<Int64Array, _>(damerau_levenshtein),
    },
    Function {
        usage: "hamming(a, b)",
        parameters: &[Text, Text],
        result: Integer,
        body: |args| {
            args.each_pair::<Int64Array, _>(|a, b| match strsim::hamming(a, b) {
                Ok(count) => Ok(Some(count as i64)),
                Err(_) => Err(invalid!("the two texts must have one length; use levenshtein")),
            })
        },
    },
    Function {
        usage: "jaro_similarity(a, b)",
        parameters: &[Text, Text],
        result: Double,
        body: |args| args.each_pair::<Float64Array, _>(|a, b| Ok(Some(strsim::jaro(a, b)))),
    },
    Function {
        usage: "jaro_winkler_similarity(a, b)",
        parameters: &[Text, Text],
        result: Double,
        body: |args| args.each_pair::<Float64Array, _>(|a, b| Ok(Some(strsim::jaro_winkler(a, b)))),
    },
    Function {
        usage: "jaccard(a, b)",
        parameters: &[Text, Text],
        result: Double,
        body: |args| args.each_pair::<Float64Array, _>(|a, b| Ok(jaccard(a, b))),
    },
    Function { usage: "_bar(share, width)", parameters: &[Double, Integer], result: Text, body: bars },
];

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

/// An empty separator cuts between characters, and NULL cuts nowhere.
fn split(args: &Arguments) -> Result<ArrayRef> {
    let (texts, separators) = (args.texts(0)?, args.texts(1)?);
    text_lists(texts.iter().zip(&separators).map(|(text, separator)| {
        let Some(text) = text else { return Ok(None) };
        let parts: Vec<&str> = match separator.filter(|_| !text.is_empty()) {
            None => vec![text],
            Some("") => text.split("").filter(|part| !part.is_empty()).collect(),
            Some(separator) => text.split(separator).collect(),
        };
        Ok(Some(parts.into_iter().map(Some)))
    }))
}

/// It takes a table with a cell for each pair of characters.
fn damerau_levenshtein(a: &str, b: &str) -> Result<Option<i64>> {
    const MAX_PAIRS: usize = 1 << 24;
    if a.len().saturating_mul(b.len()) > MAX_PAIRS {
        bail!("the product of the two lengths is past the limit of {MAX_PAIRS}; use levenshtein");
    }
    Ok(Some(strsim::damerau_levenshtein(a, b) as i64))
}

fn jaccard(a: &str, b: &str) -> Option<f64> {
    let [a, b] = [a, b].map(|text| text.chars().collect::<HashSet<char>>());
    let all = a.union(&b).count();
    (all > 0).then(|| a.intersection(&b).count() as f64 / all as f64)
}

fn bars(args: &Arguments) -> Result<ArrayRef> {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let (shares, widths) = (args.array(0)?, args.integers(1)?);
    let bars = shares.as_primitive::<Float64Type>().iter().zip(&widths).map(|row| match row {
        (Some(share), Some(width @ 1..=MAX_BAR_WIDTH)) => {
            let eighths = (share.clamp(0.0, 1.0) * width as f64 * 8.0) as usize;
            let bar = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
            Ok(Some(format!("{bar:<0$}", width as usize)))
        }
        (Some(_), Some(width)) => bail!("the width must be 1 to {MAX_BAR_WIDTH}, not {width}"),
        _ => Ok(None),
    });
    Ok(Arc::new(bars.collect::<Result<StringArray>>()?))
}
