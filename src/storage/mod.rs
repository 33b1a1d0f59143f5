//! Where bytes live: folders on disk or in a bucket, and a cache of what was decoded from them.

mod cache;
mod cloud;
mod durable;
mod fence;
mod folder;
mod guarded;
mod location;
mod markers;
mod stores;
mod verdict;

pub use cache::{Cache, CacheKey};
pub use durable::SyncObserver;
pub use fence::Fence;
pub use folder::{FileInfo, Folder};
pub use guarded::{Guard, Guarded};
pub use location::Location;
pub use stores::{Hooks, StoreWrapper, Stores};
