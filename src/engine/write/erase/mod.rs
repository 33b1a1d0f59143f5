//! Erasure.

mod fixed_condition;
mod search;

pub use search::Search;
