//! A commit file that no reader can replay.
//!
//! While a [redaction](crate::table::redaction) replaces commits, a replay could mix old ones with
//! new. So the barrier takes the place of the first of them until all the others are replaced. It is
//! valid JSON, so that a tool can still list the history, but the size of its file is not a number.

use bytes::Bytes;

use crate::table::redaction::ErasureId;

const START: &str = r#"{"commitInfo":{"operation":"UNFINISHED ERASE","erasure":"#;
const UNREADABLE: &str = r#"{"add":{"path":"_lakesh/barrier","partitionValues":{},"size":"this version cannot be read until lakesh has finished an erasure","modificationTime":0,"dataChange":true}}"#;

/// No two are alike, so that a bucket gives them different ETags.
pub fn bytes(erasure: ErasureId) -> Bytes {
    format!("{START}\"{erasure}\"}}}}\n{UNREADABLE}\n").into()
}

pub fn is_barrier(bytes: &[u8]) -> bool {
    bytes.starts_with(START.as_bytes())
}
