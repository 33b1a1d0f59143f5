//! `ALTER TABLE`.
//!
//! Adding, moving or commenting a column changes only the log. So does dropping or renaming one where
//! the table maps its columns, and widening one where it allows that. Otherwise every segment is
//! rewritten, unused ones too: those features would shut out older readers, so none is turned on unasked.

mod edit;

use std::sync::Arc;

use self::edit::DefinitionEdit;
use super::fill::ComputedColumn;
use super::migration::Migration;
use super::validate::RowValidator;
use super::{deleted_keys, properties};
use crate::engine::session::Context;
use crate::error::Result;
use crate::sql::Alteration;
use crate::table::{Change, Definition, Snapshot};

pub async fn plan(context: &Context, base: &Arc<Snapshot>, alteration: Alteration) -> Result<Change> {
    let own = &base.definition;
    let mut edit = DefinitionEdit::of(own);
    let mut change = edit.apply(alteration)?;
    let typed = own.altered(edit.fields, edit.layout, edit.properties)?;
    let definition = Arc::new(properties::settled(context, Some(own), &typed)?);
    if definition.has_shape_of(own) {
        return Ok(change);
    }
    check_generated_columns(context, own, &definition)?;
    change.definition = Some(definition.clone());
    if let [(path, Some(new))] = &edit.moves[..]
        && let [old] = &path[..]
    {
        change.deleted_keys = deleted_keys::rename_column(context, base, old, new).await?;
    }
    let migration = Migration {
        validator: RowValidator::new(context, Some(base), &definition).await?,
        definition,
        moves: edit.moves,
        rewrites: edit.rewrites,
        job: context.job.clone(),
    };
    if edit.rewrites || edit.rechecks {
        migration.stage(base, &mut change).await?;
        change.amender = Some(Box::new(migration));
    }
    Ok(change)
}

/// Refuses to take away a field that a column is generated from.
fn check_generated_columns(context: &Context, before: &Definition, after: &Definition) -> Result<()> {
    let failures = |definition| {
        ComputedColumn::all_of(context, definition).into_iter().filter_map(|each| each.expression.err())
    };
    let known: Vec<String> = failures(before).map(|error| error.to_string()).collect();
    failures(after).find(|error| !known.contains(&error.to_string())).map_or(Ok(()), Err)
}
