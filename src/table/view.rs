//! What makes a table a materialized view: its query, and the versions of the sources that its rows reflect.
//!
//! Both are properties, so they change in the commit that changes the rows, and two refreshes conflict.

use serde::{Deserialize, Serialize};

use super::{Definition, Snapshot, Version};
use crate::error::{Result, bail, damaged};
use crate::time::{Instant, IntervalSet};

pub const QUERY: &str = "lakesh.view.query";
pub const STATE: &str = "lakesh.view.state";

pub const CREATE: &str = "CREATE MATERIALIZED VIEW";
pub const REFRESH: &str = "REFRESH";

/// A version of a table that a view has read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewSource {
    /// As a statement would name it.
    pub name: String,
    pub id: String,
    pub version: Version,
}

impl ViewSource {
    pub fn of(source: &Snapshot) -> Self {
        let id = source.definition.table_id().to_owned();
        Self { name: source.table.quoted.to_string(), id, version: source.version }
    }

    /// Whether `table` is this one, in any version and under any name.
    pub fn is(&self, table: &Snapshot) -> bool {
        self.id == table.definition.table_id()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ViewState {
    pub sources: Vec<ViewSource>,
    /// Those that only the view's earlier versions have read. An erasure in one still concerns it.
    pub former_sources: Vec<ViewSource>,
    /// The ids of the tables that its rows came from through other views. One of those views may be dropped.
    pub upstream: Vec<String>,
    /// A digest of the query's plan. It changes with a view, a macro or a column that the query uses.
    pub plan: String,
    /// How many rows the refresh left. Another number shows that something else has changed them.
    pub rows: u64,
    pub refreshed: Instant,
    /// Whether the statement that made it gave a layout.
    pub has_own_layout: bool,
    /// Whether its buckets are of the column that its source's retention goes by.
    pub can_keep_expired: bool,
    /// The buckets that it keeps, and never recomputes.
    pub expired: IntervalSet,
    /// Set while the versions up to this one may hold erased rows, and must be given up.
    pub forgets_until: Option<Version>,
}

impl ViewState {
    pub fn all_sources(&self) -> impl Iterator<Item = &ViewSource> {
        self.sources.iter().chain(&self.former_sources)
    }
}

impl Definition {
    /// `None` unless it is a materialized view.
    pub fn view_query(&self) -> Option<&str> {
        self.property(QUERY)
    }

    pub fn view_state(&self) -> Result<Option<ViewState>> {
        let state = self.property(STATE).filter(|_| self.view_query().is_some());
        state.map(serde_json::from_str).transpose().map_err(|cause| {
            damaged!(
                "the property {STATE} is damaged ({cause}); drop the materialized view, and create it again"
            )
        })
    }

    pub fn with_view_state(&self, state: &ViewState) -> Result<Self> {
        let mut properties = self.properties().clone();
        properties.insert(STATE.into(), serde_json::to_string(state)?);
        self.altered(self.fields.clone(), self.layout.clone(), properties)
    }
}

impl Snapshot {
    /// Refuses a statement that would make a materialized view differ from its query.
    pub fn check_is_no_view(&self) -> Result<()> {
        if self.definition.view_query().is_some() {
            bail!(
                "{} is a materialized view, which only REFRESH and ERASE change; change its sources, or use CREATE OR REPLACE MATERIALIZED VIEW",
                self.table
            );
        }
        Ok(())
    }
}
