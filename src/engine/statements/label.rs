//! `LABEL` on `INSERT`, `REPLACE`, `UPDATE`, `DELETE` and `MERGE`.

use crate::engine::listing;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::error::Result;
use crate::table::{Label, RowCounts, Snapshot};

/// The answer of a write whose label the table has used: the version that did, and no rows.
pub async fn repeat(
    context: &Context,
    base: Option<&Snapshot>,
    label: Option<&Label>,
) -> Result<Option<Output>> {
    let Some((base, label)) = base.zip(label) else { return Ok(None) };
    let Some(version) = base.version_of_label(label).await? else { return Ok(None) };
    context.job.warn(format!(
        "{} has used the label {label} in version {version}, so nothing was changed",
        base.table
    ));
    listing::written(version, RowCounts::default()).map(Some)
}
