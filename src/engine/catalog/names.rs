//! Which names a table or schema may have. A name becomes a folder, so it must not lead elsewhere.

use crate::error::{Result, bail};
use crate::sql::is_top_level;

/// In the lake and in each schema, the folder for what is not a table.
pub const OWN_FOLDER: &str = "_lakesh";
pub const SCHEMA_SUFFIX: &str = ".db";

const MAX_BYTES: usize = 200;

pub const SYSTEM_SCHEMAS: [&str; 2] = ["information_schema", "sys"];

pub fn is_system(schema: &str) -> bool {
    SYSTEM_SCHEMAS.iter().any(|name| name.eq_ignore_ascii_case(schema))
}

pub fn check(name: &str) -> Result<()> {
    let lower = name.to_lowercase();
    let fault = if name.trim().is_empty() || name.len() > MAX_BYTES {
        &format!("it must have 1 to {MAX_BYTES} bytes")
    } else if name.contains(['/', '\\']) || name.starts_with('.') {
        "a slash or a leading dot could lead out of the lake's folder. For a table elsewhere write delta.`PATH`, and for a file 'PATH'"
    } else if name.contains(|c: char| c.is_control() || (c.is_whitespace() && c != ' ')) {
        "it has a control character"
    } else if lower.ends_with(SCHEMA_SUFFIX) || [OWN_FOLDER, "_delta_log"].contains(&lower.as_str()) {
        "the lake uses such folders itself"
    } else {
        return Ok(());
    };
    bail!("\"{}\" cannot be a name: {fault}", crate::error::excerpt(name))
}

/// The Delta kernel decodes a path once too often, and for `a%20b` would read the log of `a b`.
pub fn check_path(path: &str) -> Result<()> {
    if percent_encoding::percent_decode_str(path).ne(path.bytes()) {
        bail!(
            "a table cannot be kept in {path}: % and two hex digits would be read as an escape. Choose another name"
        );
    }
    Ok(())
}

pub fn check_schema(name: &str) -> Result<()> {
    if is_top_level(name) || is_system(name) || name.eq_ignore_ascii_case("delta") {
        bail!("the schema name {name} is reserved; choose another");
    }
    check_path(name).and_then(|()| check(name))
}
