//! A commit file that no reader can replay.
//!
//! While a [redaction](crate::table::redaction) replaces commits, a replay could mix old ones with
//! new. So the barrier takes the place of the first of them until all the others are replaced. It is
//! valid JSON, so that a tool can still list the history, but the size of its file is not a number.

use bytes::Bytes;

const TEXT: &str = r#"{"commitInfo":{"operation":"UNFINISHED ERASE"}}
{"add":{"path":"_lakesh/barrier","partitionValues":{},"size":"this version cannot be read until lakesh has finished an erasure","modificationTime":0,"dataChange":true}}
"#;

pub fn bytes() -> Bytes {
    Bytes::from_static(TEXT.as_bytes())
}

pub fn is_barrier(bytes: &[u8]) -> bool {
    bytes == TEXT.as_bytes()
}
