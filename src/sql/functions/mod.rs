//! The functions. [`catalog`] lists every one that a user can call, and defines most in terms of others.
//!
//! The rest are DataFusion's, or are written here. A name that starts with `_` is only for the catalog's
//! definitions. A few of Druid's are rewritten in the syntax tree, by [`expand`].

/// DataFusion compares and hashes functions. These are told apart by their names alone.
macro_rules! compared_by_name {
    ($function:ty) => {
        impl PartialEq for $function {
            fn eq(&self, other: &Self) -> bool {
                self.name() == other.name()
            }
        }

        impl Eq for $function {}

        impl std::hash::Hash for $function {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                std::hash::Hash::hash(self.name(), state);
            }
        }
    };
}

pub mod aggregates;
mod arrays;
pub mod buckets;
mod calendar;
mod calls;
pub mod catalog;
mod chains;
pub mod checked;
mod encodings;
pub mod events;
mod format;
mod json;
pub mod kernels;
pub mod lambda;
mod lookup;
mod notice;
mod regexes;
mod scalar;
mod sized;
mod sketches;
mod text;
mod time;
mod urls;
pub mod windows;

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::AggregateUDF;

pub use calls::{arguments, expand, literal_text};
pub use chains::{join_chains, with_start_replaced};
pub use json::is_json;
pub use kernels::Kernel;
pub use lookup::{LOOKUP, Lookup, lookup_function, lookups_in};
pub use notice::Notice;

use crate::error::Result;
use crate::memory::memory_limit;

pub fn register(state: &mut SessionState) -> Result<()> {
    let families = [
        arrays::FUNCTIONS,
        calendar::FUNCTIONS,
        calls::FUNCTIONS,
        encodings::FUNCTIONS,
        regexes::FUNCTIONS,
        sketches::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
        urls::FUNCTIONS,
    ];
    let declared = families.into_iter().chain(json::FUNCTIONS).flatten().map(|function| function.udf());
    for function in declared.chain([json::from_json::udf()]) {
        state.register_udf(Arc::new(function))?;
    }
    for aggregate in aggregates::udafs().chain(events::udafs()) {
        state.register_udaf(Arc::new(aggregate))?;
    }
    // These are the aggregates even with `OVER`, where the longer names are window functions.
    for (name, alias) in [("first_value", "first"), ("last_value", "last")] {
        let aggregate = AggregateUDF::clone(&*state.udaf(name)?);
        state.register_udaf(Arc::new(aggregate.with_aliases([alias])))?;
    }
    Ok(sized::register(state, memory_limit(state))?)
}
