//! The tables of `sys` and `information_schema`. Each is built from the lake when it is queried.

mod information;
mod records;
mod segments;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::{MemTable, TableProvider};
use futures::FutureExt;
use futures::future::BoxFuture;

pub use information::{ColumnInfo, table_type};
pub use segments::SegmentInfo;

use super::Context;
use super::catalog::{Object, Place, SYSTEM_SCHEMAS};
use super::listing::Listing;
use crate::error::{Result, bail, did_you_mean};
use crate::sql::Name;

pub const TABLES: &[(&str, &str)] = &[
    ("information_schema", "columns"),
    ("information_schema", "schemata"),
    ("information_schema", "tables"),
    ("information_schema", "views"),
    ("sys", "load_errors"),
    ("sys", "loads"),
    ("sys", "segments"),
    ("sys", "streams"),
    ("sys", "tasks"),
];

/// Stands among the views being expanded while their columns are listed.
const LISTING: &str = "\0columns";

pub fn holds(name: &Name) -> bool {
    name.schema.as_ref().is_some_and(|schema| SYSTEM_SCHEMAS.contains(&schema.to_lowercase().as_str()))
}

pub async fn open(context: &Context, name: &Name, views: &[String]) -> Result<Arc<dyn TableProvider>> {
    // Listing the columns of a view of this very table needs only its schema, and would never end.
    let context = Some(context).filter(|_| !views.iter().any(|view| view == LISTING));
    let batch = build(context, &name.to_string().to_lowercase()).await?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}

/// With no context, the table has its columns and no rows.
fn build<'a>(context: Option<&'a Context>, name: &'a str) -> BoxFuture<'a, Result<RecordBatch>> {
    let build = async move {
        match name {
            "information_schema.columns" => information::columns(context).await,
            "information_schema.schemata" => information::schemata(context).await,
            "information_schema.tables" => information::tables(context).await,
            "information_schema.views" => information::views(context).await,
            "sys.load_errors" => records::load_errors(context).await,
            "sys.loads" => records::loads(context).await,
            "sys.segments" => segments::all(context).await,
            "sys.streams" => streams(context).await,
            "sys.tasks" => records::tasks(context).await,
            _ => bail!(
                "there is no table {name}{}",
                did_you_mean(name, TABLES.iter().map(|(schema, table)| format!("{schema}.{table}")))
            ),
        }
    };
    build.boxed()
}

/// The tables and views at some places. One that cannot be read is left out, with a warning.
pub async fn objects_at(context: &Context, places: Vec<Place>) -> Vec<(Name, Object)> {
    let mut objects = Vec::new();
    for place in places {
        match context.catalog().object(&place).await {
            Ok(object) => objects.extend(object.map(|object| (place.name, object))),
            Err(cause) => context.job.warn(format!("{} is left out: {cause}", place.name)),
        }
    }
    objects
}

async fn objects(context: Option<&Context>) -> Result<Vec<(Name, Object)>> {
    let Some(context) = context else { return Ok(Vec::new()) };
    Ok(objects_at(context, context.catalog().all_places().await?).await)
}

/// One row for each partition of each stream.
async fn streams(context: Option<&Context>) -> Result<RecordBatch> {
    let mut streams = Vec::new();
    for (name, object) in objects(context).await? {
        if let (Object::Table { snapshot, .. }, Some(context)) = (object, context) {
            match context.pin(snapshot).streams().await {
                Ok(found) => {
                    streams.extend(found.into_iter().map(|(stream, offsets)| (name.clone(), stream, offsets)))
                }
                Err(cause) => context.job.warn(format!("{name} is left out: {cause}")),
            }
        }
    }
    let rows: Vec<_> =
        streams.iter().flat_map(|stream| stream.2.next.iter().map(move |next| (stream, next))).collect();
    Listing::of(&rows)
        .text("datasource", |((table, ..), _)| table)
        .text("stream", |((_, stream, _), _)| &stream.name)
        .text("topic", |((_, stream, _), _)| &stream.topic)
        .number("partition", |(_, (partition, _))| i64::from(**partition))
        .number("next_offset", |(_, (_, offset))| offset.0)
        .text("cluster_id", |((.., offsets), _)| &offsets.identity.cluster_id)
        .text("topic_id", |((.., offsets), _)| &offsets.identity.topic_id)
        .batch()
}
