//! Where bytes live: folders in an object store, and a cache of what was decoded from them.

mod cache;
mod durable;
mod folder;

pub use cache::{Cache, CacheKey};
pub use durable::{DurableStore, persist};
pub use folder::{FileInfo, Folder};
