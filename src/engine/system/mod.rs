//! The tables of `sys` and `information_schema`. Each is built from the lake when it is queried.

mod records;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{MemTable, TableProvider};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Context;
use super::catalog::{Object, Place, SYSTEM_SCHEMAS, TOP_LEVEL};
use super::listing::Listing;
use crate::error::{Result, bail, did_you_mean};
use crate::sql::{Name, display_name};
use crate::table::schema::sql_type;
use crate::table::{Reason, Segment, Snapshot};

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

const CATALOG: &str = "lakesh";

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
            "information_schema.columns" => columns(context).await,
            "information_schema.schemata" => schemata(context).await,
            "information_schema.tables" => tables(context).await,
            "information_schema.views" => views(context).await,
            "sys.load_errors" => records::load_errors(context).await,
            "sys.loads" => records::loads(context).await,
            "sys.segments" => all_segments(context).await,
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

fn schema_of(name: &Name) -> String {
    name.schema.clone().unwrap_or(TOP_LEVEL.into())
}

pub fn table_type(object: &Object) -> &'static str {
    if matches!(object, Object::View { .. }) { "VIEW" } else { "TABLE" }
}

async fn schemata(context: Option<&Context>) -> Result<RecordBatch> {
    let mut names = Vec::new();
    if let Some(context) = context {
        names = [
            vec![TOP_LEVEL.into()],
            context.catalog().schemas().await?,
            SYSTEM_SCHEMAS.map(String::from).into(),
        ]
        .concat();
    }
    Listing::of(&names).text("CATALOG_NAME", |_| CATALOG).text("SCHEMA_NAME", |name| name).batch()
}

async fn tables(context: Option<&Context>) -> Result<RecordBatch> {
    let own = objects(context)
        .await?
        .into_iter()
        .map(|(name, object)| (schema_of(&name), name.name, table_type(&object)));
    let system = TABLES
        .iter()
        .filter(|_| context.is_some())
        .map(|(schema, table)| (schema.to_string(), table.to_string(), "SYSTEM_TABLE"));
    Listing::of(&own.chain(system).collect::<Vec<_>>())
        .text("TABLE_CATALOG", |_| CATALOG)
        .text("TABLE_SCHEMA", |table| &table.0)
        .text("TABLE_NAME", |table| &table.1)
        .text("TABLE_TYPE", |table| table.2)
        .batch()
}

async fn views(context: Option<&Context>) -> Result<RecordBatch> {
    let text_of =
        |(name, object)| if let Object::View { text, .. } = object { Some((name, text)) } else { None };
    Listing::of(&objects(context).await?.into_iter().filter_map(text_of).collect::<Vec<_>>())
        .text("TABLE_CATALOG", |_| CATALOG)
        .text("TABLE_SCHEMA", |(name, _)| schema_of(name))
        .text("TABLE_NAME", |(name, _)| &name.name)
        .text("VIEW_DEFINITION", |(_, text)| text)
        .batch()
}

/// A column, as `DESCRIBE` and `information_schema.columns` show it.
pub struct ColumnInfo {
    pub name: String,
    pub data_type: DataType,
    pub is_nullable: bool,
    pub comment: Option<String>,
}

impl ColumnInfo {
    pub fn of_result(schema: &SchemaRef) -> Vec<Self> {
        let info = |field: &arrow::datatypes::FieldRef| Self {
            name: display_name(field.name()).into(),
            data_type: field.data_type().clone(),
            is_nullable: true,
            comment: None,
        };
        schema.fields().iter().map(info).collect()
    }

    pub fn of_table(snapshot: &Snapshot) -> Vec<Self> {
        let columns =
            Self::of_result(snapshot.definition.schema()).into_iter().zip(&snapshot.definition.fields);
        columns
            .map(|(info, field)| Self {
                is_nullable: field.nullable,
                comment: crate::table::schema::metadata_text(field, "comment"),
                ..info
            })
            .collect()
    }

    pub fn nullable_word(&self) -> &'static str {
        if self.is_nullable { "YES" } else { "NO" }
    }

    fn jdbc_type(&self) -> i64 {
        match &self.data_type {
            DataType::Float32 => 6,
            DataType::Boolean => 16,
            DataType::Timestamp(..) | DataType::Date32 => 93,
            other if other.is_integer() => -5,
            other if other.is_numeric() => 8,
            other if other.is_string() => 12,
            _ => 1111,
        }
    }
}

async fn columns(context: Option<&Context>) -> Result<RecordBatch> {
    let mut tables = Vec::new();
    if let Some(context) = context {
        for (name, object) in objects(Some(context)).await? {
            let columns = match object {
                Object::Table { snapshot, .. } => Ok(ColumnInfo::of_table(&snapshot)),
                Object::View { text, .. } => context
                    .afresh()
                    .open_view(&name.to_string(), &text, &[LISTING.to_owned()])
                    .await
                    .map(|view| ColumnInfo::of_result(&view.schema())),
            };
            match columns {
                Ok(columns) => tables.push((schema_of(&name), name.name, columns)),
                Err(cause) => context.job.warn(format!("{name} is left out: {cause}")),
            }
        }
        for (schema, table) in TABLES {
            let columns = ColumnInfo::of_result(&build(None, &format!("{schema}.{table}")).await?.schema());
            tables.push((schema.to_string(), table.to_string(), columns));
        }
    }
    let rows: Vec<_> = tables
        .iter()
        .flat_map(|table| (1i64..).zip(&table.2).map(move |(position, column)| (table, position, column)))
        .collect();
    Listing::of(&rows)
        .text("TABLE_CATALOG", |_| CATALOG)
        .text("TABLE_SCHEMA", |(table, ..)| &table.0)
        .text("TABLE_NAME", |(table, ..)| &table.1)
        .text("COLUMN_NAME", |(.., column)| &column.name)
        .number("ORDINAL_POSITION", |(_, position, _)| *position)
        .maybe_text("COLUMN_DEFAULT", |_| None::<&str>)
        .text("IS_NULLABLE", |(.., column)| column.nullable_word())
        .text("DATA_TYPE", |(.., column)| sql_type(&column.data_type))
        .number("JDBC_TYPE", |(.., column)| column.jdbc_type())
        .maybe_text("COLUMN_COMMENT", |(.., column)| column.comment.as_ref())
        .batch()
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

/// A segment, as `SHOW SEGMENTS` and `sys.segments` show it.
pub struct SegmentInfo {
    pub snapshot: Arc<Snapshot>,
    pub segment: Arc<Segment>,
    pub rows: u64,
    pub unused_reason: Option<Reason>,
}

impl SegmentInfo {
    /// Used and unused alike, in time order.
    pub async fn of_table(snapshot: &Arc<Snapshot>) -> Result<Vec<Self>> {
        let unused = snapshot
            .manifest()
            .await?
            .unused
            .iter()
            .map(|each| (each.segment.clone(), Some(each.mark.reason)));
        let all: Vec<_> =
            snapshot.segments.iter().map(|segment| (segment.clone(), None)).chain(unused).collect();
        let mut infos = Vec::new();
        for (segment, unused_reason) in all {
            let rows = snapshot.table.count_rows(&segment, &snapshot.definition.columns).await?;
            infos.push(Self { snapshot: snapshot.clone(), segment, rows, unused_reason });
        }
        infos.sort_by_key(|info| info.segment.id);
        Ok(infos)
    }

    pub fn id(&self) -> String {
        self.snapshot.id_of(&self.segment)
    }
}

async fn all_segments(context: Option<&Context>) -> Result<RecordBatch> {
    let mut segments = Vec::new();
    for (name, object) in objects(context).await? {
        if let (Object::Table { snapshot, .. }, Some(context)) = (object, context) {
            match SegmentInfo::of_table(&context.pin(snapshot)).await {
                Ok(infos) => segments.extend(infos),
                Err(cause) => context.job.warn(format!("{name} is left out: {cause}")),
            }
        }
    }
    let is_used = |info: &SegmentInfo| i64::from(info.unused_reason.is_none());
    let dimensions = |info: &SegmentInfo| {
        let definition = &info.snapshot.definition;
        let metrics = definition.metrics();
        let names =
            definition.fields.iter().enumerate().filter(|(at, field)| {
                Some(*at) != definition.columns.time && !metrics.contains_key(&field.name)
            });
        serde_json::Value::from_iter(names.map(|(_, field)| field.name.clone()))
    };
    Listing::of(&segments)
        .text("segment_id", SegmentInfo::id)
        .text("datasource", |info| &info.snapshot.table.name)
        .time("start", |info| info.segment.id.interval.start())
        .time("end", |info| info.segment.id.interval.end())
        .number("size", |info| info.segment.add.size)
        .text("version", |info| info.segment.id.version)
        .number("partition_num", |info| i64::from(info.segment.id.partition))
        .number("num_replicas", is_used)
        .number("num_rows", |info| info.rows as i64)
        .number("is_active", is_used)
        .number("is_published", is_used)
        .number("is_available", is_used)
        .number("is_realtime", |_| 0)
        .number("is_overshadowed", |info| i64::from(info.unused_reason == Some(Reason::Replaced)))
        .text(
            "shard_spec",
            |info| serde_json::json!({"type": "numbered", "partitionNum": info.segment.id.partition}),
        )
        .text("dimensions", dimensions)
        .text("metrics", |info| serde_json::Value::from_iter(info.snapshot.definition.metrics().into_keys()))
        .maybe_text("last_compaction_state", |_| None::<&str>)
        .flag("is_used", |info| info.unused_reason.is_none())
        .maybe_text("unused_reason", |info| info.unused_reason.map(Reason::name))
        .text("path", |info| info.segment.path())
        .batch()
}
