//! `OPTIMIZE`: merges small segments, applies deletion vectors, leaves out dropped columns, recuts and
//! sorts segments that do not follow the layout, and builds missing indexes. The rows stay the same.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};

use crate::error::Result;
use crate::index::{self, BuiltColumn, Inversion};
use crate::job::Job;
use crate::table::write::IndexPolicy;
use crate::table::{
    Amend, Change, Chunker, Definition, Segment, SegmentReader, SegmentWriter, Snapshot, SnapshotDiff,
};
use crate::time::Interval;

/// A file smaller than this is worth merging, unless `delta.targetFileSize` says otherwise.
const SMALL_BYTES: u64 = 16 << 20;

/// Plans the rewriting of some of `segments`. `layout` is the definition to follow if the statement
/// gave a layout; otherwise chunks keep their width.
pub async fn rewrite(
    base: &Snapshot,
    segments: &[Arc<Segment>],
    layout: Option<&Arc<Definition>>,
    job: &Job,
) -> Result<Change> {
    let definition = layout.unwrap_or(&base.definition);
    let own = &base.definition.layout;
    let wanted = &definition.layout;
    let reorders =
        own.partition_columns != wanted.partition_columns || own.sort_columns().ne(wanted.sort_columns());
    let with_dropped = base.holding_dropped_columns(segments.to_vec()).await?;
    let with_dropped: HashSet<&str> = with_dropped.iter().map(|segment| segment.path()).collect();
    // What another tool has clustered is left to that tool.
    let is_clustered = |segment: &Segment| segment.add.clustering_provider.is_some();
    let must_rewrite = |segment: &Segment| {
        let is_unsorted = !definition.clustering.is_empty() && !segment.is_tagged && !is_clustered(segment);
        let interval = segment.id.interval;
        let chunk =
            wanted.grain.as_ref().map_or(Interval::ALL, |grain| grain.granularity.bucket(interval.start()));
        let is_miscut = (layout.is_some() || !segment.is_tagged)
            && (interval != chunk || (wanted.grain.is_some() && interval == Interval::ALL));
        let has_dead_values = segment.add.deletion_vector.is_some() || with_dropped.contains(segment.path());
        reorders || is_miscut || is_unsorted || has_dead_values
    };
    let small_bytes = definition
        .property("delta.targetFileSize")
        .and_then(|bytes| bytes.parse().ok())
        .unwrap_or(SMALL_BYTES);
    let (forced, others): (Vec<_>, Vec<_>) = segments.iter().partition(|segment| must_rewrite(segment));
    let mut groups: BTreeMap<_, Vec<&Arc<Segment>>> = BTreeMap::new();
    for segment in others.into_iter().filter(|segment| segment.size() < small_bytes && !is_clustered(segment))
    {
        groups
            .entry((segment.id.interval, BTreeMap::from_iter(&segment.add.partition_values)))
            .or_default()
            .push(segment);
    }
    let joins_forced = |segment: &Segment| {
        forced.iter().any(|other| {
            other.id.interval.overlaps(segment.id.interval)
                && other.add.partition_values == segment.add.partition_values
        })
    };
    let mut chosen: Vec<&Arc<Segment>> = groups
        .into_values()
        .filter(|group| group.len() > 1 || joins_forced(group[0]))
        .flatten()
        .chain(forced.iter().copied())
        .collect();
    chosen.sort_by_key(|segment| segment.id);

    let mut change = Change::new("OPTIMIZE").parameter("layout", wanted);
    if reorders && segments.len() == base.segments.len() {
        change.reads_unused = true;
        change.amender = Some(Box::new(Reordering { layout: definition.clone(), job: job.clone() }));
    }
    change.only_rearranges = own.partition_columns == wanted.partition_columns;
    if !chosen.is_empty() {
        let chunker = if layout.is_some() { Chunker::default() } else { Chunker::continuing(base) };
        let mut writer = SegmentWriter::new(&base.table, definition, chunker, job)?;
        job.progress.rows.expect(chosen.iter().filter_map(|segment| segment.rows()).sum());
        for segment in &chosen {
            writer.push_all(base.rows_of(segment).await?).await?;
            job.progress.rows.advance(segment.rows().unwrap_or(0));
        }
        let files = writer.finish().await?;
        // Segments that are small on disk may still be too large to merge in memory.
        if forced.is_empty() && files.len() >= chosen.len() {
            job.discard_staged().await;
        } else {
            let is_rolled_up = chosen.iter().all(|segment| segment.is_rolled_up());
            change.new_files =
                files.into_iter().map(|file| if is_rolled_up { file.rolled_up() } else { file }).collect();
            change.remove = chosen.into_iter().cloned().collect();
        }
    }
    measure(&mut change);
    Ok(change)
}

fn measure(change: &mut Change) {
    change.metrics.insert("numAddedFiles", change.new_files.len() as u64);
    change.metrics.insert("numRemovedFiles", change.remove.len() as u64);
}

/// Gives the segments that arrive the order that the whole table is about to have.
struct Reordering {
    layout: Arc<Definition>,
    job: Job,
}

#[async_trait]
impl Amend for Reordering {
    async fn amend(&mut self, change: &mut Change, diff: &SnapshotDiff) -> Result<()> {
        change.absorb(rewrite(&diff.now, &diff.added, Some(&self.layout), &self.job).await?);
        measure(change);
        Ok(())
    }
}

/// Builds the indexes that are missing, damaged or out of date, and returns how many. An index
/// belongs to no version, so this commits nothing.
pub async fn build_indexes(base: &Snapshot, segments: Vec<Arc<Segment>>, job: &Job) -> Result<u64> {
    let builds =
        futures::stream::iter(segments).map(|segment| async move { build_index(base, &segment, job).await });
    builds
        .buffer_unordered(job.budget.threads)
        .try_fold(0, async |count, is_built| Ok(count + u64::from(is_built)))
        .await
}

async fn build_index(base: &Snapshot, segment: &Arc<Segment>, job: &Job) -> Result<bool> {
    let table = &base.table;
    let columns = &base.definition.columns;
    let policy = Arc::new(IndexPolicy::of(&base.definition));
    let is_candidate =
        |column: &usize| policy.may_index(columns.schema.field(*column)) && !columns.is_partition(*column);
    let candidates: Vec<usize> = (0..columns.schema.fields().len()).filter(is_candidate).collect();
    let required: Vec<&str> =
        candidates.iter().filter(|_| policy.is_listed()).map(|column| columns.stored_name(*column)).collect();
    let path = index::path_for(segment.path());
    if table
        .folder
        .get(&path)
        .await?
        .is_some_and(|bytes| index::is_sound(&bytes, &segment.data_file(), &required))
    {
        return Ok(false);
    }
    table.verify(segment).await?;
    let reader = SegmentReader::open(table, columns, segment).await?;
    let mut built = Vec::<(String, BuiltColumn)>::new();
    for column in candidates {
        job.check()?;
        let mut parts = Vec::new();
        for stripe in reader.stripes() {
            parts.extend(reader.read(stripe, &[column], None).await?);
        }
        let policy = policy.clone();
        let field = columns.schema.field(column).clone();
        let build = move || policy.wants(&field, &parts).then(|| BuiltColumn::new(&Inversion::of(&parts)));
        let column_index = tokio::task::spawn_blocking(build).await?.transpose()?;
        built.extend(column_index.map(|each| (columns.stored_name(column).to_owned(), each)));
    }
    if built.is_empty() && !segment.expects_index() {
        return Ok(false);
    }
    table.folder.put(&path, index::assemble(segment.data_file(), reader.rows(), built)?).await?;
    table.forget_index(segment);
    // If the segment was killed or erased meanwhile, its values must not live on here.
    if table.folder.head(segment.path()).await?.is_none() {
        table.folder.delete(&path).await?;
    }
    Ok(true)
}
