//! Turns the rows of one segment into a Parquet file, its statistics and its index.
//!
//! The work goes a column at a time, on several threads. Only the columns in hand are copied into
//! sorted order, and each is let go of once it is encoded. So encoding needs little memory beyond
//! the rows themselves.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{LexicographicalComparator, SortColumn};
use arrow::datatypes::FieldRef;
use arrow::row::{RowConverter, SortField};
use parking_lot::Mutex;
use parquet::schema::types::SchemaDescriptor;

use super::buffer::{Position, Rows};
use super::column::{Column, EncodedColumn, parquet_file};
use super::encodings::{file_properties, wants_sorted_dictionaries};
use super::gather::{RowGroup, gather};
use super::policies::{self, IndexPolicy};
use super::stored::{FileSchema, Leaf};
use crate::error::Result;
use crate::index::{self, DataFile};
use crate::job::{Job, run_on_threads};
use crate::table::read::STRIPE_ROWS;
use crate::table::{Definition, stats};

pub struct Encoded {
    pub data: Vec<u8>,
    pub checksum: u32,
    pub index: Option<Vec<u8>>,
    pub stats: String,
    pub rows: usize,
    /// The column that ascends through the file.
    pub sorted_by: Option<String>,
}

pub struct Encoder {
    file: FileSchema,
    /// The file's columns as queries see them. `None` for one that is in the file only for other tools.
    queried: Vec<Option<FieldRef>>,
    sort_keys: Vec<Leaf>,
    measured: Vec<Leaf>,
    /// Its position in the file.
    time_column: Option<usize>,
    policy: IndexPolicy,
    job: Job,
}

impl Encoder {
    pub fn new(definition: &Definition, job: &Job) -> Result<Self> {
        let file = FileSchema::of(definition)?;
        let columns = &definition.columns;
        let queried = |column: &usize| {
            columns.schema.fields().get(*column).filter(|_| !columns.is_partition(*column)).cloned()
        };
        let sort_keys = policies::sort_keys(definition, &file);
        Ok(Self {
            queried: file.sources.iter().map(queried).collect(),
            measured: policies::measured_leaves(definition, &file, &sort_keys),
            sort_keys,
            time_column: file.sources.iter().position(|column| Some(*column) == columns.time),
            file,
            policy: IndexPolicy::of(definition),
            job: job.clone(),
        })
    }

    /// Leaves the rows in the order in which they come.
    pub fn unsorted(self) -> Self {
        Self { sort_keys: Vec::new(), ..self }
    }

    /// A batch of the table's columns, in the form that [`Self::encode`] takes.
    pub fn stored_form(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.file.convert(batch)
    }

    pub fn encode(&self, rows: Rows, path: String) -> Result<Encoded> {
        // Room that is never written to costs nothing, whereas growing would copy the file.
        let data = Vec::with_capacity(rows.bytes / 2);
        let (mut file, _) = parquet_file(data, self.file.schema.clone(), file_properties().build())?;
        let (rows, mut columns) = self.encode_columns(rows, file.schema_descr())?;

        let mut chunks: Vec<_> = columns.iter_mut().map(|column| column.chunks.drain(..)).collect();
        for _ in 0..rows.div_ceil(STRIPE_ROWS) {
            let mut group = file.next_row_group()?;
            chunks.iter_mut().flat_map(Iterator::next).try_for_each(|chunks| chunks.append_to(&mut group))?;
            group.close()?;
        }
        drop(chunks);
        let data = file.into_inner()?;
        let names = || self.file.schema.fields().iter().map(|field| field.name());
        let stats = stats::to_json(rows, &Vec::from_iter(columns.iter().flat_map(|column| &column.stats)))?;
        let indexed: Vec<_> =
            names().zip(columns).filter_map(|(name, column)| Some((name.clone(), column.index?))).collect();
        let described = DataFile { path, size: data.len() as u64 };
        let index =
            (!indexed.is_empty()).then(|| index::assemble(described, rows as u32, indexed)).transpose()?;
        let sorted_by = self.sort_keys.first().filter(|key| key.is_column()).map(|key| key.path[0].clone());
        Ok(Encoded { checksum: crc32fast::hash(&data), data, index, stats, rows, sorted_by })
    }

    /// Also returns the count of rows. `layout` is the schema of their file.
    fn encode_columns(&self, rows: Rows, layout: &SchemaDescriptor) -> Result<(usize, Vec<EncodedColumn>)> {
        let bytes = rows.bytes;
        let (batches, rows) = rows.load()?;
        let arrays_of = |column| Vec::from_iter(batches.iter().map(|batch| batch.column(column).clone()));
        let arrays = Vec::from_iter((0..self.file.schema.fields().len()).map(arrays_of));
        drop(batches);
        let rows = self.sorted(&arrays, rows)?;
        let row_groups: Vec<RowGroup> = rows.chunks(STRIPE_ROWS).map(RowGroup::of).collect();
        let group_bytes = bytes / rows.len().max(1) * rows.len().min(STRIPE_ROWS);
        let mut first_leaves = Vec::from_iter(0..layout.num_columns());
        first_leaves.dedup_by_key(|leaf| layout.get_column_root_idx(*leaf));

        let threads = if row_groups.len() > 1 { self.job.budget.threads } else { 1 };
        let columns = in_parallel(arrays, threads, |at, arrays| {
            let field = &self.file.schema.fields()[at];
            let groups: Vec<_> = row_groups.iter().map(|rows| rows.values(&arrays)).collect::<Result<_>>()?;
            drop(arrays);
            let column = Column {
                field,
                is_time: self.time_column == Some(at),
                leaf: layout.column(first_leaves[at]),
                is_coded: wants_sorted_dictionaries(&groups, group_bytes),
                is_indexed: self.queried[at]
                    .as_ref()
                    .is_some_and(|it| self.policy.wants(it, &groups.concat())),
                measured: self.measured.iter().filter(|leaf| leaf.column == at).collect(),
                groups,
            };
            column.encode(&self.job)
        })?;
        Ok((rows.len(), columns))
    }

    /// A stable sort, so rows that tie keep the order in which they came.
    fn sorted(&self, arrays: &[Vec<ArrayRef>], rows: Vec<Position>) -> Result<Vec<Position>> {
        if self.sort_keys.is_empty() {
            return Ok(rows);
        }
        let values_of = |key: &Leaf| key.values(&gather(&arrays[key.column], &rows)?);
        let keys: Vec<ArrayRef> = self.sort_keys.iter().map(values_of).collect::<Result<_>>()?;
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
