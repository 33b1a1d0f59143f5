//! `RESTORE`: a new version with the rows, columns, unused segments, labels, offsets and attachments of an earlier one.
//!
//! The unused segments are taken from that version alone. Keeping today's would let a rewritten
//! copy come back beside its original.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::Result;
use crate::job::Job;
use crate::table::attachment::{Attachment, Swap};
use crate::table::lifecycle::list_as_unused;
use crate::table::{Change, Reads, Segment, Snapshot, Unused, transactions_between};

/// `earlier` must come from [`Snapshot::at_version`] on `base`, which checks that its files exist.
pub async fn plan(base: &Snapshot, earlier: &Snapshot, job: &Job) -> Result<Change> {
    let mut change =
        Change { reads: Reads::Everything, ..Change::new("RESTORE").parameter("version", earlier.version) };
    (change.remove, change.add) = (base.segments_not_in(earlier), earlier.segments_not_in(base));
    change.rewound = transactions_between(Some(base), Some(earlier), base.table.clock.now()).await?;
    forget_lost_deletions(Some(base), earlier, &mut change, job).await?;
    let definition = Arc::new(base.definition.restored(&earlier.definition)?);
    if !definition.has_shape_of(&base.definition) {
        change.definition = Some(definition.clone());
    }

    let mut unused = earlier.manifest().await?.unused.clone();
    let gone: HashSet<String> = base
        .missing_files(&unused.iter().map(|each| each.segment.clone()).collect::<Vec<_>>())
        .await?
        .into_iter()
        .collect();
    unused.retain(|each| !gone.contains(base.table.folder.relative(each.segment.path())));
    let summary = |unused: &[Unused]| {
        unused.iter().map(|each| (each.segment.key(), each.mark.reason.name())).collect::<HashSet<_>>()
    };
    let unused_now = &base.manifest().await?.unused;
    if summary(&unused) != summary(unused_now) {
        let keys_now: HashSet<_> = unused_now.iter().map(|each| each.segment.key()).collect();
        let (kept, returning) = unused.into_iter().partition(|each| keys_now.contains(&each.segment.key()));
        change.unused = Some(kept);
        list_as_unused(base, &definition, returning, &mut change, job).await?;
    }
    let compacted = &earlier.manifest().await?.compacted;
    change.compacted = (*compacted != base.manifest().await?.compacted).then(|| compacted.clone());
    let size = |segments: &[Arc<Segment>]| segments.iter().map(|segment| segment.size()).sum::<u64>();
    change.metrics.extend([
        ("numRestoredFiles", change.add.len() as u64),
        ("restoredFilesSize", size(&change.add)),
        ("numRemovedFiles", change.remove.len() as u64),
        ("removedFilesSize", size(&change.remove)),
        ("numOfFilesAfterRestore", earlier.segments.len() as u64),
        ("tableSizeAfterRestore", size(&earlier.segments)),
    ]);
    Ok(change)
}

/// For a change that takes over the records of `earlier`. `VACUUM` and `ERASE` keep only the latest one of deleted keys.
pub async fn forget_lost_deletions(
    base: Option<&Snapshot>,
    earlier: &Snapshot,
    change: &mut Change,
    job: &Job,
) -> Result<()> {
    let kind = Attachment::DELETED_KEYS;
    let Some(wanted) = earlier.attachment(kind).await? else { return Ok(()) };
    if !earlier.missing_paths(vec![kind.path(wanted)]).await?.is_empty() {
        job.warn(format!(
            "{} of version {} is gone, so a late change can bring such a key back",
            kind.title, earlier.version
        ));
        change.rewound.retain(|txn| txn.app_id != kind.application);
        if let Some(base) = base {
            change.deleted_keys = Some(Swap { from: base.attachment(kind).await?, to: None });
        }
    }
    Ok(())
}
