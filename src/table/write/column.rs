//! Turns one column of a segment into its Parquet chunks, its statistics and its index.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::ColumnDescPtr;

use super::coded::CodedChunk;
use super::encodings::column_properties;
use super::stored::Leaf;
use crate::error::Result;
use crate::index::{BuiltColumn, Inversion};
use crate::job::Job;
use crate::table::stats::ColumnStats;

pub struct Column<'a> {
    pub field: &'a FieldRef,
    pub is_time: bool,
    /// The first of its leaves in the file. Only a nested column has more.
    pub leaf: ColumnDescPtr,
    /// Its values: consecutive arrays for each row group.
    pub groups: Vec<Vec<ArrayRef>>,
    /// Whether it gets sorted dictionaries, as far as they pay.
    pub is_coded: bool,
    pub is_indexed: bool,
    /// It, or the fields in it, if they get statistics.
    pub measured: Vec<&'a Leaf>,
}

pub struct EncodedColumn {
    /// One for each row group.
    pub chunks: Vec<Chunks>,
    pub stats: Vec<ColumnStats>,
    pub index: Option<BuiltColumn>,
}

/// A column's part of one row group.
pub enum Chunks {
    Coded(Box<CodedChunk>),
    OfLeaves(Vec<ArrowColumnChunk>),
}

/// What comes of putting a column's values in order.
#[derive(Default)]
struct Sorted<'a> {
    index: Option<BuiltColumn>,
    /// Those of the first row groups, or of all, or of none.
    chunks: Vec<CodedChunk>,
    /// The least and the greatest text are among these, unless there are none.
    extremes: Vec<&'a str>,
}

impl Column<'_> {
    pub fn encode(&self, job: &Job) -> Result<EncodedColumn> {
        let all = self.groups.concat();
        let mut sorted = Sorted::default();
        if self.is_indexed {
            job.check()?;
            let inversion = Inversion::of(&all);
            sorted.index = Some(BuiltColumn::new(&inversion)?);
            self.take_texts(&inversion, &mut sorted)?;
        } else if self.is_coded {
            // Only an index needs the whole column in order. A row group at a time is quicker.
            for (group, arrays) in self.groups.iter().enumerate() {
                job.check()?;
                self.take_texts(&Inversion::of(arrays), &mut sorted)?;
                if sorted.chunks.len() == group {
                    // It did not pay. The later groups are not sorted, so their extremes are not known.
                    sorted.extremes.clear();
                    break;
                }
            }
        }

        let mut coded = sorted.chunks.into_iter();
        let mut chunks = Vec::new();
        for arrays in &self.groups {
            job.check()?;
            chunks.push(match coded.next() {
                Some(chunk) => Chunks::Coded(chunk.into()),
                None => Chunks::OfLeaves(self.write_leaves(arrays)?),
            });
        }
        let mut stats = Vec::new();
        for leaf in &self.measured {
            let parts: Vec<ArrayRef> = all.iter().map(|part| leaf.values(part)).collect::<Result<_>>()?;
            stats.extend(ColumnStats::of(&leaf.path, &parts, &sorted.extremes)?);
        }
        Ok(EncodedColumn { chunks, stats, index: sorted.index })
    }

    /// `inversion` is of the next one or more row groups.
    fn take_texts<'a>(&self, inversion: &Inversion<'a>, sorted: &mut Sorted<'a>) -> Result<()> {
        if *self.field.data_type() == DataType::Utf8 {
            sorted.extremes.extend(inversion.extremes().into_iter().flatten());
        }
        if self.is_coded {
            sorted.chunks.extend(CodedChunk::all_of(inversion, &self.leaf)?);
        }
        Ok(())
    }

    /// Has the `parquet` crate write one row group. Its writers set megabytes aside, and it makes them for a whole
    /// file at once. So they come from a file of this column alone, which is never written.
    fn write_leaves(&self, arrays: &[ArrayRef]) -> Result<Vec<ArrowColumnChunk>> {
        let schema = Arc::new(Schema::new([self.field.clone()]));
        let (_, factory) =
            parquet_file(io::sink(), schema, column_properties(self.field, self.is_time, arrays)?)?;
        let mut writers = factory.create_column_writers(0)?;
        for array in arrays {
            for (leaf, writer) in compute_leaves(self.field, array)?.iter().zip(&mut writers) {
                writer.write(leaf)?;
            }
        }
        Ok(writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?)
    }
}

impl Chunks {
    pub fn append_to(self, group: &mut SerializedRowGroupWriter<'_, impl Write + Send>) -> Result<()> {
        match self {
            Self::Coded(chunk) => chunk.append_to(group),
            Self::OfLeaves(chunks) => {
                Ok(chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(group))?)
            }
        }
    }
}

pub fn parquet_file<W: Write + Send>(
    out: W,
    schema: SchemaRef,
    properties: WriterProperties,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(out, schema, options)?.into_serialized_writer()?)
}
