//! `ERASE`: takes rows out of every file under a table, and then checks that it did.
//!
//! It does not pick through history. It rewrites the used and unused segments that hold a match,
//! hidden by a deletion vector or not, and deletes everything else that could hold a row.

use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::erase::Search;
use crate::engine::write::rows::Subject;
use crate::error::{Result, bail, counted, some_of};
use crate::sql::Erase;
use crate::table::upkeep::{Inventory, purge};
use crate::table::{Change, lifecycle};

pub async fn run(context: &Context, statement: Erase) -> Result<Output> {
    let search =
        Search::new(context, Subject::open(context, &statement.target).await?, statement.condition).await?;
    let base = &search.subject.base;
    let job = &context.job;
    let unused = &base.manifest().await?.unused;
    let segments: Vec<_> = base.used_and_unused().await?.collect();
    let found = search.in_files(base, segments.iter().map(|segment| &segment.add)).await?;
    let mut erased = 0;
    for (number, rows) in &found.0 {
        erased += rows.difference_len(&*base.table.deleted_rows(segments[*number]).await?);
    }
    let inventory = Inventory::of(base).await?;
    let searched =
        segments.len() + inventory.spare.iter().filter(|file| file.path.ends_with(".parquet")).count();
    if !inventory.foreign.is_empty() {
        job.warn(format!(
            "these files are not the table's own, and were not searched: {}",
            some_of(inventory.foreign.iter().map(|file| &file.path))
        ));
    }
    let answer = |version: u64, deleted: u64, verified: usize| {
        Listing::row()
            .count("num_erased_rows", erased)
            .count("num_rewritten_segments", found.0.len() as u64)
            .count("num_searched_files", searched as u64)
            .count("num_deleted_files", deleted)
            .count("num_verified_files", verified as u64)
            .count("version", version)
            .output()
    };
    if found.0.is_empty() && search.was_never_there(&inventory).await? {
        if !statement.dry_run {
            context.catalog().forget_rows(&base.table, Some(&search.texts)).await?;
        }
        job.warn(format!(
            "no version that {} still has holds a matching row, so it and its history are as they were",
            base.table
        ));
        return answer(base.version.0, 0, searched);
    }
    if statement.dry_run {
        job.warn(format!(
            "this ERASE would give up the history of {}: no earlier version could be read or restored",
            base.table
        ));
        return answer(base.version.0, 0, 0);
    }

    base.check_writable()?;
    if base.definition.is_on("delta.appendOnly") && !found.0.is_empty() {
        bail!(
            "cannot erase rows from {}: it is append-only. Unset its property delta.appendOnly first",
            base.table
        );
    }
    let rows = counted(erased, "row");
    let table = &base.table;
    job.consent.ask(format!("This erases {rows} from {table}, with every older copy, and gives up all of its earlier versions.")).await?;
    job.progress.rows.expect(found.0.keys().filter_map(|number| segments[*number].rows()).sum());
    let mut change = Change::new(Change::ERASE);
    change.metrics.insert("numErasedRows", erased);
    let is_untouched = |(at, _): &(usize, _)| !found.0.contains_key(&(base.segments.len() + at));
    change.unused =
        Some(unused.iter().cloned().enumerate().filter(is_untouched).map(|(_, each)| each).collect());
    for (number, rows) in &found.0 {
        let segment = segments[*number];
        let mark = number.checked_sub(base.segments.len()).map(|at| unused[at].mark);
        change.remove.extend(mark.is_none().then(|| segment.clone()));
        for mut file in base
            .stand_in(
                segment,
                &base.definition,
                base.rows_without(segment, &base.definition, rows).await?,
                job,
            )
            .await?
        {
            file.mark = mark;
            change.new_files.push(file);
        }
        job.progress.rows.advance(segment.rows().unwrap_or(0));
    }
    context.catalog().forget_rows(&base.table, None).await?;
    let (left, deleted) =
        purge::purge(base, change, inventory, job).await.map_err(|error| match job.has_committed() {
            true => error.note("The erasure is not finished: run it again"),
            false => error,
        })?;
    job.warn(format!(
        "the history of {} is given up: no version before {} can be read or restored",
        base.table, left.version
    ));
    lifecycle::warn_of_versioning(&base.table.folder, job);
    answer(left.version.0, deleted, search.verify(&left).await?)
}
