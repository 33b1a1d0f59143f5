//! Files of any format as blocks of rows, for a caller that decides the types and handles bad rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{Field, Fields};
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::text::{self, Rows};
use super::values::{Spelling, Survey};
use super::{Input, ReadOptions, Reject, files, parquet};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::render;
use crate::scan::SegmentTable;
use crate::table::schema::find_field;
use crate::table::{Table, fit};

pub struct Reader {
    /// The columns that the files have, with the types that their values suggest.
    pub fields: Fields,
    inputs: Vec<Input>,
    kind: Kind,
    job: Job,
}

enum Kind {
    /// The spellings are by name in lower case.
    Text(Arc<ReadOptions>, Arc<HashMap<String, Spelling>>),
    Parquet(SegmentTable),
}

impl Reader {
    /// Looks through all of `inputs`. `host` lends its store and cache.
    pub async fn open(inputs: &[Input], options: ReadOptions, host: &Table, job: &Job) -> Result<Self> {
        if let Some(inputs) = files::parquet_inputs(inputs, &options)? {
            let table = parquet::table(&inputs, host, job).await?;
            return Ok(Self {
                fields: table.schema().fields().clone(),
                inputs,
                kind: Kind::Parquet(table),
                job: job.clone(),
            });
        }
        let options = Arc::new(options);
        let survey = Survey::of(inputs, &options, job).await?;
        let fields = survey.fields(&options);
        if let Some(reject) =
            survey.first_reject.as_ref().filter(|_| fields.is_empty() && options.expected.is_empty())
        {
            return Err(reject.into());
        }
        if options.expected.is_empty() {
            survey.warn_of_stray_words(job);
        }
        let spellings = fields
            .iter()
            .map(|field| (field.name().to_lowercase(), survey.spelling(field.name(), &options)))
            .collect();
        Ok(Self {
            fields,
            inputs: inputs.to_vec(),
            kind: Kind::Text(options, Arc::new(spellings)),
            job: job.clone(),
        })
    }

    /// Runs `work` on each block, on all cores, and gives the results in the files' order. `state`
    /// must plan one partition.
    pub fn map<T: Send + 'static>(
        &self,
        state: &SessionState,
        work: impl Fn(&RawRows<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let table = match &self.kind {
            Kind::Parquet(table) => table,
            Kind::Text(options, spellings) => {
                let spellings = spellings.clone();
                return text::map_rows(&self.inputs, options, &self.job, move |rows| {
                    work(&RawRows::Text(&rows, &spellings))
                });
            }
        };
        let files: Vec<_> = self
            .inputs
            .iter()
            .zip(&table.segments)
            .map(|(input, file)| (input.clone(), table.clone().only(vec![file.clone()])))
            .collect();
        let (state, work) = (Arc::new(state.clone()), Arc::new(work));
        let open = move |(input, file): (Input, SegmentTable)| {
            let state = state.clone();
            async move {
                let (batches, mut read) =
                    (execute_stream(file.scan(state.as_ref(), None, &[], None).await?, state.task_ctx())?, 0);
                Ok::<_, Error>(batches.map_err(Error::from).map_ok(move |batch| {
                    read += batch.num_rows() as u64;
                    (input.name.clone(), read - batch.num_rows() as u64, batch)
                }))
            }
        };
        let run = move |(source, rows_before, batch)| {
            let work = work.clone();
            async move {
                tokio::task::spawn_blocking(move || {
                    work(&RawRows::Parquet { batch: &batch, source: &source, rows_before })
                })
                .await?
            }
        };
        futures::stream::iter(files)
            .then(open)
            .try_flatten()
            .map_ok(run)
            .try_buffered(self.job.budget.threads)
            .boxed()
    }
}

/// One block of rows, not yet typed.
pub enum RawRows<'a> {
    Text(&'a Rows<'a>, &'a HashMap<String, Spelling>),
    Parquet { batch: &'a RecordBatch, source: &'a Arc<str>, rows_before: u64 },
}

impl RawRows<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Text(rows, _) => rows.len(),
            Self::Parquet { batch, .. } => batch.num_rows(),
        }
    }

    /// The records that gave no row.
    pub fn unread(&self) -> &[Reject] {
        if let Self::Text(rows, _) = self { &rows.rejects } else { &[] }
    }

    /// For each row, whether it has any of these columns, be it NULL. Only JSON rows can lack one.
    pub fn has_any(&self, names: &[String]) -> Vec<bool> {
        let Self::Text(rows, _) = self else { return vec![true; self.len()] };
        let mut found = vec![false; rows.len()];
        names.iter().flat_map(|name| rows.column(name)).for_each(|(row, _)| found[*row as usize] = true);
        found
    }

    /// The column of this name in this type, and the rows whose values do not fit it and are NULL.
    pub fn column(&self, field: &Field) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
        match self {
            Self::Text(rows, spellings) => files::read_column(
                rows,
                field,
                spellings.get(&field.name().to_lowercase()).unwrap_or(&Spelling::default()),
            ),
            Self::Parquet { batch, .. } => match find_field(batch.schema_ref().fields(), field.name()) {
                Some(at) => fit::with_reasons(batch.column(at), field),
                None => Ok((new_null_array(field.data_type(), batch.num_rows()), Vec::new())),
            },
        }
    }

    /// In Parquet, a row's number stands for its line, and its JSON for its text.
    pub fn reject(&self, row: usize, reason: &Error) -> Reject {
        match self {
            Self::Text(rows, _) => rows.reject(row, reason),
            Self::Parquet { batch, source, rows_before } => {
                let mut json = Vec::new();
                render::write_json_lines(&batch.slice(row, 1), &mut json).ok();
                Reject::new(source, rows_before + row as u64 + 1, json.trim_ascii(), reason)
            }
        }
    }
}
