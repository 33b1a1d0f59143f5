//! Finds each key's winner, in bounded memory.
//!
//! Entries are partitioned into buckets by the hash of their key, so that each bucket can be done alone
//! with a small hash table. When memory runs short, the buckets shed the entries that have already
//! lost and spill the rest; so one key with very many rows costs no more than any other.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use ahash::{AHashMap, RandomState};
use bytes::{Buf, BufMut};
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use roaring::RoaringBitmap;

use crate::error::{Result, damaged};
use crate::job::{Job, run_on_threads};
use crate::memory::SpillFile;
use crate::table::{RowId, RowSet};

/// A bucket of this many rows has a hash table that fits a core's cache.
const BUCKET_ROWS: u64 = 32_768;
const MAX_BUCKETS: u64 = 4096;

/// The part that a segment's rows play.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SegmentRole {
    Cleanable {
        has_spent_tombstones: bool,
    },
    /// These two only keep a tombstone from being dropped.
    InTail,
    Unused,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub row: RowId,
    pub is_tombstone: bool,
    pub key: &'a [u8],
    pub order: &'a [u8],
}

impl<'a> Entry<'a> {
    fn write(self, out: &mut Vec<u8>) {
        out.put_u64_le(self.row.0);
        out.put_u32_le(self.key.len() as u32);
        out.put_u32_le((self.order.len() as u32) << 1 | u32::from(self.is_tombstone));
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.order);
    }

    fn read_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let mut head = bytes.split_off(..16)?;
            let row = RowId(head.get_u64_le());
            let key_length = head.get_u32_le();
            let rest = head.get_u32_le();
            let key = bytes.split_off(..key_length as usize)?;
            let order = bytes.split_off(..rest as usize >> 1)?;
            Some(Self { row, is_tombstone: rest & 1 == 1, key, order })
        })
    }

    /// Of two that tie, the one that is stored later wins.
    fn beats(&self, other: &Self) -> bool {
        (self.order, self.row.0) > (other.order, other.row.0)
    }
}

type ByKey<'a> = AHashMap<&'a [u8], Entry<'a>>;

/// Segments are named by their numbers.
#[derive(Default)]
pub struct Duplicates {
    pub losers: RowSet,
    /// Those in which a tombstone stays.
    pub with_tombstones: HashSet<usize>,
    /// Those in which a tombstone beats a row in the tail.
    pub guards: HashSet<usize>,
}

#[derive(Default)]
struct Bucket {
    held: Vec<u8>,
    spilled: Vec<Range<u64>>,
}

pub struct KeyDeduplicator {
    /// Each segment's role, and a bit for each of its rows that has lost.
    segments: Vec<(SegmentRole, Vec<AtomicU8>)>,
    buckets: Vec<Mutex<Bucket>>,
    held_bytes: AtomicUsize,
    reservation: Mutex<MemoryReservation>,
    file: SpillFile,
    hasher: RandomState,
    job: Job,
}

impl KeyDeduplicator {
    /// `segments` gives each one's role and its number of physical rows.
    pub fn new(segments: Vec<(SegmentRole, u64)>, job: &Job) -> Self {
        let rows: u64 = segments.iter().map(|(_, rows)| rows).sum();
        let bits = |rows: u64| (0..rows.div_ceil(8)).map(|_| AtomicU8::new(0)).collect();
        Self {
            segments: segments.into_iter().map(|(role, rows)| (role, bits(rows))).collect(),
            buckets: (0..(rows / BUCKET_ROWS).clamp(1, MAX_BUCKETS)).map(|_| Mutex::default()).collect(),
            held_bytes: AtomicUsize::new(0),
            reservation: Mutex::new(job.budget.memory.spillable("keys to compact")),
            file: SpillFile::default(),
            hasher: RandomState::new(),
            job: job.clone(),
        }
    }

    pub fn insert<'a>(&self, entries: impl Iterator<Item = Entry<'a>>) -> Result<()> {
        let bucket_of =
            |entry: &Entry<'_>| (self.hasher.hash_one(entry.key) % self.buckets.len() as u64) as u16;
        let mut partitioned: Vec<(u16, Entry<'a>)> =
            entries.map(|entry| (bucket_of(&entry), entry)).collect();
        partitioned.sort_unstable_by_key(|(bucket, _)| *bucket);
        for run in partitioned.chunk_by(|a, b| a.0 == b.0) {
            let mut bucket = self.buckets[usize::from(run[0].0)].lock();
            let before = bucket.held.capacity();
            run.iter().for_each(|(_, entry)| entry.write(&mut bucket.held));
            self.held_bytes.fetch_add(bucket.held.capacity() - before, Relaxed);
        }
        let held = self.held_bytes.load(Relaxed);
        if held > self.job.budget.write_buffer || self.reservation.lock().try_resize(held).is_err() {
            self.buckets.iter().try_for_each(|bucket| self.spill(&mut bucket.lock()))?;
        }
        Ok(())
    }

    fn spill(&self, bucket: &mut Bucket) -> Result<()> {
        let held = std::mem::take(&mut bucket.held);
        self.held_bytes.fetch_sub(held.capacity(), Relaxed);
        let (winners, bystanders) = self.mark_losers(&held)?;
        let mut left = Vec::with_capacity(held.len());
        winners.into_values().chain(bystanders).for_each(|entry| entry.write(&mut left));
        bucket.spilled.push(self.file.append(&left)?);
        Ok(())
    }

    /// Marks the losers among some entries. Returns the winners, and those that take no part.
    fn mark_losers<'a>(&self, bytes: &'a [u8]) -> Result<(ByKey<'a>, Vec<Entry<'a>>)> {
        let mut winners = AHashMap::with_capacity(bytes.len() / 48);
        let mut bystanders = Vec::new();
        for mut entry in Entry::read_all(bytes) {
            if !matches!(self.segments[entry.row.segment()].0, SegmentRole::Cleanable { .. }) {
                bystanders.push(entry);
                continue;
            }
            let best = winners.entry(entry.key).or_insert(entry);
            if best.row != entry.row {
                if entry.beats(best) {
                    std::mem::swap(best, &mut entry);
                }
                self.lose(entry.row)?;
            }
        }
        Ok((winners, bystanders))
    }

    fn lose(&self, row: RowId) -> Result<()> {
        let byte = self.segments[row.segment()].1.get(row.position() as usize / 8);
        let byte = byte.ok_or_else(|| damaged!("a data file has more rows than the log says"))?;
        byte.fetch_or(1 << (row.position() % 8), Relaxed);
        Ok(())
    }

    /// Finds the losers in every bucket, on all cores.
    pub fn finish(&self) -> Result<Duplicates> {
        let next = AtomicUsize::new(0);
        let duplicates = Mutex::new(Duplicates::default());
        let work = || {
            while let Some(bucket) = self.buckets.get(next.fetch_add(1, Relaxed)) {
                self.job.check()?;
                self.finish_bucket(std::mem::take(&mut bucket.lock()), &duplicates)?;
            }
            Ok::<_, crate::Error>(())
        };
        run_on_threads(self.job.budget.threads, work)?;
        let lost = self.segments.iter().map(|(_, bits)| {
            RoaringBitmap::from_lsb0_bytes(0, &bits.iter().map(|byte| byte.load(Relaxed)).collect::<Vec<_>>())
        });
        let losers = RowSet(lost.enumerate().filter(|(_, rows)| !rows.is_empty()).collect());
        Ok(Duplicates { losers, ..duplicates.into_inner() })
    }

    fn finish_bucket(
        &self,
        Bucket { held: mut bytes, spilled }: Bucket,
        duplicates: &Mutex<Duplicates>,
    ) -> Result<()> {
        for place in spilled {
            bytes.extend(self.file.read(place)?);
        }
        let (winners, bystanders) = self.mark_losers(&bytes)?;
        let mut needed = HashSet::new();
        let mut duplicates = duplicates.lock();
        for entry in bystanders {
            let Some(tombstone) = winners.get(entry.key).filter(|winner| winner.is_tombstone) else {
                continue;
            };
            if self.segments[entry.row.segment()].0 == SegmentRole::Unused {
                needed.insert(entry.key);
            } else if tombstone.beats(&entry) {
                needed.insert(entry.key);
                duplicates.guards.insert(tombstone.row.segment());
            }
        }
        for tombstone in winners.values().filter(|winner| winner.is_tombstone) {
            let is_spent = self.segments[tombstone.row.segment()].0
                == SegmentRole::Cleanable { has_spent_tombstones: true };
            if is_spent && !needed.contains(tombstone.key) {
                self.lose(tombstone.row)?;
            } else {
                duplicates.with_tombstones.insert(tombstone.row.segment());
            }
        }
        Ok(())
    }
}
