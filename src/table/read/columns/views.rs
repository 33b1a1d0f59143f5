//! Reads the files of one version of a table under the columns of another.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};

use super::{Columns, STORED_NAME, plain, stored_name};
use crate::table::schema::{find_field, same_name};
use crate::variant::is_variant;

/// No file has a column of this name.
const NO_NAME: &str = "";

pub struct MovedField {
    pub name: String,
    /// `None` if it was dropped.
    pub later_name: Option<String>,
}

impl Columns {
    /// The same files under other columns. Each of `wanted` comes with the position of the column
    /// here that holds its values, or else is NULL.
    pub fn viewed_as(&self, wanted: &[(FieldRef, Option<usize>)]) -> Self {
        let stored = |(field, source): &(FieldRef, Option<usize>)| match source {
            Some(source) => stored_like(&self.stored[*source], field).with_nullable(true),
            None => stored_as(field, NO_NAME),
        };
        let is_partition = |at: &usize| wanted[*at].1.is_some_and(|source| self.is_partition(source));
        Self {
            schema: Arc::new(Schema::new(Fields::from_iter(wanted.iter().map(|(field, _)| field.clone())))),
            time: None,
            stored: wanted.iter().map(stored).collect(),
            partitions: (0..wanted.len()).filter(is_partition).collect(),
        }
    }

    /// The same columns, whose struct fields have the names that column mapping has given them by `later`.
    pub fn with_field_names_of(&self, later: &Self) -> Self {
        let follow = |own: &FieldRef| match successor(own, &later.stored) {
            Some(later) => stored_as(own, stored_name(own)).with_data_type(named_as(own, later)),
            None => Field::clone(own),
        };
        let stored: Fields = self.stored.iter().map(follow).collect();
        let queried = stored.iter().map(|field| Field::new(field.name(), plain(field.data_type()), true));
        let schema = Arc::new(Schema::new(Fields::from_iter(queried)));
        Self { schema, time: self.time, stored, partitions: self.partitions.clone() }
    }

    /// The fields in a column that its form in `later` lacks, or has under another name.
    pub fn moved_fields(&self, column: usize, later: &Self, later_column: usize) -> Vec<MovedField> {
        moved_fields(self.stored[column].data_type(), later.stored[later_column].data_type())
    }

    /// Whether all that these find in a file for a column is what `other` find for the one of that name.
    pub fn reads_like(&self, other: &Self, column: usize) -> bool {
        let own = &self.stored[column];
        find_field(&other.stored, own.name()).is_some_and(|at| has_source_of(own, &other.stored[at]))
    }
}

fn stored_as(field: &Field, name: &str) -> Field {
    let mut stored = field.clone();
    stored.metadata_mut().insert(STORED_NAME.into(), name.into());
    stored
}

/// `wanted`, found in files as `own` is. Its fields are found as those of the same names in `own` are.
fn stored_like(own: &Field, wanted: &Field) -> Field {
    let data_type = match (own.data_type(), wanted.data_type()) {
        (DataType::Struct(own), DataType::Struct(fields)) if !is_variant(wanted.data_type()) => {
            let inner = fields.iter().map(|field| match find_field(own, field.name()) {
                Some(at) => stored_like(&own[at], field),
                None => stored_as(field, NO_NAME),
            });
            DataType::Struct(inner.collect())
        }
        (DataType::List(own), DataType::List(element)) => DataType::List(stored_like(own, element).into()),
        (DataType::Map(own, _), DataType::Map(entries, sorted)) => {
            DataType::Map(stored_like(own, entries).into(), *sorted)
        }
        (_, other) => other.clone(),
    };
    stored_as(own, stored_name(own))
        .with_name(wanted.name())
        .with_data_type(data_type)
        .with_nullable(wanted.is_nullable())
}

/// The one of the `later` fields that files know by the same name.
fn successor<'a>(own: &Field, later: &'a Fields) -> Option<&'a FieldRef> {
    later.iter().find(|field| stored_name(field) == stored_name(own))
}

/// The type of `own`, with each field named as its successor in `later` is. A dropped field keeps its
/// name, unless another has taken that.
fn named_as(own: &Field, later: &Field) -> DataType {
    let follow = |own: &Field, later: &Field| {
        Arc::new(
            stored_as(own, stored_name(own)).with_name(later.name()).with_data_type(named_as(own, later)),
        )
    };
    match (own.data_type(), later.data_type()) {
        (DataType::Struct(fields), DataType::Struct(later)) if !is_variant(own.data_type()) => {
            let successors = || fields.iter().filter_map(|field| successor(field, later));
            let inner = fields.iter().filter_map(|field| match successor(field, later) {
                Some(later) => Some(follow(field, later)),
                None => successors().all(|it| !same_name(it.name(), field.name())).then(|| field.clone()),
            });
            DataType::Struct(inner.collect())
        }
        (DataType::List(own), DataType::List(later)) => DataType::List(follow(own, later)),
        (DataType::Map(own, sorted), DataType::Map(later, _)) => DataType::Map(follow(own, later), *sorted),
        (other, _) => other.clone(),
    }
}

fn moved_fields(own: &DataType, later: &DataType) -> Vec<MovedField> {
    match (own, later) {
        (DataType::Struct(fields), DataType::Struct(later)) => {
            let moves = |field: &FieldRef| {
                let later = successor(field, later);
                let mut found =
                    later.map_or(Vec::new(), |it| moved_fields(field.data_type(), it.data_type()));
                if !later.is_some_and(|later| same_name(later.name(), field.name())) {
                    found.push(MovedField {
                        name: field.name().clone(),
                        later_name: later.map(|it| it.name().clone()),
                    });
                }
                found
            };
            fields.iter().flat_map(moves).collect()
        }
        (DataType::List(own), DataType::List(later)) | (DataType::Map(own, _), DataType::Map(later, _)) => {
            moved_fields(own.data_type(), later.data_type())
        }
        _ => Vec::new(),
    }
}

/// For two fields of one type.
fn has_source_of(own: &Field, other: &Field) -> bool {
    let is_same_inside = match (own.data_type(), other.data_type()) {
        (DataType::Struct(own), DataType::Struct(other)) => {
            own.iter().zip(other).all(|(own, other)| has_source_of(own, other))
        }
        (DataType::List(own), DataType::List(other)) | (DataType::Map(own, _), DataType::Map(other, _)) => {
            has_source_of(own, other)
        }
        _ => true,
    };
    stored_name(own) == NO_NAME || (stored_name(own) == stored_name(other) && is_same_inside)
}
