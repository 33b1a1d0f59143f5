//! Which results the shell keeps: the last that it printed, for `\last`, and the last that was not
//! the report of a write, for `_` and `\chart`.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::flags::Script;
use super::output::LastResult;
use crate::Session;
use crate::engine::LAST_RESULT;
use crate::error::{Error, Result, invalid};
use crate::sql::pieces::pieces;

/// A longer script is not searched, and is taken to use the last result.
const MAX_SEARCHED_BYTES: u64 = 4 << 20;

pub struct Results {
    session: Arc<Session>,
    printed: Result<Arc<LastResult>>,
    for_queries: Result<Arc<LastResult>>,
    /// Whether a large result is kept too, on disk. A script that never asks for one should not pay for that.
    pub may_spill: bool,
}

impl Results {
    pub fn new(session: Arc<Session>) -> Self {
        let none = invalid!("there is no result yet; run a query first");
        let results = Self { session, printed: Err(none.clone()), for_queries: Err(none), may_spill: false };
        results.share();
        results
    }

    /// Looks ahead in a script for a use of the last result. One that comes through a pipe can be read only once.
    pub fn prepare_for(&mut self, script: &Script) {
        self.may_spill |= match script {
            Script::Text(text) => may_use_result(text),
            Script::File(path) if path.is_file() => {
                let is_short = path.metadata().is_ok_and(|file| file.len() <= MAX_SEARCHED_BYTES);
                !is_short || std::fs::read_to_string(path).is_ok_and(|text| may_use_result(&text))
            }
            Script::File(_) | Script::Stdin => false,
        };
    }

    pub fn printed(&self) -> Result<Arc<LastResult>> {
        self.printed.clone()
    }

    pub fn for_queries(&self) -> Result<Arc<LastResult>> {
        self.for_queries.clone()
    }

    /// A place for a new result's rows. The earlier result stays until [`Self::keep`], so a query
    /// that fails can be tried again on the same `_`.
    pub fn start(&self, schema: SchemaRef) -> LastResult {
        LastResult::new(schema, self.may_spill)
    }

    pub fn keep(&mut self, result: LastResult) {
        self.printed = result.finish();
        let job = self.session.last_job();
        // A server's job is known only by its receipts.
        if !job.is_write() && job.receipts().is_empty() {
            self.for_queries = self.printed.clone();
            self.share();
        }
    }

    /// Drops the kept rows after an `ERASE`, since they may be among those that must be forgotten.
    /// One that failed with nothing committed has erased nothing, and may need `_` for its next try.
    pub fn forget_if_erased(&mut self, statement: &str, failure: Option<&Error>) {
        let words = || pieces(statement).filter(|piece| piece.is_name());
        if !words().next().is_some_and(|verb| verb.is("ERASE")) {
            return;
        }
        let words: Vec<_> = words().collect();
        let is_dry_run = matches!(words[..], [.., dry, run] if dry.is("DRY") && run.is("RUN"));
        let job = self.session.last_job();
        let has_committed = job.has_committed() || !job.receipts().is_empty();
        if has_committed || (failure.is_none() && !is_dry_run) {
            let dropped = invalid!(
                "ERASE dropped the last result, which may have held erased rows; run the query again"
            );
            self.printed = Err(dropped.clone());
            self.for_queries = Err(dropped);
            self.share();
        }
    }

    /// Tells the engine what `_` is. A server cannot be told.
    fn share(&self) {
        if let Ok(engine) = self.session.engine() {
            engine.set_last_result(self.for_queries().and_then(LastResult::table));
        }
    }
}

fn may_use_result(script: &str) -> bool {
    let mut words = script.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '\\');
    words.any(|word| [LAST_RESULT, "\\last", "\\chart", "\\i"].contains(&word))
}
