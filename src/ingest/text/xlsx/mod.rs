//! A sheet of an `.xlsx` workbook as blocks of rows.
//!
//! Each cell becomes text, so that a sheet's header is found and its types are inferred as a CSV file's are.
//! A formula gives the result that was saved with it, and is never computed.

mod archive;
mod range;
mod value;
mod workbook;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use range::CellRange;

use self::range::{cell_name, column_name};
use self::value::Kind;
use self::workbook::{SheetRow, Workbook};
use super::naming::{self, Naming};
use super::sniff::{Row, SAMPLE_ROWS};
use super::{BLOCK_BYTES, Rows};
use crate::error::{Result, bail, counted};
use crate::ingest::{Input, ReadOptions};
use crate::job::Job;
use crate::table::schema::MAX_COLUMNS;
use crate::types::Cell;

/// The search for the header looks at no more rows once they hold this much text.
const SAMPLE_BYTES: usize = 16 << 20;

/// Some of a sheet's rows, below its header.
pub struct SheetBlock {
    source: Arc<str>,
    table: Arc<SheetTable>,
    rows: Vec<SheetRow>,
}

/// Where the table is in its sheet, and what its columns are called.
struct SheetTable {
    /// The sheet's column that has the first name.
    left: u32,
    naming: Naming,
}

/// Reads one workbook. Stops early, without an error, once `emit` returns false.
pub fn read_blocks(
    input: &Input,
    options: &ReadOptions,
    job: &Job,
    emit: &mut dyn FnMut(SheetBlock) -> bool,
) -> Result<()> {
    let warn = |warning: String| job.warn(format!("{}: {warning}", input.name));
    let mut workbook = Workbook::open(input, options, job)?;
    let sheet = workbook.pick_sheet(options.sheet.as_deref(), &warn)?;
    let mut range = options.range;
    let skipped = u32::try_from(options.skip_lines).unwrap_or(u32::MAX);
    range.top = Some(range.top.unwrap_or(0).saturating_add(skipped));
    let mut reader = workbook.rows(&sheet, range, job)?;

    let mut rest = std::iter::from_fn(|| reader.next_row().transpose());
    let mut sample: Vec<SheetRow> = Vec::new();
    while sample.len() < SAMPLE_ROWS
        && sample.iter().map(|row| row.text.len()).sum::<usize>() < SAMPLE_BYTES
        && let Some(row) = rest.next()
    {
        sample.push(row?);
    }
    let table = Arc::new(SheetTable::find(&sample, input, options, &warn)?);
    let block = |rows| SheetBlock { source: input.name.clone(), table: table.clone(), rows };

    let mut omissions = Omissions::default();
    let mut rows = Vec::new();
    let mut bytes = 0;
    for row in sample.into_iter().skip(table.naming.header_rows).map(Ok).chain(rest) {
        let row = row?;
        if options.stops_at_empty_row && omissions.empty_rows_before(&row) > 0 {
            range.bottom = omissions.last_row;
            break;
        }
        omissions.note(&row, options);
        bytes += row.text.len() + size_of_val(row.cells.as_slice());
        rows.push(row);
        if bytes >= BLOCK_BYTES {
            bytes = 0;
            if !emit(block(std::mem::take(&mut rows))) {
                return Ok(());
            }
        }
    }
    omissions.warn(&warn);
    if reader.finish() {
        workbook.warn_of_uncomputed_formulas(&sheet, range, &warn)?;
    }
    // The last block goes even if it is empty, so that a lone header still names its columns.
    emit(block(rows));
    Ok(())
}

impl SheetTable {
    fn find(
        sample: &[SheetRow],
        input: &Input,
        options: &ReadOptions,
        warn: &dyn Fn(String),
    ) -> Result<Self> {
        let columns = columns_of(sample, options.range);
        let left = *columns.start();
        let width = columns.count();
        if width > MAX_COLUMNS {
            bail!("its cells span {width} columns, and the limit is {MAX_COLUMNS}; give the option range");
        }
        let mut rows = Vec::new();
        for (at, row) in sample.iter().enumerate() {
            let mut cells = vec![String::new(); width];
            for (column, _, place) in &row.cells {
                row.text[place.clone()].trim().clone_into(&mut cells[(column - left) as usize]);
            }
            let follows_blank = at > 0 && sample[at - 1].number + 1 < row.number;
            let lines_before = row.number - options.range.top.unwrap_or(0);
            rows.push(Row::of_sheet(cells, lines_before as usize, follows_blank));
        }
        let mut naming = naming::name_fields(&rows, options, &naming::folder_keys(input, options), warn)?;
        if !rows.is_empty() && naming.names.len() != width {
            bail!(
                "it has {}, and should have {}; give the option range or header",
                counted(width as u64, "column"),
                naming.names.len()
            );
        }
        // A sheet has no stray separators, so only a header can show that a column is not the table's.
        if naming.header.is_none() {
            naming.nameless.clear();
        }
        Ok(Self { left, naming })
    }
}

/// The columns that the range gives, or else those from the first to the last that has a value.
fn columns_of(sample: &[SheetRow], range: CellRange) -> RangeInclusive<u32> {
    let filled = || sample.iter().flat_map(|row| &row.cells).map(|(column, ..)| *column);
    let left = range.left.or(filled().min()).unwrap_or(0);
    left..=range.right.or(filled().max()).unwrap_or(left)
}

impl SheetBlock {
    pub fn decode(&self, options: &ReadOptions) -> Result<Rows<'_>> {
        let SheetTable { left, naming } = self.table.as_ref();
        let mut rows = Rows::new(&self.source);
        rows.is_sheet = true;
        rows.nameless.clone_from(&naming.nameless);
        for name in &naming.names {
            rows.position(name, usize::MAX)?;
        }
        for row in &self.rows {
            for (column, kind, place) in &row.cells {
                let at = match column.checked_sub(*left).map(|at| at as usize) {
                    Some(at) if at < naming.names.len() => at,
                    // A cell beside the table, below the rows that showed how wide that is.
                    _ => rows.position(&format!("column_{}", column_name(*column)), usize::MAX)?,
                };
                rows.set(at, cell_of(*kind, &row.text[place.clone()], options));
            }
            rows.origins.push((u64::from(row.number) + 1, row.text.as_bytes()));
        }
        Ok(rows)
    }
}

fn cell_of<'a>(kind: Kind, text: &'a str, options: &ReadOptions) -> Cell<'a> {
    match kind {
        _ if options.is_null_text(text.as_bytes()) => Cell::Null,
        Kind::Error if !options.is_all_text => Cell::Null,
        Kind::Text | Kind::Error => Cell::Field(text.into()),
        Kind::Number => Cell::Number(text),
        Kind::Boolean => Cell::Bool(text == "true"),
    }
}

/// What the sheet has and the rows do not show.
#[derive(Default)]
struct Omissions {
    last_row: Option<u32>,
    empty_rows: u32,
    errors: u64,
    first_error: Option<String>,
}

impl Omissions {
    fn empty_rows_before(&self, row: &SheetRow) -> u32 {
        self.last_row.map_or(0, |last| row.number - last - 1)
    }

    fn note(&mut self, row: &SheetRow, options: &ReadOptions) {
        self.empty_rows += self.empty_rows_before(row);
        self.last_row = Some(row.number);
        for (column, kind, place) in &row.cells {
            let text = &row.text[place.clone()];
            if *kind == Kind::Error && !options.is_all_text && !options.is_null_text(text.as_bytes()) {
                self.errors += 1;
                self.first_error
                    .get_or_insert_with(|| format!("{text} in {}", cell_name((row.number, *column))));
            }
        }
    }

    fn warn(&self, warn: &dyn Fn(String)) {
        if self.empty_rows > 0 {
            warn(format!(
                "skipped {} among the others; if the table ends at the first of them, give the option stop_at_empty = true",
                counted(self.empty_rows.into(), "empty row")
            ));
        }
        if let Some(first) = &self.first_error {
            warn(format!(
                "read {} as NULL, starting with {first}; give the option all_varchar = true to see them",
                counted(self.errors, "error cell")
            ));
        }
    }
}
