//! Schema auto-merge: adds the columns and struct fields that new values bring.

use arrow::datatypes::{DataType as Arrow, Field, Schema};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use delta_kernel::schema::{ArrayType, MapType};

use crate::error::{Result, bail};
use crate::table::Definition;
use crate::table::features::widening::{self, can_widen};
use crate::table::schema::{DataType, StructField, column_position, delta_field, struct_of};
use crate::variant::is_variant;

/// Whether the files of `table` must be rewritten for some of its `old` fields to become the `new` ones.
pub fn needs_rewrite(table: &Definition, old: &[StructField], new: &[StructField]) -> bool {
    let is_in_log =
        |(from, to): &(DataType, DataType)| table.is_on(widening::PROPERTY) && can_widen(from, to);
    old != new && !widening::retyped(old, new).iter().all(is_in_log)
}

/// The definition that `table` has with the `fields` that auto-merge has made of its own.
pub fn evolved(table: &Definition, mut fields: Vec<StructField>) -> Result<Definition> {
    if !needs_rewrite(table, &table.fields, &fields) {
        widening::record(&table.fields, &mut fields)?;
    }
    table.with_fields(fields)
}

/// `fields` with whatever `source` has and they lack.
pub fn with_columns_of(fields: &[StructField], source: &Schema) -> Result<Vec<StructField>> {
    let mut fields = fields.to_vec();
    source.fields().iter().try_for_each(|field| merge_field(&mut fields, field))?;
    Ok(fields)
}

pub fn merge_field(fields: &mut Vec<StructField>, source: &Field) -> Result<()> {
    match column_position(fields, source.name()) {
        Ok(at) => fields[at].data_type = merged(&fields[at].data_type, source.data_type())?,
        Err(_) => fields.push(delta_field(source)?),
    }
    Ok(())
}

/// `own`, unless `other` gives a NULL its type, or is a wider number.
pub fn wider(own: Arrow, other: &Arrow) -> Arrow {
    match own {
        Arrow::Null => other.clone(),
        _ if own.is_numeric() && other.is_numeric() => comparison_coercion(&own, other).unwrap_or(own),
        _ => own,
    }
}

fn merged(own: &DataType, source: &Arrow) -> Result<DataType> {
    Ok(match (own, source) {
        (DataType::Struct(own), Arrow::Struct(brought))
            if brought.first().is_some_and(|first| first.name() != "c0") && !is_variant(source) =>
        {
            struct_of(with_columns_of(
                &own.fields().cloned().collect::<Vec<_>>(),
                &Schema::new(brought.clone()),
            )?)?
            .into()
        }
        (DataType::Array(own), Arrow::List(element)) => {
            ArrayType::new(merged(&own.element_type, element.data_type())?, own.contains_null).into()
        }
        (DataType::Map(own), Arrow::Map(entries, _)) if let Arrow::Struct(pair) = entries.data_type() => {
            MapType::new(
                own.key_type.clone(),
                merged(&own.value_type, pair[1].data_type())?,
                own.value_contains_null,
            )
            .into()
        }
        _ => own.clone(),
    })
}

/// Edits the fields of the struct at `path`; with no path, the table's own.
pub fn edit_at<T>(
    fields: &mut Vec<StructField>,
    path: &[String],
    edit: impl FnOnce(&mut Vec<StructField>) -> Result<T>,
) -> Result<T> {
    let Some((name, rest)) = path.split_first() else { return edit(fields) };
    let at = column_position(fields, name)?;
    let DataType::Struct(inner) = &fields[at].data_type else {
        bail!("{name} is not a struct, so it has no fields")
    };
    let mut inner: Vec<StructField> = inner.fields().cloned().collect();
    let value = edit_at(&mut inner, rest, edit)?;
    fields[at].data_type = struct_of(inner)?.into();
    Ok(value)
}
