//! The rows that wait to be written, by chunk, in memory or spilled.
//!
//! Input batches are kept whole, and each chunk lists its rows in them. So a batch that touches
//! thousands of chunks costs no more than one that touches a single chunk.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;

use super::partition::ChunkNumber;
use crate::error::Result;
use crate::memory::SpillFile;

/// A chunk of at least this many bytes is written once as many have come for other chunks.
const PASSED_BYTES: usize = 8 << 20;

/// An input batch, which counts against the buffer for as long as a waiting chunk lists it.
struct Held {
    batch: RecordBatch,
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Waiting {
    batches: Vec<Arc<Held>>,
    /// A position in `batches`, and a row in that batch.
    rows: Vec<(u32, u32)>,
    spilled: Vec<Range<u64>>,
    count: usize,
    bytes: usize,
    /// How many bytes of input had come when the last row did.
    last_fed: usize,
}

/// A batch, and a row in it.
pub type Position = (usize, usize);

/// The rows of one future segment, in the order in which they came.
pub struct Rows {
    pub chunk: ChunkNumber,
    pub bytes: usize,
    batches: Vec<RecordBatch>,
    rows: Vec<(u32, u32)>,
    spilled: Vec<Range<u64>>,
    file: SpillFile,
}

impl Rows {
    /// The batches, and where each row is. Reads back what was spilled.
    pub fn load(self) -> Result<(Vec<RecordBatch>, Vec<Position>)> {
        let spilled = self.spilled.into_iter().map(|place| self.file.read_batch(place));
        let mut batches = spilled.collect::<Result<Vec<_>>>()?;
        let mut rows: Vec<_> = (batches.iter().enumerate())
            .flat_map(|(at, batch)| (0..batch.num_rows()).map(move |row| (at, row)))
            .collect();
        rows.extend(self.rows.iter().map(|(batch, row)| (batches.len() + *batch as usize, *row as usize)));
        batches.extend(self.batches);
        Ok((batches, rows))
    }
}

pub struct Buffer {
    pub max_rows: usize,
    max_bytes: usize,
    chunks: Vec<Waiting>,
    held_bytes: Arc<AtomicUsize>,
    fed_bytes: usize,
    last_sweep: usize,
    file: SpillFile,
}

impl Buffer {
    /// A segment is full at `max_rows` or `max_bytes`.
    pub fn new(max_rows: usize, max_bytes: usize) -> Self {
        Self {
            max_rows,
            max_bytes,
            chunks: Vec::new(),
            held_bytes: Arc::default(),
            fed_bytes: 0,
            last_sweep: 0,
            file: SpillFile::default(),
        }
    }

    /// The memory that the waiting rows hold on to.
    pub fn bytes(&self) -> usize {
        self.held_bytes.load(Ordering::Relaxed)
    }

    /// Adds a batch, and returns the segments that it filled.
    pub fn push(&mut self, batch: RecordBatch, runs: &[(ChunkNumber, Range<usize>)]) -> Vec<Rows> {
        let data_bytes: usize =
            batch.columns().iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        let row_bytes = data_bytes / batch.num_rows().max(1) + size_of::<(u32, u32)>();
        let bytes = row_bytes * batch.num_rows();
        self.fed_bytes += bytes;
        self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        let held = Arc::new(Held { batch, bytes, total: self.held_bytes.clone() });

        let mut full = Vec::new();
        for (chunk, mut rows) in runs.iter().cloned() {
            if self.chunks.len() <= chunk.0 {
                self.chunks.resize_with(chunk.0 + 1, Waiting::default);
            }
            while !rows.is_empty() {
                let waiting = &mut self.chunks[chunk.0];
                if !waiting.batches.last().is_some_and(|last| Arc::ptr_eq(last, &held)) {
                    waiting.batches.push(held.clone());
                }
                let at = waiting.batches.len() as u32 - 1;
                let taken = rows.len().min(self.max_rows - waiting.count);
                waiting.rows.extend(rows.by_ref().take(taken).map(|row| (at, row as u32)));
                waiting.count += taken;
                waiting.bytes += taken * row_bytes;
                waiting.last_fed = self.fed_bytes;
                if waiting.count == self.max_rows || waiting.bytes >= self.max_bytes {
                    full.push(self.take(chunk));
                }
            }
        }
        full
    }

    /// The sizeable chunks that the input seems to have left behind, as input in time order does.
    pub fn take_passed(&mut self) -> Vec<Rows> {
        let fed = self.fed_bytes;
        if fed - self.last_sweep < PASSED_BYTES {
            return Vec::new();
        }
        self.last_sweep = fed;
        // Parallel readers hand over whole stripes in turn, so a short silence proves nothing.
        let silence = self.max_bytes / 3;
        self.take_where(|waiting| {
            waiting.bytes >= PASSED_BYTES && waiting.spilled.is_empty() && fed - waiting.last_fed >= silence
        })
    }

    pub fn take_all(&mut self) -> Vec<Rows> {
        self.take_where(|waiting| waiting.count > 0)
    }

    fn take_where(&mut self, test: impl Fn(&Waiting) -> bool) -> Vec<Rows> {
        let chosen: Vec<usize> = (0..self.chunks.len()).filter(|at| test(&self.chunks[*at])).collect();
        chosen.into_iter().map(|at| self.take(ChunkNumber(at))).collect()
    }

    fn take(&mut self, chunk: ChunkNumber) -> Rows {
        let Waiting { batches, rows, spilled, bytes, .. } = std::mem::take(&mut self.chunks[chunk.0]);
        let batches = batches.iter().map(|held| held.batch.clone()).collect();
        Rows { chunk, bytes, batches, rows, spilled, file: self.file.clone() }
    }

    /// Moves every waiting row to the temporary file.
    pub fn spill(&mut self) -> Result<()> {
        for waiting in self.chunks.iter_mut().filter(|waiting| !waiting.rows.is_empty()) {
            let held = std::mem::take(&mut waiting.batches);
            let rows = std::mem::take(&mut waiting.rows);
            let batches: Vec<&RecordBatch> = held.iter().map(|held| &held.batch).collect();
            for rows in rows.chunks(65_536) {
                let rows: Vec<(usize, usize)> =
                    rows.iter().map(|(batch, row)| (*batch as usize, *row as usize)).collect();
                waiting.spilled.push(self.file.append_batch(&interleave_record_batch(&batches, &rows)?)?);
            }
        }
        Ok(())
    }
}
