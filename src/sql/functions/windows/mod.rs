//! Window functions of lakesh's own, and aggregates over frames that DataFusion cannot do.

pub mod exclusion;
pub mod sequential;
pub mod sliding;
