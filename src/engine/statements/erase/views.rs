//! Takes an `ERASE` on to the materialized views of its tables.

use std::sync::Arc;

use crate::engine::session::Context;
use crate::engine::statements::views::fail_for;
use crate::engine::write::erase::Clues;
use crate::engine::write::view::{Failure, ViewGraph};
use crate::error::{Error, ErrorKind, Result, some_of};
use crate::table::Snapshot;

/// What an erasure with a match does to the views on `table`, for a question or a dry run. `None` if it has none.
pub async fn consequence(context: &Context, table: &Snapshot) -> Result<Option<String>> {
    let views = ViewGraph::of_lake(context).await?.dependents_of(table);
    let names = some_of(views.iter().map(|view| &view.table));
    Ok((!views.is_empty())
        .then(|| format!("the materialized views on {}, and their history: {names}", table.table)))
}

/// For a dry run that has found a match.
pub async fn warn_of_consequence(context: &Context, table: &Snapshot) -> Result<()> {
    if let Some(consequence) = consequence(context, table).await? {
        context.job.warn(format!("this ERASE would also reach {consequence}"));
    }
    Ok(())
}

/// Runs once the tables are erased. `unmatched` are those in which no row was found. `only` is the table
/// of the statement, if it names one.
pub async fn reach(
    context: &Context,
    unmatched: &[(&Arc<Snapshot>, &Clues)],
    only: Option<&Snapshot>,
    clues: Option<&Clues>,
) -> Result<()> {
    context.job.end_step();
    let steps = async {
        let mut graph = ViewGraph::of_lake(context).await?;
        for (table, clues) in unmatched {
            graph.follow_traces(table, clues).await?;
        }
        graph.finish_erasures().await?;
        if let Some(clues) = clues {
            graph.follow_dropped_sources(only, clues).await?;
            graph.finish_erasures().await?;
        }
        for Failure { view, error } in graph.unopened {
            context
                .job
                .warn(format!("if {view} is a materialized view, the erasure has not reached it: {error}"));
        }
        fail_for(context, "the erasure has not reached", graph.failures);
        Ok(())
    };
    steps.await.map_err(|error: Error| {
        // A conflict would start the statement again, and its subqueries could then find other rows.
        let kind = if error.kind() == ErrorKind::Conflict { ErrorKind::Interrupted } else { error.kind() };
        error.of_kind(kind).note("The erasure may not have reached the materialized views: run it again")
    })
}
