//! The format `arrow`, in which the output is an Arrow IPC stream for each query, and nothing else.

use std::io::{self, BufWriter, IsTerminal};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Destination, Format, Printer};
use crate::error::{Result, bail};
use crate::render::ipc;

pub fn write_arrow(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: &mut Destination,
) -> Result<()> {
    if out.is_terminal {
        bail!("the format arrow is binary, and the output is a terminal; send it to a file or a pipe");
    }
    ipc::write_stream(schema, batches, out)
}

impl Printer {
    /// Prints as a table on stderr. Most readers stop after one stream, so the counts that a write answers
    /// must not come before a query's rows.
    pub fn print_aside(
        &mut self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        let stderr = Destination {
            writer: BufWriter::new(Box::new(io::stderr())),
            is_terminal: io::stderr().is_terminal(),
            is_closed: false,
        };
        let out = std::mem::replace(&mut self.out, stderr);
        let format = std::mem::replace(&mut self.format, Format::Table);
        let printed = self.print(schema, batches, None);
        self.out = out;
        self.format = format;
        printed
    }
}
