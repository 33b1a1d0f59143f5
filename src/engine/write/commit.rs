//! Hands a statement's change to the log.

use std::sync::Arc;

use indicatif::HumanBytes;

use crate::engine::session::{Context, Target};
use crate::error::{ErrorKind, Result, some_of};
use crate::index;
use crate::table::features::mapping;
use crate::table::lifecycle::{self, Kill};
use crate::table::schema::{nested_fields, quote_name};
use crate::table::upkeep::{make_room, room_for_commit};
use crate::table::{self, Change, Committed, Definition, Snapshot, Table, view};

/// What may be done to a materialized view, besides `ERASE`.
const VIEW_OPERATIONS: [&str; 6] =
    [view::CREATE, view::REFRESH, "OPTIMIZE", "VACUUM", "SET TBLPROPERTIES", "UNSET TBLPROPERTIES"];

/// Commits a change to an existing table. One that changes nothing leaves it at the version of `base`.
pub async fn commit(context: &Context, base: &Arc<Snapshot>, change: Change) -> Result<Committed> {
    if change.is_empty() {
        return Ok(Committed::nothing(base, change));
    }
    commit_to_log(context, &base.table, Some(base), change).await
}

/// As [`commit`], for a table that the change may create.
pub async fn commit_to(context: &Context, target: &Target, change: Change) -> Result<Committed> {
    match &target.base {
        Some(base) => commit(context, base, change).await,
        None => commit_to_log(context, &target.table, None, change).await,
    }
}

async fn commit_to_log(
    context: &Context,
    table: &Table,
    base: Option<&Arc<Snapshot>>,
    change: Change,
) -> Result<Committed> {
    if let Some(base) = base.filter(|_| !VIEW_OPERATIONS.contains(&change.operation)) {
        base.check_is_no_view()?;
    }
    let committed = table::commit(table, base, change, &context.job).await?;
    if let Some(definition) = &committed.change.definition
        && !context.catalog().temporary_tables.lock().holds(&table.folder)
    {
        warn_of_names(context, table, base.map(|base| base.definition.as_ref()), definition);
    }
    Ok(committed)
}

/// Tells of new columns whose names Spark takes only in a table with column mapping.
fn warn_of_names(context: &Context, table: &Table, before: Option<&Definition>, definition: &Definition) {
    let awkward_names = |definition: &Definition| -> Vec<String> {
        let fields =
            definition.fields.iter().flat_map(nested_fields).filter(|_| definition.mapping().is_none());
        let names =
            fields.map(|field| &field.name).filter(|name| name.contains(|c| " ,;{}()\n\t=".contains(c)));
        names.map(|name| quote_name(name)).collect()
    };
    let known = before.map(awkward_names).unwrap_or_default();
    let mut names = awkward_names(definition);
    names.retain(|name| !known.contains(name));
    if !names.is_empty() {
        context.job.warn(format!(
            "Spark cannot alter {table} while it has a column named {}. If Spark is to write it, rename that, or set the property {} to 'name'",
            some_of(names),
            mapping::PROPERTY
        ));
    }
}

/// Commits a change that dooms files, and returns it as committed.
///
/// A full disk has no room even for that commit. So what can go without one goes first, and the
/// statement starts again.
pub async fn commit_deletion(context: &Context, base: &Arc<Snapshot>, change: Change) -> Result<Change> {
    let doomed = change.doom.clone();
    let error = match commit(context, base, change).await {
        Err(error) if error.is_disk_full() && !context.job.has_committed() => error,
        committed => return Ok(committed?.change),
    };
    if make_room(base, &doomed).await? {
        return Err(error.of_kind(ErrorKind::Conflict));
    }
    Err(error.note(format!(
        "The deletion must be committed first, which takes about {}. Free that much, for instance by deleting files in {}/{}, which OPTIMIZE builds again, and run the statement again",
        HumanBytes(room_for_commit(base, &doomed).await?),
        base.table.folder,
        index::FOLDER
    )))
}

/// Commits a kill, and then deletes its files.
pub async fn kill(context: &Context, base: &Arc<Snapshot>, plan: Kill) -> Result<()> {
    commit_deletion(context, base, plan.change).await?;
    if !plan.files.is_empty() {
        lifecycle::warn_of_versioning(&base.table.folder, &context.job);
    }
    lifecycle::delete_doomed(&base.table.folder, &plan.files).await
}
