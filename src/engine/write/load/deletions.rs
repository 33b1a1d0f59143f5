//! How a keyed load consults the table's [deleted keys](crate::engine::write::deleted_keys), and adds to them.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{JoinType, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};

use crate::engine::query::Spool;
use crate::engine::session::Context;
use crate::engine::write::deleted_keys::{DELETED_AT, DeletedKeys, oldest_kept};
use crate::error::Result;
use crate::table::Snapshot;
use crate::table::attachment::Swap;

/// The column that [`Deletions::look_up`] adds.
pub const DELETED_ORDER: &str = "\u{1}deleted order";

pub struct Deletions<'a> {
    context: &'a Context,
    base: &'a Snapshot,
    keys: &'a [String],
    order: &'a str,
    known: DeletedKeys,
}

impl<'a> Deletions<'a> {
    /// `columns` are those of the load's rows.
    pub async fn read(
        context: &'a Context,
        base: &'a Snapshot,
        keys: &'a [String],
        order: &'a str,
        columns: &Schema,
    ) -> Result<Self> {
        let names = keys.iter().map(String::as_str).chain([order]);
        let fields = names.map(|name| Ok(columns.field_with_name(name)?.clone().with_nullable(true)));
        let known = DeletedKeys::for_load(context, base, fields.collect::<Result<_>>()?).await?;
        Ok(Self { context, base, keys, order, known })
    }

    /// Gives each of `rows` the order in which its key was deleted, or NULL.
    pub fn look_up(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let own: Vec<Expr> = rows.schema().fields().iter().map(|field| ident(field.name())).collect();
        let rows = LogicalPlanBuilder::from(rows);
        if self.known.rows.is_empty() {
            let null = ScalarValue::try_new_null(
                rows.schema().field_with_unqualified_name(self.order)?.data_type(),
            )?;
            return Ok(rows.project(own.into_iter().chain([lit(null).alias(DELETED_ORDER)]))?.build()?);
        }
        let order = ident(self.order).alias(DELETED_ORDER);
        let deleted = scan(self.known.rows.table())?.project(self.other_keys().chain([order]))?;
        let joined = rows.join_on(deleted.build()?, JoinType::Left, self.same_keys())?;
        Ok(joined.project(own.into_iter().chain([ident(DELETED_ORDER)]))?.build()?)
    }

    /// Stages the record with the deletions among `rows`, which have been looked up, and have each key once.
    pub async fn remember(&self, rows: Arc<dyn TableProvider>, deletes: Expr) -> Result<Swap> {
        let Self { context, base, keys, order, known } = self;
        let columns = || keys.iter().map(String::as_str).chain([*order]).map(ident);
        let is_latest = ident(DELETED_ORDER).is_null().or(ident(*order).gt(ident(DELETED_ORDER)));
        let is_kept = lit(oldest_kept(base)?.is_some());
        let is_news = columns().map(Expr::is_not_null).fold(deletes.and(is_latest).and(is_kept), Expr::and);
        let now =
            ScalarValue::TimestampMicrosecond(Some(base.table.clock.now().micros()), Some("UTC".into()));
        let news = scan(rows)?.filter(is_news)?.project(columns().chain([lit(now).alias(DELETED_AT)]))?;
        let news = Spool::of(context.run(&news.build()?.into()).await?, &context.job).await?;
        if news.is_empty() {
            return Ok(known.unchanged());
        }
        let superseded = scan(news.table())?.project(self.other_keys())?.build()?;
        let others = scan(known.rows.table())?.join_on(superseded, JoinType::LeftAnti, self.same_keys())?;
        let all = others.union(scan(news.table())?.build()?)?.build()?;
        known.replace(context, base, context.run(&all.into()).await?).await
    }

    /// The keys under names of their own, for the right side of a join.
    fn other_keys(&self) -> impl Iterator<Item = Expr> {
        self.keys.iter().map(|key| ident(key).alias(other_name(key)))
    }

    fn same_keys(&self) -> impl Iterator<Item = Expr> {
        self.keys.iter().map(|key| ident(key).eq(ident(other_name(key))))
    }
}

fn other_name(key: &str) -> String {
    format!("\u{1}other {key}")
}

fn scan(rows: Arc<dyn TableProvider>) -> Result<LogicalPlanBuilder> {
    Ok(LogicalPlanBuilder::scan("keys", provider_as_source(rows), None)?)
}
