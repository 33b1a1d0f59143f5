//! A result that is kept for `_`, `\last` and `\chart`: in memory, and past a size in a file with no name.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;

use crate::error::{Error, Result, invalid};
use crate::memory::{SpillFile, compact};
use crate::table::schema::same_name;

const HELD_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub struct LastResult {
    /// With the names that were printed.
    pub schema: SchemaRef,
    held: Vec<RecordBatch>,
    bytes: usize,
    may_spill: bool,
    file: SpillFile,
    /// Where in the file each batch is that follows those held.
    spilled: Vec<Range<u64>>,
    /// Why it is not whole.
    failure: Option<Error>,
}

impl LastResult {
    pub fn new(schema: SchemaRef, may_spill: bool) -> Self {
        Self {
            schema,
            held: Vec::new(),
            bytes: 0,
            may_spill,
            file: SpillFile::default(),
            spilled: Vec::new(),
            failure: None,
        }
    }

    pub fn add(&mut self, batch: &RecordBatch) {
        if self.failure.is_none()
            && let Err(cause) = self.keep(batch)
        {
            *self = Self::new(self.schema.clone(), self.may_spill);
            self.failure = Some(cause.context("the last result was not kept"));
        }
    }

    fn keep(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = compact(batch)?;
        self.bytes += batch.get_array_memory_size();
        if self.bytes <= HELD_BYTES {
            self.held.push(batch);
            return Ok(());
        }
        if !self.may_spill {
            return Err(invalid!(
                "a script from a pipe keeps only {} MB of it; run the script with -f",
                HELD_BYTES >> 20
            ));
        }
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options)?;
        writer.write(&batch)?;
        self.spilled.push(self.file.append(&writer.into_inner()?)?);
        Ok(())
    }

    /// Fails if a row is missing.
    pub fn finish(mut self) -> Result<Arc<Self>> {
        self.failure.take().map_or(Ok(Arc::new(self)), Err)
    }

    /// The rows in their order. Their columns may have other names than in [`Self::schema`].
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let file = self.file.clone();
        let spilled = self.spilled.clone().into_iter().map(move |place| file.read_batch(place));
        self.held.clone().into_iter().map(Ok).chain(spilled)
    }

    /// The rows for a query to read. A name that repeats gets a number, as in `id` and `id_1`.
    pub fn table(self: Arc<Self>) -> Result<Arc<dyn TableProvider>> {
        let has = |fields: &[Field], name: &str| fields.iter().any(|field| same_name(field.name(), name));
        let mut fields: Vec<Field> = Vec::new();
        let printed: Vec<Field> = self.schema.fields().iter().map(|field| Field::clone(field)).collect();
        for field in &printed {
            let mut numbered = (1..).map(|number| format!("{}_{number}", field.name()));
            let name = has(&fields, field.name())
                .then(|| numbered.find(|name| !has(&fields, name) && !has(&printed, name)))
                .flatten();
            fields.push(field.clone().with_name(name.as_ref().unwrap_or(field.name())));
        }
        let schema = Arc::new(Schema::new(fields));
        let rows = Rows { schema: schema.clone(), result: self };
        Ok(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(rows)])?))
    }
}

#[derive(Debug)]
struct Rows {
    schema: SchemaRef,
    result: Arc<LastResult>,
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let rename = move |batch: Result<RecordBatch>| {
            let (_, columns, rows) = batch?.into_parts();
            let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
            Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
        };
        let batches = futures::stream::iter(self.result.batches().map(rename));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
