//! Reads the values of options from their text.

use crate::error::{Result, bail, invalid};

/// As [`boolean`], and also 1 or 0.
pub fn flag(value: &str) -> Result<bool> {
    match value.trim() {
        "1" => Ok(true),
        "0" => Ok(false),
        other => boolean(other),
    }
}

pub fn boolean(value: &str) -> Result<bool> {
    value.trim().to_ascii_lowercase().parse().map_err(|_| invalid!("'{value}' is neither true nor false"))
}

/// Doris's notation: `\t`, `\n` and `\r`, and `\x` before bytes in hex.
pub fn delimiter(value: &str) -> Result<Vec<u8>> {
    let bytes = match value.strip_prefix("\\x").or_else(|| value.strip_prefix("\\X")) {
        Some(hex) => {
            let digits = hex.replace("\\x", "");
            let byte = |pair: &[u8]| {
                u8::from_str_radix(str::from_utf8(pair).ok().filter(|pair| pair.len() == 2)?, 16).ok()
            };
            digits
                .as_bytes()
                .chunks(2)
                .map(byte)
                .collect::<Option<_>>()
                .ok_or_else(|| invalid!("'{value}' is not bytes in hex, such as \\x01"))?
        }
        None => value.replace("\\t", "\t").replace("\\n", "\n").replace("\\r", "\r").into_bytes(),
    };
    if bytes.is_empty() {
        bail!("it cannot be empty");
    }
    Ok(bytes)
}

pub fn one_byte(value: &str) -> Result<Option<u8>> {
    match value.as_bytes() {
        [] => Ok(None),
        [byte] => Ok(Some(*byte)),
        _ => bail!("'{value}' is not one ASCII character"),
    }
}
