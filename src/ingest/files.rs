//! Files queried in place. A row that cannot be read fails the query.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::TryStreamExt;

use super::hive::Partitions;
use super::survey::Survey;
use super::text::{self, Feed, Rows};
use super::{Codec, Format, Input, ReadOptions, Reject, parquet};
use crate::error::{Error, Result, bail};
use crate::job::Job;
use crate::memory::slices;
use crate::scan::size_statistics;
use crate::table::Table;
use crate::types::{Converter, Spelling};

/// The files that `pattern` names, as a table. `host` lends its store and cache.
pub async fn open_in_place(
    pattern: &str,
    options: ReadOptions,
    host: &Table,
    job: &Job,
) -> Result<Arc<dyn TableProvider>> {
    let inputs = Input::expand(pattern, host.folder.stores(), job).await?;
    if let Some(inputs) = parquet_inputs(&inputs, &options)? {
        return Ok(Arc::new(parquet::partitioned_table(&inputs, &options, host, job).await?));
    }
    let options = Arc::new(options);
    let feed = Feed::Files(inputs.clone());
    let survey = Survey::of(&feed, &options, job).await?;
    if let Some(reject) = &survey.first_reject {
        return Err(Error::from(reject));
    }
    let fields = survey.fields(&options);
    if fields.is_empty() {
        bail!("'{pattern}' is empty, so it has no columns");
    }
    survey.warn_of_stray_words(job);
    let partitions = Partitions::of(&inputs, &fields, &options, job);
    let fields = partitions.for_query(&fields);
    let spellings = fields.iter().map(|field| survey.spelling(field.name(), &options)).collect();
    Ok(Arc::new(TextFiles {
        feed,
        options,
        schema: Arc::new(Schema::new(fields)),
        spellings,
        partitions,
        size: size_statistics(survey.rows as usize, survey.bytes),
        job: job.clone(),
    }))
}

/// The inputs if they are Parquet, unpacked if need be; `None` if they are text.
pub fn parquet_inputs(inputs: &[Input], options: &ReadOptions) -> Result<Option<Vec<Input>>> {
    let formats = inputs.iter().map(|input| input.format(options)).collect::<Result<Vec<_>>>()?;
    let Some(parquet) = formats.iter().position(|format| *format == Format::Parquet) else { return Ok(None) };
    if let Some(text) = formats.iter().position(|format| *format != Format::Parquet) {
        bail!("{} is Parquet and {} is not; read them separately", inputs[parquet].name, inputs[text].name);
    }
    let unpacked = |input: &Input| match input.codec(options)? {
        Codec::Plain => Ok(input.clone()),
        _ => Input::spool(&input.name, input.open(options, &Arc::default())?),
    };
    inputs.iter().map(unpacked).collect::<Result<_>>().map(Some)
}

/// One column of a block, and the rows whose cells do not fit it, each with the reason.
pub fn read_column(
    rows: &Rows<'_>,
    field: &Field,
    spelling: &Spelling,
) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
    let converted =
        Converter::for_text(spelling).cells(rows.column(field.name()), rows.len(), field.data_type());
    let (array, misfits) = converted.map_err(|(row, cause)| {
        cause.context(format!("{}, line {}, column {}", rows.source, rows.origins[row].0, field.name()))
    })?;
    Ok((array, misfits.iter().map(|misfit| misfit.explain(field)).collect()))
}

#[derive(Clone, Debug)]
struct TextFiles {
    feed: Feed,
    options: Arc<ReadOptions>,
    schema: SchemaRef,
    spellings: Vec<Spelling>,
    partitions: Partitions,
    size: Statistics,
    job: Job,
}

impl TextFiles {
    fn batch(&self, rows: &Rows<'_>) -> Result<RecordBatch> {
        let refuse = |reject: Option<&Reject>| reject.map_or(Ok(()), |reject| Err(Error::from(reject)));
        refuse(rows.rejects.first())?;
        let mut arrays = Vec::new();
        for (field, spelling) in self.schema.fields().iter().zip(&self.spellings) {
            let (array, misfits) = match self.partitions.has(field.name()) {
                true => self.partitions.column(rows.source, field, rows.len())?,
                false => read_column(rows, field, spelling)?,
            };
            refuse(misfits.first().map(|(row, reason)| rows.reject(*row, reason)).as_ref())?;
            arrays.push(array);
        }
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows.len())),
        )?)
    }
}

#[async_trait]
impl TableProvider for TextFiles {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn statistics(&self) -> Option<Statistics> {
        Some(self.size.clone())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let mut narrowed = self.clone();
        if let Some(columns) = projection {
            narrowed.schema = Arc::new(self.schema.project(columns)?);
            narrowed.spellings = columns.iter().map(|column| self.spellings[*column].clone()).collect();
        }
        Ok(Arc::new(StreamingTableExec::try_new(
            narrowed.schema.clone(),
            vec![Arc::new(narrowed)],
            None,
            [],
            false,
            limit,
        )?))
    }
}

impl PartitionStream for TextFiles {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let files = self.clone();
        let max_rows = context.session_config().batch_size();
        let blocks = text::map_rows(&self.feed, &self.options, &self.job, move |rows| files.batch(&rows));
        let batches = blocks
            .map_ok(move |block| futures::stream::iter(slices(block, max_rows).map(Ok::<_, Error>)))
            .try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.err_into()))
    }
}
