//! `ALTER TABLE`.

use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::{alter, commit};
use crate::error::{Context as _, Result};
use crate::sql::{Alteration, TableRef};

pub async fn run(context: &Context, table: &TableRef, alteration: Alteration) -> Result<Output> {
    let base = context.snapshot(table).await?;
    let change =
        alter::plan(context, &base, alteration).await.context(|| format!("cannot alter {}", base.table))?;
    commit(context, &base, change).await.map(|_| Output::Nothing)
}
