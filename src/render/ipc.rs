//! Arrow IPC, in the types that every Arrow library reads.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::ipc::writer::{FileWriter, StreamWriter};

use crate::error::Result;
use crate::memory::compact;

/// The form with a footer, which a reader can seek in. Feather is this form.
pub fn write_file(
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: &mut dyn Write,
) -> Result<()> {
    let schema = portable_schema(schema);
    let mut writer = FileWriter::try_new(out, &schema)?;
    for batch in batches {
        writer.write(&portable_batch(&batch?, &schema)?)?;
    }
    Ok(writer.finish()?)
}

/// The form for pipes. After a failure it has no end marker, so that a reader can tell.
pub fn write_stream(
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: &mut dyn Write,
) -> Result<()> {
    let schema = portable_schema(schema);
    let mut writer = StreamWriter::try_new(out, &schema)?;
    for batch in batches {
        writer.write(&portable_batch(&batch?, &schema)?)?;
    }
    Ok(writer.finish()?)
}

fn portable_schema(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(portable_field).collect::<Vec<_>>()))
}

/// Older libraries lack views, and the file form cannot change a dictionary from batch to batch.
fn portable_field(field: &FieldRef) -> FieldRef {
    Arc::new(Field::new(field.name(), portable_type(field.data_type()), field.is_nullable()))
}

fn portable_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => portable_type(values),
        DataType::List(element) => DataType::List(portable_field(element)),
        DataType::LargeList(element) => DataType::LargeList(portable_field(element)),
        DataType::FixedSizeList(element, size) => DataType::FixedSizeList(portable_field(element), *size),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(portable_field).collect()),
        DataType::Map(entries, is_sorted) => DataType::Map(portable_field(entries), *is_sorted),
        other => other.clone(),
    }
}

fn portable_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    // A slice of a nested column still holds the elements of the rows around it.
    let has_nested = schema.fields().iter().any(|field| field.data_type().is_nested());
    let batch = if has_nested { &compact(batch)? } else { batch };
    let columns = batch.columns().iter().zip(schema.fields()).map(|(it, field)| cast(it, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
}
