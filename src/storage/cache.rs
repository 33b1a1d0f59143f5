//! Keeps what has been decoded from files: footers, indexes and columns.
//!
//! Data files never change, so an entry cannot go stale. The least recently used go first.

use std::any::Any;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use crate::error::Result;

/// A part of a file. `file` must change whenever the file's content could.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CacheKey {
    pub file: Arc<str>,
    pub kind: &'static str,
    pub part: (u64, u64),
}

type Entry = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Debug)]
struct Entries {
    by_key: LruCache<CacheKey, Entry>,
    bytes: usize,
    capacity: usize,
}

impl Entries {
    fn evict(&mut self) {
        while self.bytes > self.capacity
            && let Some((_, (_, freed))) = self.by_key.pop_lru()
        {
            self.bytes -= freed;
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    entries: Arc<Mutex<Entries>>,
}

impl Cache {
    /// What an entry costs beyond its value.
    const OVERHEAD: usize = 160;

    pub fn new(capacity: usize) -> Self {
        Self { entries: Arc::new(Mutex::new(Entries { by_key: LruCache::unbounded(), bytes: 0, capacity })) }
    }

    pub fn resize(&self, capacity: usize) {
        let mut entries = self.entries.lock();
        entries.capacity = capacity;
        entries.evict();
    }

    pub fn get<T: Any + Send + Sync>(&self, key: &CacheKey) -> Option<Arc<T>> {
        self.entries.lock().by_key.get(key)?.0.clone().downcast().ok()
    }

    pub fn insert<T: Any + Send + Sync>(&self, key: CacheKey, value: T, bytes: usize) -> Arc<T> {
        let (value, bytes) = (Arc::new(value), bytes + Self::OVERHEAD);
        let mut entries = self.entries.lock();
        if bytes <= entries.capacity {
            entries.bytes += bytes;
            entries.bytes -= entries.by_key.put(key, (value.clone(), bytes)).map_or(0, |old| old.1);
            entries.evict();
        }
        value
    }

    pub fn remove(&self, key: &CacheKey) {
        let mut entries = self.entries.lock();
        entries.bytes -= entries.by_key.pop(key).map_or(0, |(_, bytes)| bytes);
    }

    /// The cached value, or else the one that `load` gives along with its size in bytes.
    pub async fn get_or_load<T: Any + Send + Sync>(
        &self,
        key: CacheKey,
        load: impl Future<Output = Result<(T, usize)>>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let (value, bytes) = load.await?;
        Ok(self.insert(key, value, bytes))
    }
}
