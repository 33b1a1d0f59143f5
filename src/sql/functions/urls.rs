//! The parts of a URL, and percent-encoding.
//!
//! The parts are given as they were written. The `url` crate would normalise them, and refuses a relative URL.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, StringArray};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;

use super::scalar::Kind::Text;
use super::scalar::{Arguments, Function};
use crate::error::{Result, bail, excerpt};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The grammar of RFC 3986, with a group for each part that has a name in Spark, and one for the port.
static URL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?sx)^
        (?:(?<PROTOCOL>[A-Za-z][A-Za-z0-9+.-]*):)?
        (?://(?<AUTHORITY>(?:(?<USERINFO>[^/?\#]*)@)?(?<HOST>\[[^\]]*\]|[^/?\#:]*)(?::(?<PORT>[^/?\#]*))?))?
        (?<FILE>(?<PATH>[^?\#]*)(?:\?(?<QUERY>[^\#]*))?)
        (?:\#(?<REF>.*))?";
    Regex::new(pattern).expect("it is a constant")
});

pub const FUNCTIONS: &[Function] = &[
    Function {
        usage: "parse_url(url, part [, key])",
        parameters: &[Text, Text, Text],
        result: Text,
        body: parse_url,
    },
    Function {
        usage: "url_encode(text)",
        parameters: &[Text],
        result: Text,
        body: |args| {
            args.each_text::<StringArray, _>(|text| Ok(Some(utf8_percent_encode(text, ESCAPED).to_string())))
        },
    },
    Function {
        usage: "url_decode(text)",
        parameters: &[Text],
        result: Text,
        body: |args| {
            args.each_text::<StringArray, _>(|text| match percent_decode_str(text).decode_utf8() {
                Ok(decoded) => Ok(Some(decoded.into_owned())),
                Err(_) => bail!("'{}' does not decode to UTF-8; TRY(…) would give NULL", excerpt(text)),
            })
        },
    },
];

fn parse_url(args: &Arguments) -> Result<ArrayRef> {
    let part = args.text(1)?.to_uppercase();
    let Some(group) = URL.capture_names().position(|name| name == Some(&part)) else {
        let parts: Vec<&str> = URL.capture_names().flatten().collect();
        bail!("a URL has no part {}; use one of {}", excerpt(&part), parts.join(", "))
    };
    let keys = (args.count() == 3).then(|| args.texts(2)).transpose()?;
    if keys.is_some() && part != "QUERY" {
        bail!("only the part QUERY takes a key");
    }
    let urls = args.texts(0)?;
    let mut places = URL.capture_locations();
    let mut parts: Vec<Option<&str>> = Vec::with_capacity(args.rows());
    for url in &urls {
        let place = url.and_then(|url| URL.captures_read(&mut places, url)).and_then(|_| places.get(group));
        parts.push(url.zip(place).map(|(url, (start, end))| &url[start..end]));
    }
    for (part, key) in parts.iter_mut().zip(keys.iter().flatten()) {
        *part = part.zip(key).and_then(|(query, key)| {
            query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
        });
    }
    Ok(Arc::new(StringArray::from(parts)))
}
