//! What a row must satisfy to be stored: `NOT NULL`, the length of a `VARCHAR`, a time, and the
//! table's `CHECK` constraints.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use futures::TryStreamExt;

use crate::engine::session::Context;
use crate::error::{Context as _, Error, Result, excerpt, invalid};
use crate::render::Values;
use crate::scan::Predicate;
use crate::sql;
use crate::table::schema::{self, max_length};
use crate::table::{Definition, Segment, Snapshot};
use crate::types::{child_of, trimmed};

/// A row's position in its batch, and why it cannot be stored.
pub type Violation = (usize, Error);

struct Constraint {
    /// What messages call it.
    label: String,
    test: Predicate,
}

pub struct RowValidator {
    definition: Arc<Definition>,
    /// The positions of the columns that it checks.
    columns: Vec<usize>,
    constraints: Vec<Constraint>,
}

impl RowValidator {
    pub fn new(context: &Context, definition: &Arc<Definition>) -> Result<Self> {
        let mut validator = Self::of_columns(definition, 0..definition.fields.len());
        for (name, text) in definition.constraints() {
            let label = format!("the constraint {name} ({text})");
            let test = sql::parse_expr(text)
                .and_then(|expr| context.for_stored().predicate(expr, definition.schema()));
            validator.constraints.push(Constraint { test: test.context(|| &label)?, label });
        }
        Ok(validator)
    }

    /// Checks only these columns, and no constraint.
    pub fn of_columns(definition: &Arc<Definition>, columns: impl Iterator<Item = usize>) -> Self {
        Self { definition: definition.clone(), columns: columns.collect(), constraints: Vec::new() }
    }

    /// Refuses a batch that has any violation. A NULL time is left to the segment writer, which has no chunk for it.
    pub fn enforce(&self, rows: &RecordBatch) -> Result<()> {
        let violations = [self.broken_constraints(rows)?, self.missing_values(rows)?, self.long_texts(rows)];
        violations.into_iter().flatten().next().map_or(Ok(()), |(_, reason)| Err(reason))
    }

    /// Checks rows that are stored already.
    pub async fn enforce_on(&self, base: &Snapshot, segments: &[Arc<Segment>]) -> Result<()> {
        let takes_any_value = |field: &schema::StructField| field.nullable && max_length(field).is_none();
        if self.constraints.is_empty() && self.definition.fields.iter().all(takes_any_value) {
            return Ok(());
        }
        let base = base.with_definition(self.definition.clone());
        for segment in segments {
            let mut rows = base.rows_of(segment).await?;
            while let Some(batch) = rows.try_next().await? {
                self.enforce(&batch).context(|| format!("in the segment {}", base.id_of(segment)))?;
            }
        }
        Ok(())
    }

    /// The rows that break a column's `NOT NULL`. One inside a struct, array or map is an error.
    pub fn missing_values(&self, rows: &RecordBatch) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        for &column in &self.columns {
            let field = &self.definition.fields[column];
            check_nulls(rows.column(column), None, &field.data_type, true, &field.name)?;
            if !field.nullable {
                violations.extend(null_rows(rows.column(column)).map(|row| (row, is_null(&field.name))));
            }
        }
        Ok(violations)
    }

    /// Every violation other than [`Self::missing_values`].
    pub fn bad_values(&self, rows: &RecordBatch) -> Result<Vec<Violation>> {
        let mut violations = self.long_texts(rows);
        if let Some(time) = self.definition.columns.time.filter(|time| self.columns.contains(time)) {
            let name = &self.definition.fields[time].name;
            let reason = || invalid!("the time column {name} is NULL, so the row has no chunk");
            violations.extend(null_rows(rows.column(time)).map(|row| (row, reason())));
        }
        violations.extend(self.broken_constraints(rows)?);
        Ok(violations)
    }

    fn long_texts(&self, rows: &RecordBatch) -> Vec<Violation> {
        let mut violations = Vec::new();
        for &column in &self.columns {
            let field = &self.definition.fields[column];
            let Some((most, texts)) = max_length(field).zip(rows.column(column).as_string_view_opt()) else {
                continue;
            };
            for (row, text) in texts.iter().enumerate() {
                if let Some(text) = text.filter(|text| text.chars().nth(most).is_some()).map(excerpt) {
                    let name = &field.name;
                    violations.push((
                        row,
                        invalid!("the value '{text}' does not fit the column {name} (VARCHAR({most}))"),
                    ));
                }
            }
        }
        violations
    }

    /// As in Delta, a constraint that gives NULL is broken too.
    fn broken_constraints(&self, rows: &RecordBatch) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        for Constraint { label, test } in &self.constraints {
            let passed = test.on(rows).context(|| label)?;
            for row in (0..passed.len()).filter(|row| passed.is_null(*row) || !passed.value(*row)) {
                let values = describe_row(rows, test.columns(), row);
                violations.push((row, invalid!("a row with {values} breaks {label}")));
            }
        }
        Ok(violations)
    }
}

/// `a = 1, b = x`: some columns of one row, for a message.
pub fn describe_row(batch: &RecordBatch, columns: &[usize], row: usize) -> String {
    let describe = |column: &usize| {
        let mut text = String::new();
        let written = Values::new(batch.column(*column)).and_then(|values| {
            if values.is_null(row) { Ok(false) } else { values.write_text(row, &mut text).map(|()| true) }
        });
        format!(
            "{} = {}",
            batch.schema().field(*column).name(),
            if written.unwrap_or(false) { excerpt(&text) } else { "NULL".into() }
        )
    };
    columns.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn null_rows(array: &ArrayRef) -> impl Iterator<Item = usize> {
    let rows = if array.null_count() > 0 { array.len() } else { 0 };
    (0..rows).filter(|row| array.is_null(*row))
}

fn is_null(column: &str) -> Error {
    invalid!("the value NULL does not fit the column {column}, which is NOT NULL")
}

/// Refuses a NULL where a type forbids one. The field of a NULL `parent` may be NULL.
fn check_nulls(
    array: &ArrayRef,
    parent: Option<&StructArray>,
    data_type: &schema::DataType,
    nullable: bool,
    name: &str,
) -> Result<()> {
    if !nullable && array.null_count() > parent.map_or(0, Array::null_count) {
        return Err(is_null(name));
    }
    match data_type {
        schema::DataType::Struct(fields) => fields.fields().enumerate().try_for_each(|(at, field)| {
            let parent = array.as_struct();
            check_nulls(
                &child_of(parent, at)?,
                Some(parent),
                &field.data_type,
                field.nullable,
                &format!("{name}.{}", field.name),
            )
        }),
        schema::DataType::Array(list) => {
            let (_, values) = trimmed(array.as_list::<i32>().offsets(), array.as_list::<i32>().values());
            check_nulls(&values, None, &list.element_type, list.contains_null, &format!("{name}[]"))
        }
        schema::DataType::Map(map) => {
            let (_, values) = trimmed(array.as_map().offsets(), array.as_map().values());
            check_nulls(&values, None, &map.value_type, map.value_contains_null, &format!("{name}[]"))
        }
        _ => Ok(()),
    }
}
