//! dsql's box.
//!
//! A long result is drawn a page at a time, in bounded memory. The pages join into one box, whose
//! columns widen where a later page needs it.

use std::io::Write;

use comfy_table::{CellAlignment, ColumnConstraint, Table, Width};

use crate::error::Result;

/// The characters of the borders, in the order that comfy-table takes them.
const BORDERS: &str = "││──├─┼┤│    ┬┴┌┐└┘";

const PAGE_ROWS: usize = 10_000;
const PAGE_BYTES: usize = 32 << 20;

/// comfy-table would wrap a cell much wider than this. Such a cell sticks out of the box instead.
const WIDEST_CELL: usize = 30_000;

/// Holds the place of such a cell. No cell has it, because control characters are spelt out.
const STAND_IN: char = '\u{1}';

pub struct Boxed {
    names: Vec<String>,
    is_number: Vec<bool>,
    /// Empty until the first page is drawn.
    widths: Vec<u16>,
    page: Vec<Vec<String>>,
    page_bytes: usize,
}

impl Boxed {
    pub fn new(names: Vec<String>, is_number: Vec<bool>) -> Self {
        Self { names, is_number, widths: Vec::new(), page: Vec::new(), page_bytes: 0 }
    }

    pub fn add(&mut self, cells: Vec<String>, out: &mut dyn Write) -> Result<()> {
        if self.page.len() == PAGE_ROWS || self.page_bytes > PAGE_BYTES {
            self.draw(false, out)?;
        }
        self.page_bytes += cells.iter().map(String::len).sum::<usize>();
        self.page.push(cells);
        Ok(())
    }

    /// As in dsql, an empty result has no box.
    pub fn finish(mut self, out: &mut dyn Write) -> Result<()> {
        if self.page.is_empty() { Ok(()) } else { self.draw(true, out) }
    }

    fn draw(&mut self, is_last: bool, out: &mut dyn Write) -> Result<()> {
        let is_first = self.widths.is_empty();
        let mut table = Table::new();
        table.load_preset(BORDERS);
        table.set_header(
            self.names.iter().map(|name| comfy_table::Cell::new(name).set_alignment(CellAlignment::Left)),
        );
        let mut too_wide = Vec::new();
        for mut cells in self.page.drain(..) {
            for cell in cells.iter_mut().filter(|cell| cell.len() > WIDEST_CELL) {
                too_wide.push(std::mem::replace(cell, STAND_IN.into()));
            }
            table.add_row(cells);
        }
        self.widths.resize(self.names.len(), 0);
        let needed = table.column_max_content_widths();
        for (at, column) in table.column_iter_mut().enumerate() {
            self.widths[at] = self.widths[at].max(needed[at]);
            column.set_constraint(ColumnConstraint::LowerBoundary(Width::Fixed(
                self.widths[at].saturating_add(2),
            )));
            if self.is_number[at] {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        let lines: Vec<String> = table.lines().collect();
        let mut too_wide = too_wide.into_iter();
        for line in &lines[if is_first { 0 } else { 3 }..lines.len() - usize::from(!is_last)] {
            for (at, piece) in line.split(STAND_IN).enumerate() {
                write!(
                    out,
                    "{}{piece}",
                    if at == 0 { String::new() } else { too_wide.next().unwrap_or_default() }
                )?;
            }
            writeln!(out)?;
        }
        self.page_bytes = 0;
        Ok(())
    }
}
