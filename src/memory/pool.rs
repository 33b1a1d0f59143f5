//! Decides who gets memory.
//!
//! | Who asks | Is granted until the pool holds | And otherwise |
//! |---|---|---|
//! | What can spill | Half of the limit | Spills |
//! | What cannot | Three quarters | Fails its statement |
//! | A load, or the encoding of a segment | A quarter for each of the two | Waits |
//! | The cache, for up to a third | Three quarters | Evicts |
//!
//! An operator that holds little may fill the pool further, since it needs a few batches even to spill.
//! The rest is for what nobody counts: the program, the batches on their way, and the allocator's slack.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::{Result, resources_err};
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::storage::Cache;

/// What a load holds for each block of input that it is reading, parsing or converting.
const LOAD_BYTES_PER_BLOCK: usize = 16 << 20;

/// DataFusion's aggregates take 2 MB for each column of text, however few the groups.
const LEAST_FOR_AGGREGATE: usize = 8 << 20;

/// Encodings are counted in these units, so that any amount fits a semaphore.
const UNIT: usize = 1 << 20;

#[derive(Debug)]
pub struct Memory {
    limit: usize,
    reserved: AtomicUsize,
    cache: Cache,
    loads: Arc<Semaphore>,
    load_bytes: usize,
    encodings: Arc<Semaphore>,
}

/// Memory that was waited for. It is given back when this is dropped.
pub struct Share {
    _permit: Option<OwnedSemaphorePermit>,
    _reservation: MemoryReservation,
}

impl Memory {
    pub fn new(limit: usize, threads: usize) -> Arc<Self> {
        // A load has a block on each thread, and two more on their way.
        let load_bytes = (LOAD_BYTES_PER_BLOCK * (threads + 2)).min(limit / 8);
        Arc::new(Self {
            limit,
            reserved: AtomicUsize::new(0),
            cache: Cache::new(limit / 3),
            loads: Arc::new(Semaphore::new(limit / 4 / load_bytes)),
            load_bytes,
            encodings: Arc::new(Semaphore::new(Self::encoding_units(limit))),
        })
    }

    fn encoding_units(limit: usize) -> usize {
        (limit / 4 / UNIT).clamp(1, u32::MAX as usize)
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// An empty reservation, for something that spills when that cannot grow.
    pub fn spillable(self: &Arc<Self>, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).with_can_spill(true).register(&(self.clone() as _))
    }

    /// An empty reservation, for something that fails when that cannot grow.
    pub fn unspillable(self: &Arc<Self>, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(&(self.clone() as _))
    }

    /// Waits until one more load may read its input.
    pub async fn admit_load(self: &Arc<Self>) -> Share {
        self.share(self.loads.clone().acquire_owned().await.ok(), self.load_bytes)
    }

    /// Admits a load at once if that leaves room for another. One whose input is slow to come can then
    /// never keep the others waiting.
    pub fn admit_load_if_idle(self: &Arc<Self>) -> Option<Share> {
        let permit = self.loads.clone().try_acquire_many_owned(2).ok()?.split(1);
        Some(self.share(permit, self.load_bytes))
    }

    /// Waits until `bytes` more may go to encoding segments. More than there is room for waits to be alone.
    pub async fn admit_encoding(self: &Arc<Self>, bytes: usize) -> Share {
        let units = (bytes / UNIT).min(Self::encoding_units(self.limit));
        self.share(self.encodings.clone().acquire_many_owned(units as u32).await.ok(), units * UNIT)
    }

    fn share(self: &Arc<Self>, permit: Option<OwnedSemaphorePermit>, bytes: usize) -> Share {
        let reservation = self.spillable("share");
        reservation.grow(bytes);
        Share { _permit: permit, _reservation: reservation }
    }

    /// How full the pool may be once `consumer` holds `size` bytes. An operator needs room for a few
    /// batches even to spill, however much the others hold, so a small one may go further.
    fn ceiling(&self, consumer: &MemoryConsumer, size: usize) -> usize {
        let is_aggregate = consumer.name().contains("Aggregate");
        if size <= self.limit / 16 || (is_aggregate && size <= LEAST_FOR_AGGREGATE) {
            return self.limit.max(8 * LEAST_FOR_AGGREGATE);
        }
        let quarter = self.limit / 4;
        let share = if consumer.can_spill() { 2 * quarter } else { 3 * quarter };
        if size <= self.limit / 8 { share + quarter } else { share }
    }

    fn leave_the_rest_to_the_cache(&self) {
        let free = (self.limit / 4 * 3).saturating_sub(self.reserved());
        self.cache.resize(free.min(self.limit / 3));
    }
}

/// The limit that a session's queries run under.
pub fn memory_limit(state: &SessionState) -> usize {
    match state.runtime_env().memory_pool.memory_limit() {
        MemoryLimit::Finite(bytes) => bytes,
        MemoryLimit::Infinite | MemoryLimit::Unknown => usize::MAX,
    }
}

impl MemoryPool for Memory {
    fn name(&self) -> &str {
        "lakesh"
    }

    fn grow(&self, _: &MemoryReservation, additional: usize) {
        self.reserved.fetch_add(additional, Relaxed);
        self.leave_the_rest_to_the_cache();
    }

    fn shrink(&self, _: &MemoryReservation, freed: usize) {
        self.reserved.fetch_sub(freed, Relaxed);
        self.leave_the_rest_to_the_cache();
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        let ceiling = self.ceiling(reservation.consumer(), reservation.size() + additional);
        let grown = |reserved: usize| Some(reserved + additional).filter(|total| *total <= ceiling);
        if self.reserved.fetch_update(Relaxed, Relaxed, grown).is_err() {
            return resources_err!("{}", reservation.consumer().name());
        }
        self.leave_the_rest_to_the_cache();
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        MemoryLimit::Finite(self.limit)
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} bytes", self.reserved(), self.limit)
    }
}
