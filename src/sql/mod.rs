//! From text to a [`Statement`], and from a query to DataFusion's logical plan.
//!
//! A query is prepared in three passes over its syntax tree. [`take_sources`] lists what it reads,
//! for the engine to open. Then its expressions are rewritten into forms that DataFusion knows, and
//! its names are respelt as their columns spell them, because DataFusion has no mode that ignores
//! case and keeps it.

pub mod build;
mod caret;
mod changes;
mod dialect;
mod functions;
mod limits;
mod lists;
mod names;
mod parse;
pub mod pieces;
mod planner;
mod rewrite;
mod sources;
mod split;
mod statement;
mod timestamps;
mod types;

pub use caret::{explain, holds_secret};
pub use changes::*;
pub use functions::{Lookup, function_names, lookup_function, lookups_in};
pub use names::display_name;
pub use parse::{
    MAX_STATEMENT_BYTES, Parameter, parse, parse_expr, parse_load_columns, parse_query, parse_source,
    parse_table, parse_with,
};
pub use planner::{Planner, session_state};
pub use sources::{Source, When, name_of, take_sources};
pub use split::{Item, Splitter};
pub use statement::*;

/// A function that planning puts into a plan, and that no registry has, by its name.
#[cfg(feature = "cluster")]
pub fn inner_function(name: &str) -> Option<datafusion::logical_expr::ScalarUDF> {
    functions::checked_function(name).or_else(|| timestamps::stand_in(name))
}
