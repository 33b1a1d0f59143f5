//! What takes the place of a file in a redacted log.
//!
//! A file with a match gives way to a stand-in that keeps its other rows in their order, hidden ones
//! too. So one stand-in serves every version, and each deletion vector needs only new positions. A
//! file that loses all its rows has no stand-in, and one too large for the memory limit has several.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use roaring::RoaringBitmap;

use super::survey::{GONE, LoggedFile, Reference, Survey};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::table::rows::with_vectors;
use crate::table::segment::{CHECKSUM_TAG, FileKey, SegmentId, file_key, required_paths};
use crate::table::{Add, LogPath, NewFile, RowSet, Segment, SegmentReader, SegmentWriter, Table, feed};

#[derive(Default)]
pub struct Substitutes {
    /// By the position of the original in the survey. They have no deletion vectors.
    by_file: HashMap<usize, Vec<Add>>,
    by_reference: HashMap<FileKey, Vec<Add>>,
}

impl Substitutes {
    /// What replaces a file as one action names it, or `None` if it stays.
    pub fn of(&self, add: &Add) -> Option<&[Add]> {
        self.by_reference.get(&file_key(&add.path, &add.deletion_vector)).map(Vec::as_slice)
    }

    pub fn of_file(&self, position: usize) -> Option<&[Add]> {
        self.by_file.get(&position).map(Vec::as_slice)
    }

    /// Each once for every deletion vector that it has.
    pub fn stand_ins(&self) -> impl Iterator<Item = &Add> {
        self.by_reference.values().flatten().filter(|add| !add.path.decoded().starts_with(GONE))
    }

    /// Stages what `survey` needs and this does not have yet.
    pub async fn extend(&mut self, survey: &Survey, matches: &RowSet, job: &Job) -> Result<()> {
        for (position, file) in
            survey.files.iter().enumerate().filter(|(_, file)| is_gone_but_described(file))
        {
            self.by_file.entry(position).or_insert_with(|| vec![placeholder(file)]);
        }
        let fresh = matches.0.iter().filter(|(position, _)| !self.by_file.contains_key(position));
        let fresh: Vec<usize> = fresh.map(|(position, _)| *position).collect();
        job.progress.rows.expect(fresh.iter().filter_map(|file| survey.files[*file].segment.rows()).sum());
        let writes = futures::stream::iter(fresh).map(|position| async move {
            let files = stand_in(survey, &survey.files[position], &matches.0[&position], job).await?;
            Ok::<_, Error>((position, files))
        });
        self.by_file.extend(writes.buffer_unordered(job.budget.threads).try_collect::<Vec<_>>().await?);
        self.map_references(survey, matches, job).await
    }

    async fn map_references(&mut self, survey: &Survey, matches: &RowSet, job: &Job) -> Result<()> {
        let table = &survey.latest.table;
        let mut keys = Vec::new();
        let mut with_hidden_rows = Vec::new();
        let is_fresh = |(key, reference): &(&FileKey, &Reference)| {
            self.by_file.contains_key(&reference.file) && !self.by_reference.contains_key(key)
        };
        let fresh: Vec<(&FileKey, &Reference)> = survey.references.iter().filter(is_fresh).collect();
        let reads: Vec<_> = fresh.iter().map(|(_, reference)| hidden_rows(survey, reference)).collect();
        let hidden: Vec<_> = futures::stream::iter(reads).buffered(16).try_collect().await?;
        for ((key, reference), hidden) in fresh.into_iter().zip(hidden) {
            let files = &self.by_file[&reference.file];
            let mut mapped = Vec::new();
            match (matches.0.get(&reference.file), hidden) {
                (Some(erased), Some(hidden)) => {
                    for (add, hidden) in share_out(files, &renumbered(&hidden, erased)) {
                        if hidden.is_empty() {
                            mapped.push(add);
                        } else {
                            keys.push(key.clone());
                            with_hidden_rows.push((add, hidden));
                        }
                    }
                }
                // The file or its vector is gone, and the versions that name it must stay unreadable.
                _ => mapped.extend(
                    files.iter().map(|add| Add { deletion_vector: reference.vector.clone(), ..add.clone() }),
                ),
            }
            self.by_reference.insert(key.clone(), mapped);
        }
        for (key, add) in keys.into_iter().zip(with_vectors(table, with_hidden_rows, job).await?) {
            self.by_reference.entry(key).or_default().push(add);
        }
        Ok(())
    }
}

/// Whether the log still tells something of the rows of a file that cannot be searched.
pub fn is_gone_but_described(file: &LoggedFile) -> bool {
    !file.is_searchable() && !file.segment.path().starts_with(GONE)
}

/// Names a file that is gone, with no statistics, partition values or telling path.
fn placeholder(file: &LoggedFile) -> Add {
    let original = &file.segment.add;
    Add {
        path: LogPath::of_new_file(&format!("{GONE}{}.parquet", uuid::Uuid::new_v4())),
        partition_values: original.partition_values.keys().map(|column| (column.clone(), None)).collect(),
        size: original.size,
        modification_time: original.modification_time,
        ..Add::default()
    }
}

async fn stand_in(survey: &Survey, file: &LoggedFile, erased: &RoaringBitmap, job: &Job) -> Result<Vec<Add>> {
    let table = &survey.latest.table;
    let original = &file.segment;
    let latest = &survey.latest.definition;
    let own = file.era.map_or(latest, |era| &survey.eras[era].definition);
    // Its rows may have been given ids after it was written.
    let definition =
        Arc::new(if file.is_feed { feed::extended(own, 1, 1)? } else { own.tracking_rows_like(latest) });
    table.verify(original).await?;
    let reader = SegmentReader::open(table, &definition.copied_columns, original).await?;
    let mut writer = SegmentWriter::copying(table, &definition, original, job)?;
    if erased.len() < u64::from(reader.rows()) {
        writer.push_all(reader.rows_except(Arc::new(erased.clone()))).await?;
    }
    let files = writer.finish().await?;
    job.progress.rows.advance(original.rows().unwrap_or(0));
    let mut rows_before = 0;
    let describe_next = |file: NewFile| {
        let first_row = rows_before;
        rows_before += file.rows as i64;
        describe(file, original, first_row)
    };
    Ok(files.into_iter().map(describe_next).collect())
}

/// The first file of a stand-in takes the id of its original. All share the original's range of row ids,
/// since every version that has them must stay within the ids that it had given out.
fn describe(file: NewFile, original: &Segment, first_row: i64) -> Add {
    let is_first = first_row == 0;
    let own_number = SegmentId::partition_for(file.path());
    let id =
        SegmentId { partition: if is_first { original.id.partition } else { own_number }, ..original.id };
    let mut tags = original.add.tags.clone().filter(|_| original.is_tagged).unwrap_or_default();
    tags.remove(CHECKSUM_TAG);
    tags.extend(file.add.tags.clone().unwrap_or_default());
    tags.extend(id.tags(file.is_indexed));
    Add {
        tags: Some(tags),
        modification_time: original.add.modification_time,
        base_row_id: original.add.base_row_id.map(|base| base.saturating_add(first_row)),
        default_row_commit_version: original.add.default_row_commit_version,
        clustering_provider: original.add.clustering_provider.clone(),
        ..file.add
    }
}

/// The rows that a reference hides. `None` if its file or its deletion vector is gone.
async fn hidden_rows(survey: &Survey, reference: &Reference) -> Result<Option<Arc<RoaringBitmap>>> {
    let file = &survey.files[reference.file];
    let add = Add { deletion_vector: reference.vector.clone(), ..file.segment.add.clone() };
    let table: &Table = &survey.latest.table;
    let vector_path: Vec<String> = required_paths(&table.folder, &add).skip(1).collect();
    if !file.is_searchable() || !survey.latest.missing_paths(vector_path).await?.is_empty() {
        return Ok(None);
    }
    table.deleted_rows(&Segment::of_file(add)).await.map(Some)
}

/// The positions that the `hidden` rows have once the `erased` ones are gone.
fn renumbered(hidden: &RoaringBitmap, erased: &RoaringBitmap) -> RoaringBitmap {
    let mut erased_rows = erased.iter().peekable();
    let mut erased_before = 0;
    let renumber = |row: u32| {
        while erased_rows.next_if(|erased| *erased < row).is_some() {
            erased_before += 1;
        }
        row - erased_before
    };
    (hidden - erased).iter().map(renumber).collect()
}

/// Gives each of the files of a stand-in its own of the `hidden` rows.
fn share_out(files: &[Add], hidden: &RoaringBitmap) -> Vec<(Add, RoaringBitmap)> {
    let mut start = 0;
    let share = |add: &Add| {
        let end = start + Segment::of_file(add.clone()).physical_rows().unwrap_or(0) as u32;
        let own = hidden.range(start..end).map(|row| row - start).collect();
        start = end;
        (add.clone(), own)
    };
    files.iter().map(share).collect()
}
