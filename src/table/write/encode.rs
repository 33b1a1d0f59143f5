//! Turns the rows of one segment into a Parquet file, its statistics and its index.
//!
//! The work goes a column at a time, on several threads. Only the columns in hand are copied into
//! sorted order, and each is let go of once it is encoded. So encoding needs little memory beyond
//! the rows themselves.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{LexicographicalComparator, SortColumn, cast};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use parking_lot::Mutex;
use parquet::schema::types::SchemaDescriptor;

use super::buffer::{Position, Rows};
use super::column::{Column, EncodedColumn, parquet_file};
use super::encodings::{file_properties, wants_sorted_dictionaries};
use super::gather::{RowGroup, gather};
use crate::error::Result;
use crate::index::{self, DataFile};
use crate::job::{Job, run_on_threads};
use crate::memory::without_views;
use crate::table::read::STRIPE_ROWS;
use crate::table::{Definition, schema, stats};

/// Delta's default for how many leading columns get statistics in the log.
const STATS_COLUMNS: usize = 32;

pub struct Encoded {
    pub data: Vec<u8>,
    pub checksum: u32,
    pub index: Option<Vec<u8>>,
    pub stats: String,
    pub rows: usize,
    /// The column that ascends through the file.
    pub sorted_by: Option<String>,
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

    /// Whether a column is worth reading in order to ask [`Self::wants`].
    pub fn may_index(&self, field: &Field) -> bool {
        let is_listed = |names: &Vec<String>| names.iter().any(|name| schema::same_name(name, field.name()));
        index::can_index(field.data_type()) && self.0.as_ref().is_none_or(is_listed)
    }

    /// Whether a column, given as its consecutive parts, gets an index.
    pub fn wants(&self, field: &Field, parts: &[ArrayRef]) -> bool {
        self.may_index(field) && (self.0.is_some() || !index::is_free_text(parts))
    }
}

pub struct Encoder {
    /// The table's columns less its partition columns, with plain strings: unlike views, those do
    /// not keep the buffers of their source alive.
    schema: SchemaRef,
    sources: Vec<usize>,
    sort_columns: Vec<usize>,
    sorts: bool,
    time_column: Option<String>,
    policy: IndexPolicy,
    job: Job,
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
            sorts: true,
            time_column: definition.layout.grain.as_ref().map(|grain| grain.column.clone()),
            policy: IndexPolicy::of(definition),
            job: job.clone(),
        }
    }

    /// Leaves the rows in the order in which they come.
    pub fn unsorted(self) -> Self {
        Self { sorts: false, ..self }
    }

    /// A batch of the table's columns, in the form that [`Self::encode`] takes.
    pub fn stored_form(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let arrays = self.sources.iter().zip(self.schema.fields()).map(|(column, field)| {
            match batch.column(*column).as_string_view_opt() {
                Some(views) => Ok(Arc::new(without_views(views)?) as ArrayRef),
                None => Ok(cast(batch.column(*column), field.data_type())?),
            }
        });
        Ok(RecordBatch::try_new(self.schema.clone(), arrays.collect::<Result<_>>()?)?)
    }

    pub fn encode(&self, rows: Rows, path: String) -> Result<Encoded> {
        // Room that is never written to costs nothing, whereas growing would copy the file.
        let data = Vec::with_capacity(rows.bytes / 2);
        let (mut file, _) = parquet_file(data, self.schema.clone(), file_properties().build())?;
        let (rows, mut columns) = self.encode_columns(rows, file.schema_descr())?;

        let mut chunks: Vec<_> = columns.iter_mut().map(|column| column.chunks.drain(..)).collect();
        for _ in 0..rows.div_ceil(STRIPE_ROWS) {
            let mut group = file.next_row_group()?;
            chunks.iter_mut().flat_map(Iterator::next).try_for_each(|chunks| chunks.append_to(&mut group))?;
            group.close()?;
        }
        drop(chunks);
        let data = file.into_inner()?;
        let names = || self.schema.fields().iter().map(|field| field.name());
        let stats: Vec<_> = names()
            .zip(&columns)
            .filter_map(|(name, column)| Some((name.as_str(), column.stats.as_ref()?)))
            .collect();
        let stats = stats::to_json(rows, &stats)?;
        let indexed: Vec<_> =
            names().zip(columns).filter_map(|(name, column)| Some((name.clone(), column.index?))).collect();
        let described = DataFile { path, size: data.len() as u64 };
        let index =
            (!indexed.is_empty()).then(|| index::assemble(described, rows as u32, indexed)).transpose()?;
        let sorted_by = self
            .sort_columns
            .first()
            .filter(|_| self.sorts)
            .map(|column| self.schema.field(*column).name().clone());
        Ok(Encoded { checksum: crc32fast::hash(&data), data, index, stats, rows, sorted_by })
    }

    /// Also returns the count of rows. `layout` is the schema of their file.
    fn encode_columns(&self, rows: Rows, layout: &SchemaDescriptor) -> Result<(usize, Vec<EncodedColumn>)> {
        let bytes = rows.bytes;
        let (batches, rows) = rows.load()?;
        let arrays_of = |column| Vec::from_iter(batches.iter().map(|batch| batch.column(column).clone()));
        let arrays = Vec::from_iter((0..self.schema.fields().len()).map(arrays_of));
        drop(batches);
        let rows = self.sorted(&arrays, rows)?;
        let row_groups: Vec<RowGroup> = rows.chunks(STRIPE_ROWS).map(RowGroup::of).collect();
        let group_bytes = bytes / rows.len().max(1) * rows.len().min(STRIPE_ROWS);
        let mut first_leaves = Vec::from_iter(0..layout.num_columns());
        first_leaves.dedup_by_key(|leaf| layout.get_column_root_idx(*leaf));

        let threads = if row_groups.len() > 1 { self.job.budget.threads } else { 1 };
        let columns = in_parallel(arrays, threads, |at, arrays| {
            let field = &self.schema.fields()[at];
            let groups: Vec<_> = row_groups.iter().map(|rows| rows.values(&arrays)).collect::<Result<_>>()?;
            drop(arrays);
            let column = Column {
                field,
                is_time: self.time_column.as_ref() == Some(field.name()),
                leaf: layout.column(first_leaves[at]),
                is_coded: wants_sorted_dictionaries(&groups, group_bytes),
                is_indexed: self.policy.wants(field, &groups.concat()),
                has_stats: at < STATS_COLUMNS || self.sort_columns.contains(&at),
                groups,
            };
            column.encode(&self.job)
        })?;
        Ok((rows.len(), columns))
    }

    /// A stable sort, so rows that tie keep the order in which they came.
    fn sorted(&self, arrays: &[Vec<ArrayRef>], rows: Vec<Position>) -> Result<Vec<Position>> {
        if !self.sorts || self.sort_columns.is_empty() {
            return Ok(rows);
        }
        let keys: Vec<ArrayRef> =
            self.sort_columns.iter().map(|column| gather(&arrays[*column], &rows)).collect::<Result<_>>()?;
        let columns: Vec<_> =
            keys.iter().map(|key| SortColumn { values: key.clone(), options: None }).collect();
        let comparator = LexicographicalComparator::try_new(&columns)?;
        if (1..rows.len()).all(|row| comparator.compare(row - 1, row).is_le()) {
            return Ok(rows);
        }
        let converter =
            RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
        let keys = converter.convert_columns(&keys)?;
        let mut order = Vec::from_iter(0..rows.len() as u32);
        order.sort_by_key(|at| keys.row(*at as usize));
        Ok(order.into_iter().map(|at| rows[at as usize]).collect())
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
