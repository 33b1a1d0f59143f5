//! `COPY … TO`: writes a result to a file, which appears whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use sqlparser::ast::Query;

use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::error::{Context as _, Error, Result, bail, invalid};
use crate::ingest::{Codec, Format, boolean};
use crate::job::Job;
use crate::render::{self, Delimited};
use crate::storage::{Folder, Location, Stores};
use crate::table::STRIPE_ROWS;

struct Export {
    format: Format,
    delimited: Delimited,
    has_header: bool,
    job: Job,
}

pub async fn run(
    context: &Context,
    query: Box<Query>,
    path: String,
    options: Vec<(String, String)>,
) -> Result<Output> {
    let (codec, suffix) = Codec::of_file(&path)?;
    let mut format = Format::named(suffix)?;
    let mut separator = None;
    let mut has_header = true;
    for (name, value) in options {
        match name.to_lowercase().as_str() {
            "format" => format = Format::named(&value)?,
            "header" => has_header = boolean(&value)?,
            "column_separator" | "delimiter" if !value.is_empty() => {
                separator = Some(value.replace("\\t", "\t"))
            }
            _ => bail!(
                "COPY cannot take {name} = '{value}'; its options are format, header and column_separator"
            ),
        }
    }
    let format = format.ok_or_else(|| {
        invalid!("cannot tell what to write to '{path}'; end its name with .csv, .tsv, .json or .parquet")
    })?;
    let separator = separator.unwrap_or_else(|| if format == Format::Tsv { "\t" } else { "," }.into());
    let delimited = Delimited {
        separator,
        quotes: true,
        escapes_formulas: context.switches.escape_formulas,
        is_for_terminal: false,
    };
    let export = Export { format, delimited, has_header, job: context.job.clone() };
    let stores = context.catalog().stores().clone();
    let location = Location::parse(&path)?;
    check_outside_tables(&location, &stores).await.context(|| format!("cannot write '{path}'"))?;
    let mut rows = context.export(query).await?;
    let runtime = tokio::runtime::Handle::current();
    let write = move || {
        let schema = rows.schema();
        let batches =
            std::iter::from_fn(|| runtime.block_on(rows.try_next()).map_err(Error::from).transpose());
        let fill = |sink: &mut File| codec.encode(sink, |out| export.write(&schema, batches, out));
        match &location {
            // A device or a pipe must be written to, not replaced.
            Location::Disk(file) if file.exists() && !file.is_file() => {
                fill(&mut File::options().write(true).open(file)?)
            }
            Location::Disk(file) => stores.disk.persist(file, true, fill),
            Location::S3 { key, .. } => {
                let (Some(parent), Some(name)) = (location.parent(), key.filename()) else {
                    bail!("it names no file")
                };
                let mut copy = tempfile::tempfile()?;
                let count = fill(&mut copy)?;
                copy.rewind()?;
                runtime.block_on(Folder::at(parent, &stores)?.upload(name, &copy)).map(|()| count)
            }
        }
    };
    let count = tokio::task::spawn_blocking(write).await?.context(|| format!("cannot write '{path}'"))?;
    Listing::row().count("num_rows", count).output()
}

async fn check_outside_tables(file: &Location, stores: &Arc<Stores>) -> Result<()> {
    stores.admit(file)?;
    if stores.fence().is_some()
        && file.to_string().split('/').any(|part| ["_delta_log", "_lakesh"].contains(&part))
    {
        bail!("a request cannot write among the lake's own files; choose another folder");
    }
    for folder in std::iter::successors(file.parent(), Location::parent)
        .take_while(|folder| stores.admit(folder).is_ok())
    {
        let is_table = match folder.on_disk() {
            Some(path) => path.join("_delta_log").is_dir(),
            None => match Folder::at(folder.clone(), stores)?.child("_delta_log")?.children().await {
                Ok((_, files)) => !files.is_empty(),
                // Keys may be allowed only part of a bucket.
                Err(_) if Some(&folder) != file.parent().as_ref() => false,
                Err(cause) => return Err(cause),
            },
        };
        if is_table {
            bail!("it is inside the table {folder}; choose a path outside it");
        }
    }
    Ok(())
}

impl Export {
    fn write(
        &self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        out: &mut (dyn Write + Send),
    ) -> Result<u64> {
        let mut count = 0;
        let batches = batches
            .map(|batch| self.job.check().and(batch).inspect(|batch| count += batch.num_rows() as u64));
        let mut out = BufWriter::new(out);
        match self.format {
            Format::Parquet => write_parquet(schema, batches, self.job.budget.stripe_bytes, &mut out)?,
            Format::Json => {
                batches.into_iter().try_for_each(|batch| render::write_json_lines(&batch?, &mut out))?
            }
            Format::Csv | Format::Tsv => self.write_delimited(schema, batches, &mut out)?,
        }
        out.flush()?;
        self.job.begin_commit().map(|()| count)
    }

    fn write_delimited(
        &self,
        schema: &SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        out: &mut dyn Write,
    ) -> Result<()> {
        if self.has_header {
            self.delimited.write_header(schema, out)?;
        }
        for batch in batches {
            if self.delimited.write_rows(&batch?, out)? {
                self.job.warn("the file has text that a spreadsheet would run as a formula; before exporting for one, SET lakesh.csv.escape_formulas = true");
            }
        }
        Ok(())
    }
}

/// A row group is held until it is whole, so it ends at `group_bytes`.
fn write_parquet(
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    group_bytes: usize,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_max_row_group_row_count(Some(STRIPE_ROWS))
        .set_max_row_group_bytes(Some(group_bytes))
        .set_coerce_types(true);
    let options =
        ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
    for batch in batches {
        writer.write(&batch?)?;
    }
    Ok(writer.close().map(drop)?)
}
