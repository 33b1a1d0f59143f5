//! Validates and stages a statement's new rows, and builds the [`Change`] that puts them in place.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use async_trait::async_trait;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;

use super::evolve::needs_rewrite;
use super::fill::{Origin, RowFiller};
use super::migration::Migration;
use super::schema::{ColumnSources, WriteSchema};
use super::validate::{RowValidator, describe_row};
use super::widen;
use crate::engine::session::{Context, Target};
use crate::error::{Result, bail};
use crate::table::overwrite::{self, TimeRange};
use crate::table::{
    Amend, Change, Chunker, Definition, Lineage, NewFile, Reads, RowSet, SegmentWriter, Snapshot,
    SnapshotDiff, feed, remove_rows, transactions_between,
};
use crate::time::IntervalSet;

/// What becomes of the rows that the table has.
pub enum WriteMode {
    Append,
    /// Some give way. Their segments become unused, so that they can be brought back.
    Overwrite(Overwrite),
    /// All go, with the unused segments, labels and offsets, as in `CREATE OR REPLACE`.
    Recreate,
    /// Those go that are passed to [`TableWriter::remove`].
    ChangeRows,
    /// The table is a materialized view, and the caller picks the segments that go. No other mode takes one.
    Refresh,
}

pub enum Overwrite {
    All,
    /// A new row outside the range is refused.
    Range(TimeRange),
    /// As in Druid: these intervals, or else the chunks that get new rows. With `keeps_chunks` those
    /// keep their width, whatever the grain of the write.
    Chunks {
        intervals: Option<IntervalSet>,
        keeps_chunks: bool,
    },
}

pub struct TableWriter<'a> {
    context: &'a Context,
    base: Option<&'a Arc<Snapshot>>,
    schema: WriteSchema,
    mode: WriteMode,
    filler: RowFiller,
    validator: RowValidator,
    /// The session's, in which a time with no offset is read.
    pub zone: Option<Tz>,
    segments: SegmentWriter,
    /// Set if the table has a change data feed, and the write must spell that out.
    feed: Option<feed::Recorder>,
    /// Whether it widens a column in a way that the table's files must follow.
    rewrites_table: bool,
    is_rolled_up: bool,
    change: Change,
}

impl<'a> TableWriter<'a> {
    pub async fn new(
        context: &'a Context,
        target: &'a Target,
        schema: WriteSchema,
        mode: WriteMode,
    ) -> Result<Self> {
        let base = target.base.as_ref();
        if let Some(base) = base.filter(|_| !matches!(mode, WriteMode::Refresh)) {
            base.check_is_no_view()?;
        }
        let definition = &schema.written;
        let keeps_chunks = match mode {
            WriteMode::Append | WriteMode::ChangeRows => true,
            WriteMode::Overwrite(Overwrite::Chunks { keeps_chunks, .. }) => keeps_chunks,
            WriteMode::Overwrite(_) | WriteMode::Recreate | WriteMode::Refresh => false,
        };
        let chunker = base.filter(|_| keeps_chunks).map(|base| Chunker::continuing(base)).unwrap_or_default();
        let segments = SegmentWriter::new(&target.table, definition, chunker, &context.job)?;
        let has_feed = matches!(mode, WriteMode::ChangeRows) && definition.is_on(feed::PROPERTY);
        let feed =
            has_feed.then(|| feed::Recorder::new(&target.table, definition, &context.job)).transpose()?;
        let to_rewrite = base.filter(|base| {
            let own = &base.definition;
            !matches!(mode, WriteMode::Recreate | WriteMode::Refresh)
                && needs_rewrite(own, &own.fields, &definition.fields)
        });
        if let Some(base) = to_rewrite {
            widen::check_is_exact(base, definition).await?;
        }
        let change = Change { reads: context.reads_of(&target.table), ..Change::new("WRITE") };
        let validator = RowValidator::new(context, base, definition).await?;
        let filler = RowFiller::new(context, definition);
        Ok(Self {
            context,
            base,
            schema,
            mode,
            filler,
            validator,
            zone: context.zone(),
            segments,
            feed,
            rewrites_table: to_rewrite.is_some(),
            is_rolled_up: false,
            change,
        })
    }

    pub fn with_max_rows(self, rows: usize) -> Self {
        Self { segments: self.segments.with_max_rows(rows), ..self }
    }

    /// Marks the new segments as rolled up.
    pub fn rolled_up(self) -> Self {
        Self { is_rolled_up: true, ..self }
    }

    /// The columns of the rows that it takes.
    pub fn definition(&self) -> &Arc<Definition> {
        &self.schema.written
    }

    /// Adds rows that have the table's columns and types, and returns them with the values that `origins`
    /// leave to the table. One that is not valid fails the write.
    pub async fn push(&mut self, rows: RecordBatch, origins: &[Origin]) -> Result<RecordBatch> {
        let rows = self.complete(rows, origins)?;
        self.segments.push(&rows).await.map(|()| rows)
    }

    /// As [`Self::push`], for the new forms of rows. They keep their `stable_ids`, if the table tracks rows.
    pub async fn push_updated(
        &mut self,
        rows: RecordBatch,
        origins: &[Origin],
        stable_ids: &ArrayRef,
    ) -> Result<RecordBatch> {
        if !self.definition().tracks_rows() {
            return self.push(rows, origins).await;
        }
        let rows = self.complete(rows, origins)?;
        let this_version = new_null_array(&DataType::Int64, rows.num_rows());
        let arrays = [rows.columns(), &[stable_ids.clone(), this_version]].concat();
        let tracked = RecordBatch::try_new(self.definition().copied_columns.schema.clone(), arrays)?;
        self.segments.push(&tracked).await.map(|()| rows)
    }

    fn complete(&mut self, rows: RecordBatch, origins: &[Origin]) -> Result<RecordBatch> {
        let rows = self.filler.fill(rows, origins)?;
        if let WriteMode::Overwrite(Overwrite::Range(range)) = &self.mode {
            check_inside(range, &rows)?;
        }
        self.validator.enforce(&rows).map(|()| rows)
    }

    /// Adds all the rows of a query.
    pub async fn push_all(
        &mut self,
        mut rows: SendableRecordBatchStream,
        mapping: &ColumnSources,
    ) -> Result<()> {
        while let Some(batch) = rows.try_next().await? {
            let converted = mapping.convert(&batch, self.definition(), self.zone)?;
            self.push(converted, &mapping.origins(batch.schema_ref())).await?;
        }
        Ok(())
    }

    /// Records rows in the change data feed, if the table has one.
    pub async fn record(&mut self, change_type: &str, rows: &RecordBatch) -> Result<()> {
        let Some(feed) = &mut self.feed else { return Ok(()) };
        feed.record(change_type, rows).await
    }

    /// Takes rows out of the used segments of `scanned`, which numbers them. Those in `updated` have a new form.
    pub async fn remove(&mut self, scanned: &Snapshot, rows: &RowSet, updated: &RowSet) -> Result<()> {
        let Self { context, schema, segments, feed, change, .. } = self;
        let copied = if feed.is_some() { rows } else { updated };
        remove_rows(scanned, &schema.written, rows, copied, segments, change, &context.job).await
    }

    pub async fn finish(self) -> Result<Change> {
        let Self { context, base, schema, mode, segments, feed, is_rolled_up, mut change, .. } = self;
        let files = segments.finish().await?;
        change.new_files =
            if is_rolled_up { files.into_iter().map(NewFile::rolled_up).collect() } else { files };
        if let Some(feed) = feed {
            change.feed_files = feed.finish().await?;
        }
        let is_recreated = matches!(mode, WriteMode::Recreate);
        if let (Some(base), WriteMode::Overwrite(_) | WriteMode::Recreate) = (base, &mode) {
            // Rows that it read from the table itself take the place of their own files.
            for segment in base.segments.iter().filter(|segment| change.reads.covers(segment)) {
                base.table.verify(segment).await?;
            }
        }
        match mode {
            WriteMode::ChangeRows => {}
            WriteMode::Refresh => describe_insert(&mut change, Lineage::Continue),
            WriteMode::Append => {
                describe_insert(&mut change, Lineage::Continue);
                change.parameters.insert("mode", "Append".into());
                change.may_join_creator = true;
            }
            WriteMode::Overwrite(extent) => {
                describe_insert(&mut change, Lineage::Fresh);
                change.parameters.insert("mode", "Overwrite".into());
                if let Some(base) = base {
                    let range = extent.range(base, &change.new_files);
                    overwrite::clear(base, range.as_ref(), &schema.written, &mut change, &context.job)
                        .await?;
                }
            }
            WriteMode::Recreate => {
                describe_insert(&mut change, Lineage::Fresh);
                if let Some(base) = base {
                    discard_everything(base, &mut change).await?;
                    change.amender = Some(Box::new(Recreation));
                }
            }
        }
        // A write of no rows does not alter a table that exists.
        if base.is_some() && !is_recreated && change.is_empty() {
            return Ok(change);
        }
        let table =
            schema.committed.as_ref().or(base.map(|base| &base.definition)).unwrap_or(&schema.written);
        change.definition = self.filler.advanced(table)?.or(schema.committed);
        if let Some(base) = base.filter(|_| self.rewrites_table) {
            let migration = Migration {
                definition: schema.written,
                validator: self.validator,
                moves: Vec::new(),
                rewrites: true,
                job: context.job.clone(),
            };
            migration.stage(base, &mut change).await?;
            change.reads = Reads::Everything;
        }
        Ok(change)
    }
}

impl Overwrite {
    /// `None` is the whole table.
    fn range(self, base: &Snapshot, written: &[NewFile]) -> Option<TimeRange> {
        match self {
            Self::All => None,
            Self::Range(range) => Some(range),
            Self::Chunks { intervals, .. } => {
                let times = intervals.unwrap_or_else(|| written.iter().map(|file| file.interval).collect());
                // A table with no grain can only be one that is still blank, or that is replaced whole.
                let column = base.definition.columns.time.filter(|_| !times.is_all())?;
                Some(TimeRange { times, column })
            }
        }
    }
}

/// Gives the new files their lineage, and the change Delta's metrics for a write.
fn describe_insert(change: &mut Change, lineage: Lineage) {
    let files = &mut change.new_files;
    files.iter_mut().for_each(|file| file.lineage = lineage);
    change.rows.inserted = files.iter().map(|file| file.rows).sum();
    change.metrics.extend([
        ("numFiles", files.len() as u64),
        ("numOutputRows", change.rows.inserted),
        ("numOutputBytes", files.iter().map(NewFile::size).sum()),
    ]);
}

async fn discard_everything(base: &Snapshot, change: &mut Change) -> Result<()> {
    change.rows.deleted = base.count_rows(&base.segments).await?;
    change.remove = base.segments.clone();
    change.unused = (!base.manifest().await?.unused.is_empty()).then(Vec::new);
    change.rewound = transactions_between(Some(base), None, base.table.clock.now()).await?;
    Ok(())
}

/// Discards whatever other writers add, too.
struct Recreation;

#[async_trait]
impl Amend for Recreation {
    fn is_needed(&self, _: &SnapshotDiff) -> bool {
        true
    }

    async fn amend(&mut self, change: &mut Change, diff: &SnapshotDiff) -> Result<()> {
        discard_everything(&diff.now, change).await
    }
}

fn check_inside(range: &TimeRange, batch: &RecordBatch) -> Result<()> {
    match range.holds(batch)?.iter().position(|is_inside| is_inside != Some(true)) {
        Some(row) => bail!(
            "a row with {} lies outside the range to overwrite; filter the query, or widen the range",
            describe_row(batch, &[range.column], row)
        ),
        None => Ok(()),
    }
}
