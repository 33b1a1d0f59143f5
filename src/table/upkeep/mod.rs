//! Whole-table operations that need no query: check, restore, optimize, vacuum, and the purge after an erasure.

pub mod check;
mod inventory;
pub mod optimize;
pub mod purge;
pub mod restore;
mod room;
mod thinning;
pub mod vacuum;

pub use inventory::Inventory;
pub use room::{make_room, room_for_commit};
pub use thinning::thin_log;
