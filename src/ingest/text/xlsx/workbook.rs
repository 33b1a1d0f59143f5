//! Opens a workbook, picks its sheet, and reads that a row at a time.
//!
//! Only the cells that have a value take room or time, so a sheet may be as sparse as it likes.

use std::io::{Cursor, Read};
use std::ops::Range;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx, XlsxCellReader, XlsxError};

use super::archive;
use super::range::{CellRange, cell_name};
use super::value::{self, Kind};
use crate::error::{Error, Result, bail, counted, did_you_mean, invalid, some_of};
use crate::ingest::text::MAX_RECORD_BYTES;
use crate::ingest::{Input, ReadOptions};
use crate::job::Job;
use crate::render::xlsx::{MAX_COLUMNS, MAX_ROWS};
use crate::table::schema::position_of;

/// A cell's row and column, from 0.
type Position = (u32, u32);

pub struct Workbook(Xlsx<Cursor<Vec<u8>>>);

/// A row that has some value.
#[derive(Default)]
pub struct SheetRow {
    /// Counts from 0.
    pub number: u32,
    /// The texts of its cells, with commas between them.
    pub text: String,
    /// The column of each cell, its kind, and its place in `text`.
    pub cells: Vec<(u32, Kind, Range<usize>)>,
}

pub struct SheetRows<'a> {
    cells: XlsxCellReader<'a, Cursor<Vec<u8>>>,
    range: CellRange,
    is_1904: bool,
    job: &'a Job,
    previous: Option<Position>,
    /// The row whose cells are being read. `None` once the sheet has ended.
    open_row: Option<SheetRow>,
    has_blank_cells: bool,
}

fn unreadable(cause: XlsxError) -> Error {
    match cause {
        XlsxError::Password => invalid!("it is protected by a password; save a copy without one"),
        other => invalid!("it is cut short or damaged, or is not an .xlsx workbook ({other})"),
    }
}

impl Workbook {
    pub fn open(input: &Input, options: &ReadOptions, job: &Job) -> Result<Self> {
        let mut bytes = Vec::new();
        input
            .open(options, &job.progress)?
            .take(archive::MAX_PACKED_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        if bytes.is_empty() {
            bail!("it is empty, so it has no columns");
        }
        archive::check_size(&bytes, job)?;
        let is_zip = bytes.starts_with(b"PK");
        Xlsx::new(Cursor::new(bytes)).map(Self).map_err(|cause| match cause {
            XlsxError::Zip(_) if !is_zip => invalid!(
                "it is not an .xlsx workbook; save it as one if it is an old .xls, or give the option format = 'csv' if it is text"
            ),
            other => unreadable(other),
        })
    }

    /// The sheet that is `wanted`, or else the first visible one that has a value.
    pub fn pick_sheet(&mut self, wanted: Option<&str>, warn: &dyn Fn(String)) -> Result<String> {
        let mut sheets = self.0.sheets_metadata().to_vec();
        sheets.retain(|sheet| sheet.typ == SheetType::WorkSheet);
        let names = || sheets.iter().map(|sheet| sheet.name.as_str());
        if let Some(wanted) = wanted {
            return position_of(names(), wanted).map(|at| sheets[at].name.clone()).ok_or_else(|| {
                invalid!("it has no sheet '{wanted}'{}", did_you_mean(wanted, names()))
                    .note(format_args!("Its sheets are {}", some_of(names())))
            });
        }
        let is_visible = |sheet: &&calamine::Sheet| sheet.visible == SheetVisible::Visible;
        let visible = sheets.iter().filter(is_visible).map(|sheet| sheet.name.as_str());
        let filled: Vec<&str> = visible.filter(|name| !self.is_empty(name)).collect();
        if let [first, others @ ..] = filled.as_slice()
            && !others.is_empty()
        {
            warn(format!(
                "read its first sheet, {first}, and not {}; give the option sheet to choose one",
                some_of(others)
            ));
        }
        let first = filled.first().copied().or(names().next());
        first.map(str::to_owned).ok_or_else(|| invalid!("it has no sheet of cells"))
    }

    fn is_empty(&mut self, sheet: &str) -> bool {
        let Ok(mut cells) = self.0.worksheet_cells_reader(sheet) else { return false };
        loop {
            match cells.next_cell() {
                Ok(Some(cell)) if *cell.get_value() == DataRef::Empty => {}
                other => return matches!(other, Ok(None)),
            }
        }
    }

    pub fn rows<'a>(&'a mut self, sheet: &str, range: CellRange, job: &'a Job) -> Result<SheetRows<'a>> {
        let is_1904 = self.0.has_1904_epoch();
        Ok(SheetRows {
            cells: self.0.worksheet_cells_reader(sheet).map_err(unreadable)?,
            range,
            is_1904,
            job,
            previous: None,
            open_row: Some(SheetRow::default()),
            has_blank_cells: false,
        })
    }

    /// Programs that write formulas often leave it to a spreadsheet to compute them.
    pub fn warn_of_uncomputed_formulas(
        &mut self,
        sheet: &str,
        range: CellRange,
        warn: &dyn Fn(String),
    ) -> Result<()> {
        let mut cells = self.0.worksheet_cells_reader(sheet).map_err(unreadable)?;
        let mut first = None;
        let mut count = 0;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(unreadable)? {
            if cell.formula.is_some() && cell.value == DataRef::Empty && range.contains(cell.pos) {
                first.get_or_insert(cell.pos);
                count += 1;
            }
        }
        if let Some(first) = first {
            warn(format!(
                "read {} with no saved result as NULL, starting at {}; open the file in a spreadsheet and save it to compute them",
                counted(count, "formula"),
                cell_name(first)
            ));
        }
        Ok(())
    }
}

impl SheetRows<'_> {
    pub fn next_row(&mut self) -> Result<Option<SheetRow>> {
        while self.open_row.is_some() {
            let finished = match self.next_value()? {
                Some((position, kind, text)) => self.add(position, kind, &text)?,
                None => self.open_row.take(),
            };
            if let Some(row) = finished.filter(|row| !row.cells.is_empty()) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Returns whether a cell in the range had no value. Such a cell may hold a formula.
    pub fn finish(self) -> bool {
        self.has_blank_cells
    }

    /// Adds a cell to its row. If it starts a row, returns the one before.
    fn add(&mut self, (number, column): (u32, u32), kind: Kind, text: &str) -> Result<Option<SheetRow>> {
        let finished = self.open_row.take_if(|row| row.number != number);
        let row = self.open_row.get_or_insert_with(|| SheetRow { number, ..SheetRow::default() });
        row.text += if row.cells.is_empty() { "" } else { ", " };
        row.cells.push((column, kind, row.text.len()..row.text.len() + text.len()));
        row.text += text;
        if row.text.len() > MAX_RECORD_BYTES {
            bail!("its row {} is longer than the limit of {} MB", number + 1, MAX_RECORD_BYTES >> 20);
        }
        Ok(finished)
    }

    /// The next cell in the range that has a value, with its row and column.
    fn next_value(&mut self) -> Result<Option<(Position, Kind, String)>> {
        while let Some((cell, style)) = self.cells.next_cell_with_style_id().map_err(unreadable)? {
            let position @ (row, column) = cell.get_position();
            if row >= MAX_ROWS || column >= MAX_COLUMNS {
                bail!("it has a cell past the limit of {MAX_ROWS} rows and {MAX_COLUMNS} columns in a sheet");
            }
            if self.previous >= Some(position) {
                bail!("it is damaged: the cell {} is out of order", cell_name(position));
            }
            if self.previous.replace(position).is_none_or(|(previous, _)| previous != row) {
                self.job.check()?;
            }
            if self.range.bottom.is_some_and(|bottom| row > bottom) {
                break;
            }
            if !self.range.contains(position) {
                continue;
            }
            match value::text_of(cell.get_value(), self.cells.styles().get(style), self.is_1904) {
                Some((kind, text)) => return Ok(Some((position, kind, text))),
                None => self.has_blank_cells = true,
            }
        }
        Ok(None)
    }
}
