//! Prints results, in any of the shell's formats, as their rows arrive.

mod boxed;

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use unicode_width::UnicodeWidthStr;

use self::boxed::Boxed;
use crate::error::Result;
use crate::render::{self, Delimited, visible};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Tsv,
    Json,
    Markdown,
    Vertical,
}

/// Where results go. It remembers a closed pipe, which is no error.
pub struct Destination {
    writer: BufWriter<Box<dyn Write>>,
    is_terminal: bool,
    pub is_closed: bool,
}

impl Destination {
    pub fn stdout() -> Self {
        Self {
            writer: BufWriter::with_capacity(1 << 16, Box::new(io::stdout())),
            is_terminal: io::stdout().is_terminal(),
            is_closed: false,
        }
    }

    pub fn file(file: File) -> Self {
        Self { is_terminal: file.is_terminal(), writer: BufWriter::new(Box::new(file)), is_closed: false }
    }

    fn watch<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        self.is_closed |= result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        result.map_err(|error| io::Error::other(format!("cannot write the result: {error}")))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.writer.write(bytes);
        self.watch(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        let flushed = self.writer.flush();
        self.watch(flushed)
    }
}

pub struct Printer {
    pub format: Format,
    pub has_header: bool,
    pub tsv_delimiter: String,
    pub null: String,
    pub escapes_formulas: bool,
    pub out: Destination,
}

impl Printer {
    pub fn print(
        &mut self,
        schema: &SchemaRef,
        mut batches: impl Iterator<Item = Result<RecordBatch>>,
        started: Instant,
    ) -> Result<()> {
        let names: Vec<String> =
            schema.fields().iter().map(|field| visible(field.name()).into_owned()).collect();
        let is_number: Vec<bool> =
            schema.fields().iter().map(|field| field.data_type().is_numeric()).collect();
        // A query that fails at once prints nothing, not even a header.
        let first = batches.next().transpose()?;
        let mut batches = first.map(Ok).into_iter().chain(batches);
        let (out, null) = (&mut self.out, self.null.as_str());
        match self.format {
            Format::Json => batches.try_for_each(|batch| render::write_json_lines(&batch?, out))?,
            Format::Csv | Format::Tsv => {
                let quotes = self.format == Format::Csv;
                let separator = if quotes { "," } else { &self.tsv_delimiter }.to_owned();
                let delimited = Delimited {
                    separator,
                    quotes,
                    escapes_formulas: self.escapes_formulas,
                    is_for_terminal: out.is_terminal,
                };
                if self.has_header {
                    delimited.write_header(schema, out)?;
                }
                batches.try_for_each(|batch| delimited.write_rows(&batch?, out).map(drop))?;
            }
            Format::Markdown => {
                let rule = is_number.iter().map(|is_number| if *is_number { "---:" } else { "---" });
                writeln!(out, "{}\n| {} |", markdown_row(&names), rule.collect::<Vec<_>>().join(" | "))?;
                each_row(batches, null, |_, cells| Ok(writeln!(out, "{}", markdown_row(&cells))?))?;
            }
            Format::Vertical => {
                let count =
                    each_row(batches, null, |number, cells| write_record(number, &names, &cells, out))?;
                write_footer(count, started, out)?;
            }
            Format::Table => {
                let mut boxed = Boxed::new(names, is_number);
                let count = each_row(batches, null, |_, cells| boxed.add(cells, out))?;
                boxed.finish(out)?;
                write_footer(count, started, out)?;
            }
        }
        Ok(out.flush()?)
    }
}

/// Calls `write` with each row's number and its cells as a person should see them. Returns the count.
fn each_row(
    batches: impl Iterator<Item = Result<RecordBatch>>,
    null: &str,
    mut write: impl FnMut(u64, Vec<String>) -> Result<()>,
) -> Result<u64> {
    let mut count = 0;
    for batch in batches {
        let batch = batch?;
        let columns = render::columns(&batch)?;
        for row in 0..batch.num_rows() {
            let cell = |values: &render::Values<'_>| {
                let mut text = String::new();
                if values.is_null(row) {
                    Ok(null.to_owned())
                } else {
                    values.write_text(row, &mut text).map(|()| visible(&text).into_owned())
                }
            };
            count += 1;
            write(count, columns.iter().map(cell).collect::<Result<_>>()?)?;
        }
    }
    Ok(count)
}

/// Escapes what would end a cell, or become a link, an image or HTML.
fn markdown_row(cells: &[String]) -> String {
    let escape = |cell: &String| {
        cell.replace('\\', "\\\\")
            .replace('|', "\\|")
            .replace('[', "\\[")
            .replace('&', "&amp;")
            .replace('<', "&lt;")
    };
    format!("| {} |", cells.iter().map(escape).collect::<Vec<_>>().join(" | "))
}

fn write_record(number: u64, names: &[String], cells: &[String], out: &mut dyn Write) -> Result<()> {
    let width = names.iter().map(|name| name.width()).max().unwrap_or(0);
    writeln!(out, "─[ RECORD {number} ]─")?;
    for (name, cell) in names.iter().zip(cells) {
        writeln!(out, "{name}{} │ {cell}", " ".repeat(width - name.width()))?;
    }
    Ok(())
}

fn write_footer(rows: u64, started: Instant, out: &mut dyn Write) -> Result<()> {
    let noun = if rows == 1 { "row" } else { "rows" };
    Ok(writeln!(
        out,
        "Retrieved {} {noun} in {:.2}s.\n",
        render::grouped(rows),
        started.elapsed().as_secs_f64()
    )?)
}
