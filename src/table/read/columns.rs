//! A table's columns, and how to find each in a data file.
//!
//! A file may lack a column or a struct field that came later, hold it in a narrower type, keep it
//! under a mapped name or id, or leave it to the log as a partition value.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, make_array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY as FIELD_ID;

use crate::error::{Context, Result, damaged};
use crate::table::schema::{self, StructField};
use crate::table::{Add, Layout};

const STORED_NAME: &str = "delta.columnMapping.physicalName";

/// No file has a column of this name.
const NO_NAME: &str = "";

#[derive(Debug)]
pub struct Columns {
    /// The columns as queries see them.
    pub schema: SchemaRef,
    /// The position of the column that the table is cut by.
    pub time: Option<usize>,
    /// The same fields, with the name and id that a mapped field has in files.
    stored: Fields,
    partitions: Vec<usize>,
}

impl Columns {
    pub(in crate::table) fn of_table(
        fields: &[StructField],
        layout: &Layout,
        mapping: Option<&str>,
    ) -> Result<Self> {
        let with_mapping = |delta: &StructField, field: Field| {
            let name = mapping.and(schema::metadata_text(delta, STORED_NAME));
            let id = mapping
                .filter(|mode| *mode == "id")
                .and(schema::metadata_text(delta, "delta.columnMapping.id"));
            let entries = [(STORED_NAME, name), (FIELD_ID, id)].into_iter();
            field.with_metadata(
                entries.filter_map(|(key, value)| Some((key.to_owned(), value?))).collect::<HashMap<_, _>>(),
            )
        };
        let plain: Fields = fields
            .iter()
            .map(|field| schema::arrow_column(field, &|_, field| field))
            .collect::<Result<_>>()?;
        Ok(Self {
            time: layout.grain.as_ref().and_then(|grain| schema::find_field(&plain, &grain.column)),
            stored: fields
                .iter()
                .map(|field| schema::arrow_column(field, &with_mapping))
                .collect::<Result<_>>()?,
            partitions: layout
                .partition_columns
                .iter()
                .filter_map(|name| schema::find_field(&plain, name))
                .collect(),
            schema: Arc::new(Schema::new(plain)),
        })
    }

    /// The columns of Parquet files that belong to no table. Those at the positions `partitions`
    /// are read from each file's partition values.
    pub fn of_files(fields: Fields, partitions: Vec<usize>) -> Self {
        Self { schema: Arc::new(Schema::new(fields.clone())), time: None, stored: fields, partitions }
    }

    /// The same files under other columns. Each of `wanted` comes with the position of the column
    /// here that holds its values, or else is NULL.
    pub fn viewed_as(&self, wanted: &[(FieldRef, Option<usize>)]) -> Self {
        let stored = |(field, source): &(FieldRef, Option<usize>)| {
            let Some(source) = *source else {
                return Field::clone(field).with_metadata([(STORED_NAME.into(), NO_NAME.into())].into());
            };
            let own = &self.stored[source];
            let mut metadata = own.metadata().clone();
            metadata.insert(STORED_NAME.into(), stored_name(own).into());
            let is_same_type = self.schema.field(source).data_type() == field.data_type();
            let data_type = if is_same_type { own.data_type() } else { field.data_type() };
            Field::new(field.name(), data_type.clone(), true).with_metadata(metadata)
        };
        let is_partition = |at: &usize| wanted[*at].1.is_some_and(|source| self.is_partition(source));
        Self {
            schema: Arc::new(Schema::new(Fields::from_iter(wanted.iter().map(|(field, _)| field.clone())))),
            time: None,
            stored: wanted.iter().map(stored).collect(),
            partitions: (0..wanted.len()).filter(is_partition).collect(),
        }
    }

    /// The name under which files, statistics and indexes know a column.
    pub fn stored_name(&self, column: usize) -> &str {
        stored_name(&self.stored[column])
    }

    pub fn partitions(&self) -> &[usize] {
        &self.partitions
    }

    pub fn is_partition(&self, column: usize) -> bool {
        self.partitions.contains(&column)
    }

    pub fn partition_value(&self, add: &Add, column: usize) -> Result<ScalarValue> {
        let field = self.schema.field(column);
        let text = add.partition_values.get(self.stored_name(column)).cloned().flatten();
        let value = match text.filter(|text| !text.is_empty()) {
            Some(text) => ScalarValue::try_from_string(text, field.data_type()),
            None => ScalarValue::try_from(field.data_type()),
        };
        value.context(|| format!("its partition value for {}", field.name()))
    }

    /// The position of a column among the fields of a file.
    pub(super) fn find_in(&self, file: &Fields, column: usize) -> Option<usize> {
        find(file, &self.stored[column])
    }

    /// A column as a file holds it, turned into the column as queries see it.
    pub(super) fn adapt(&self, array: &ArrayRef, column: usize) -> Result<ArrayRef> {
        let wanted = &self.stored[column];
        if array.data_type() == self.schema.field(column).data_type() && wanted.metadata().is_empty() {
            return Ok(array.clone());
        }
        adapt(array, wanted.data_type()).context(|| format!("its column {}", wanted.name()))
    }
}

fn stored_name(field: &Field) -> &str {
    field.metadata().get(STORED_NAME).unwrap_or(field.name())
}

fn find(file: &Fields, wanted: &Field) -> Option<usize> {
    match wanted.metadata().get(FIELD_ID) {
        Some(id) if file.iter().any(|field| field.metadata().contains_key(FIELD_ID)) => {
            file.iter().position(|field| field.metadata().get(FIELD_ID) == Some(id))
        }
        _ => schema::find_field(file, stored_name(wanted)),
    }
}

/// `data_type` without the metadata of its nested fields.
fn plain(data_type: &DataType) -> DataType {
    let field = |field: &Arc<Field>| {
        Arc::new(Field::new(field.name(), plain(field.data_type()), field.is_nullable()))
    };
    match data_type {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::List(element) => DataType::List(field(element)),
        DataType::Map(entries, sorted) => DataType::Map(field(entries), *sorted),
        other => other.clone(),
    }
}

fn adapt(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    Ok(match (array.data_type(), wanted, plain(wanted)) {
        (DataType::Null, _, result) => new_null_array(&result, array.len()),
        (DataType::Struct(found), DataType::Struct(fields), DataType::Struct(result)) => {
            let child = |field: &Arc<Field>| match find(found, field) {
                Some(at) => adapt(array.as_struct().column(at), field.data_type()),
                None => Ok(new_null_array(&plain(field.data_type()), array.len())),
            };
            Arc::new(StructArray::try_new(
                result,
                fields.iter().map(child).collect::<Result<_>>()?,
                array.nulls().cloned(),
            )?)
        }
        (DataType::List(_), DataType::List(element), DataType::List(result)) => {
            let list = array.as_list::<i32>();
            Arc::new(ListArray::try_new(
                result,
                list.offsets().clone(),
                adapt(list.values(), element.data_type())?,
                list.nulls().cloned(),
            )?)
        }
        (DataType::Map(..), DataType::Map(entries, _), DataType::Map(result, _)) => {
            let (DataType::Struct(pair), DataType::Struct(result_pair)) =
                (entries.data_type(), result.data_type())
            else {
                return Err(damaged!("a map must have keys and values"));
            };
            let map = array.as_map();
            let arrays =
                vec![adapt(map.keys(), pair[0].data_type())?, adapt(map.values(), pair[1].data_type())?];
            let entries = StructArray::try_new(result_pair.clone(), arrays, None)?;
            Arc::new(MapArray::try_new(result, map.offsets().clone(), entries, map.nulls().cloned(), false)?)
        }
        (_, _, result) => cast_exactly(array, &result)?,
    })
}

/// Casts, and fails rather than give NULL. A time with no zone is taken as UTC.
pub fn cast_exactly(array: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let array = match (array.data_type(), wanted) {
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => &make_array(
            array.to_data().into_builder().data_type(DataType::Timestamp(*unit, zone.clone())).build()?,
        ),
        _ => array,
    };
    Ok(cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
}
