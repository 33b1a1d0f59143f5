//! Fields that `LOAD NEW` has seen only as null.
//!
//! Such a field has no type yet, and a guess would last as long as the table. So it is left out, and a
//! property remembers its name. The first load that shows a value adds it, with or without auto-merge.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, Field, Fields};

use crate::error::Result;
use crate::table::Definition;
use crate::table::schema::{find_field, list_of, same_name};
use crate::types::needs::{FieldPath, inside};

#[derive(Clone, Default)]
pub struct UntypedFields(BTreeSet<FieldPath>);

impl UntypedFields {
    /// Those that a table awaits.
    pub fn of(table: &Definition) -> Self {
        let stored =
            table.property(Definition::UNTYPED_FIELDS).and_then(|json| serde_json::from_str(json).ok());
        Self(stored.unwrap_or_default())
    }

    /// Whether the column is one of them, or holds one.
    pub fn are_in(&self, column: &str) -> bool {
        self.0.iter().any(|path| path.first().is_some_and(|first| same_name(first, column)))
    }

    pub fn extend(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    /// Takes the fields with no type out of `fields`, at any depth, and adds them to these.
    pub fn take_from(&mut self, fields: impl IntoIterator<Item = Field>) -> Vec<Field> {
        fields.into_iter().filter_map(|field| self.typed_part(&[], &field)).collect()
    }

    fn typed_part(&mut self, parent: &[String], field: &Field) -> Option<Field> {
        let path = inside(parent, field.name());
        let data_type = self.typed_type(&path, field.data_type())?;
        Some(field.clone().with_data_type(data_type))
    }

    fn typed_type(&mut self, path: &[String], data_type: &DataType) -> Option<DataType> {
        match data_type {
            DataType::Null => {
                self.0.insert(path.to_vec());
                None
            }
            DataType::Struct(fields) => {
                let typed: Fields = fields.iter().filter_map(|field| self.typed_part(path, field)).collect();
                (!typed.is_empty()).then_some(DataType::Struct(typed))
            }
            // The length of a list is a value, so it stays even if its elements have no type.
            DataType::List(element)
                if matches!(element.data_type(), DataType::Struct(_) | DataType::List(_)) =>
            {
                Some(self.typed_type(path, element.data_type()).map_or(data_type.clone(), list_of))
            }
            other => Some(other.clone()),
        }
    }

    /// Those that a table with these columns still lacks.
    pub fn missing_from(mut self, columns: &Fields) -> Self {
        self.0.retain(|path| !has_field(columns, path));
        self
    }

    /// The value of the property.
    pub fn property(&self) -> Result<Option<String>> {
        Ok((!self.0.is_empty()).then(|| serde_json::to_string(&self.0)).transpose()?)
    }

    /// Each with dots between its parts.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|path| path.join(".")).collect()
    }
}

fn has_field(fields: &Fields, path: &[String]) -> bool {
    let Some((name, rest)) = path.split_first() else { return true };
    let Some(at) = find_field(fields, name) else { return false };
    let mut data_type = fields[at].data_type();
    while let DataType::List(element) = data_type {
        data_type = element.data_type();
    }
    // A column of another type will never have the field.
    if let DataType::Struct(inner) = data_type { has_field(inner, rest) } else { true }
}
