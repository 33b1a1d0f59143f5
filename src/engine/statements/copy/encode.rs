//! Turns rows into the bytes of one file.

use std::io::{BufWriter, Write};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::file::properties::WriterProperties;

use super::options::CopyOptions;
use crate::error::{Result, bail};
use crate::ingest::Format;
use crate::job::Job;
use crate::render::{self, Delimited, ipc, xlsx};
use crate::table::STRIPE_ROWS;

pub struct Encoder {
    pub options: CopyOptions,
    pub escapes_formulas: bool,
    pub is_for_terminal: bool,
    pub job: Job,
}

impl Encoder {
    /// Returns the number of rows.
    pub fn write(
        &self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        sink: &mut (dyn Write + Send),
    ) -> Result<u64> {
        let CopyOptions { format, codec, is_stream, has_header, sheet, .. } = &self.options;
        let mut count = 0;
        let mut batches = batches
            .map(|batch| self.job.check().and(batch).inspect(|batch| count += batch.num_rows() as u64));
        codec.encode(sink, |out| {
            let out = &mut BufWriter::with_capacity(1 << 16, out);
            match format {
                Format::Csv | Format::Tsv => self.write_delimited(schema, batches, out)?,
                Format::Json => batches.try_for_each(|batch| render::write_json_lines(&batch?, out))?,
                Format::Parquet => self.write_parquet(schema, batches, out)?,
                Format::Arrow if *is_stream => ipc::write_stream(schema, batches, out)?,
                Format::Arrow => ipc::write_file(schema, batches, out)?,
                Format::Xlsx => {
                    let warnings = xlsx::write(schema, batches, sheet, *has_header, out)?;
                    warnings.into_iter().for_each(|warning| self.job.warn(warning));
                }
            }
            Ok(out.flush()?)
        })?;
        Ok(count)
    }

    fn write_delimited(
        &self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        out: &mut dyn Write,
    ) -> Result<()> {
        let delimited = Delimited {
            separator: self.options.separator.clone(),
            quotes: true,
            escapes_formulas: self.escapes_formulas,
            is_for_terminal: self.is_for_terminal,
        };
        if self.options.has_header {
            delimited.write_header(schema, out)?;
        }
        for batch in batches {
            if delimited.write_rows(&batch?, out)? {
                self.job.warn("the file has text that a spreadsheet would run as a formula; before exporting for one, SET lakesh.csv.escape_formulas = true");
            }
        }
        Ok(())
    }

    fn write_parquet(
        &self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        out: &mut (dyn Write + Send),
    ) -> Result<()> {
        let is_interval = |field: &&Field| matches!(field.data_type(), DataType::Interval(_));
        if let Some(field) = schema.flattened_fields().into_iter().find(is_interval) {
            bail!(
                "Parquet cannot hold the INTERVAL {}; write epoch(…) for its seconds, or cast it to STRING",
                field.name()
            );
        }
        // A row group is held until it is whole, so its size is limited too.
        let properties = WriterProperties::builder()
            .set_compression(self.options.page_compression)
            .set_max_row_group_row_count(Some(STRIPE_ROWS))
            .set_max_row_group_bytes(Some(self.job.budget.stripe_bytes))
            .set_coerce_types(true);
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let mut writer = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
        for batch in batches {
            writer.write(&batch?)?;
        }
        Ok(writer.close().map(drop)?)
    }
}
