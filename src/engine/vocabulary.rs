//! The names that a user could type, for completion. Listing tables reads no table's log.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalog::system;
use super::session::{Context, Engine};
use super::write::properties;
use crate::error::Result;
use crate::job::Job;
use crate::sql::{self, Name};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Wanted {
    /// As a statement must spell them, with their schemas.
    Tables,
    /// Of anything that can follow `FROM`.
    Columns(String),
    /// The ids of a table's used and unused segments.
    Segments(String),
    Functions,
    TableFunctions,
    Settings,
    Properties,
}

impl Engine {
    pub async fn names(self: Arc<Self>, wanted: Wanted, job: Job) -> Result<Vec<String>> {
        let context = Context::new(&self, &job);
        Ok(match wanted {
            Wanted::Tables => {
                let own = self.catalog().all_names().await?.into_iter().map(|resolved| resolved.name);
                let system = system::TABLES
                    .iter()
                    .map(|(schema, name)| Name { schema: Some((*schema).into()), name: (*name).into() });
                own.chain(system).map(|name| name.quoted()).collect()
            }
            Wanted::Columns(source) => {
                let plan = context.plan(sql::parse_source(&source)?).await?;
                plan.schema()
                    .fields()
                    .iter()
                    .map(|field| sql::display_name(field.name()).to_owned())
                    .collect()
            }
            Wanted::Segments(table) => {
                let base = context.snapshot(&sql::parse_table(&table)?).await?;
                base.used_and_unused().await?.map(|segment| base.id_of(segment)).collect()
            }
            Wanted::Functions => {
                let own = sql::catalog::function_names().map(str::to_owned);
                own.chain(context.macro_names().await?).collect::<BTreeSet<_>>().into_iter().collect()
            }
            Wanted::TableFunctions => sql::catalog::table_function_names().map(str::to_owned).collect(),
            Wanted::Settings => self.settings.lock().list().into_iter().map(|(name, _)| name).collect(),
            Wanted::Properties => properties::names().map(str::to_owned).collect(),
        })
    }
}
