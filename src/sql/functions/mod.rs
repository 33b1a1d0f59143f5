//! Druid's SQL functions, and the arithmetic that lakesh does differently from DataFusion.
//!
//! A function that DataFusion has under another name or shape is rewritten in the syntax tree, by
//! [`expand`]. The rest are declared here.

mod arrays;
pub mod buckets;
mod calls;
mod chains;
pub mod checked;
mod format;
mod from_json;
mod json;
pub mod kernels;
mod lookup;
mod percentile;
mod quantile;
mod scalar;
mod sized;
pub mod sliding;
pub mod sum;
mod text;
mod time;

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

pub use calls::{arguments, expand, literal_text};
pub use chains::{join_chains, with_start_replaced};
pub use kernels::Kernel;
pub use lookup::{Lookup, lookup_function, lookups_in};

use crate::error::Result;
use crate::memory::memory_limit;

pub fn register(state: &mut SessionState) -> Result<()> {
    let declared = [arrays::FUNCTIONS, calls::FUNCTIONS, json::FUNCTIONS, text::FUNCTIONS, time::FUNCTIONS];
    for function in declared.into_iter().flatten().map(|function| function.udf()).chain([from_json::udf()]) {
        state.register_udf(Arc::new(function))?;
    }
    for aggregate in quantile::udafs().into_iter().chain([sum::udaf(), percentile::udaf()]) {
        state.register_udaf(Arc::new(aggregate))?;
    }
    for (name, alias) in [("array_agg", "list"), ("first_value", "first"), ("last_value", "last")] {
        let aggregate = AggregateUDF::clone(&*state.udaf(name)?);
        state.register_udaf(Arc::new(aggregate.with_aliases([alias])))?;
    }
    let make_array = ScalarUDF::clone(&*state.udf("make_array")?);
    state.register_udf(Arc::new(make_array.with_aliases(["list_value"])))?;
    Ok(sized::register(state, memory_limit(state))?)
}

/// Every function that a user would call, sorted.
pub fn function_names(state: &SessionState) -> Vec<String> {
    let declared = state
        .scalar_functions()
        .keys()
        .chain(state.aggregate_functions().keys())
        .chain(state.window_functions().keys());
    let is_inner = |name: &str| {
        name == kernels::CONCATENATION.name
            || calls::FUNCTIONS.iter().any(|inner| inner.usage.split('(').next() == Some(name))
    };
    let names = declared.filter(|name| !is_inner(name)).cloned().chain(calls::names().map(str::to_owned));
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
