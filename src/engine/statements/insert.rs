//! `INSERT`, `INSERT OVERWRITE` and `REPLACE`.

use arrow::datatypes::Schema;

use crate::engine::output::Output;
use crate::engine::session::{Context, Target};
use crate::engine::write::evolve::{Widening, with_columns_of};
use crate::engine::write::{
    ColumnMapping, Overwrite, TableWriter, WriteMode, WriteSchema, commit_to, fields_of, time_range, values,
};
use crate::error::{Context as _, Result, bail, invalid};
use crate::sql::{Insert, InsertMode, Matching};
use crate::table::Definition;
use crate::table::features::column_rules::{Identity, is_generated};
use crate::table::schema::{column_position, find_field};

pub async fn run(context: &Context, insert: Insert) -> Result<Output> {
    let Insert { table, mode, matching, query, layout } = insert;
    let target = context.target(&table).await?;
    if target.base.is_none() && layout.is_none() {
        return Err(context.not_found(&table).await.note("To create it here, end the statement with a layout, such as PARTITIONED BY DAY or PARTITIONED BY ALL"));
    }
    let rows = if target.base.is_some() {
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
            let widening = Widening::of(context, own, !matches!(mode, InsertMode::Append));
            let fields = match &matching {
                _ if !context.switches.auto_merge => own.fields.clone(),
                Matching::ByName | Matching::Listed(_) => with_columns_of(&own.fields, &source, widening)?,
                _ => with_columns_of(&own.fields, &flat_columns_by_position(own, &source), widening)?,
            };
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
    commit_to(context, &target, writer.finish().await?).await?.try_into()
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

fn mapping(definition: &Definition, source: &Schema, matching: &Matching) -> Result<ColumnMapping> {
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
        return Ok(ColumnMapping(sources));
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
fn by_position(definition: &Definition, width: usize) -> Option<ColumnMapping> {
    if width == definition.fields.len() {
        return Some(ColumnMapping::identity(definition));
    }
    let mut positions = 0..;
    let source =
        |field| if is_generated(field) || Identity::of(field).is_some() { None } else { positions.next() };
    let sources: Vec<Option<usize>> = definition.fields.iter().map(source).collect();
    (sources.iter().flatten().count() == width).then_some(ColumnMapping(sources))
}

/// The source's columns under the names of those that they fill. Matched so, they can widen a type but add no field.
fn flat_columns_by_position(definition: &Definition, source: &Schema) -> Schema {
    let sources = by_position(definition, source.fields().len()).map_or(Vec::new(), |mapping| mapping.0);
    let named = definition
        .fields
        .iter()
        .zip(sources)
        .filter_map(|(column, at)| Some(source.field(at?).clone().with_name(&column.name)));
    Schema::new(Vec::from_iter(named.filter(|field| !field.data_type().is_nested())))
}
