//! The stores that a session reaches: the disk, and each bucket from its first use.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use object_store::ObjectStore;
use parking_lot::Mutex;

use super::cloud::{self, Bucket, BucketName, Variables};
use super::durable::{Disk, DurableStore, SyncObserver};
use super::fence::Gate;
use super::{Fence, Folder, Guarded, Location};
use crate::error::Result;

pub type StoreWrapper = dyn Fn(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> + Send + Sync;

/// What a server, or a test, puts between lakesh and storage.
#[derive(Default)]
pub struct Hooks {
    pub fence: Option<Arc<Fence>>,
    pub wrap: Option<Box<StoreWrapper>>,
    pub on_sync: Option<Arc<SyncObserver>>,
    /// In place of the process's environment.
    pub variables: Option<Vec<(String, String)>>,
}

pub struct Stores {
    pub disk: Disk,
    local: Arc<dyn ObjectStore>,
    buckets: Mutex<HashMap<BucketName, Arc<Bucket>>>,
    hooks: Hooks,
}

impl Hooks {
    fn wrapped(&self, store: Arc<dyn ObjectStore>, origin: &Location) -> Arc<dyn ObjectStore> {
        let store = self.wrap.iter().fold(store, |store, wrap| wrap(store));
        self.fence.iter().fold(store, |store, fence| {
            Guarded::around(store, Gate { fence: fence.clone(), origin: origin.clone() })
        })
    }
}

impl Stores {
    pub fn new(hooks: Hooks) -> Arc<Self> {
        let disk = Disk::observed_by(hooks.on_sync.clone());
        let local = hooks.wrapped(Arc::new(DurableStore::on(disk.clone())), &Location::Disk("/".into()));
        Arc::new(Self { disk, local, buckets: Mutex::default(), hooks })
    }

    /// Only a server has one.
    pub fn fence(&self) -> Option<&Arc<Fence>> {
        self.hooks.fence.as_ref()
    }

    /// Must come before any use of a path that does not go through a store.
    pub fn admit(&self, location: &Location) -> Result<()> {
        self.fence().map_or(Ok(()), |fence| fence.admit(location))
    }

    /// Reads a path or URL. Every spelling of one place gives the same location.
    pub fn locate(&self, text: &str) -> Result<Location> {
        Location::parse(text, || self.azure_account())
    }

    pub(super) fn azure_account(&self) -> Result<String> {
        cloud::default_account(&self.variables())
    }

    fn variables(&self) -> Variables {
        self.hooks.variables.clone().map_or_else(Variables::of_process, Variables::new)
    }

    /// The folder at a path or URL, which need not exist yet.
    pub fn folder(self: &Arc<Self>, location: &str) -> Result<Folder> {
        Folder::at(self.locate(location)?, self)
    }

    pub(super) fn store_of(&self, location: &Location) -> Result<Arc<dyn ObjectStore>> {
        self.fence().map_or(Ok(()), |fence| fence.admit_stored(location))?;
        Ok(self.bucket_of(location)?.map_or_else(|| self.local.clone(), |bucket| bucket.store.clone()))
    }

    pub(super) fn bucket_of(&self, location: &Location) -> Result<Option<Arc<Bucket>>> {
        let Location::Object { bucket: name, .. } = location else { return Ok(None) };
        let mut buckets = self.buckets.lock();
        if !buckets.contains_key(name) {
            let wrap = |store| self.hooks.wrapped(store, location);
            buckets.insert(name.clone(), Arc::new(Bucket::connect(name, &self.variables(), wrap)?));
        }
        Ok(buckets.get(name).cloned())
    }
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stores")
    }
}
