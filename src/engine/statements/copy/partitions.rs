//! Sorts a result's rows into Hive partitions: in memory while there is room, and then in one spill file.
//!
//! The partitions are read back one at a time, so only one output file is ever open, however many there are.
//! Each keeps the order of its rows.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;

use crate::error::{Result, bail, did_you_mean, excerpt, invalid};
use crate::ingest::folder_name;
use crate::job::Job;
use crate::memory::{SpillFile, compact};
use crate::render::{self, grouped};
use crate::table::schema::{find_field, sql_type};

const MAX_PARTITIONS: usize = 100_000;

/// What file systems allow.
const MAX_NAME_BYTES: usize = 255;

const BATCH_ROWS: usize = 8192;

pub struct Partitioner {
    /// The columns that the files get.
    pub schema: SchemaRef,
    /// The positions in the result of the partition columns, and of the files' columns.
    keys: Vec<usize>,
    stored: Vec<usize>,
    partitions: Vec<Partition>,
    /// Positions in `partitions`, by the texts of the partition columns.
    positions: AHashMap<Vec<Option<String>>, usize>,
    held: Vec<RecordBatch>,
    reservation: MemoryReservation,
    spill: SpillFile,
    job: Job,
}

pub struct Partition {
    /// Such as `year=2025/shop=harbour`.
    folder: String,
    spilled: Vec<Range<u64>>,
    /// Its rows that are still held: the batch, and the row in that.
    held: Vec<(usize, usize)>,
}

impl Partitioner {
    /// With `keeps_columns`, the files get the partition columns too.
    pub fn new(schema: &SchemaRef, columns: &[String], keeps_columns: bool, job: &Job) -> Result<Self> {
        let fields = schema.fields();
        let mut keys = Vec::new();
        for name in columns {
            let Some(at) = find_field(fields, name) else {
                let hint = did_you_mean(name, fields.iter().map(|field| field.name()));
                return Err(invalid!("PARTITION_BY names {name}, which is not a column{hint}").about(name));
            };
            let data_type = fields[at].data_type();
            if keys.contains(&at) {
                bail!("PARTITION_BY names {name} twice");
            }
            if fields.iter().filter(|field| field.name() == fields[at].name()).count() > 1 {
                bail!("PARTITION_BY names {name}, and two columns have that name; rename one");
            }
            if data_type.is_nested() {
                bail!(
                    "PARTITION_BY cannot take {name}, which is {}; take a field or an element",
                    sql_type(data_type)
                );
            }
            keys.push(at);
        }
        let stored: Vec<usize> = (0..fields.len()).filter(|at| keeps_columns || !keys.contains(at)).collect();
        if stored.is_empty() {
            bail!(
                "PARTITION_BY leaves no column for the files; select another, or give WRITE_PARTITION_COLUMNS"
            );
        }
        Ok(Self {
            schema: Arc::new(schema.project(&stored)?),
            keys,
            stored,
            partitions: Vec::new(),
            positions: AHashMap::new(),
            held: Vec::new(),
            reservation: job.budget.memory.spillable("the rows of a COPY"),
            spill: SpillFile::default(),
            job: job.clone(),
        })
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.job.check()?;
        let keys = batch.project(&self.keys)?;
        let columns = render::columns(&keys)?;
        let mut texts: Vec<Option<String>> = vec![None; columns.len()];
        for row in 0..batch.num_rows() {
            for (text, values) in texts.iter_mut().zip(&columns) {
                if values.is_null(row) {
                    *text = None;
                } else {
                    let text = text.get_or_insert_default();
                    text.clear();
                    values.write_text(row, text)?;
                }
            }
            let at = match self.positions.get(&texts) {
                Some(at) => *at,
                None => self.add_partition(keys.schema_ref(), &texts)?,
            };
            self.partitions[at].held.push((self.held.len(), row));
        }
        let rows = compact(&batch.project(&self.stored)?)?;
        let bytes = rows.get_array_memory_size() + rows.num_rows() * size_of::<(usize, usize)>();
        self.held.push(rows);
        if self.reservation.try_grow(bytes).is_err() || self.reservation.size() > self.job.budget.write_buffer
        {
            self.spill_held()?;
        }
        Ok(())
    }

    fn add_partition(&mut self, keys: &SchemaRef, texts: &[Option<String>]) -> Result<usize> {
        if self.partitions.len() == MAX_PARTITIONS {
            bail!(
                "it would have more than the limit of {} partitions; partition by a coarser column",
                grouped(MAX_PARTITIONS as u64)
            );
        }
        let mut names = Vec::new();
        for (key, text) in keys.fields().iter().map(|field| field.name()).zip(texts) {
            let name = folder_name(key, text.as_deref());
            if name.len() > MAX_NAME_BYTES {
                let value = excerpt(text.as_deref().unwrap_or_default());
                bail!(
                    "the value '{value}' of {key} is too long for a folder's name, whose limit is {MAX_NAME_BYTES} bytes; partition by a shorter column"
                );
            }
            if text.as_deref() == Some("") {
                self.job
                    .warn(format!("{key} has an empty string, whose folder '{name}' is read back as NULL"));
            }
            names.push(name);
        }
        self.positions.insert(texts.to_vec(), self.partitions.len());
        self.partitions.push(Partition { folder: names.join("/"), spilled: Vec::new(), held: Vec::new() });
        Ok(self.partitions.len() - 1)
    }

    fn spill_held(&mut self) -> Result<()> {
        for partition in &mut self.partitions {
            self.job.check()?;
            for rows in std::mem::take(&mut partition.held).chunks(BATCH_ROWS) {
                partition.spilled.push(self.spill.append_batch(&gather(&self.held, rows)?)?);
            }
        }
        self.held.clear();
        self.reservation.free();
        Ok(())
    }

    /// The partitions, by their folders.
    pub fn partitions(&self) -> BTreeMap<&str, &Partition> {
        self.partitions.iter().map(|partition| (partition.folder.as_str(), partition)).collect()
    }

    pub fn rows_of<'a>(&'a self, partition: &'a Partition) -> impl Iterator<Item = Result<RecordBatch>> {
        let spilled = partition.spilled.iter().map(|place| self.spill.read_batch(place.clone()));
        spilled.chain(partition.held.chunks(BATCH_ROWS).map(|rows| gather(&self.held, rows)))
    }
}

fn gather(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    compact(&interleave_record_batch(&batches.iter().collect::<Vec<_>>(), rows)?)
}
