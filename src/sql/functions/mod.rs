//! Druid's SQL functions.

mod scalar;
mod time;

use std::sync::Arc;

use datafusion::execution::{FunctionRegistry, SessionState};

use crate::error::Result;

pub fn register(state: &mut SessionState) -> Result<()> {
    for function in time::FUNCTIONS {
        state.register_udf(Arc::new(function.udf()))?;
    }
    Ok(())
}
