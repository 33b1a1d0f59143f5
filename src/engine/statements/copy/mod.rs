//! `COPY … TO`: writes a result to a file, to a folder of Hive partitions, or to standard output.
//!
//! A file appears whole or not at all.

mod encode;
mod folder;
mod options;
mod partitions;
mod target;

use std::io::{self, IsTerminal, Write};

use arrow::array::RecordBatch;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use sqlparser::ast::Query;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use self::encode::Encoder;
use self::folder::TargetFolder;
use self::options::CopyOptions;
use self::partitions::Partitioner;
use self::target::StandardOutput;
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::error::{Context as _, Error, Result, bail};
use crate::ingest::Codec;
use crate::sql::Export;

pub async fn run(context: &Context, export: Export) -> Result<Output> {
    let encoder = Encoder {
        options: CopyOptions::of(&export)?,
        escapes_formulas: context.switches.escape_formulas,
        is_for_terminal: export.path.is_none() && io::stdout().is_terminal(),
        job: context.job.clone(),
    };
    let Export { query, path, partition_by, .. } = export;
    let count = match (path, partition_by.is_empty()) {
        (None, true) => return to_stdout(context, query, encoder).await.map(|()| Output::Nothing),
        (None, false) => {
            bail!("PARTITION_BY writes several files, so it needs a folder and not standard output")
        }
        (Some(path), true) => to_file(context, query, &path, encoder).await?,
        (Some(path), false) => to_folder(context, query, &path, &partition_by, encoder).await?,
    };
    Listing::row().count("num_rows", count).output()
}

/// The rows, for a thread that may block.
fn blocking(mut rows: SendableRecordBatchStream) -> impl Iterator<Item = Result<RecordBatch>> {
    std::iter::from_fn(move || Handle::current().block_on(rows.try_next()).map_err(Error::from).transpose())
}

async fn to_file(context: &Context, query: Box<Query>, path: &str, encoder: Encoder) -> Result<u64> {
    let writing = || format!("cannot write '{path}'");
    let stores = context.catalog().stores().clone();
    let location = stores.locate(path)?;
    target::check_outside_tables(&location, &stores).await.context(writing)?;
    let rows = context.export(query).await?;
    let write = move || {
        target::put(&location, &stores, |file| {
            let count = encoder.write(&rows.schema(), blocking(rows), file)?;
            encoder.job.begin_commit().map(|()| count)
        })
    };
    spawn_blocking(write).await?.context(writing)
}

async fn to_folder(
    context: &Context,
    query: Box<Query>,
    path: &str,
    columns: &[String],
    encoder: Encoder,
) -> Result<u64> {
    let writing = || format!("cannot write '{path}'");
    let folder = TargetFolder::open(path, &columns[0], context.catalog().stores(), &encoder.options)
        .await
        .context(writing)?;
    let rows = context.export(query).await?;
    let keeps_columns = encoder.options.keeps_partition_columns;
    let mut partitioner = Partitioner::new(&rows.schema(), columns, keeps_columns, &context.job)?;
    let write = move || {
        blocking(rows).try_for_each(|batch| partitioner.push(&batch?))?;
        folder.write(&partitioner, &encoder)
    };
    spawn_blocking(write).await?.context(writing)
}

async fn to_stdout(context: &Context, query: Box<Query>, encoder: Encoder) -> Result<()> {
    if context.catalog().stores().fence().is_some() {
        bail!("a server cannot write to the shell's standard output; run the query itself, with --format");
    }
    if encoder.is_for_terminal
        && (encoder.options.format.is_binary() || encoder.options.codec != Codec::Plain)
    {
        bail!("the output is binary, and standard output is a terminal; send it to a file or a pipe");
    }
    let rows = context.export(query).await?;
    let write = move || {
        let schema = rows.schema();
        let mut batches = blocking(rows);
        // A query that fails at once prints nothing, not even a header.
        let first = batches.next().transpose()?;
        let mut out = StandardOutput::default();
        let written = encoder.write(&schema, first.map(Ok).into_iter().chain(batches), &mut out);
        let flushed = written.and_then(|_| Ok(out.flush()?));
        if out.is_closed { Ok(()) } else { flushed }
    };
    spawn_blocking(write).await?
}
