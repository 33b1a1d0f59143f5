//! Settles the columns and layout that a write follows, and which of its source's columns fill them.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::Schema;

use super::evolve::evolved;
use super::fill::Origin;
use super::values::is_left_to_default;
use super::zone::in_zone;
use crate::engine::session::{Context, Target};
use crate::error::{Context as _, Result, bail};
use crate::table::schema::{StructField, delta_field, find_field};
use crate::table::{Definition, Layout, Properties, Snapshot};
use crate::types::Converter;

/// The definition that a write's files follow, and the one that the table has afterwards.
pub struct WriteSchema {
    /// As in Druid, one write may use another grain than the table's own.
    pub written: Arc<Definition>,
    /// `None` if the table stays as it is.
    pub committed: Option<Arc<Definition>>,
}

impl WriteSchema {
    /// For a write that gives the table this definition.
    pub fn defining(definition: Arc<Definition>) -> Self {
        Self { committed: Some(definition.clone()), written: definition }
    }

    pub async fn of_new(
        context: &Context,
        target: &Target,
        fields: Vec<StructField>,
        layout: Option<Layout>,
    ) -> Result<Self> {
        target.check_vacant().await?;
        let definition = Definition::new(
            fields,
            layout.unwrap_or_default(),
            Properties::new(),
            context.catalog().clock.now(),
        );
        Ok(Self::defining(Arc::new(definition.context(|| format!("cannot create {}", target.table))?)))
    }

    /// `fields` are the table's columns, with any that the write adds or widens. A layout becomes the table's
    /// own if the write replaces every row, or if the table has neither a layout nor a segment yet.
    pub async fn of_existing(
        base: &Snapshot,
        fields: Vec<StructField>,
        layout: Option<Layout>,
        replaces_all: bool,
    ) -> Result<Self> {
        let own = &base.definition.layout;
        let table = &base.table;
        let layout = layout.map_or(Ok(own.clone()), |layout| layout.bound_to(&fields))?;
        let has_unused = layout != *own && !base.manifest().await?.unused.is_empty();
        let is_blank = *own == Layout::default() && base.segments.is_empty() && !has_unused;
        if !is_blank && !layout.cuts_like(own) {
            bail!(
                "{table} is {own}, and cannot take a write that is {layout}; leave the layout out, or use CREATE OR REPLACE"
            );
        }
        let definition = match fields == base.definition.fields {
            true => base.definition.clone(),
            false => Arc::new(evolved(&base.definition, fields)?),
        };
        let define = |layout: &Layout| match layout == own {
            true => Ok(definition.clone()),
            false => definition.with_layout(layout.clone()).map(Arc::new),
        };
        let committed = define(if replaces_all || is_blank { &layout } else { own })?;
        Ok(Self {
            written: define(&layout)?,
            committed: Some(committed).filter(|committed| *committed != base.definition),
        })
    }

    /// Also sets a property of the table, or with no value unsets it.
    pub fn with_property(
        mut self,
        base: Option<&Snapshot>,
        key: &str,
        value: Option<String>,
    ) -> Result<Self> {
        let table = self.committed.as_ref().or(base.map(|base| &base.definition)).unwrap_or(&self.written);
        let mut properties = table.properties().clone();
        if properties.remove(key) != value {
            properties.extend(value.map(|value| (key.to_owned(), value)));
            self.committed =
                Some(Arc::new(table.altered(table.fields.clone(), table.layout.clone(), properties)?));
        }
        Ok(self)
    }
}

/// The columns that would store a query's result.
pub fn fields_of(schema: &Schema) -> Result<Vec<StructField>> {
    schema.fields().iter().map(|field| delta_field(field)).collect()
}

/// For each column of a table, the position of the source column that fills it.
#[derive(Clone, Debug)]
pub struct ColumnSources(pub Vec<Option<usize>>);

impl ColumnSources {
    pub fn identity(definition: &Definition) -> Self {
        Self((0..definition.fields.len()).map(Some).collect())
    }

    pub fn by_name(definition: &Definition, source: &Schema) -> Self {
        Self(definition.fields.iter().map(|field| find_field(source.fields(), &field.name)).collect())
    }

    /// Which of the table's columns a batch of the source gives values for.
    pub fn origins(&self, source: &Schema) -> Vec<Origin> {
        let is_given = |at: usize| !is_left_to_default(source.field(at));
        self.0
            .iter()
            .map(|at| if at.is_some_and(is_given) { Origin::Given } else { Origin::Missing })
            .collect()
    }

    /// A source's rows with the table's columns and types. A column with no source is NULL.
    pub fn convert(
        &self,
        batch: &RecordBatch,
        definition: &Definition,
        zone: Option<Tz>,
    ) -> Result<RecordBatch> {
        let arrays = definition.schema().fields().iter().zip(&self.0).map(|(field, source)| match source {
            Some(source) => {
                let values = in_zone(batch.column(*source), field.data_type(), zone)?;
                Converter::SQL.exactly(&values, field.data_type(), field.name())
            }
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
        Ok(RecordBatch::try_new(definition.schema().clone(), arrays.collect::<Result<_>>()?)?)
    }
}
