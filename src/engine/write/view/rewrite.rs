//! Stages the rows of a view's stale buckets in place of the old ones.
//!
//! The old segments are superseded, as by an `UPDATE`, so `VACUUM` frees them. Rows of other buckets that
//! share a segment with a stale one are copied.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::compute::{filter_record_batch, not};
use futures::TryStreamExt;

use super::query::ViewQuery;
use super::stale::Buckets;
use crate::engine::session::{Context, Target};
use crate::engine::write::schema::{ColumnSources, WriteSchema};
use crate::engine::write::writer::{TableWriter, WriteMode};
use crate::error::{Error, ErrorKind, Result, invalid};
use crate::table::schema::find_field;
use crate::table::{Change, Definition, Reads, Snapshot};

pub struct Rewrite<'a> {
    pub context: &'a Context,
    pub target: &'a Target,
    pub query: &'a ViewQuery,
    /// The view's definition afterwards.
    pub definition: &'a Arc<Definition>,
    /// Whether its old segments do not fit that, and must all go.
    pub is_redefined: bool,
    /// All of them, for a query that has no bucket.
    pub stale: &'a Buckets,
}

impl Rewrite<'_> {
    /// Returns the change, and in how many of the view's chunks it replaces rows.
    pub async fn stage(&self) -> Result<(Change, u64)> {
        let schema = WriteSchema::defining(self.definition.clone());
        let mut writer = TableWriter::new(self.context, self.target, schema, WriteMode::Refresh).await?;
        if !self.stale.is_empty() {
            self.push_recomputed(&mut writer).await?;
        }
        let mut replaced = Change::default();
        if let Some(base) = &self.target.base {
            replaced = self.push_kept(base, &mut writer).await?;
        }
        let mut change = writer.finish().await?;
        change.rows.inserted -= replaced.rows.copied;
        change.absorb(replaced);
        change.reads = Reads::Everything;
        let written: HashSet<_> = change.new_files.iter().map(|file| file.interval).collect();
        let emptied = change.remove.iter().map(|segment| segment.id.interval);
        let chunks = written.into_iter().chain(emptied).collect::<HashSet<_>>().len() as u64;
        Ok((change, chunks))
    }

    async fn push_recomputed(&self, writer: &mut TableWriter<'_>) -> Result<()> {
        let ViewQuery { context, plan, bucket, .. } = self.query;
        let mapping = ColumnSources::identity(self.definition);
        let Some(bucket) = bucket else { return writer.push_all(context.run(plan).await?, &mapping).await };
        let narrowed = plan.narrowed(|table| self.stale.part_of(table, bucket.key.source))?;
        let mut rows = context.run(&narrowed).await?;
        while let Some(batch) = rows.try_next().await? {
            let converted = mapping.convert(&batch, self.definition, None)?;
            // Such a row would stand beside the one that its bucket has already.
            if self.stale.contain_rows(&converted, bucket.column)?.false_count() > 0 {
                let message =
                    "a fault in lakesh: the query gave a row outside the buckets that were recomputed";
                return Err(Error::new(ErrorKind::Internal, message));
            }
            writer.push(converted, &mapping.origins(batch.schema_ref())).await?;
        }
        Ok(())
    }

    /// Returns the removal of the old segments that hold stale rows, whose other rows it copies.
    async fn push_kept(&self, base: &Snapshot, writer: &mut TableWriter<'_>) -> Result<Change> {
        let mut change = Change { remove: base.segments.clone(), ..Change::default() };
        let columns = &base.definition.columns;
        let keeps_any = !self.stale.times.is_all() || !self.stale.has_null;
        if let Some(bucket) = self.query.bucket.as_ref().filter(|_| keeps_any) {
            let name = &self.query.fields[bucket.column].name;
            let column = find_field(columns.schema.fields(), name)
                .ok_or_else(|| invalid!("the buckets that it keeps have no column {name}"))?;
            change.remove.retain(|segment| self.is_redefined || self.stale.touch(segment, columns, column));
            let mapping = ColumnSources::by_name(self.definition, &columns.schema);
            for segment in change.remove.iter().filter(|segment| !self.stale.cover(segment, columns, column))
            {
                let mut rows = base.rows_of(segment).await?;
                while let Some(batch) = rows.try_next().await? {
                    let kept = filter_record_batch(&batch, &not(&self.stale.contain_rows(&batch, column)?)?)?;
                    change.rows.copied += kept.num_rows() as u64;
                    let converted = mapping.convert(&kept, self.definition, None)?;
                    writer.push(converted, &mapping.origins(&columns.schema)).await?;
                }
            }
        }
        change.rows.deleted = base.count_rows(&change.remove).await? - change.rows.copied;
        Ok(change)
    }
}
