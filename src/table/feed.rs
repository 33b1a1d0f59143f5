//! Delta's change data feed: the files that hold it, and which rows each commit changed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::compute::filter_record_batch;
use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::features::{mapping, widening};
use super::overwrite::TimeRange;
use super::schema::{DataType, StructField, column_position, inner_fields, same_name};
use super::segment::file_key;
use super::{
    Add, Chunker, Definition, History, Layout, LogPath, NewFile, Segment, SegmentWriter, Snapshot, Table,
    Version,
};
use crate::error::{Error, Result, bail, invalid, some_of};
use crate::job::Job;

pub const PROPERTY: &str = "delta.enableChangeDataFeed";
pub const FOLDER: &str = "_change_data";
pub const CHANGE_TYPE: &str = "_change_type";
const COMMIT_VERSION: &str = "_commit_version";
const COMMIT_TIMESTAMP: &str = "_commit_timestamp";
pub const COLUMNS: [&str; 3] = [CHANGE_TYPE, COMMIT_VERSION, COMMIT_TIMESTAMP];

/// `definition` with the first `count` of the feed's columns added. Those from `constant_from` on
/// are the same throughout a file, and so are read as partition values.
pub fn extended(definition: &Definition, count: usize, constant_from: usize) -> Result<Definition> {
    let added = COLUMNS.into_iter().zip([DataType::STRING, DataType::LONG, DataType::TIMESTAMP]).take(count);
    let added = added.map(|(name, data_type)| StructField::nullable(name, data_type));
    let constants = COLUMNS[constant_from..count].iter().map(|name| (*name).to_owned());
    let layout = Layout {
        partition_columns: definition.layout.partition_columns.iter().cloned().chain(constants).collect(),
        ..Layout::default()
    };
    let mut extended = definition.with_unmapped(added.collect(), layout)?;
    extended.metadata.configuration.insert(Definition::INDEX_COLUMNS.into(), String::new());
    Ok(extended)
}

/// Writes out the changes of a commit, for one whose added and removed files also hold rows that did not change.
/// It does nothing if the table has no feed.
pub struct Recorder {
    definition: Arc<Definition>,
    /// The columns of its files, and their writer.
    files: Option<(Arc<Definition>, SegmentWriter)>,
}

impl Recorder {
    pub fn new(table: &Table, definition: &Arc<Definition>, job: &Job) -> Result<Self> {
        let mut files = None;
        if definition.is_on(PROPERTY) {
            let columns = Arc::new(extended(definition, 1, 1)?);
            let writer = SegmentWriter::new(table, &columns, Chunker::default(), job)?;
            files = Some((columns, writer.inside(FOLDER)));
        }
        Ok(Self { definition: definition.clone(), files })
    }

    pub async fn record(&mut self, change_type: &str, rows: &RecordBatch) -> Result<()> {
        let Some((columns, writer)) = &mut self.files else { return Ok(()) };
        let change_types =
            StringViewArray::from_iter_values(std::iter::repeat_n(change_type, rows.num_rows()));
        let arrays = [&rows.columns()[..self.definition.fields.len()], &[Arc::new(change_types)]].concat();
        writer.push(&RecordBatch::try_new(columns.schema().clone(), arrays)?).await
    }

    /// Records the rows of `segments`: those in `range`, or else all.
    pub async fn record_files(
        &mut self,
        base: &Snapshot,
        change_type: &str,
        segments: &[Arc<Segment>],
        range: Option<&TimeRange>,
    ) -> Result<()> {
        for segment in if self.files.is_some() { segments } else { &[] } {
            let mut batches = base.rows_without(segment, &self.definition, &RoaringBitmap::new()).await?;
            while let Some(mut rows) = batches.try_next().await? {
                if let Some(range) = range {
                    rows = filter_record_batch(&rows, &range.holds(&rows)?)?;
                }
                self.record(change_type, &rows).await?;
            }
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<Vec<NewFile>> {
        match self.files {
            Some((_, writer)) => writer.finish().await,
            None => Ok(Vec::new()),
        }
    }
}

/// Whether the files that were written under the definition `old` read the same under `new`.
fn only_adds_to(old: &Definition, new: &Definition) -> bool {
    fn keeps_all(old: &[StructField], new: &[StructField], modes: [Option<mapping::Mode>; 2]) -> bool {
        old.iter().all(|field| {
            let Ok(at) = column_position(new, &field.name) else { return false };
            let now = &new[at];
            let retyped = widening::retyped(std::slice::from_ref(field), std::slice::from_ref(now));
            let is_widened = |(from, to): &_| widening::can_widen(from, to) && widening::was_widened(now);
            same_name(&mapping::stored_name(field, modes[0]), &mapping::stored_name(now, modes[1]))
                && retyped.iter().all(is_widened)
                && keeps_all(&inner_fields(&field.data_type), &inner_fields(&now.data_type), modes)
        })
    }
    keeps_all(&old.fields, &new.fields, [old.mapping(), new.mapping()])
}

/// Files whose rows are changes. A bitmap narrows a file to some of its rows.
pub struct Part {
    pub definition: Definition,
    pub files: Vec<PartFile>,
}

type PartFile = (Arc<Segment>, Option<RoaringBitmap>);

/// The changes of the versions `from` to `to`: those that commits wrote out, and those that follow
/// from the files that they added and removed.
pub async fn read(
    latest: &Arc<Snapshot>,
    history: &History,
    from: Version,
    to: Version,
) -> Result<[Part; 2]> {
    let table = &latest.table;
    // A reader that has seen every version asks for the next.
    if from == latest.version.next() && (latest.version..=from).contains(&to) {
        return match latest.definition.is_on(PROPERTY) {
            true => parts(&latest.definition, Vec::new(), Vec::new()),
            false => Err(was_off(table, latest.version)),
        };
    }
    if from > latest.version {
        bail!("{table} has no version {from}: its latest is {}", latest.version);
    }
    if from > to || to > latest.version {
        bail!("{table} has no versions {from} to {to}: its latest is {}", latest.version);
    }
    if from < history.earliest() || history.commits.first().is_none_or(|first| from < first.version) {
        return Err(history.unreadable(from).await);
    }
    // The rows that `from` removed have the columns of the version before it.
    let before = Version(from.0.saturating_sub(1)).max(history.earliest());
    let definitions = history.definitions(before, to).await?;
    let in_force = &definitions[definitions.iter().rposition(|(since, _)| *since <= from).unwrap_or(0)..];
    if let Some((since, _)) = in_force.iter().find(|(_, definition)| !definition.is_on(PROPERTY)) {
        return Err(was_off(table, from.max(*since)));
    }
    if let Some(pair) = definitions.windows(2).find(|pair| !only_adds_to(&pair[0].1, &pair[1].1)) {
        bail!(
            "version {} of {table} dropped, renamed or retyped a column; read the changes before it and after it separately",
            pair[1].0
        );
    }
    let definition = definitions.last().map_or(&*latest.definition, |(_, definition)| definition);
    let known: HashMap<_, Add> =
        history.every_file().await?.into_iter().map(|file| (file.key(), file.add)).collect();

    let mut written = Vec::new();
    let mut implied = Vec::new();
    for commit in history.commits.iter().filter(|commit| (from..=to).contains(&commit.version)) {
        let file = |add: &Add, change_type: &str, rows| {
            let mut add = Add { tags: None, stats: None, ..add.clone() };
            let values = [change_type.to_owned(), commit.version.to_string(), commit.timestamp.to_string()];
            add.partition_values.extend(COLUMNS.into_iter().map(str::to_owned).zip(values.map(Some)));
            (Arc::new(Segment::of_file(add)), rows)
        };
        let before = written.len();
        written.extend(commit.feed_files().map(|add| file(&add, "", None)));
        if written.len() > before {
            continue;
        }
        let removes = commit
            .actions
            .iter()
            .filter_map(|action| action.remove.as_ref())
            .filter(|remove| remove.data_change);
        let mut removed: HashMap<&LogPath, &Add> = removes
            .filter_map(|remove| {
                Some((&remove.path, known.get(&file_key(&remove.path, &remove.deletion_vector))?))
            })
            .collect();
        for add in
            commit.actions.iter().filter_map(|action| action.add.as_deref()).filter(|add| add.data_change)
        {
            let Some(old) = removed.remove(&add.path) else {
                implied.push(file(add, "insert", None));
                continue;
            };
            // The file stayed, and only its deletion vector changed.
            let was = table.deleted_rows(&Segment::of_file(old.clone())).await?;
            let is = table.deleted_rows(&Segment::of_file(add.clone())).await?;
            implied
                .extend([file(old, "delete", Some(&*is - &*was)), file(add, "insert", Some(&*was - &*is))]);
        }
        implied.extend(removed.into_values().map(|add| file(add, "delete", None)));
    }
    let missing = latest
        .missing_files(&written.iter().chain(&implied).map(|(file, _)| file.clone()).collect::<Vec<_>>())
        .await?;
    if !missing.is_empty() {
        bail!(
            "the changes of {table} from version {from} can no longer be read: KILL or VACUUM has deleted {}. Start from a later version",
            some_of(missing)
        );
    }
    parts(definition, written, implied)
}

fn was_off(table: &Table, version: Version) -> Error {
    invalid!(
        "the change feed of {table} was off in version {version}; set its property {PROPERTY}, or use table_diff, which needs no set-up"
    )
}

fn parts(definition: &Definition, written: Vec<PartFile>, implied: Vec<PartFile>) -> Result<[Part; 2]> {
    Ok([
        Part { definition: extended(definition, 3, 1)?, files: written },
        Part { definition: extended(definition, 3, 0)?, files: implied },
    ])
}
