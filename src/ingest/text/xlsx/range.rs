//! A rectangle of a sheet, in A1 notation.

use std::str::FromStr;

use crate::error::{Error, Result, invalid};
use crate::render::xlsx::{MAX_COLUMNS, MAX_ROWS};

/// Rows and columns count from 0, and both ends are inside. An end that is `None` is open.
#[derive(Clone, Copy, Debug, Default)]
pub struct CellRange {
    pub top: Option<u32>,
    pub bottom: Option<u32>,
    pub left: Option<u32>,
    pub right: Option<u32>,
}

impl CellRange {
    pub fn contains(&self, (row, column): (u32, u32)) -> bool {
        let is_between = |at, first: Option<u32>, last: Option<u32>| {
            first.is_none_or(|first| first <= at) && last.is_none_or(|last| at <= last)
        };
        is_between(row, self.top, self.bottom) && is_between(column, self.left, self.right)
    }
}

impl FromStr for CellRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let plain = text.trim().replace('$', "").to_ascii_uppercase();
            let (start, end) = plain.split_once(':').unwrap_or((&plain, &plain));
            let (top, left) = corner(start)?;
            let (bottom, right) = corner(end)?;
            let ascends = |first, last: Option<u32>| last.is_none() || first <= last;
            (ascends(top, bottom) && ascends(left, right)).then_some(Self { top, bottom, left, right })
        };
        parse().ok_or_else(|| invalid!("'{text}' is not a range of cells, such as 'A1:D20', 'B3:D' or 'A:C'"))
    }
}

/// The row and the column of `B3`, `B` or `3`.
fn corner(text: &str) -> Option<(Option<u32>, Option<u32>)> {
    let digits = text.trim_start_matches(|c: char| c.is_ascii_uppercase());
    let letters = &text[..text.len() - digits.len()];
    if text.is_empty() || letters.len() > 3 {
        return None;
    }
    let row = match digits {
        "" => None,
        _ => Some(digits.parse::<u32>().ok().filter(|row| (1..=MAX_ROWS).contains(row))? - 1),
    };
    let column = letters.bytes().fold(0, |number, letter| number * 26 + u32::from(letter - b'A') + 1);
    (column <= MAX_COLUMNS).then_some((row, column.checked_sub(1)))
}

/// `B` for the column 1.
pub fn column_name(column: u32) -> String {
    rust_xlsxwriter::column_number_to_name(column as u16)
}

/// `B3` for the row 2 and the column 1.
pub fn cell_name((row, column): (u32, u32)) -> String {
    format!("{}{}", column_name(column), row + 1)
}
