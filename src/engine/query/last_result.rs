//! `_`, the last result that the shell printed. A table or view of that name comes first.

use std::sync::Arc;

use datafusion::catalog::TableProvider;

use crate::engine::session::{Context, Engine};
use crate::error::{Result, invalid};
use crate::sql::{Input, Name};

pub const LAST_RESULT: &str = "_";

pub fn is_last_result(name: &Name) -> bool {
    name.schema.is_none() && name.name == LAST_RESULT
}

impl Engine {
    /// With an error, a query of `_` fails with that.
    pub fn set_last_result(&self, rows: Result<Arc<dyn TableProvider>>) {
        *self.last_result.lock() = Some(rows);
    }
}

impl Context {
    /// `views` are those being expanded.
    pub(super) fn open_last_result(&self, views: &[String]) -> Result<Input> {
        let rows = match self.engine.last_result.lock().clone() {
            None => Err(invalid!(
                "there is no table _, and only a shell without --host has a last result for it to stand for; name the query with WITH or a temporary view"
            )),
            Some(_) if !views.is_empty() => Err(invalid!(
                "a view cannot read _, which changes with each query; keep the rows with CREATE TABLE name AS FROM _"
            )),
            Some(rows) => rows.map_err(|why| why.context("cannot read _, the last result")),
        };
        rows.map(Input::Table).map_err(|error| error.about(LAST_RESULT))
    }
}
