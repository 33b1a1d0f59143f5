//! `INSERT`, `INSERT OVERWRITE` and `REPLACE`.

use arrow::datatypes::Schema;

use super::label;
use crate::engine::output::Output;
use crate::engine::session::{Context, Target};
use crate::engine::write::evolve::with_columns_of;
use crate::engine::write::widen::{self, Widening};
use crate::engine::write::{
    ColumnSources, Overwrite, TableWriter, WriteMode, WriteSchema, commit_to, fields_of, time_range, values,
};
use crate::error::{Context as _, Result, bail, invalid};
use crate::sql::{Insert, InsertMode, Matching};
use crate::table::Definition;
use crate::table::features::column_rules::is_generated_or_identity;
use crate::table::schema::{column_position, find_field};
use crate::types::needs::FieldPath;

pub async fn run(context: &Context, insert: Insert) -> Result<Output> {
    let Insert { table, mode, matching, query, layout, label } = insert;
    let target = context.target(&table).await?;
    if let Some(answer) = label::repeat(context, target.base.as_deref(), label.as_ref()).await? {
        return Ok(answer);
    }
    if target.base.is_none() && layout.is_none() {
        return Err(context.not_found(&table).await.note("To create it here, end the statement with a layout, such as PARTITIONED BY DAY or PARTITIONED BY ALL"));
    }
    let mut rows = if target.base.is_some() {
        values::rows_for(context, query).await?
    } else {
        context.query(query).await?
    };
    let source = named_as_listed(&rows.schema(), &matching)?;
    let matching = settled(context, matching, &target, &source);
    let replaces_all = matches!(mode, InsertMode::Overwrite(None));
    let schema = match &target.base {
        Some(base) => {
            let own = &base.definition;
            let merges = context.switches.auto_merge;
            let is_by_name = matches!(matching, Matching::ByName | Matching::Listed(_));
            let mut fields = if merges && is_by_name {
                with_columns_of(&own.fields, &source)?
            } else {
                own.fields.clone()
            };
            let overwrites = !matches!(mode, InsertMode::Append);
            if let Some(widening) = Widening::of(context, own, overwrites).filter(|_| merges) {
                let needs;
                (rows, needs) = widen::measure(context, rows, &targets(own, &source, is_by_name)).await?;
                widening.apply(own, &mut fields, &needs)?;
            }
            WriteSchema::of_existing(base, fields, layout, replaces_all).await?
        }
        None => WriteSchema::of_new(context, &target, fields_of(&source)?, layout).await?,
    };
    let mapping = mapping(&schema.written, &source, &matching)
        .context(|| format!("cannot insert into {}", target.table))?;

    let mode = match mode {
        InsertMode::Append => WriteMode::Append,
        InsertMode::Overwrite(None) => WriteMode::Overwrite(Overwrite::All),
        InsertMode::Overwrite(Some(test)) => {
            WriteMode::Overwrite(Overwrite::Range(time_range::range(context, *test, &schema.written)?))
        }
    };
    let mut writer = TableWriter::new(context, &target, schema, mode).await?;
    writer.push_all(rows, &mapping).await?;
    commit_to(context, &target, writer.finish().await?.labelled(label.as_ref())).await?.try_into()
}

/// The query's columns, under the names of the statement's list if it has one.
fn named_as_listed(source: &Schema, matching: &Matching) -> Result<Schema> {
    let Matching::Listed(names) = matching else { return Ok(source.clone()) };
    if names.len() != source.fields().len() {
        bail!("the statement lists {} columns, and its rows have {}", names.len(), source.fields().len());
    }
    Ok(Schema::new(
        source
            .fields()
            .iter()
            .zip(names)
            .map(|(field, name)| field.as_ref().clone().with_name(name))
            .collect::<Vec<_>>(),
    ))
}

/// Decides between name and position. A name of the table's that stands in another place shows that
/// the names were meant.
fn settled(context: &Context, matching: Matching, target: &Target, source: &Schema) -> Matching {
    let Some(base) = &target.base else { return matching };
    let places =
        || source.fields().iter().map(|field| find_field(base.definition.schema().fields(), field.name()));
    let is_misplaced = places().enumerate().any(|(at, place)| place.is_some_and(|place| place != at));
    match matching {
        Matching::ByNameIfPossible if is_misplaced || places().all(|place| place.is_some()) => {
            Matching::ByName
        }
        Matching::ByPosition if is_misplaced => {
            context.job.warn("the query has the table's columns in another order, and they were matched by position; add BY NAME to match them by name");
            matching
        }
        _ => matching,
    }
}

fn mapping(definition: &Definition, source: &Schema, matching: &Matching) -> Result<ColumnSources> {
    let columns = definition.schema().fields();
    let given = source.fields();

    if matches!(matching, Matching::ByName | Matching::Listed(_)) {
        let mut sources = vec![None; columns.len()];
        for (at, field) in given.iter().enumerate() {
            let column = column_position(&definition.fields, field.name())
                .map_err(|error| error.note("To add it, SET schema.auto_merge = true"))?;
            if sources[column].replace(at).is_some() {
                bail!("the column {} is given twice", field.name());
            }
        }
        return Ok(ColumnSources(sources));
    }
    by_position(definition, given.len()).ok_or_else(|| {
        invalid!(
            "it has {} columns, and the rows have {}; list the columns to fill, or add BY NAME",
            columns.len(),
            given.len()
        )
    })
}

/// Rows of `width` values fill every column, or all but the generated and identity ones.
fn by_position(definition: &Definition, width: usize) -> Option<ColumnSources> {
    if width == definition.fields.len() {
        return Some(ColumnSources::identity(definition));
    }
    let mut positions = 0..;
    let source = |field| if is_generated_or_identity(field) { None } else { positions.next() };
    let sources: Vec<Option<usize>> = definition.fields.iter().map(source).collect();
    (sources.iter().flatten().count() == width).then_some(ColumnSources(sources))
}

/// The position of each source column that fills one of the table's, with that one's name.
fn targets(definition: &Definition, source: &Schema, is_by_name: bool) -> Vec<(usize, FieldPath)> {
    let mapping = match is_by_name {
        true => Some(ColumnSources::by_name(definition, source)),
        false => by_position(definition, source.fields().len()),
    };
    let sources = mapping.into_iter().flat_map(|mapping| mapping.0);
    sources
        .zip(&definition.fields)
        .filter_map(|(at, column)| Some((at?, vec![column.name.clone()])))
        .collect()
}
