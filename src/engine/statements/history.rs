//! `DESCRIBE HISTORY`, `DESCRIBE DETAIL` and `RESTORE`.

use crate::engine::catalog::system::{CommitInfo, TableInfo};
use crate::engine::listing::Listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::commit;
use crate::engine::write::erase::finished_snapshot;
use crate::error::{Context as _, Result};
use crate::sql::{TableRef, When};
use crate::table::upkeep::restore;

pub async fn history(context: &Context, table: &TableRef, limit: Option<usize>) -> Result<Output> {
    let commits = CommitInfo::of_table(&context.snapshot(table).await?, limit.unwrap_or(usize::MAX)).await?;
    CommitInfo::describe(Listing::of(&commits)).output()
}

pub async fn detail(context: &Context, table: &TableRef) -> Result<Output> {
    let info = TableInfo::of(context.catalog(), context.snapshot(table).await?).await?;
    TableInfo::describe(Listing::of(&[info])).output()
}

/// The counts are the rows of the segments that come back, and of those that go.
pub async fn restore(context: &Context, table: &TableRef, when: When) -> Result<Output> {
    let base = finished_snapshot(context, table, false).await?;
    base.check_is_no_view()?;
    let earlier = context.travel(&base, when).await.context(|| format!("cannot restore {}", base.table))?;
    let mut change = restore::plan(&base, &earlier, &context.job).await?;
    change.rows.inserted = earlier.count_rows(&change.add).await?;
    change.rows.deleted = base.count_rows(&change.remove).await?;
    commit(context, &base, change).await?.try_into()
}
