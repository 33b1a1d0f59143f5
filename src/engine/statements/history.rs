//! `DESCRIBE HISTORY`, `DESCRIBE DETAIL` and `RESTORE`.

use serde_json::Value;

use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::commit;
use crate::engine::write::erase::finished_snapshot;
use crate::error::{Context as _, Result};
use crate::sql::{TableRef, When};
use crate::table::History;
use crate::table::upkeep::restore;

pub async fn history(context: &Context, table: &TableRef, limit: Option<usize>) -> Result<Output> {
    let history = History::recent(&context.snapshot(table).await?, limit.unwrap_or(usize::MAX)).await?;
    let readable = history.readable().await?;
    Listing::of(&history.commits.iter().rev().collect::<Vec<_>>())
        .number("version", |commit| i64::from(commit.version))
        .time("timestamp", |commit| commit.timestamp)
        .maybe_text("operation", |commit| commit.operation())
        .maybe_text("operationParameters", |commit| commit.info("operationParameters"))
        .maybe_text("operationMetrics", |commit| commit.info("operationMetrics"))
        .flag("readable", |commit| readable.binary_search(&commit.version).is_ok())
        .output()
}

pub async fn detail(context: &Context, table: &TableRef) -> Result<Output> {
    let latest = context.snapshot(table).await?;
    let definition = &latest.definition;
    let unused = &latest.manifest().await?.unused;
    let history = History::recent(&latest, 1).await?;
    Listing::row()
        .text("format", |()| "delta")
        .text("id", |()| definition.table_id())
        .text("name", |()| &latest.table)
        .text("location", |()| &latest.table.folder)
        .count("version", latest.version.0)
        .time("createdAt", |()| definition.created())
        .time("lastModified", |()| history.commits.last().map(|commit| commit.timestamp))
        .text("layout", |()| &definition.layout)
        .text("partitionColumns", |()| Value::from(definition.layout.partition_columns.clone()))
        .count("numFiles", latest.segments.len() as u64)
        .count("sizeInBytes", latest.segments.iter().map(|segment| segment.size()).sum())
        .count("numRows", latest.count_rows(&latest.segments).await?)
        .count("numUnusedFiles", unused.len() as u64)
        .count("unusedSizeInBytes", unused.iter().map(|each| each.segment.size()).sum())
        .text("properties", |()| {
            Value::Object(
                definition
                    .user_properties()
                    .map(|(key, value)| (key.clone(), value.as_str().into()))
                    .collect(),
            )
        })
        .count("minReaderVersion", definition.protocol.min_reader_version as u64)
        .count("minWriterVersion", definition.protocol.min_writer_version as u64)
        .text("tableFeatures", |()| Value::from_iter(definition.protocol.features()))
        .output()
}

/// The counts are the rows of the segments that come back, and of those that go.
pub async fn restore(context: &Context, table: &TableRef, when: When) -> Result<Output> {
    let base = finished_snapshot(context, table, false).await?;
    let earlier = context.travel(&base, when).await.context(|| format!("cannot restore {}", base.table))?;
    let mut change = restore::plan(&base, &earlier, &context.job).await?;
    change.rows.inserted = earlier.count_rows(&change.add).await?;
    change.rows.deleted = base.count_rows(&change.remove).await?;
    commit(context, &base, change).await?.try_into()
}
