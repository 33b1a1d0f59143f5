//! A variant as JSON.

use std::fmt::{Debug, Display, Write};

use chrono::{DateTime, SecondsFormat, Timelike, Utc};
use parquet_variant::Variant;
use parquet_variant_json::VariantToJson;

use crate::error::Result;

/// How to append the parts of a value.
#[derive(Clone, Copy)]
pub struct JsonStyle {
    pub write_string: fn(&str, &mut String),
    /// Whether a float is written as the decimal that equals it is, with no exponent and no `.0`.
    pub floats_as_decimals: bool,
}

/// Appends a value. As in a result, NaN and the infinities become strings.
pub fn write_json(value: &Variant<'_, '_>, style: JsonStyle, out: &mut String) -> Result<()> {
    let write_string = style.write_string;
    match value {
        Variant::Object(object) => {
            out.push('{');
            for (at, (key, inner)) in object.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { "," });
                write_string(key, out);
                out.push(':');
                write_json(&inner, style, out)?;
            }
            out.push('}');
        }
        Variant::List(list) => {
            out.push('[');
            for (at, element) in list.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { "," });
                write_json(&element, style, out)?;
            }
            out.push(']');
        }
        Variant::String(text) => write_string(text, out),
        Variant::ShortString(text) => write_string(text.as_str(), out),
        Variant::Float(number) => write_float(*number, style, out),
        Variant::Double(number) => write_float(*number, style, out),
        Variant::TimestampMicros(time) | Variant::TimestampNanos(time) => write_string(&time_text(time), out),
        other => out.push_str(&other.to_json_string()?),
    }
    Ok(())
}

fn write_float<F: Copy + Debug + Display + Into<f64>>(number: F, style: JsonStyle, out: &mut String) {
    match number.into() {
        wide if !wide.is_finite() => (style.write_string)(&wide.to_string().replace("inf", "Infinity"), out),
        // Also a negative zero.
        0.0 if style.floats_as_decimals => out.push('0'),
        _ if style.floats_as_decimals => write!(out, "{number}").unwrap_or_default(),
        _ => write!(out, "{number:?}").unwrap_or_default(),
    }
}

/// As a `TIMESTAMP` prints.
fn time_text(time: &DateTime<Utc>) -> String {
    let digits = if time.nanosecond() == 0 { SecondsFormat::Millis } else { SecondsFormat::AutoSi };
    time.to_rfc3339_opts(digits, true)
}
