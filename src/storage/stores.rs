//! The stores that a session reaches: the disk, and each bucket from its first use.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use object_store::ObjectStore;
use parking_lot::Mutex;

use super::durable::{Disk, DurableStore, SyncObserver};
use super::s3::{self, Bucket};
use super::{Folder, Location};
use crate::error::Result;

pub type StoreWrapper = dyn Fn(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync;

/// What tests put between lakesh and storage.
#[derive(Default)]
pub struct Hooks {
    pub wrap: Option<Box<StoreWrapper>>,
    pub on_sync: Option<Arc<SyncObserver>>,
    /// In place of the process's environment.
    pub variables: Option<Vec<(String, String)>>,
}

pub struct Stores {
    pub disk: Disk,
    local: Arc<dyn ObjectStore>,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
    hooks: Hooks,
}

impl Hooks {
    fn wrapped(&self, store: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        self.wrap.iter().fold(store, |store, wrap| wrap(store))
    }
}

impl Stores {
    pub fn new(hooks: Hooks) -> Arc<Self> {
        let disk = Disk::observed_by(hooks.on_sync.clone());
        let local = hooks.wrapped(Arc::new(DurableStore::on(disk.clone())));
        Arc::new(Self { disk, local, buckets: Mutex::default(), hooks })
    }

    /// The folder at a path or URL, which need not exist yet.
    pub fn folder(self: &Arc<Self>, location: &str) -> Result<Folder> {
        Folder::at(Location::parse(location)?, self)
    }

    pub(super) fn store_of(&self, location: &Location) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.bucket_of(location)?.map_or_else(|| self.local.clone(), |bucket| bucket.store.clone()))
    }

    pub(super) fn bucket_of(&self, location: &Location) -> Result<Option<Arc<Bucket>>> {
        let Location::S3 { bucket: name, .. } = location else { return Ok(None) };
        let mut buckets = self.buckets.lock();
        if !buckets.contains_key(name) {
            let variables = self.hooks.variables.clone().unwrap_or_else(environment);
            buckets.insert(
                name.clone(),
                Arc::new(s3::connect(name, variables, |store| self.hooks.wrapped(store))?),
            );
        }
        Ok(buckets.get(name).cloned())
    }
}

fn environment() -> Vec<(String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stores")
    }
}
