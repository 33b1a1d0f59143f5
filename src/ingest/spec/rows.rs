//! Runs an index task over its input, in Druid's order: flatten, read the time, transform, filter,
//! roll up.
//!
//! The input is read twice. The first pass discovers dimensions, and which of them hold lists.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::block::{Block, Origin};
use super::columns::{Seen, column};
use super::filter::Filter;
use super::schema::{Aggregate, Dimension, Kind, Metric};
use super::value::Value;
use super::{IndexTask, rollup};
use crate::error::{Error, Result, counted, invalid};
use crate::ingest::{Format, Input, Reject, files, parquet, text};
use crate::job::Job;
use crate::table::Table;
use crate::table::schema::same_name;
use crate::time::{Instant, Interval, timestamp_type};
use crate::types::Fractions;

/// One of a task's sources, ready to be read.
#[derive(Clone, Debug)]
pub enum Opened {
    Text(Vec<Input>),
    Parquet(Arc<dyn ExecutionPlan>),
    Table { rows: Arc<dyn ExecutionPlan>, time: usize, filter: Option<Arc<Filter>> },
}

impl Opened {
    /// `host` lends its store and cache.
    pub async fn files(
        inputs: &[Input],
        task: &IndexTask,
        host: &Table,
        state: &dyn Session,
        job: &Job,
    ) -> Result<Self> {
        match files::inputs_of(Format::Parquet, inputs, &task.format.options)? {
            Some(inputs) => Ok(Self::Parquet(
                parquet::table(&inputs, host, job).await?.scan(state, None, &[], None).await?,
            )),
            None => Ok(Self::Text(inputs.to_vec())),
        }
    }
}

/// The rows that could not be read in full.
#[derive(Debug, Default)]
struct Faults {
    dropped_rows: u64,
    nulled_values: u64,
    first: Option<Error>,
    /// The first of the dropped rows.
    rejects: Vec<Reject>,
}

#[derive(Clone, Debug)]
pub struct Ingestion {
    task: Arc<IndexTask>,
    sources: Vec<Opened>,
    context: Arc<TaskContext>,
    job: Job,
    dimensions: Vec<Dimension>,
    /// The time, the dimensions, the metrics, and for a rollup the time before it was floored.
    schema: SchemaRef,
    faults: Arc<Mutex<Faults>>,
}

impl Ingestion {
    /// Makes the first pass over the input. The time column will be called `time_name`.
    pub async fn discover(
        task: &Arc<IndexTask>,
        sources: Vec<Opened>,
        time_name: &str,
        state: &SessionState,
        job: &Job,
    ) -> Result<Self> {
        let dimensions = task.schema.dimensions.clone();
        let mut this = Self {
            task: task.clone(),
            sources,
            context: state.task_ctx(),
            job: job.clone(),
            dimensions,
            schema: Arc::new(Schema::empty()),
            faults: Arc::default(),
        };
        let mut seen: Vec<(String, Seen)> = Vec::new();
        if task.schema.discovers.is_some()
            || this.dimensions.iter().any(|dimension| matches!(dimension.kind, Kind::String | Kind::Auto))
        {
            let mut blocks = this.map_blocks(Self::look_at);
            while let Some(fields) = blocks.try_next().await? {
                for (name, more) in fields {
                    match seen.iter_mut().find(|(known, _)| same_name(known, &name)) {
                        Some((_, known)) => known.merge(more),
                        None => seen.push((name, more)),
                    }
                }
            }
        }
        if let Some(kind) = task.schema.discovers {
            let is_flattened =
                |name: &str| task.format.flattened.iter().any(|(flattened, _)| flattened == name);
            let is_wanted = |(name, seen): &&(String, Seen)| {
                let has_value = seen.has_value() || task.format.keeps_null_columns;
                !task.schema.excludes(name)
                    && (is_flattened(name) || (has_value && (!seen.objects || kind == Kind::Auto)))
            };
            this.dimensions.extend(seen.iter().filter(is_wanted).map(|(name, _)| Dimension::new(name, kind)));
        }
        let stored = this.sources.iter().find_map(|source| {
            if let Opened::Table { rows, .. } = source { Some(rows.schema()) } else { None }
        });
        let mut fields = vec![Field::new(time_name, timestamp_type(), true)];
        for dimension in &mut this.dimensions {
            let stored = stored.as_ref().filter(|_| dimension.kind == Kind::Stored).and_then(|schema| {
                schema.fields().iter().find(|field| same_name(field.name(), &dimension.name))
            });
            let seen = seen
                .iter()
                .find(|(name, _)| same_name(name, &dimension.name))
                .map_or(Seen::default(), |(_, seen)| *seen);
            let data_type = stored.map_or_else(|| seen.settle(dimension), |field| field.data_type().clone());
            fields.push(Field::new(&dimension.name, data_type, true));
        }
        fields.extend(
            task.schema.metrics.iter().map(|metric| Field::new(&metric.name, metric.data_type(), true)),
        );
        fields.extend(task.schema.rolls_up.then(|| Field::new(rollup::EXACT_TIME, timestamp_type(), true)));
        this.schema = Arc::new(Schema::new(fields));
        Ok(this)
    }

    /// The plan that gives the rows to store.
    pub fn plan(&self, state: &SessionState) -> Result<LogicalPlan> {
        let table = StreamingTable::try_new(self.schema.clone(), vec![Arc::new(self.clone())])?;
        let rows = LogicalPlanBuilder::scan("\0input", provider_as_source(Arc::new(table)), None)?;
        if self.task.schema.rolls_up {
            rollup::roll_up(rows, &self.task.schema.metrics, state)
        } else {
            Ok(rows.build()?)
        }
    }

    /// Tells the user of the rows that could not be read in full.
    pub fn warn_of_faults(&self) {
        let Faults { dropped_rows, nulled_values, first: Some(first), .. } = &*self.faults.lock() else {
            return;
        };
        self.job.warn(format!("skipped {} that could not be read, and stored NULL for {} that did not fit. For example: {first}", counted(*dropped_rows, "row"), counted(*nulled_values, "value")));
    }

    /// The rows that were skipped, in the order of the input.
    pub fn take_rejects(&self) -> Vec<Reject> {
        let mut rejects = std::mem::take(&mut self.faults.lock().rejects);
        rejects.sort_by_key(|reject| (reject.source.clone(), reject.line));
        rejects
    }

    fn map_blocks<T: Send + 'static>(
        &self,
        work: fn(&Self, &Block<'_>) -> Result<T>,
    ) -> BoxStream<'static, Result<T>> {
        let this = Arc::new(self.clone());
        let read = move |source: Opened| {
            let this = this.clone();
            let (rows, time, filter) = match source {
                Opened::Text(inputs) => {
                    let (options, job) = (this.task.format.options.clone(), this.job.clone());
                    return Ok(text::map_rows(&text::Feed::Files(inputs), &options, &job, move |rows| {
                        work(&this, &Block::new(&this.task, Origin::Text(&rows))?)
                    }));
                }
                Opened::Parquet(rows) => (rows, None, None),
                Opened::Table { rows, time, filter } => (rows, Some(time), filter),
            };
            let (batches, threads) = (execute_stream(rows, this.context.clone())?, this.job.budget.threads);
            let run = move |mut batch: RecordBatch| {
                let origin = |batch| time.map_or(Origin::Parquet(batch), |time| Origin::Table(batch, time));
                let whole = batch.clone();
                if let Some(filter) = &filter {
                    let block = Block::new(&this.task, origin(&whole))?;
                    batch = filter_record_batch(
                        &whole,
                        &filter.matches(block.len(), &|name| block.input(name))?.into(),
                    )?;
                }
                work(&this, &Block::new(&this.task, origin(&batch))?)
            };
            let spawn = move |batch| {
                let run = run.clone();
                async move { tokio::task::spawn_blocking(move || run(batch)).await? }
            };
            Ok::<_, Error>(batches.map_err(Error::from).map_ok(spawn).try_buffered(threads).boxed())
        };
        futures::stream::iter(self.sources.clone()).map(read).try_flatten().boxed()
    }

    fn look_at(&self, block: &Block<'_>) -> Result<Vec<(String, Seen)>> {
        let listed = self
            .dimensions
            .iter()
            .filter(|dimension| matches!(dimension.kind, Kind::String | Kind::Auto))
            .map(|dimension| dimension.name.as_str());
        let others = block
            .names()
            .into_iter()
            .filter(|name| self.task.schema.discovers.is_some() && !self.task.schema.excludes(name));
        let look = |name: &str| {
            let mut seen = Seen::default();
            block.values(name)?.iter().for_each(|value| seen.note(value));
            Ok((name.to_owned(), seen))
        };
        listed.chain(others).map(look).collect()
    }

    fn convert(&self, block: &Block<'_>) -> Result<RecordBatch> {
        let schema = &self.task.schema;
        let mut keeps = schema.filter.as_ref().map_or(Ok(vec![true; block.len()]), |filter| {
            filter.matches(block.len(), &|name| block.values(name))
        })?;
        let mut dropped = block.rejects().to_vec();
        let mut times = Vec::new();
        for (row, time) in block.times()?.into_iter().enumerate() {
            let time = time.map_err(|fault| dropped.push(block.locate(row, fault))).ok();
            keeps[row] &= time.is_some_and(|time| {
                schema.intervals.as_ref().is_none_or(|intervals| intervals.contains(time))
            });
            times.push(time);
        }
        let timestamps = |map: &dyn Fn(Instant) -> Instant| -> ArrayRef {
            Arc::new(
                TimestampMicrosecondArray::from_iter(
                    times.iter().map(|time| time.map(|time| map(time).micros())),
                )
                .with_data_type(timestamp_type()),
            )
        };
        let (mut arrays, mut nulled) = (vec![timestamps(&|time| self.floor(time))], Vec::new());
        let mut fault =
            |row: usize, fault: Error| nulled.extend(keeps[row].then(|| block.locate(row, fault)));
        for (dimension, field) in self.dimensions.iter().zip(&self.schema.fields()[1..]) {
            arrays.push(match block.array(&dimension.name).filter(|_| dimension.kind == Kind::Stored) {
                Some(stored) => stored.clone(),
                None => column(
                    block.transformed(&dimension.name)?,
                    dimension,
                    field.data_type(),
                    Fractions::CutNumbers,
                    &mut fault,
                )?,
            });
        }
        for metric in &schema.metrics {
            let binary = block.array(&metric.field).filter(|array| array.data_type().is_binary());
            arrays.push(match (metric.aggregate, binary) {
                (Aggregate::Sketch(sketch), Some(stored)) => {
                    sketch.of_binary(stored, &passes(metric, block)?)?
                }
                (Aggregate::Sketch(sketch), None) => {
                    sketch.column(&metric.name, metric_values(metric, block)?, &mut fault)?
                }
                _ => column(
                    metric_values(metric, block)?,
                    &Dimension::new(&metric.name, metric.kind),
                    &metric.kind.data_type(),
                    Fractions::CutNumbersAndText,
                    &mut fault,
                )?,
            });
        }
        arrays.extend(schema.rolls_up.then(|| timestamps(&|time| time)));
        self.count_faults(dropped, nulled)?;
        Ok(filter_record_batch(
            &RecordBatch::try_new(self.schema.clone(), arrays)?,
            &BooleanArray::from(keeps),
        )?)
    }

    /// Applies `queryGranularity`, which never moves a row out of its chunk.
    fn floor(&self, time: Instant) -> Instant {
        let Some(query) = &self.task.schema.query_granularity else { return time };
        let start = |grain: &Option<crate::time::Granularity>| {
            grain.as_ref().map_or(Interval::ALL, |grain| grain.bucket(time)).start()
        };
        start(query).max(start(&self.task.schema.segment_granularity)).max(Instant::FIRST)
    }

    fn count_faults(&self, dropped: Vec<Reject>, nulled: Vec<Reject>) -> Result<()> {
        let mut faults = self.faults.lock();
        faults.dropped_rows += dropped.len() as u64;
        faults.nulled_values += nulled.len() as u64;
        faults.first = faults.first.take().or(dropped.iter().chain(&nulled).next().map(Error::from));
        let room = Reject::MAX_KEPT - faults.rejects.len();
        faults.rejects.extend(dropped.into_iter().take(room));
        match (self.task.max_parse_exceptions, &faults.first) {
            (Some(0), Some(first)) => Err(first.clone().context("this task may skip no row or value")),
            (Some(most), Some(first)) if faults.dropped_rows + faults.nulled_values > most => Err(invalid!(
                "more rows are bad than maxParseExceptions ({most}) allows. For example: {first}"
            )),
            _ => Ok(()),
        }
    }
}

impl PartitionStream for Ingestion {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            self.map_blocks(Self::convert).err_into(),
        ))
    }
}

fn metric_values<'a>(metric: &Metric, block: &Block<'a>) -> Result<Vec<Result<Value<'a>>>> {
    let mut values = match &metric.expression {
        _ if metric.aggregate == Aggregate::Count => vec![Ok(Value::Long(1)); block.len()],
        Some(expression) => block.evaluate(expression, |name| block.values(name))?,
        None => block.transformed(&metric.field)?,
    };
    for (value, _) in values.iter_mut().zip(passes(metric, block)?).filter(|(_, passes)| !passes) {
        *value = Ok(if metric.aggregate == Aggregate::Count { Value::Long(0) } else { Value::Null });
    }
    Ok(values)
}

/// Which rows pass a metric's own filter.
fn passes(metric: &Metric, block: &Block<'_>) -> Result<Vec<bool>> {
    match &metric.filter {
        Some(filter) => filter.matches(block.len(), &|name| block.values(name)),
        None => Ok(vec![true; block.len()]),
    }
}
