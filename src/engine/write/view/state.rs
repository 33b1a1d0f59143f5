//! Opens a view, and reads its state.

use std::sync::Arc;

use crate::engine::session::Context;
use crate::error::{Result, invalid, some_of};
use crate::table::view::ViewState;
use crate::table::{Snapshot, Table};
use crate::time::{Interval, IntervalSet};

pub async fn latest(context: &Context, view: &Table) -> Result<Arc<Snapshot>> {
    context.catalog().latest(view).await?.ok_or_else(|| invalid!("it has been dropped or renamed"))
}

pub fn state_of(view: &Snapshot) -> Result<ViewState> {
    view.definition
        .view_state()?
        .ok_or_else(|| invalid!("{} is a table, and no materialized view", view.table))
}

/// For a message.
pub fn buckets(times: &IntervalSet) -> String {
    format!("the buckets {}", some_of(times.iter().map(Interval::brief)))
}
