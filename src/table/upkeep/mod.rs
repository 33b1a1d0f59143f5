//! Whole-table operations that need no query: check, restore, optimize, vacuum, and the purge after an erasure.

pub mod check;
mod inventory;
pub mod optimize;
pub mod purge;
pub mod restore;
pub mod vacuum;

pub use inventory::Inventory;
