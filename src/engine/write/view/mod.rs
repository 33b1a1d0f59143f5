//! Materialized views: tables that hold the result of a query, and are brought up to date by `REFRESH`.
//!
//! | Module | Does |
//! |---|---|
//! | [`query`] | Plans the query, and finds the bucket of time that it groups by |
//! | [`stale`] | Compares two versions of the source, for the buckets that have changed |
//! | [`rewrite`] | Recomputes those buckets, and commits them with the source's version |
//! | [`refresh`] | Does that for one view |
//! | [`forgetting`] | Gives up a view's history after an erasure |
//! | [`graph`] | Finds the lake's views, and refreshes them in order of dependence |
//! | [`erasure`] | Finds the views that an erasure must reach |
//! | [`traces`] | Searches a view for a person whom its source no longer has |

mod erasure;
mod forgetting;
mod graph;
mod query;
mod refresh;
mod rewrite;
mod stale;
mod state;
mod traces;

pub use graph::{Failure, ViewGraph};
pub use refresh::{Refreshed, create, refresh};
