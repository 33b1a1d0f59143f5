//! A variant as JSON.

use std::fmt::Write;

use chrono::{DateTime, SecondsFormat, Timelike, Utc};
use parquet_variant::Variant;
use parquet_variant_json::VariantToJson;

use crate::error::Result;

/// Appends a value. As in a result, NaN and the infinities become strings. `write_string` appends one of those.
pub fn write_json(
    value: &Variant<'_, '_>,
    write_string: fn(&str, &mut String),
    out: &mut String,
) -> Result<()> {
    match value {
        Variant::Object(object) => {
            out.push('{');
            for (at, (key, inner)) in object.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { "," });
                write_string(key, out);
                out.push(':');
                write_json(&inner, write_string, out)?;
            }
            out.push('}');
        }
        Variant::List(list) => {
            out.push('[');
            for (at, element) in list.iter().enumerate() {
                out.push_str(if at == 0 { "" } else { "," });
                write_json(&element, write_string, out)?;
            }
            out.push(']');
        }
        Variant::String(text) => write_string(text, out),
        Variant::ShortString(text) => write_string(text.as_str(), out),
        Variant::Float(number) if number.is_finite() => write!(out, "{number:?}").unwrap_or_default(),
        Variant::Double(number) if number.is_finite() => write!(out, "{number:?}").unwrap_or_default(),
        Variant::Float(number) => write_string(&number.to_string().replace("inf", "Infinity"), out),
        Variant::Double(number) => write_string(&number.to_string().replace("inf", "Infinity"), out),
        Variant::TimestampMicros(time) | Variant::TimestampNanos(time) => write_string(&time_text(time), out),
        other => out.push_str(&other.to_json_string()?),
    }
    Ok(())
}

/// As a `TIMESTAMP` prints.
fn time_text(time: &DateTime<Utc>) -> String {
    let digits = if time.nanosecond() == 0 { SecondsFormat::Millis } else { SecondsFormat::AutoSi };
    time.to_rfc3339_opts(digits, true)
}
