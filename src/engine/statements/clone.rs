//! `CREATE TABLE … CLONE`.

use std::sync::Arc;

use super::create::already_exists;
use crate::engine::listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::erase::finished_snapshot;
use crate::engine::write::{TableWriter, WriteMode, WriteSchema, commit_to};
use crate::error::{Context as _, Result, bail};
use crate::sql::{CloneTable, IfExists};
use crate::table::upkeep::restore::forget_lost_deletions;
use crate::table::{Reads, RowCounts, Version, cloning, set_version_of_labels, transactions_between};

pub async fn run(context: &Context, statement: CloneTable) -> Result<Output> {
    let CloneTable { table, if_exists, source, when } = statement;
    if context.catalog().is_temporary_table(&table) {
        bail!("{table} is a temporary table; drop it first, or choose another name for the clone");
    }
    let target = context.target(&table).await?;
    match (&target.base, if_exists) {
        (Some(base), IfExists::Skip) => return listing::written(base.version, RowCounts::default()),
        (Some(_), IfExists::Fail) => return Err(already_exists(&target)),
        _ => target.check_vacant().await?,
    }
    let mut source = finished_snapshot(context, &source, false).await?;
    if source.table.folder.url() == target.table.folder.url() {
        bail!("{table} cannot be a clone of itself; RESTORE brings back an earlier version");
    }
    let failed = format!("cannot clone {}", source.table);
    source.check_writable().context(|| &failed)?;
    if let Some(when) = when {
        source = context.travel(&source, *when).await.context(|| &failed)?;
    }
    let base = target.base.as_deref();
    let definition = Arc::new(cloning::definition(&source, base.map(|base| base.definition.as_ref()))?);
    let schema = WriteSchema::defining(definition.clone());
    let mut change = TableWriter::new(context, &target, schema, WriteMode::Recreate).await?.finish().await?;
    change.new_files =
        cloning::stage(&source, &target.table, &definition, &context.job).await.context(|| &failed)?;
    change.rewound = transactions_between(base, Some(&source), target.table.clock.now()).await?;
    set_version_of_labels(&mut change.rewound, base.map_or(Version::FIRST, |base| base.version.next()));
    forget_lost_deletions(base, &source, &mut change, &context.job).await?;
    change.rows.inserted = change.new_files.iter().map(|file| file.rows).sum();
    change.metrics = [
        ("numCopiedFiles", change.new_files.len() as u64),
        ("copiedFilesSize", change.new_files.iter().map(|file| file.size()).sum()),
        ("numOutputRows", change.rows.inserted),
    ]
    .into();
    change.operation = "CLONE";
    change.reads = Reads::Everything;
    change.amender = None;
    let change = change.parameter("source", &source.table).parameter("sourceVersion", source.version);
    commit_to(context, &target, change).await?.try_into()
}
