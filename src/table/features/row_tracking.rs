//! Row tracking: each row has an id, and the version that last wrote it.
//!
//! A file's `add` gives both for new rows: a row's id is `baseRowId` plus its position. A row that
//! is copied or updated carries its own along, in two *materialized* columns that queries do not see.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use serde_json::json;

use crate::error::{Result, damaged};
use crate::table::definition::is_on;
use crate::table::log::{Action, Domain};
use crate::table::{Add, Definition, LogPath, Properties, Segment, Snapshot, Table, Version};

pub const FEATURE: &str = "rowTracking";
/// Says that every file has ids, and that writers keep them.
pub const PROPERTY: &str = "delta.enableRowTracking";
/// Set while another tool takes the feature away.
pub const SUSPENDED: &str = "delta.rowTrackingSuspended";
/// The properties that name the materialized columns, in the order of [`MATERIALIZED`].
pub const COLUMN_PROPERTIES: [&str; 2] = [
    "delta.rowTracking.materializedRowIdColumnName",
    "delta.rowTracking.materializedRowCommitVersionColumnName",
];
/// The tag of a commit that has kept the ids of the rows which it copied or updated.
pub const PRESERVED: &str = "delta.rowTracking.preserved";

/// What lakesh calls the materialized columns. No table can have one of these names.
pub const STABLE_ID: &str = "\u{1}stable id";
pub const COMMIT_VERSION: &str = "\u{1}commit version";
pub const MATERIALIZED: [&str; 2] = [STABLE_ID, COMMIT_VERSION];

const DOMAIN: &str = "delta.rowTracking";
const HIGH_WATER_MARK: &str = "rowIdHighWaterMark";

/// The names that the materialized columns have in files, if rows are to keep their ids.
pub fn stored_names(properties: &Properties) -> Option<[&str; 2]> {
    let [id, version] = COLUMN_PROPERTIES.map(|key| properties.get(key).map(String::as_str));
    is_on(properties, PROPERTY).then_some([id?, version?])
}

/// Names the materialized columns, if the table needs them and has none.
pub fn name_columns(properties: &mut Properties) {
    if is_on(properties, PROPERTY) {
        for (key, prefix) in COLUMN_PROPERTIES.into_iter().zip(["_row-id-col-", "_row-commit-version-col-"]) {
            properties.entry(key.into()).or_insert_with(|| format!("{prefix}{}", uuid::Uuid::new_v4()));
        }
    }
}

/// Completes the `stored` values of a materialized column from what the file's `add` says.
/// `position` gives each row's position in the file.
pub fn completed(column: &str, stored: &ArrayRef, add: &Add, position: impl Fn(usize) -> u32) -> ArrayRef {
    let default = |row: usize| match column {
        STABLE_ID => add.base_row_id?.checked_add(position(row).into()),
        _ => add.default_row_commit_version,
    };
    let values = stored.as_primitive::<Int64Type>().iter().enumerate();
    Arc::new(Int64Array::from_iter(values.map(|(row, value)| value.or_else(|| default(row)))))
}

/// Gives ids to the files that the `actions` of a commit add. Once tracking is on, it also adds again each
/// file of `current` that has none. Returns the domain that records the highest id, if that has risen.
pub async fn assign_ids(
    table: &Table,
    current: Option<&Snapshot>,
    definition: &Definition,
    version: Version,
    actions: &mut Vec<Action>,
) -> Result<Option<Domain>> {
    if !definition.protocol.supports(FEATURE) || definition.is_on(SUSPENDED) {
        return Ok(None);
    }
    let used = || current.iter().flat_map(|current| &current.segments).map(|segment| &segment.add);
    if definition.is_on(PROPERTY) {
        let removes = actions.iter().filter_map(|action| action.remove.as_ref());
        let removed: HashSet<LogPath> = removes.map(|remove| remove.path.clone()).collect();
        let lacking = used().filter(|add| add.base_row_id.is_none() && !removed.contains(&add.path));
        actions.extend(lacking.map(|add| Action::of_add(Add { data_change: false, ..add.clone() })));
    }

    let numbered: HashMap<&LogPath, &Add> =
        used().filter(|add| add.base_row_id.is_some()).map(|add| (&add.path, add)).collect();
    let old_mark = high_water_mark(current).await?;
    let mut mark = old_mark;
    for add in actions.iter_mut().filter_map(|action| action.add.as_deref_mut()) {
        if let Some(last) = numbered.get(&add.path) {
            add.base_row_id = last.base_row_id;
            add.default_row_commit_version = last.default_row_commit_version;
        } else if add.base_row_id.is_none() {
            let whole = Arc::new(Segment::of_file(Add { deletion_vector: None, ..add.clone() }));
            let rows = table.count_rows(&whole, &definition.columns).await?;
            let end = mark.checked_add_unsigned(rows).filter(|end| *end < i64::MAX);
            let end = end.ok_or_else(|| damaged!("the row ids of {table} are used up"))?;
            add.base_row_id = Some(mark + 1);
            add.default_row_commit_version = Some(version.into());
            mark = end;
        }
    }
    Ok((mark > old_mark).then(|| Domain::new(DOMAIN, json!({HIGH_WATER_MARK: mark}))))
}

/// The highest id that has been given out, or -1.
async fn high_water_mark(current: Option<&Snapshot>) -> Result<i64> {
    let Some(current) = current else { return Ok(-1) };
    let Some(configuration) = current.domain(DOMAIN).await? else { return Ok(-1) };
    let parsed: serde_json::Value = serde_json::from_str(configuration).unwrap_or_default();
    parsed[HIGH_WATER_MARK].as_i64().ok_or_else(|| {
        damaged!("the log of {} has a malformed {HIGH_WATER_MARK}: {configuration}", current.table)
    })
}
