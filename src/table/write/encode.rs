//! Turns the rows of one segment into a Parquet file, its statistics and its index.
//!
//! The work goes a column at a time, on several threads. Only the columns in hand are copied into
//! sorted order, so encoding needs little memory beyond the rows themselves.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowWriterOptions, compute_leaves};

use super::buffer::{Position, Rows};
use super::encodings::writer_properties;
use super::gather::{RowGroup, gather};
use crate::error::Result;
use crate::index::{self, BuiltColumn, DataFile};
use crate::job::{Job, run_on_threads};
use crate::table::read::STRIPE_ROWS;
use crate::table::stats::{self, ColumnStats};
use crate::table::{Definition, schema};

/// Delta's default for how many leading columns get statistics in the log.
const STATS_COLUMNS: usize = 32;

pub struct Encoded {
    pub data: Vec<u8>,
    pub checksum: u32,
    pub index: Option<Vec<u8>>,
    pub stats: String,
    pub rows: usize,
}

/// Which columns get an index: those that `lakesh.index.columns` lists, else all but free text.
pub struct IndexPolicy(Option<Vec<String>>);

impl IndexPolicy {
    pub fn of(definition: &Definition) -> Self {
        Self(
            definition
                .column_list(Definition::INDEX_COLUMNS)
                .map(|names| names.into_iter().map(str::to_owned).collect()),
        )
    }

    /// Whether the table names its indexed columns.
    pub fn is_listed(&self) -> bool {
        self.0.is_some()
    }

    /// Whether a column is worth reading in order to [`Self::build`] its index.
    pub fn may_index(&self, field: &Field) -> bool {
        let is_listed = |names: &Vec<String>| names.iter().any(|name| schema::same_name(name, field.name()));
        index::can_index(field.data_type()) && self.0.as_ref().is_none_or(is_listed)
    }

    pub fn build(&self, field: &Field, parts: &[ArrayRef]) -> Result<Option<BuiltColumn>> {
        let is_wanted = self.may_index(field) && (self.0.is_some() || !index::is_free_text(parts));
        is_wanted.then(|| BuiltColumn::new(parts)).transpose()
    }
}

pub struct Encoder {
    /// The table's columns less its partition columns, with plain strings: unlike views, those do
    /// not keep the buffers of their source alive.
    schema: SchemaRef,
    sources: Vec<usize>,
    sort_columns: Vec<usize>,
    time_column: Option<String>,
    policy: IndexPolicy,
    job: Job,
}

struct EncodedColumn {
    /// For each row group, a chunk for each leaf.
    chunks: Vec<Vec<ArrowColumnChunk>>,
    stats: Option<ColumnStats>,
    index: Option<BuiltColumn>,
}

impl Encoder {
    pub fn new(definition: &Definition, job: &Job) -> Self {
        let sources: Vec<usize> =
            (0..definition.fields.len()).filter(|column| !definition.columns.is_partition(*column)).collect();
        let stored = |field: &Field| match field.data_type() {
            DataType::Utf8View => field.clone().with_data_type(DataType::Utf8),
            _ => field.clone(),
        };
        let schema = Arc::new(Schema::new(
            sources.iter().map(|column| stored(definition.schema().field(*column))).collect::<Vec<_>>(),
        ));
        Self {
            sort_columns: definition
                .layout
                .sort_columns()
                .filter_map(|name| schema.index_of(name).ok())
                .collect(),
            schema,
            sources,
            time_column: definition.layout.grain.as_ref().map(|grain| grain.column.clone()),
            policy: IndexPolicy::of(definition),
            job: job.clone(),
        }
    }

    /// A batch of the table's columns, in the form that [`Self::encode`] takes.
    pub fn stored_form(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays = self
            .sources
            .iter()
            .zip(self.schema.fields())
            .map(|(column, field)| cast(batch.column(*column), field.data_type()));
        Ok(RecordBatch::try_new(self.schema.clone(), arrays.collect::<Result<_, _>>()?)?)
    }

    pub fn encode(&self, rows: Rows, path: String) -> Result<Encoded> {
        // Room that is never written to costs nothing, whereas growing would copy the file.
        let data = Vec::with_capacity(rows.bytes / 2);
        let (batches, rows) = rows.load()?;
        let rows = self.sorted(&batches, rows)?;
        let properties = writer_properties(&self.schema, self.time_column.as_deref(), &batches, &rows)?;
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let (mut file, factory) = ArrowWriter::try_new_with_options(data, self.schema.clone(), options)?
            .into_serialized_writer()?;

        let groups = rows.len().div_ceil(STRIPE_ROWS);
        let mut writers: Vec<Vec<Vec<ArrowColumnWriter>>> =
            self.schema.fields().iter().map(|_| Vec::new()).collect();
        for group in 0..groups {
            writers.iter_mut().for_each(|column| column.push(Vec::new()));
            for (leaf, writer) in factory.create_column_writers(group)?.into_iter().enumerate() {
                let column = &mut writers[file.schema_descr().get_column_root_idx(leaf)];
                column[group].push(writer);
            }
        }
        let row_groups: Vec<RowGroup> = rows.chunks(STRIPE_ROWS).map(RowGroup::of).collect();
        let threads = if groups > 1 { self.job.budget.threads } else { 1 };
        let mut columns = in_parallel(writers, threads, |column, writers| {
            self.encode_column(column, &batches, &row_groups, writers)
        })?;
        drop(batches);

        for group in 0..groups {
            let mut writer = file.next_row_group()?;
            for chunk in columns.iter_mut().flat_map(|column| std::mem::take(&mut column.chunks[group])) {
                chunk.append_to_row_group(&mut writer)?;
            }
            writer.close()?;
        }
        let data = file.into_inner()?;
        let names = || self.schema.fields().iter().map(|field| field.name());
        let stats: Vec<_> = names()
            .zip(&columns)
            .filter_map(|(name, column)| Some((name.as_str(), column.stats.as_ref()?)))
            .collect();
        let stats = stats::to_json(rows.len(), &stats)?;
        let indexed: Vec<_> =
            names().zip(columns).filter_map(|(name, column)| Some((name.clone(), column.index?))).collect();
        let described = DataFile { path, size: data.len() as u64 };
        let index = (!indexed.is_empty())
            .then(|| index::assemble(described, rows.len() as u32, indexed))
            .transpose()?;
        Ok(Encoded { checksum: crc32fast::hash(&data), data, index, stats, rows: rows.len() })
    }

    /// A stable sort, so rows that tie keep the order in which they came.
    fn sorted(&self, batches: &[RecordBatch], rows: Vec<Position>) -> Result<Vec<Position>> {
        if self.sort_columns.is_empty() {
            return Ok(rows);
        }
        let keys: Vec<ArrayRef> =
            self.sort_columns.iter().map(|column| gather(batches, *column, &rows)).collect::<Result<_>>()?;
        let converter =
            RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let keys = converter.convert_columns(&keys)?;
        let mut order = Vec::from_iter(0..rows.len() as u32);
        order.sort_by_key(|at| keys.row(*at as usize));
        Ok(order.into_iter().map(|at| rows[at as usize]).collect())
    }

    fn encode_column(
        &self,
        column: usize,
        batches: &[RecordBatch],
        row_groups: &[RowGroup],
        writers: Vec<Vec<ArrowColumnWriter>>,
    ) -> Result<EncodedColumn> {
        let field = self.schema.field(column);
        let mut parts = Vec::new();
        let mut chunks = Vec::new();
        for (rows, mut writers) in row_groups.iter().zip(writers) {
            self.job.check()?;
            for part in rows.values(batches, column)? {
                for (leaf, writer) in compute_leaves(field, &part)?.iter().zip(&mut writers) {
                    writer.write(leaf)?;
                }
                parts.push(part);
            }
            chunks.push(writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?);
        }
        let index = self.policy.build(field, &parts)?;
        let has_stats = column < STATS_COLUMNS || self.sort_columns.contains(&column);
        // An index of texts has put them in order already.
        let extremes =
            index.as_ref().and_then(BuiltColumn::extremes).filter(|_| field.data_type().is_string());
        let stats = if has_stats { ColumnStats::of(&parts, extremes, field.data_type())? } else { None };
        Ok(EncodedColumn { chunks, stats, index })
    }
}

/// Maps `items` on up to `threads` threads, this one included, and keeps their order.
fn in_parallel<T: Send, U: Send>(
    items: Vec<T>,
    threads: usize,
    work: impl Fn(usize, T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    let threads = threads.min(items.len());
    let queue = Mutex::new(items.into_iter().enumerate());
    let drain = || -> Result<Vec<(usize, U)>> {
        std::iter::from_fn(|| queue.lock().next()).map(|(at, item)| Ok((at, work(at, item)?))).collect()
    };
    let mut done: Vec<_> = run_on_threads(threads, drain)?.into_iter().flatten().collect();
    done.sort_by_key(|(at, _)| *at);
    Ok(done.into_iter().map(|(_, value)| value).collect())
}
