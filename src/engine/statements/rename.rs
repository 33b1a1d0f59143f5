//! `ALTER TABLE … RENAME TO`.

use std::sync::Arc;

use crate::engine::catalog::{Object, ResolvedName};
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::erase::finish_first;
use crate::engine::write::view::ViewGraph;
use crate::error::{Context as _, Result, bail, some_of};
use crate::sql::{Name, Rename, TableRef};
use crate::table::{Snapshot, Table, renaming};

pub async fn run(context: &Context, Rename { from, mut to, if_exists }: Rename) -> Result<Output> {
    let catalog = context.catalog();
    for name in [&from, &to].map(|name| TableRef::Named(name.clone())) {
        if catalog.is_temporary(&name) || catalog.is_temporary_table(&name) {
            bail!("{name} is temporary, and RENAME TO takes only names in the lake");
        }
    }
    to.schema = to.schema.or(from.schema.clone());
    let (old, found) = catalog.find(&from).await?;
    let (mut new, mut occupant) = catalog.find(&to).await?;
    if new.name == old.name && new.name.name != to.name {
        // Only the letter case changes.
        (new.name.name, occupant) = (to.name.clone(), None);
    }
    let renamed = match (found, occupant) {
        (Some(Object::Table { snapshot, is_external: false }), None) => {
            move_table(context, &old, &new, snapshot).await
        }
        (_, Some(Object::Table { snapshot, is_external: false }))
            if renaming::is_under_way(&snapshot, &catalog.table_in(&old)?, &snapshot.table) =>
        {
            finish_in_bucket(context, &old, &snapshot.table).await
        }
        (None, _) if if_exists => Ok(()),
        (None, _) => return Err(context.not_found(&TableRef::Named(from)).await),
        (Some(Object::Table { is_external: false, .. }), Some(_)) => Err(new.taken()),
        (Some(_), occupant) => old.move_entry(&new, occupant.is_some(), &context.job).await,
    };
    renamed.context(|| format!("cannot rename {}", old.name)).map(|()| Output::Nothing)
}

async fn move_table(
    context: &Context,
    old: &ResolvedName,
    new: &ResolvedName,
    base: Arc<Snapshot>,
) -> Result<()> {
    let catalog = context.catalog();
    let job = &context.job;
    let base = finish_first(context, base, false).await?;
    let from = &base.table;
    let to = catalog.table_in(new)?;
    let is_absolute = |path: &str| from.folder.relative(path) != path;
    if base.used_and_unused().await?.any(|segment| is_absolute(segment.path())) {
        bail!(
            "its log names its files by their absolute paths; make a CLONE under the new name, and drop it"
        );
    }
    if !renaming::is_under_way(&base, from, &to) {
        let mut target = context.target_at(to.clone()).await?;
        target.resolved = Some(new.clone());
        target.check_vacant().await?;
    }
    warn_of_readers(context, &base, &new.name).await?;
    if from.folder.is_remote() {
        renaming::copy(&base, &to, job).await?;
        return finish_in_bucket(context, old, &to).await;
    }
    job.begin_commit()?;
    from.folder.move_to(&to.folder).await?;
    job.finish_commit();
    catalog.forget_cached(from);
    catalog.move_records(from, &to).await
}

/// The new folder has all the files by now.
async fn finish_in_bucket(context: &Context, old: &ResolvedName, to: &Table) -> Result<()> {
    let catalog = context.catalog();
    let from = catalog.table_in(old)?;
    // Once the table has been dropped, its name may have gone to another.
    match catalog.latest(&from).await?.filter(|latest| renaming::is_under_way(latest, &from, to)) {
        Some(frozen) => old.drop_table(&frozen, &context.job).await?,
        None => _ = old.finish_drop(&from).await?,
    }
    catalog.move_records(&from, to).await?;
    match catalog.latest(to).await?.filter(|latest| renaming::is_under_way(latest, &from, to)) {
        Some(frozen) => renaming::thaw(&frozen, &context.job).await,
        None => Ok(()),
    }
}

async fn warn_of_readers(context: &Context, table: &Snapshot, new_name: &Name) -> Result<()> {
    let readers = ViewGraph::of_lake(context).await?.readers_of(table);
    if !readers.is_empty() {
        context.job.warn(format!(
            "these materialized views go on reading the name {}, and not {new_name}: {}",
            table.table,
            some_of(readers.iter().map(|view| &view.table))
        ));
    }
    Ok(())
}
