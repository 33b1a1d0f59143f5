//! Settles which columns a load's table has, and which of the input's fields fill them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema};

use super::columns::Stage;
use super::options::LoadOptions;
use super::rows::Sieve;
use crate::engine::Context;
use crate::engine::changes::with_columns_of;
use crate::engine::context::Target;
use crate::engine::statements::Shape;
use crate::error::{Result, bail, some_of};
use crate::table::Layout;
use crate::table::schema::{column_position, find_field, same_name};
use crate::time::timestamp_type;

pub async fn plan(
    context: &Context,
    target: &Target,
    fields: &Fields,
    layout: Option<Layout>,
    options: &LoadOptions,
) -> Result<(Shape, Sieve)> {
    let listed = options.read.field_names.as_ref();
    let mut given: Vec<_> = fields
        .iter()
        .filter(|field| listed.is_none_or(|names| names.iter().any(|name| same_name(name, field.name()))))
        .cloned()
        .collect();
    // A listed key that no row has is still a field, for expressions to find.
    let absent = listed.into_iter().flatten().filter(|name| find_field(fields, name).is_none());
    given.extend(absent.map(|name| Arc::new(Field::new(name, DataType::Utf8View, true))));
    let given = Fields::from(given);
    let Some(base) = &target.base else {
        // One bad time must cost its own row, not make the whole column text.
        let time = layout
            .iter()
            .filter_map(|layout| find_field(&given, &layout.grain.as_ref()?.column))
            .map(|at| given[at].as_ref().clone());
        let is_time = |field: &Field| {
            field.data_type().is_string()
                || (options.read.date_format.is_some() && field.data_type().is_numeric())
        };
        let known: Fields = time
            .filter(|field| {
                is_time(field) && !options.derived.iter().any(|(name, _)| same_name(name, field.name()))
            })
            .map(|field| field.with_data_type(timestamp_type()))
            .collect();
        let stage = Stage::plan(context, &given, &known, true, options)?;
        if stage.outputs().next().is_none() {
            bail!("the input is empty, so it gives no columns for a new table");
        }
        let shape = Shape::of_new(
            context,
            target,
            with_columns_of(&[], &Schema::new(stage.outputs().cloned().collect::<Vec<_>>()))?,
            layout,
        )
        .await?;
        let stage = Stage::plan(context, &given, shape.written.schema().fields(), false, options)?;
        return Sieve::new(context, stage, &shape.written, options).map(|sieve| (shape, sieve));
    };

    let own = &base.definition;
    let stage = Stage::plan(context, &given, own.schema().fields(), false, options)?;
    let feeds_expression =
        |name: &str| stage.inputs[stage.direct..].iter().any(|field| same_name(field.name(), name));
    let mut brought: Vec<_> = given
        .iter()
        .filter(|field| !feeds_expression(field.name()))
        .map(|field| field.as_ref().clone())
        .collect();
    let unlisted: Vec<&String> = brought
        .iter()
        .map(|field| field.name())
        .filter(|name| listed.is_none() && column_position(&own.fields, name).is_err())
        .collect();
    if !unlisted.is_empty() && !context.switches.auto_merge {
        context.job.warn(format!(
            "{} has no column {}, so the load leaves it out; to add it, SET schema.auto_merge = true",
            base.table,
            some_of(unlisted)
        ));
    }
    brought.extend(stage.derived.iter().map(|derived| derived.field.clone()));
    let evolved = with_columns_of(
        &own.fields,
        &Schema::new(
            brought
                .iter()
                .filter(|field| {
                    context.switches.auto_merge || column_position(&own.fields, field.name()).is_ok()
                })
                .cloned()
                .collect::<Vec<_>>(),
        ),
    );
    if !context.switches.auto_merge && evolved.as_ref().is_ok_and(|evolved| *evolved != own.fields) {
        context.job.warn(format!("the input has struct fields that {} lacks, and the load leaves them out; to add them, SET schema.auto_merge = true", base.table));
    }
    let shape = Shape::of_existing(
        base,
        if context.switches.auto_merge { evolved? } else { own.fields.clone() },
        layout,
        false,
    )
    .await?;
    let sieve = Sieve::new(
        context,
        Stage::plan(context, &given, shape.written.schema().fields(), false, options)?,
        &shape.written,
        options,
    )?;

    let unfilled: Vec<_> = own
        .fields
        .iter()
        .enumerate()
        .filter(|(column, _)| !sieve.fills(*column) && !options.leaves_other_columns() && !fields.is_empty())
        .collect();
    if let Some((_, required)) =
        unfilled.iter().find(|(column, field)| !field.nullable || own.columns.time == Some(*column))
    {
        bail!(
            "the input has no {}, which cannot be NULL; its fields are {}",
            required.name,
            some_of(given.iter().map(|field| field.name()))
        );
    }
    if !unfilled.is_empty() && listed.is_none() {
        context.job.warn(format!(
            "the input has no {}, which is NULL in its rows",
            some_of(unfilled.iter().map(|(_, field)| &field.name))
        ));
    }
    Ok((shape, sieve))
}
