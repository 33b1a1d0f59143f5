//! `CREATE` and `DROP`, of tables, views and schemas.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::execution::SendableRecordBatchStream;

use super::confirm;
use crate::engine::catalog::{Entry, Object, Owner, ResolvedName};
use crate::engine::listing;
use crate::engine::output::Output;
use crate::engine::query::Spool;
use crate::engine::session::{Context, Target};
use crate::engine::write::{
    ColumnSources, TableWriter, WriteMode, WriteSchema, commit_to, fields_of, properties, values,
};
use crate::error::{Context as _, Error, ErrorKind, Result, bail, invalid};
use crate::sql::{CreateTable, CreateView, IfExists, ObjectKind, TableRef};
use crate::table::schema::StructField;
use crate::table::{Definition, RowCounts, Snapshot};

pub async fn table(context: &Context, create: CreateTable) -> Result<Output> {
    if context.catalog().is_temporary_table(&create.table) {
        bail!("{} is a temporary table; drop it first, or write CREATE OR REPLACE TEMP TABLE", create.table);
    }
    let target = context.target(&create.table).await?;
    create_at(context, target, create).await
}

/// It hides any table or view of the same name in the lake. It is a step on the way to a result, so it
/// reports no counts.
pub async fn temporary_table(context: &Context, mut create: CreateTable) -> Result<Output> {
    let (TableRef::Named(name), None) = (&create.table, &create.location) else {
        bail!("a temporary table cannot have a path or a LOCATION")
    };
    if context.catalog().is_temporary(&create.table) {
        bail!("{name} is a temporary view; choose another name for the table");
    }
    let resolved = context.catalog().temporary_tables.lock().place_for(name, context.catalog().stores())?;
    let target = context.target_at(context.catalog().table_in(&resolved)?).await?;
    let exists = target.base.is_some() || context.catalog().kept_rows(&resolved.name).is_some();
    match create.if_exists {
        IfExists::Skip if exists => return Ok(Output::Nothing),
        IfExists::Fail if exists => return Err(already_exists(&target)),
        _ => {}
    }
    let is_plain = create.columns.is_empty() && create.layout.is_none() && create.properties.is_empty();
    match rows_of(context, &target, &mut create).await? {
        Some(rows) if is_plain && has_type_that_delta_lacks(&rows.schema()) => {
            let rows = Spool::of(rows, &context.job).await?.table();
            if let Some(replaced) = &target.base {
                resolved.drop_table(replaced, &context.job).await?;
            }
            context.catalog().temporary_tables.lock().keep(&resolved.name.name, rows);
        }
        rows => {
            store(context, &target, create, rows).await?;
            context.catalog().temporary_tables.lock().add(&resolved.name.name);
        }
    }
    Ok(Output::Nothing)
}

fn has_type_that_delta_lacks(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| fields_of(&Schema::new([field.clone()])).is_err())
}

pub fn already_exists(target: &Target) -> Error {
    invalid!("the table {} already exists; use CREATE OR REPLACE, or IF NOT EXISTS", target.table)
}

async fn create_at(context: &Context, mut target: Target, mut create: CreateTable) -> Result<Output> {
    match (&target.base, create.if_exists) {
        (Some(base), IfExists::Skip) if create.query.is_some() => {
            return listing::written(base.version, RowCounts::default());
        }
        (Some(_), IfExists::Skip) => return Ok(Output::Nothing),
        (Some(_), IfExists::Fail) => return Err(already_exists(&target)),
        _ => {}
    }
    let Some(location) = create.location.take() else { return define(context, &target, create).await };
    let Some(resolved) = target.resolved.clone() else {
        bail!("a table that is named by its path cannot have a LOCATION too")
    };
    let elsewhere = context.catalog().table_at(&location, Some(&resolved.name))?;
    if let Some(base) = &target.base {
        if base.table.folder.url() != elsewhere.folder.url() {
            bail!(
                "{} is at {}, and cannot move to '{location}'; drop it first",
                base.table,
                base.table.folder
            );
        }
        return define(context, &target, create).await;
    }
    let entry = Entry::Location(elsewhere.folder.address());
    let name_it =
        async || if resolved.write_entry(&entry, false).await? { Ok(()) } else { Err(taken(&resolved)) };
    target = context.target_at(elsewhere).await?;
    resolved.forget_lost_location().await?;
    let output = match &target.base {
        Some(base)
            if create.if_exists != IfExists::Replace
                || (create.columns.is_empty() && create.query.is_none()) =>
        {
            adopt(base, &create)?
        }
        Some(_) => define(context, &target, create).await?,
        None => {
            // The entry means nothing until a table is there, so the commit makes both at once.
            target.check_vacant().await?;
            name_it().await?;
            let defined = define(context, &target, create).await;
            if defined.is_err() && !context.job.has_committed() {
                resolved.delete_entry().await.ok();
            }
            defined?
        }
    };
    context.job.begin_commit()?;
    name_it().await.map(|()| output)
}

fn taken(resolved: &ResolvedName) -> Error {
    Error::new(ErrorKind::Conflict, format!("another writer created {} first", resolved.name))
}

/// Gives a name to a table that is already at a `LOCATION`, if the statement agrees with it.
fn adopt(base: &Snapshot, create: &CreateTable) -> Result<Output> {
    let definition = &base.definition;
    let is_same = |(a, b): (&StructField, &StructField)| {
        a.name.eq_ignore_ascii_case(&b.name) && a.data_type == b.data_type
    };
    let agrees = create.query.is_none()
        && (create.columns.is_empty()
            || (create.columns.len() == definition.fields.len()
                && create.columns.iter().zip(&definition.fields).all(is_same)))
        && create.layout.clone().is_none_or(|layout| {
            layout.bound_to(&definition.fields).is_ok_and(|layout| layout == definition.layout)
        })
        && create.properties.iter().all(|(key, value)| definition.property(key) == Some(value));
    if !agrees {
        bail!(
            "{} already holds another table; to name it as it is, give only the LOCATION, or else use CREATE OR REPLACE",
            base.table.folder
        );
    }
    Ok(Output::Nothing)
}

async fn define(context: &Context, target: &Target, mut create: CreateTable) -> Result<Output> {
    target.check_vacant().await?;
    let rows = rows_of(context, target, &mut create).await?;
    store(context, target, create, rows).await
}

/// Starts the statement's query, if it has one.
async fn rows_of(
    context: &Context,
    target: &Target,
    create: &mut CreateTable,
) -> Result<Option<SendableRecordBatchStream>> {
    Ok(match create.query.take() {
        Some(query) if create.columns.is_empty() => Some(context.query(query).await?),
        Some(query) => Some(values::rows_for(context, query).await?),
        None if create.columns.is_empty() => {
            bail!("the table {} needs a list of columns, or AS and a query", target.table)
        }
        None => None,
    })
}

async fn store(
    context: &Context,
    target: &Target,
    create: CreateTable,
    rows: Option<SendableRecordBatchStream>,
) -> Result<Output> {
    let fields = match &rows {
        Some(rows) if create.columns.is_empty() => fields_of(&rows.schema())?,
        Some(rows) if rows.schema().fields().len() != create.columns.len() => {
            bail!(
                "the table has {} columns, and the query gives {}",
                create.columns.len(),
                rows.schema().fields().len()
            )
        }
        _ => create.columns,
    };
    let layout = create.layout.unwrap_or_default();
    let properties = properties::checked(create.properties)?;
    let definition = match &target.base {
        Some(base) => base.definition.replaced(fields, layout, properties),
        None => Definition::new(fields, layout, properties, context.catalog().clock.now()),
    };
    let typed = definition.context(|| format!("cannot create {}", target.table))?;
    let definition = Arc::new(properties::settled(context, None, &typed)?);
    let has_query = rows.is_some();
    let mut writer =
        TableWriter::new(context, target, WriteSchema::defining(definition.clone()), WriteMode::Recreate)
            .await?;
    if let Some(rows) = rows {
        writer.push_all(rows, &ColumnSources::identity(&definition)).await?;
    }
    let mut change = writer.finish().await?.parameter("layout", &definition.layout);
    change.operation = match (target.base.is_some(), has_query) {
        (false, false) => "CREATE TABLE",
        (false, true) => "CREATE TABLE AS SELECT",
        (true, false) => "CREATE OR REPLACE TABLE",
        (true, true) => "CREATE OR REPLACE TABLE AS SELECT",
    };
    change.metrics.retain(|_, _| has_query);
    let committed = commit_to(context, target, change).await?;
    if has_query { committed.try_into() } else { Ok(Output::Nothing) }
}

pub async fn view(context: &Context, create: CreateView) -> Result<Output> {
    if create.is_temporary && create.name.schema.is_some() {
        bail!("a temporary view belongs to no schema; name it without one");
    }
    let (resolved, found) = context.catalog().find(&create.name).await?;
    match (&found, create.if_exists) {
        (Some(_), IfExists::Skip) => return Ok(Output::Nothing),
        (Some(Object::Table { .. }), _) => {
            bail!("{} is a table; choose another name for the view", resolved.name)
        }
        (Some(Object::View { is_temporary, .. }), _) if *is_temporary != create.is_temporary => {
            bail!(
                "the view {} already exists, and {} temporary; drop it first",
                resolved.name,
                if *is_temporary { "is" } else { "is not" }
            )
        }
        (Some(_), IfExists::Fail) => {
            bail!("the view {} already exists; use CREATE OR REPLACE VIEW", resolved.name)
        }
        _ => {}
    }
    context.view_columns(&resolved.name.to_string(), &create.text, create.is_temporary, &[]).await?;
    if create.is_temporary {
        context.catalog().set_temporary_view(&resolved.name.name, Some(create.text));
        return Ok(Output::Nothing);
    }
    warn_of_conventions(context, "a TEMP VIEW follows the session");
    context.job.begin_commit()?;
    resolved.forget_lost_location().await?;
    if resolved.write_entry(&Entry::View(create.text), found.is_some()).await? {
        Ok(Output::Nothing)
    } else {
        Err(taken(&resolved))
    }
}

pub async fn drop(context: &Context, kind: ObjectKind, table: &TableRef, if_exists: bool) -> Result<Output> {
    let TableRef::Named(name) = table else {
        bail!("DROP takes a name in the lake; to remove a table elsewhere, delete its folder")
    };
    if kind == ObjectKind::Table && context.catalog().kept_rows(name).is_some() {
        context.catalog().temporary_tables.lock().remove(&name.name);
        return Ok(Output::Nothing);
    }
    let (resolved, found) = context.catalog().find(name).await?;
    let is_materialized =
        matches!(&found, Some(Object::Table { snapshot, .. }) if snapshot.definition.view_query().is_some());
    let kind = match (kind, &found) {
        (ObjectKind::View, _) if is_materialized => {
            bail!("{} is a materialized view; use DROP MATERIALIZED VIEW", resolved.name)
        }
        (ObjectKind::MaterializedView, Some(Object::Table { .. })) if !is_materialized => {
            bail!("{} is a table; use DROP TABLE", resolved.name)
        }
        (ObjectKind::MaterializedView, _) => ObjectKind::Table,
        (kind, _) => kind,
    };
    if let (Some(Object::Table { snapshot, .. }), ObjectKind::Table) = (&found, kind)
        && context.catalog().is_temporary_table(table)
    {
        context.catalog().temporary_tables.lock().remove(&name.name);
        return resolved.drop_table(snapshot, &context.job).await.map(|()| Output::Nothing);
    }
    if let (Some(Object::Table { snapshot, is_external: false }), ObjectKind::Table, true) =
        (&found, kind, context.job.consent.is_needed)
    {
        let unused = snapshot
            .manifest()
            .await
            .map_or(&[][..], |manifest| &manifest.unused)
            .iter()
            .map(|each| &each.segment);
        let segments: Vec<_> = snapshot.segments.iter().chain(unused).map(Arc::as_ref).collect();
        context
            .job
            .consent
            .ask(format!("This deletes {}, and all of its history.", confirm::amount(snapshot, &segments)))
            .await?;
    }
    let job = &context.job;
    match (found, kind) {
        (None, ObjectKind::Table) => {
            let dropped = context.catalog().table_in(&resolved)?;
            let was_away = context.catalog().forget_location(&resolved).await?;
            if !resolved.finish_drop(&dropped).await? && !was_away && !if_exists {
                return Err(context.not_found(table).await);
            }
            context.catalog().forget_table(&dropped, &Owner::named(dropped.folder.name())).await?;
        }
        (None, _) if if_exists => {}
        (None, _) => return Err(context.not_found(table).await),
        (Some(Object::View { .. }), ObjectKind::Table) => bail!("{} is a view; use DROP VIEW", resolved.name),
        (Some(Object::Table { .. }), ObjectKind::View) => {
            bail!("{} is a table; use DROP TABLE", resolved.name)
        }
        (Some(Object::View { is_temporary: true, .. }), _) => {
            context.catalog().set_temporary_view(&name.name, None)
        }
        (Some(Object::View { .. } | Object::Table { is_external: true, .. }), _) => {
            job.begin_commit()?;
            resolved.delete_entry().await?
        }
        (Some(Object::Table { snapshot, .. }), _) => {
            let owner = context.catalog().owner(&snapshot.table).await;
            resolved.drop_table(&snapshot, job).await?;
            context.catalog().forget_table(&snapshot.table, &owner).await?;
        }
    }
    Ok(Output::Nothing)
}

pub async fn schema(context: &Context, name: &str, if_exists: IfExists) -> Result<Output> {
    match context.catalog().find_schema(name).await? {
        Some(name) if if_exists == IfExists::Fail => {
            bail!("the schema {name} already exists; use IF NOT EXISTS")
        }
        Some(_) => {}
        None => {
            context.job.begin_commit()?;
            context.catalog().create_schema(name).await?
        }
    }
    Ok(Output::Nothing)
}

pub async fn drop_schema(context: &Context, name: &str, if_exists: bool) -> Result<Output> {
    match context.catalog().find_schema(name).await? {
        Some(name) => context.catalog().drop_schema(&name, &context.job).await?,
        None if if_exists => {}
        None => bail!("there is no schema {name}; SHOW SCHEMAS lists those there are"),
    }
    Ok(Output::Nothing)
}

/// For a session whose settings would give a stored query another meaning.
pub fn warn_of_conventions(context: &Context, remedy: &str) {
    if context.conventions.zone.is_some() || !context.conventions.divides_whole_numbers {
        context.job.warn(format!(
            "a stored view works in UTC and with integer division, whatever a session has set; {remedy}"
        ));
    }
}
