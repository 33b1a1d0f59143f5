//! `LOAD`: all or nothing, at most once for each label, with a report.
//!
//! Types and spellings are guessed from the start of the input, and checked against every row as
//! it loads. If the guess was wrong, the load starts again with a survey of the whole input.

mod columns;
mod keyed;
mod options;
mod plan;
mod report;
mod rows;
mod stream;

use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

pub use self::options::{MAX_TIMEOUT_SECONDS, is_option};
pub use self::report::Reply;

use self::keyed::Keyed;
use self::options::LoadOptions;
use self::report::{Phase, Report};
use self::rows::{MAX_REJECTS, Sifted, Tally};
use super::context::Target;
use super::spool::Spool;
use super::statements::commit_to;
use super::{Context, Output, sink};
use crate::error::{Context as _, Error, Result, bail};
use crate::ingest::{Feed, Format, Input, Reader};
use crate::sql::{Load, LoadSource};
use crate::table::schema::same_name;
use crate::table::{Change, Chunker, Definition, SegmentWriter};

pub async fn run(context: &Context, load: Load) -> Result<Output> {
    if let LoadSource::Kafka { topic, follows } = load.source.clone() {
        if context.catalog().stores().fence().is_some() {
            bail!(
                "a server connects to no address that a request names; run LOAD KAFKA from a shell on the same lake"
            );
        }
        return stream::run(context, load, &topic, follows).await;
    }
    let options = LoadOptions::of(&load)?;
    let (context, started) = (&options.limit_memory(context), Instant::now());
    let target = context.target(&load.table).await?;
    let mut report = Report::new(context, &target.table, &load.source, &options, started);
    if let (Some(base), Some(label)) = (&target.base, &options.label)
        && let Some(version) = base.version_of_label(label).await?
    {
        let reply = report.already_loaded(version)?;
        context.job.keep(reply.clone());
        return Ok(reply.row.into());
    }
    report.end(Phase::Begin);

    let staging = async {
        let mut options = options.clone();
        let inputs = inputs(context, &load.source, &mut options).await?;
        report.bytes = inputs.iter().map(|input| input.size).sum();
        report.end(Phase::Receive);
        let change =
            stage(context, &target, &load, Feed::Files(inputs.clone()), &mut options, &mut report).await?;
        let whole = futures::future::try_join_all(inputs.into_iter().map(Input::whole)).await?;
        report.bytes = whole.iter().map(|input| input.size).sum();
        Ok(change)
    };
    let outcome = async {
        let mut change = options.in_time(staging).await?;
        change.label = options.label.clone();
        change.parameters.extend(options.label.clone().map(|label| ("label", label)));
        let is_empty = change.is_empty();
        commit_to(context, &target, change).await.map(|version| Some(version).filter(|_| !is_empty))
    };
    let outcome = outcome.await.context(|| format!("cannot load into {}", target.table));
    report.end(Phase::Commit);
    let settled = report.settle(context, outcome, true).await;
    let reply = report.reply(settled.as_ref().err())?;
    context.job.keep(reply.clone());
    settled.map(|()| reply.row.into())
}

async fn inputs(context: &Context, source: &LoadSource, options: &mut LoadOptions) -> Result<Vec<Input>> {
    match source {
        LoadSource::Files(pattern) => Input::expand(pattern, context.catalog().stores(), &context.job).await,
        LoadSource::Stdin(copy) => {
            options.read.format.get_or_insert(Format::Csv);
            let read = || async {
                context.engine.take_stdin()?;
                tokio::task::spawn_blocking(|| Input::spool("standard input", std::io::stdin().lock()))
                    .await?
            };
            let input = copy.get_or_try_init(read).await?.clone();
            // Parquet is read from its end.
            Ok(vec![if options.read.format == Some(Format::Parquet) { input.whole().await? } else { input }])
        }
        LoadSource::Kafka { .. } => Ok(Vec::new()),
    }
}

/// Reads the input and stages its rows.
async fn stage(
    context: &Context,
    target: &Target,
    load: &Load,
    feed: Feed,
    options: &mut LoadOptions,
    report: &mut Report,
) -> Result<Change> {
    if options.merge_type.is_some() && target.base.is_none() {
        return Err(context
            .not_found(&load.table)
            .await
            .note("A load with a merge_type needs a table with a key"));
    }
    let own_order = target.base.as_ref().and_then(|base| base.definition.column_list(Definition::ORDER));
    if let Some(order) = options
        .order
        .as_ref()
        .filter(|order| !matches!(own_order.as_deref(), Some([own]) if same_name(own, order)))
    {
        bail!(
            "function_column.sequence_col is {order}, which is not the table's order; set its property compaction.order to that column"
        );
    }
    let is_derived = |name: &String| options.derived.iter().any(|(derived, _)| same_name(derived, name));
    let expected = target
        .base
        .iter()
        .flat_map(|base| &base.definition.fields)
        .map(|field| field.name.clone())
        .filter(|name| !is_derived(name) && !options.is_in_envelope(name))
        .collect();
    options.read.expected = expected;
    let (host, job) = (context.catalog().host(), &context.job);
    let earlier_warnings = job.warning_count();
    let sampled = Reader::open(&feed, options.read.clone(), true, &host, job).await?;
    let staged = stage_rows(context, target, load, &sampled, options, report).await;
    // A failure may be the guess's fault too.
    if !sampled.is_sampled() || (staged.is_ok() && sampled.sample_held()) {
        return staged;
    }
    job.discard_staged().await;
    job.forget_warnings_after(earlier_warnings);
    report.count_again();
    let surveyed = Reader::open(&feed, options.read.clone(), false, &host, job).await?;
    stage_rows(context, target, load, &surveyed, options, report).await
}

async fn stage_rows(
    context: &Context,
    target: &Target,
    load: &Load,
    reader: &Reader,
    options: &LoadOptions,
    report: &mut Report,
) -> Result<Change> {
    let (shape, sieve) = plan::plan(context, target, reader, load.layout.clone(), options).await?;
    let keyed = options
        .merge_type
        .map(|merge_type| Keyed::new(&shape.written, &sieve, merge_type, options))
        .transpose()?;
    report.end(Phase::Plan);

    let in_order = context.with_options(|options| options.execution.target_partitions = 1);
    let mut blocks = counted(
        reader.map(&in_order.state, move |raw| sieve.sift(raw)),
        report.tally.clone(),
        options.max_filter_ratio,
    );
    let mut change = if let (Some(keyed), Some(base)) = (keyed.map(Arc::new), &target.base) {
        let (schema, adapter, mut before) = (keyed.schema.clone(), keyed.clone(), 0);
        let batches = blocks.map(move |sifted| {
            let batch = adapter.batch(&sifted?, before)?;
            before += batch.num_rows() as u64;
            Ok(batch)
        });
        let rows = Spool::of(Box::pin(RecordBatchStreamAdapter::new(schema, batches)), &context.job).await?;
        report.end(Phase::Read);
        check_ratio(&report.tally.lock(), options.max_filter_ratio)?;
        keyed.merge(context, base, &rows).await?
    } else {
        let chunker = target.base.as_deref().map(Chunker::continuing).unwrap_or_default();
        let mut writer = SegmentWriter::new(&target.table, &shape.written, chunker, &context.job)?;
        while let Some(sifted) = blocks.try_next().await? {
            report.end(Phase::Read);
            writer.push(&sifted.rows).await?;
            report.end(Phase::Write);
        }
        check_ratio(&report.tally.lock(), options.max_filter_ratio)?;
        let mut change = Change { may_join_creator: true, ..shape.change(context, target, "Append") };
        sink::add_files(&mut change, writer.finish().await?);
        change
    };
    if target.base.is_some() && change.new_files.is_empty() {
        change.definition = None;
    }
    report.end(Phase::Write);
    Ok(change)
}

/// Adds each block to `tally`. Where no bad row is allowed, stops once enough are known.
fn counted(
    blocks: BoxStream<'static, Result<Sifted>>,
    tally: Arc<Mutex<Tally>>,
    max_filter_ratio: f64,
) -> BoxStream<'static, Result<Sifted>> {
    let count = move |sifted: Result<Sifted>| {
        let (mut sifted, mut tally) = (sifted?, tally.lock());
        tally.add(std::mem::take(&mut sifted.tally));
        if max_filter_ratio == 0.0 && tally.rejects.len() == MAX_REJECTS {
            check_ratio(&tally, max_filter_ratio)?;
        }
        Ok(sifted)
    };
    blocks.map(count).boxed()
}

fn check_ratio(tally: &Tally, max_filter_ratio: f64) -> Result<()> {
    let filtered = tally.earlier.filtered + tally.filtered;
    let selected = tally.earlier.loaded + tally.loaded + filtered;
    match tally.rejects.first() {
        Some(first) if filtered as f64 / selected as f64 > max_filter_ratio => bail!(
            "too many filtered rows: {filtered} of {selected}, and max_filter_ratio is {max_filter_ratio}. The first: {}. sys.load_errors lists them; mend them, or raise the ratio",
            Error::from(first)
        ),
        _ => Ok(()),
    }
}
