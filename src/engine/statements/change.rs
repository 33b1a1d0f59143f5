//! `UPDATE`, `DELETE` and `MERGE`.

use super::label;
use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::engine::write::commit;
use crate::engine::write::rows::{self, MergeSource, Subject};
use crate::error::Result;
use crate::sql::{Merge, Qualifier, Update, build, qualifier_of};

pub async fn update(context: &Context, statement: Update) -> Result<Output> {
    let subject = Subject::open(context, &statement.target).await?;
    let label = statement.label.clone();
    if let Some(answer) = label::repeat(context, Some(&subject.base), label.as_ref()).await? {
        return Ok(answer);
    }
    let change = rows::update(context, &subject, statement).await?;
    commit(context, &subject.base, change.labelled(label.as_ref())).await?.try_into()
}

pub async fn merge(context: &Context, statement: Merge) -> Result<Output> {
    let Merge { target, evolves, source, on, clauses, label } = statement;
    let subject = Subject::open(context, &target).await?;
    if let Some(answer) = label::repeat(context, Some(&subject.base), label.as_ref()).await? {
        return Ok(answer);
    }
    let called = qualifier_of(&source).unwrap_or_else(|| Qualifier::alias("source"));
    let source = MergeSource::new(context, called, context.query(build::select_all(source)).await?).await?;
    let evolves = evolves || context.switches.auto_merge;
    let change = rows::merge(context, &subject, source, on, clauses, evolves).await?;
    commit(context, &subject.base, change.labelled(label.as_ref())).await?.try_into()
}
