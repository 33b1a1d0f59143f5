//! `ERASE`.

use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::erase::{Erasure, Outcome};
use crate::engine::write::rows::Subject;
use crate::error::{Result, counted};
use crate::sql::Erase;
use crate::table::lifecycle;

pub async fn run(context: &Context, statement: Erase) -> Result<Output> {
    let job = &context.job;
    let subject = Subject::open(context, &statement.target).await?;
    let table = subject.base.table.clone();
    let erasure = Erasure::search(context, subject, statement.condition).await?;
    let found = erasure.outcome;
    if erasure.is_needless().await? {
        if !statement.dry_run {
            context.catalog().forget_rows(&table, Some(erasure.texts()), job).await?;
        }
        job.warn(format!(
            "no version that {table} still has holds a matching row, so it and its history are as they were"
        ));
        return answer(Outcome { verified_files: found.searched_files, ..found });
    }
    if statement.dry_run {
        job.warn(format!(
            "this ERASE would give up the history of {table}: no earlier version could be read or restored"
        ));
        return answer(found);
    }

    erasure.check_allowed()?;
    let rows = counted(found.erased_rows, "row");
    job.consent.ask(format!("This erases {rows} from {table}, with every older copy, and gives up all of its earlier versions.")).await?;
    let outcome = erasure.run().await?;
    job.warn(format!(
        "the history of {table} is given up: no version before {} can be read or restored",
        outcome.version
    ));
    lifecycle::warn_of_versioning(&table.folder, job);
    answer(outcome)
}

fn answer(outcome: Outcome) -> Result<Output> {
    Listing::row()
        .count("num_erased_rows", outcome.erased_rows)
        .count("num_rewritten_segments", outcome.rewritten_segments)
        .count("num_searched_files", outcome.searched_files)
        .count("num_deleted_files", outcome.deleted_files)
        .count("num_verified_files", outcome.verified_files)
        .count("version", outcome.version.0)
        .output()
}
