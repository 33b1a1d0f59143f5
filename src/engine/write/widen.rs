//! The part of auto-merge that widens a column of numbers, so that it holds what a write brings.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType as Arrow, Int64Type};
use datafusion::execution::SendableRecordBatchStream;
use delta_kernel::schema::PrimitiveType;
use futures::TryStreamExt;

use super::expressions::generated_from;
use crate::engine::query::Spool;
use crate::engine::session::Context;
use crate::error::{Result, bail};
use crate::table::features::column_rules::is_generated_or_identity;
use crate::table::features::widening::{self, can_widen, decimal_digits};
use crate::table::schema::{DataType, StructField, struct_of};
use crate::table::{Definition, Snapshot};
use crate::types::needs::{FieldPath, NeedsByField, inside};
use crate::types::number::Needs;

/// Which types a write may widen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Widening {
    /// Those that Delta lets a table widen in its log alone.
    InLog,
    /// Also those for which the write must rewrite the table, such as `BIGINT` to `DOUBLE`.
    Any,
}

impl Widening {
    /// For a write under auto-merge. An overwrite keeps what it replaces as it is, and so cannot rewrite
    /// the table. Nor can a write to one that is append-only.
    pub fn of(context: &Context, table: &Definition, overwrites: bool) -> Option<Self> {
        let is_in_log = table.is_on(widening::PROPERTY);
        match overwrites || table.is_on(Definition::APPEND_ONLY) {
            true => is_in_log.then_some(Self::InLog),
            false => (is_in_log || context.switches.widen_types).then_some(Self::Any),
        }
    }

    /// Widens those of `fields` that `table` has, except the columns that others depend on or that fill themselves.
    pub fn apply(self, table: &Definition, fields: &mut [StructField], needs: &NeedsByField) -> Result<()> {
        for (column, field) in fields.iter_mut().enumerate().take(table.fields.len()) {
            let is_fixed = table.columns.is_partition(column)
                || is_generated_or_identity(field)
                || generated_from(table, &field.name).is_some();
            if !is_fixed {
                self.widen(&mut field.data_type, std::slice::from_ref(&field.name), needs)?;
            }
        }
        Ok(())
    }

    fn widen(self, own: &mut DataType, path: &[String], needs: &NeedsByField) -> Result<()> {
        match own {
            DataType::Struct(inner) => {
                let mut fields = Vec::from_iter(inner.fields().cloned());
                for field in &mut fields {
                    self.widen(&mut field.data_type, &inside(path, &field.name), needs)?;
                }
                *own = struct_of(fields)?.into();
            }
            DataType::Array(array) => self.widen(&mut array.element_type, path, needs)?,
            DataType::Map(map) => self.widen(&mut map.value_type, path, needs)?,
            DataType::Primitive(number) => {
                let wider = needs.at(path).and_then(|needs| type_for(number, needs));
                if let Some(wider) = wider.filter(|wider| self.allows(own, wider)) {
                    *own = wider;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn allows(self, from: &DataType, to: &DataType) -> bool {
        can_widen(from, to) || (self == Self::Any && *from == DataType::LONG && *to == DataType::DOUBLE)
    }
}

/// The type that a column of the type `own` should have for numbers with these `needs`.
fn type_for(own: &PrimitiveType, needs: Needs) -> Option<DataType> {
    use PrimitiveType::*;
    let is_whole = matches!(own, Byte | Short | Integer | Long);
    if *own == Float {
        needs.exceeds_float.then_some(DataType::DOUBLE)
    } else if is_whole && needs.has_fraction && !needs.exceeds_double {
        Some(DataType::DOUBLE)
    } else if is_whole && !needs.has_fraction && !needs.exceeds_bigint {
        Some(match needs.whole_digits {
            0..=2 => DataType::BYTE,
            3..=4 => DataType::SHORT,
            5..=9 => DataType::INTEGER,
            _ => DataType::LONG,
        })
    } else {
        let (whole, scale) = decimal_digits(own)?;
        let whole = whole.max(u8::try_from(needs.whole_digits).ok()?);
        let scale = scale.max(u8::try_from(needs.scale).ok()?);
        DataType::decimal(whole.checked_add(scale)?, scale).ok()
    }
}

/// Reads `rows` to their end, and returns them with what their numbers need. Each of `targets` is the
/// position of one of their columns, and where in the table that goes.
pub async fn measure(
    context: &Context,
    mut rows: SendableRecordBatchStream,
    targets: &[(usize, FieldPath)],
) -> Result<(SendableRecordBatchStream, NeedsByField)> {
    let mut kept = Spool::new(rows.schema(), &context.job.budget);
    let mut needs = NeedsByField::default();
    while let Some(batch) = rows.try_next().await? {
        targets.iter().try_for_each(|(column, path)| needs.note_values(path, batch.column(*column)))?;
        kept.push(&batch)?;
    }
    Ok((kept.read(), needs))
}

/// Refuses to widen columns unasked if a stored whole number would be rounded as a `DOUBLE`.
pub async fn check_is_exact(base: &Snapshot, widened: &Definition) -> Result<()> {
    for segment in base.used_and_unused().await? {
        let mut batches = base.rows_of(segment).await?;
        while let Some(batch) = batches.try_next().await? {
            for (values, field) in
                batch.columns()[..base.definition.fields.len()].iter().zip(widened.schema().fields())
            {
                if let Some(value) = first_rounded(values, field.data_type()) {
                    bail!(
                        "the column {} of {} cannot be widened to DOUBLE, which would round its value {value}; ALTER it to a DECIMAL",
                        field.name(),
                        base.table
                    );
                }
            }
        }
    }
    Ok(())
}

/// `wider` has the same fields in the same places, and perhaps more after them.
fn first_rounded(values: &ArrayRef, wider: &Arrow) -> Option<i64> {
    match (values.data_type(), wider) {
        (Arrow::Int64, Arrow::Float64) => {
            let is_rounded = |value: &i64| *value as f64 as i128 != i128::from(*value);
            values.as_primitive::<Int64Type>().iter().flatten().find(is_rounded)
        }
        (Arrow::Struct(_), Arrow::Struct(fields)) => {
            let mut children = values.as_struct().columns().iter().zip(fields);
            children.find_map(|(child, field)| first_rounded(child, field.data_type()))
        }
        (Arrow::List(_), Arrow::List(element)) => {
            first_rounded(values.as_list::<i32>().values(), element.data_type())
        }
        (Arrow::Map(..), Arrow::Map(entries, _)) => {
            first_rounded(&(Arc::new(values.as_map().entries().clone()) as ArrayRef), entries.data_type())
        }
        _ => None,
    }
}
