//! Decides where each row goes: its time chunk, or its partition.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::{Result, bail, invalid};
use crate::table::read::cast_exactly;
use crate::table::{Chunker, Definition};
use crate::time::{Instant, Interval, timestamp_type};

/// More than this in one write is nearly always a grain that is too fine by mistake.
const MAX_CHUNKS: usize = 100_000;

const ESCAPED_IN_FOLDERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A chunk or partition, numbered in order of appearance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkNumber(pub usize);

#[derive(Clone, Debug)]
pub struct Destination {
    pub interval: Interval,
    pub partition_values: HashMap<String, Option<String>>,
    /// Empty, or ending with a slash. Only people read it: the log says what a file holds.
    pub folder: String,
}

pub struct Partitioner {
    definition: Arc<Definition>,
    chunker: Chunker,
    partition_keys: RowConverter,
    numbers: ahash::AHashMap<(Interval, Box<[u8]>), ChunkNumber>,
    destinations: Vec<Destination>,
    is_fixed: bool,
}

impl Partitioner {
    pub fn new(definition: &Arc<Definition>, chunker: Chunker) -> Result<Self> {
        let key = |column: &usize| SortField::new(definition.schema().field(*column).data_type().clone());
        let partition_keys = RowConverter::new(definition.columns.partitions().iter().map(key).collect())?;
        Ok(Self {
            definition: definition.clone(),
            chunker,
            partition_keys,
            numbers: Default::default(),
            destinations: Vec::new(),
            is_fixed: false,
        })
    }

    /// Sends every row to one place, whatever its values.
    pub fn send_all_to(&mut self, destination: Destination) {
        self.destinations = vec![destination];
        self.is_fixed = true;
    }

    pub fn destination(&self, chunk: ChunkNumber) -> &Destination {
        &self.destinations[chunk.0]
    }

    /// Cuts a batch into runs of rows that go to the same place.
    pub fn runs(&mut self, batch: &RecordBatch) -> Result<Vec<(ChunkNumber, Range<usize>)>> {
        if self.is_fixed {
            return Ok(vec![(ChunkNumber(0), 0..batch.num_rows())]);
        }
        let definition = self.definition.clone();
        let partitions: Vec<ArrayRef> =
            definition.columns.partitions().iter().map(|column| batch.column(*column).clone()).collect();
        let keys =
            (!partitions.is_empty()).then(|| self.partition_keys.convert_columns(&partitions)).transpose()?;
        let key = |row: usize| keys.as_ref().map_or(&[][..], |keys| keys.row(row).data());
        let times = definition
            .columns
            .time
            .map(|column| cast_exactly(batch.column(column), &timestamp_type()))
            .transpose()?;
        let times = times.as_ref().map(|times| times.as_primitive::<TimestampMicrosecondType>());
        let grain = definition.layout.grain.as_ref().zip(times);
        if let Some((grain, _)) = grain.filter(|(_, times)| times.null_count() > 0) {
            bail!(
                "the time column {} is NULL in a row, which therefore has no chunk; give it a time, or filter it out",
                grain.column
            );
        }

        let mut runs = Vec::new();
        let mut start = 0;
        while start < batch.num_rows() {
            let time = |row: usize| {
                grain.map_or(Instant::FIRST, |(_, times)| Instant::from_micros(times.value(row)))
            };
            let (chunk, sure) = grain.map_or((Interval::ALL, Interval::ALL), |(grain, _)| {
                self.chunker.chunk(time(start), &grain.granularity)
            });
            let same_destination =
                |row: &usize| sure.contains(time(*row)) && (keys.is_none() || key(*row) == key(start));
            let end = start + 1 + (start + 1..batch.num_rows()).take_while(same_destination).count();
            let identity = (chunk, key(start).into());
            let number = match self.numbers.get(&identity) {
                Some(number) => *number,
                None => {
                    let number = self.add_destination(chunk, &partitions, start)?;
                    *self.numbers.entry(identity).or_insert(number)
                }
            };
            runs.push((number, start..end));
            start = end;
        }
        Ok(runs)
    }

    fn add_destination(
        &mut self,
        interval: Interval,
        partitions: &[ArrayRef],
        row: usize,
    ) -> Result<ChunkNumber> {
        if self.destinations.len() == MAX_CHUNKS {
            bail!(
                "one write may touch at most {MAX_CHUNKS} chunks or partitions; choose a coarser layout, or write in parts"
            );
        }
        let mut destination =
            Destination { interval, partition_values: HashMap::new(), folder: String::new() };
        if interval != Interval::ALL {
            destination.folder =
                format!("{}/", interval.start().to_string().replace(".000", "").replace(':', "-"));
        }
        let columns = &self.definition.columns;
        for (column, values) in columns.partitions().iter().zip(partitions) {
            let name = columns.schema.field(*column).name();
            let stored_name = columns.stored_name(*column);
            let value = partition_text(values, row)?;
            if value.as_deref() == Some("") {
                bail!(
                    "the value '' does not fit the partition column {name}: Delta would read it back as NULL"
                );
            }
            let escape = |text: &str| {
                utf8_percent_encode(text, ESCAPED_IN_FOLDERS)
                    .flat_map(str::chars)
                    .take(100)
                    .collect::<String>()
            };
            destination.folder += &format!(
                "{}={}/",
                escape(stored_name),
                value.as_deref().map_or("__HIVE_DEFAULT_PARTITION__".into(), escape)
            );
            destination.partition_values.insert(stored_name.to_owned(), value);
        }
        self.destinations.push(destination);
        Ok(ChunkNumber(self.destinations.len() - 1))
    }
}

/// A partition value as the Delta protocol spells it.
fn partition_text(values: &ArrayRef, row: usize) -> Result<Option<String>> {
    if values.is_null(row) {
        return Ok(None);
    }
    // As Spark does, the log holds bytes as the text that they spell.
    if let Some(bytes) = values.as_binary_opt::<i32>() {
        let text = String::from_utf8(bytes.value(row).to_vec());
        return text.map(Some).map_err(|_| invalid!("a partition value of type BINARY must be valid UTF-8"));
    }
    let time = Some("%Y-%m-%d %H:%M:%S%.6f");
    let options = FormatOptions::new()
        .with_timestamp_format(time)
        .with_timestamp_tz_format(Some("%Y-%m-%dT%H:%M:%S%.6fZ"));
    let text = ArrayFormatter::try_new(values, &options)?.value(row).try_to_string()?;
    Ok(Some(if values.data_type().is_floating() { text.replace("inf", "Infinity") } else { text }))
}
