//! `UPDATE`, `DELETE` and `MERGE`.

use super::commit;
use crate::engine::changes::{self, Applied, MergeSource, Subject};
use crate::engine::{Context, Output};
use crate::error::Result;
use crate::sql::{Merge, Qualifier, Update, build, qualifier_of};

pub async fn update(context: &Context, statement: Update) -> Result<Output> {
    let subject = Subject::open(context, &statement.target).await?;
    finish(context, &subject, changes::update(context, &subject, statement).await?).await
}

pub async fn merge(context: &Context, statement: Merge) -> Result<Output> {
    let Merge { target, evolves, source, on, clauses } = statement;
    let subject = Subject::open(context, &target).await?;
    let called = qualifier_of(&source).unwrap_or_else(|| Qualifier::alias("source"));
    let source = MergeSource::new(context, called, context.query(build::select_all(source)).await?).await?;
    finish(
        context,
        &subject,
        changes::merge(context, &subject, &source, on, clauses, evolves || context.switches.auto_merge)
            .await?,
    )
    .await
}

async fn finish(context: &Context, subject: &Subject, applied: Applied) -> Result<Output> {
    applied.counts.answer(commit(context, &subject.base, applied.change).await?)
}
