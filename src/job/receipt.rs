//! What a statement has committed to one table, and how to take that back.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Undo {
    Restore,
    /// No one statement takes back just this.
    Unknown,
    /// It deleted files.
    Never,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    /// As a statement must spell it.
    pub table: String,
    pub versions: RangeInclusive<u64>,
    pub undo: Undo,
}

impl Receipt {
    pub fn new(table: &str, version: u64, undo: Undo) -> Self {
        Self { table: table.to_owned(), versions: version..=version, undo }
    }

    /// Adds a later commit to the same table. A restore would take another writer's in between too.
    pub(super) fn extend(&mut self, later: &Self) {
        let gap =
            if *later.versions.start() == self.versions.end() + 1 { Undo::Restore } else { Undo::Unknown };
        (self.versions, self.undo) =
            (*self.versions.start()..=*later.versions.end(), self.undo.max(later.undo).max(gap));
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = &self.table;
        write!(f, "{table} is now at version {}.", self.versions.end())?;
        match (self.undo, self.versions.start().checked_sub(1)) {
            (Undo::Never, _) => f.write_str(" This cannot be undone."),
            (Undo::Restore, Some(before)) => {
                write!(f, " To undo: RESTORE {table} TO VERSION AS OF {before};")
            }
            (Undo::Restore, None) if !table.starts_with("delta.`") => {
                write!(f, " To undo: DROP TABLE {table};")
            }
            _ => Ok(()),
        }
    }
}
