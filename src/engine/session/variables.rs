//! What a session has set up for itself. A server keeps none of it, so a client sends it with each request.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::settings::ESCAPE_FORMULAS;
use crate::error::Result;
use crate::ingest::boolean;
use crate::sql::{Name, Statement, TableRef};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SessionVariables {
    pub settings: BTreeMap<String, Option<String>>,
    /// The name and text of each temporary view.
    views: Vec<(String, String)>,
}

impl SessionVariables {
    /// Whether all that the statement does is to drop one of the temporary views.
    pub fn is_only_dropped_by(&self, statement: &Statement) -> bool {
        let Statement::Drop { table: TableRef::Named(Name { schema: None, name }), .. } = statement else {
            return false;
        };
        self.views.iter().any(|(view, _)| view.to_lowercase() == name.to_lowercase())
    }

    pub fn escapes_formulas(&self) -> bool {
        matches!(self.settings.get(ESCAPE_FORMULAS), Some(Some(value)) if boolean(value).unwrap_or(false))
    }
}

impl Engine {
    pub fn variables(&self) -> SessionVariables {
        SessionVariables {
            settings: self.settings.lock().changed.clone(),
            views: self.catalog().temporary_views(),
        }
    }

    pub fn adopt(&self, variables: SessionVariables) -> Result<()> {
        variables
            .views
            .into_iter()
            .for_each(|(name, text)| self.catalog().set_temporary_view(&name, Some(text)));
        variables.settings.iter().try_for_each(|(key, value)| self.set(key, value.as_deref()))
    }
}
