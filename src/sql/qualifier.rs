//! What an expression calls an item in `FROM`: the `t` of `t.column`, or the `s.t` of `s.t.column`.

use sqlparser::ast::Ident;

use super::TableRef;
use crate::table::schema::same_name;

/// What listings call the lake's top level.
pub const TOP_LEVEL: &str = "default";

/// Druid's queries call the top level `druid`.
pub fn is_top_level(schema: &str) -> bool {
    [TOP_LEVEL, "druid"].iter().any(|name| name.eq_ignore_ascii_case(schema))
}

#[derive(Clone, Debug)]
pub struct Qualifier {
    /// Only a table or view that goes by its own name has one.
    pub schema: Option<String>,
    pub name: String,
}

impl Qualifier {
    pub fn alias(name: impl Into<String>) -> Self {
        Self { schema: None, name: name.into() }
    }

    /// For `table`, which goes by `name`.
    pub fn of(table: &TableRef, name: String) -> Self {
        let schema = match table {
            TableRef::Named(own) if same_name(&own.name, &name) => {
                Some(own.schema.as_deref().unwrap_or(TOP_LEVEL).to_owned())
            }
            _ => None,
        };
        Self { schema, name }
    }

    pub fn answers_to(&self, path: &[Ident]) -> bool {
        match (path, &self.schema) {
            ([name], _) => same_name(&name.value, &self.name),
            ([schema, name], Some(own)) => {
                let are_top_level = is_top_level(own) && is_top_level(&schema.value);
                same_name(&name.value, &self.name) && (are_top_level || same_name(own, &schema.value))
            }
            _ => false,
        }
    }

    /// What follows it, if `path` starts with it and goes on.
    pub fn strip_from<'a>(&self, path: &'a [Ident]) -> Option<&'a [Ident]> {
        let length = (1..path.len()).find(|length| self.answers_to(&path[..*length]))?;
        Some(&path[length..])
    }
}
