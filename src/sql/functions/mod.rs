//! Druid's SQL functions, and the arithmetic that lakesh does differently from DataFusion.
//!
//! A function that DataFusion has under another name or shape is rewritten in the syntax tree, by
//! [`expand`]. The rest are declared here.

mod arithmetic;
mod arrays;
mod calls;
mod format;
mod from_json;
mod json;
mod lookup;
mod quantile;
mod scalar;
mod sum;
mod text;
mod time;

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};

#[cfg(feature = "cluster")]
pub use arithmetic::checked_function;
pub use arithmetic::{SignedDifferences, check_arithmetic, overflow_rule};
pub use calls::{arguments, expand, literal_text};
pub use lookup::{Lookup, lookup_function, lookups_in};

use crate::error::Result;

pub fn register(state: &mut SessionState) -> Result<()> {
    let declared = [arrays::FUNCTIONS, calls::FUNCTIONS, json::FUNCTIONS, text::FUNCTIONS, time::FUNCTIONS];
    for function in declared.into_iter().flatten().map(|function| function.udf()).chain([from_json::udf()]) {
        state.register_udf(Arc::new(function))?;
    }
    for aggregate in quantile::udafs().into_iter().chain([sum::udaf()]) {
        state.register_udaf(Arc::new(aggregate))?;
    }
    Ok(())
}

/// Every function that a user would call, sorted.
pub fn function_names(state: &SessionState) -> Vec<String> {
    let declared = state
        .scalar_functions()
        .keys()
        .chain(state.aggregate_functions().keys())
        .chain(state.window_functions().keys());
    let is_inner =
        |name: &str| calls::FUNCTIONS.iter().any(|inner| inner.usage.split('(').next() == Some(name));
    let names = declared.filter(|name| !is_inner(name)).cloned().chain(calls::names().map(str::to_owned));
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
