//! One file for each family of statements.

mod alter;
mod change;
mod copy;
mod create;
mod erase;
mod fixed_condition;
mod history;
mod insert;
mod lifecycle;
mod show;
mod summarize;
mod task;
mod time_test;
mod timeline;
mod upkeep;
mod values;

use std::sync::Arc;

pub use insert::Shape;
pub use lifecycle::kill;

use super::context::Target;
use super::listing::Listing;
use super::{Context, Output};
use crate::error::Result;
use crate::sql::Statement;
use crate::table::{self, Change, Snapshot, Version};

pub async fn run(context: &Context, statement: Statement) -> Result<Output> {
    match statement {
        Statement::Query(query) => context.export(query).await.map(Output::Rows),
        Statement::Explain { analyze, query } => context.explain(query, analyze).await,
        Statement::Show(what) => show::run(context, what).await,
        Statement::Summarize(query) => summarize::run(context, query).await,
        Statement::Set { key, value } => context.engine.set(&key, value.as_deref()).map(|()| Output::Nothing),
        Statement::CreateSchema { name, if_exists } => create::schema(context, &name, if_exists).await,
        Statement::DropSchema { name, if_exists } => create::drop_schema(context, &name, if_exists).await,
        Statement::CreateTable(create) => create::table(context, create).await,
        Statement::CreateView(create) => create::view(context, create).await,
        Statement::Drop { kind, table, if_exists } => create::drop(context, kind, &table, if_exists).await,
        Statement::Insert(insert) => insert::run(context, insert).await,
        Statement::Copy { query, path, options } => copy::run(context, query, path, options).await,
        Statement::Lifecycle(statement) => lifecycle::run(context, statement).await,
        Statement::SubmitTask(spec) => task::run(context, spec).await,
        Statement::Load(statement) => super::load::run(context, *statement).await,
        Statement::Update(statement) => change::update(context, *statement).await,
        Statement::Merge(statement) => change::merge(context, *statement).await,
        Statement::Erase(statement) => erase::run(context, *statement).await,
        Statement::Alter(table, alteration) => alter::run(context, &table, *alteration).await,
        Statement::History { table, limit } => history::history(context, &table, limit).await,
        Statement::Detail(table) => history::detail(context, &table).await,
        Statement::Check(table) => upkeep::check(context, &table).await,
        Statement::Restore(table, when) => history::restore(context, &table, *when).await,
        Statement::Optimize { table, test, layout } => {
            upkeep::optimize(context, &table, test.map(|test| *test), layout).await
        }
        Statement::Clean { table, dry_run } => super::clean::run(context, table, dry_run).await,
        Statement::Vacuum { table, retain_hours, dry_run } => {
            upkeep::vacuum(context, &table, retain_hours, dry_run).await
        }
    }
}

/// Commits a change to an existing table, unless it changes nothing. Returns the table's version.
pub async fn commit(context: &Context, base: &Arc<Snapshot>, change: Change) -> Result<Version> {
    if change.is_empty() {
        Ok(base.version)
    } else {
        table::commit(&base.table, Some(base), change, &context.job).await
    }
}

/// As [`commit`], for a table that the change may create.
pub async fn commit_to(context: &Context, target: &Target, change: Change) -> Result<Version> {
    match &target.base {
        Some(base) => commit(context, base, change).await,
        None => table::commit(&target.table, None, change, &context.job).await,
    }
}

/// The rows that a write changed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl Counts {
    /// The one row that every write answers.
    fn answer(self, version: Version) -> Result<Output> {
        Listing::row()
            .count("version", version.0)
            .count("num_affected_rows", self.inserted + self.updated + self.deleted)
            .count("num_inserted_rows", self.inserted)
            .count("num_updated_rows", self.updated)
            .count("num_deleted_rows", self.deleted)
            .output()
    }
}
