//! Writes the rows of one of Druid's ingestion or compaction specs.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{cast, ident, lit};

use super::commit::commit_to;
use super::evolve::with_columns_of;
use super::schema::{ColumnSources, WriteSchema};
use super::widen::Widening;
use super::writer::{Overwrite, TableWriter, WriteMode};
use crate::engine::session::{Context, Target};
use crate::error::{Context as _, Result, bail};
use crate::ingest::spec::{DataSchema, IndexTask, Ingestion, InputSource, Mode, Opened};
use crate::ingest::{Input, Reject};
use crate::sql::TableRef;
use crate::table::schema::column_position;
use crate::table::{Definition, Grain, Layout, Snapshot};
use crate::time::{Instant, Interval, IntervalSet, timestamp_type};
use crate::types::needs::NeedsByField;

pub async fn compact(
    context: &Context,
    target: &Target,
    interval: Interval,
    spec: &serde_json::Value,
    rejects: &mut Vec<Reject>,
) -> Result<()> {
    let Some(base) = &target.base else {
        return Err(context.not_found(&TableRef::top_level(&target.table.name)).await);
    };
    let segments: Vec<_> =
        base.segments.iter().filter(|segment| interval.overlaps(segment.id.interval)).collect();
    // A chunk is compacted whole, even if the interval covers only part of it.
    let Some(span) = segments.iter().map(|segment| segment.id.interval).reduce(Interval::span) else {
        bail!("{} has no used segment in {interval}, so there is nothing to compact", base.table);
    };
    let own_grain = base.definition.layout.grain.as_ref().map(|grain| grain.granularity.clone());
    let current = DataSchema::of_table(
        &base.definition,
        own_grain,
        segments.iter().all(|segment| segment.is_rolled_up()),
    )?;
    let keeps_chunks =
        spec["granularitySpec"]["segmentGranularity"].is_null() && spec["segmentGranularity"].is_null();
    let mut task = IndexTask::compaction(spec, &base.table.name, span, current)?;
    if let (false, InputSource::Table { interval, .. }) = (keeps_chunks, &mut task.source) {
        *interval = task.schema.segment_granularity.as_ref().map_or(Interval::ALL, |grain| grain.widen(span));
    }
    if let InputSource::Table { interval, .. } = task.source {
        task.schema.intervals = Some(IntervalSet::from_iter([interval]));
    }
    if task.clustered_by.is_empty() {
        task.clustered_by = base.definition.layout.clustered_by.clone();
    }
    ingest(context, target, &Arc::new(task), keeps_chunks, rejects).await
}

/// With `keeps_chunks`, existing chunks keep their width even though the task overwrites them.
/// `rejects` gets the rows that it skips, also if it fails.
pub async fn ingest(
    context: &Context,
    target: &Target,
    task: &Arc<IndexTask>,
    keeps_chunks: bool,
    rejects: &mut Vec<Reject>,
) -> Result<()> {
    let mut sources = Vec::new();
    for source in task.source.leaves() {
        sources.push(open(context, source, task).await?);
    }
    let _share = context.job.budget.memory.admit_load().await;
    let base = target.base.as_deref();
    let time_name = base.map_or(Grain::DEFAULT_COLUMN, time_column);
    let ingestion = Ingestion::discover(task, sources, time_name, &context.state, &context.job).await?;
    let rows = context.run(&ingestion.plan(&context.state)?.into()).await?;

    let grain = task
        .schema
        .segment_granularity
        .clone()
        .map(|granularity| Grain { granularity, column: time_name.to_owned() });
    let layout =
        Some(Layout { grain, partition_columns: Vec::new(), clustered_by: task.clustered_by.clone() });
    // As in Druid, a spec may bring columns that the table has not had.
    let source = rows.schema();
    let mut fields = with_columns_of(base.map_or(&[], |base| &base.definition.fields), &source)?;
    if let Some(base) = base.filter(|_| context.switches.auto_merge)
        && let Some(widening) = Widening::of(context, &base.definition, task.mode != Mode::Append)
    {
        let mut needs = NeedsByField::default();
        needs.note_types(source.fields().iter().map(AsRef::as_ref));
        widening.apply(&base.definition, &mut fields, &needs)?;
    }
    let mut schema = match base {
        Some(base) => WriteSchema::of_existing(base, fields, layout, false).await?,
        None => WriteSchema::of_new(context, target, fields, layout).await?,
    };
    if !task.schema.metrics.is_empty() {
        let mut metrics = base.map(|base| base.definition.metrics()).unwrap_or_default();
        for metric in &task.schema.metrics {
            metrics.insert(
                schema.written.fields[column_position(&schema.written.fields, &metric.name)?].name.clone(),
                metric.type_name.clone(),
            );
        }
        schema = schema.with_property(base, Definition::METRICS, Some(serde_json::to_string(&metrics)?))?;
    }

    let mapping = ColumnSources::by_name(&schema.written, &rows.schema());
    let intervals = task.schema.intervals.clone().filter(|_| task.mode == Mode::DropExisting);
    let mode = match task.mode {
        Mode::Append => WriteMode::Append,
        _ => WriteMode::Overwrite(Overwrite::Chunks { intervals, keeps_chunks }),
    };
    let mut writer = TableWriter::new(context, target, schema, mode).await?;
    if let Some(rows) = task.max_rows {
        writer = writer.with_max_rows(rows as usize);
    }
    if task.schema.rolls_up {
        writer = writer.rolled_up();
    }
    let pushed = writer.push_all(rows, &mapping).await;
    *rejects = ingestion.take_rejects();
    pushed?;
    ingestion.warn_of_faults();
    let change = writer.finish().await?;
    if change.rows.inserted == 0 && (task.mode != Mode::DropExisting || base.is_none()) {
        context.job.warn(format!("the task found no row to store, so {} is as it was", target.table));
        return Ok(());
    }
    commit_to(context, target, change).await.map(drop)
}

fn time_column(snapshot: &Snapshot) -> &str {
    snapshot.definition.layout.grain.as_ref().map_or(Grain::DEFAULT_COLUMN, |grain| &grain.column)
}

async fn open_files(context: &Context, inputs: &[Input], task: &IndexTask) -> Result<Opened> {
    Opened::files(inputs, task, &context.catalog().host(), context.state.as_ref(), &context.job).await
}

async fn open(context: &Context, source: &InputSource, task: &IndexTask) -> Result<Opened> {
    let (name, interval, filter) = match source {
        InputSource::Table { name, interval, filter } => (name, interval, filter.clone()),
        InputSource::Files(inputs) => return open_files(context, inputs, task).await,
        InputSource::Objects(objects) => {
            return open_files(context, &objects.inputs(context.catalog().stores()).await?, task).await;
        }
        InputSource::Combined(_) => return Ok(Opened::Text(Vec::new())),
    };
    let snapshot = context.snapshot(&TableRef::top_level(name)).await?;
    let time = column_position(&snapshot.definition.fields, time_column(&snapshot))
        .context(|| format!("{name} has no time to read rows by"))?;
    let field = snapshot.definition.schema().field(time);
    let column = ident(field.name());
    let column = if *field.data_type() == timestamp_type() { column } else { cast(column, timestamp_type()) };
    let at = |time: Instant| lit(ScalarValue::TimestampMicrosecond(Some(time.micros()), Some("UTC".into())));
    let filters = [column.clone().gt_eq(at(interval.start())), column.lt(at(interval.end()))];
    let filters = if *interval == Interval::ALL { &[] } else { &filters[..] };
    Ok(Opened::Table {
        rows: context.scan_for_query(&snapshot).scan(context.state.as_ref(), None, filters, None).await?,
        time,
        filter,
    })
}
