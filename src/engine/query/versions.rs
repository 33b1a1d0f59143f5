//! The table functions that compare versions: `table_changes` and `table_diff`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields};
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::functions::math::expr_fn::abs;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::functions_nested::expr_fn::array_repeat;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use sqlparser::ast;

use crate::engine::session::Context;
use crate::error::{Result, bail};
use crate::scan::{ScanOptions, SegmentTable};
use crate::sql::{self, TableRef};
use crate::table::schema::{find_field, list_of, map_entries};
use crate::table::{History, RowSet, Snapshot, Version, feed};

const WEIGHT: &str = "\u{1}weight";

fn scan(name: &str, table: SegmentTable) -> Result<LogicalPlanBuilder> {
    Ok(LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?)
}

fn view(plan: LogicalPlan) -> Arc<dyn TableProvider> {
    Arc::new(ViewTable::new(plan, None))
}

/// The columns or struct fields of two versions together, each in a type that holds the values of both.
fn shared_fields(old: &Fields, new: &Fields) -> Fields {
    let dropped = old.iter().filter(|field| find_field(new, field.name()).is_none());
    let shared = new.iter().chain(dropped).map(|field| {
        let was = find_field(old, field.name()).map_or(field, |at| &old[at]);
        Field::new(field.name(), shared_type(was.data_type(), field.data_type()), true)
    });
    shared.collect()
}

fn shared_type(old: &DataType, new: &DataType) -> DataType {
    match (old, new) {
        _ if old == new => new.clone(),
        (DataType::Struct(old), DataType::Struct(new)) => DataType::Struct(shared_fields(old, new)),
        (DataType::List(old), DataType::List(new)) => list_of(shared_type(old.data_type(), new.data_type())),
        (DataType::Map(old, _), DataType::Map(new, _))
            if let (DataType::Struct(old), DataType::Struct(new)) = (old.data_type(), new.data_type()) =>
        {
            let part = |at: usize| shared_type(old[at].data_type(), new[at].data_type());
            DataType::Map(map_entries(part(0), part(1)), false)
        }
        _ => comparison_coercion(old, new)
            .filter(|_| old.is_numeric() == new.is_numeric())
            .unwrap_or(DataType::Utf8View),
    }
}

impl Context {
    async fn table_named(&self, name: ast::Expr) -> Result<Arc<Snapshot>> {
        let name = self.text(name).await?;
        self.snapshot(&sql::parse_table(&name).unwrap_or_else(|_| TableRef::top_level(&name))).await
    }

    /// A version's number or a time. As a start, a time means the first version from then on.
    async fn version_or_time(&self, history: &History, expr: ast::Expr, is_start: bool) -> Result<Version> {
        if self.text(expr.clone()).await?.parse::<i64>().is_ok() {
            return self.version(expr).await;
        }
        let time = self.instant(expr).await?;
        match history.commits.iter().find(|commit| is_start && commit.timestamp >= time) {
            Some(commit) if commit.version > history.earliest() || history.earliest() == Version::FIRST => {
                Ok(commit.version)
            }
            _ => {
                history.version_at(time).await.map(|version| if is_start { version.next() } else { version })
            }
        }
    }

    pub(super) async fn table_changes(
        &self,
        name: ast::Expr,
        from: ast::Expr,
        to: Option<ast::Expr>,
    ) -> Result<Arc<dyn TableProvider>> {
        let latest = self.table_named(name).await?;
        let history = History::load(&latest).await?;
        let to = match to {
            Some(to) => self.version_or_time(&history, to, false).await?,
            None => {
                self.note_queried(&latest);
                latest.version
            }
        };
        let [written, implied] =
            feed::read(&latest, &history, self.version_or_time(&history, from, true).await?, to).await?.map(
                |part| {
                    let rows = RowSet(
                        part.files
                            .iter()
                            .enumerate()
                            .filter_map(|(at, (_, rows))| Some((at, rows.clone()?)))
                            .collect(),
                    );
                    let table = SegmentTable::of(
                        &latest.with_definition(Arc::new(part.definition)),
                        ScanOptions::PLAIN,
                        &self.job,
                    );
                    scan(
                        "changes",
                        table.only(part.files.into_iter().map(|(file, _)| file).collect()).narrowed(rows),
                    )
                },
            );
        Ok(view(written?.union(implied?.build()?)?.build()?))
    }

    /// Each row counts -1 in the first version and +1 in the second. What does not cancel is the
    /// difference. Segments that both versions have are not read.
    pub(super) async fn table_diff(
        &self,
        name: ast::Expr,
        a: ast::Expr,
        b: ast::Expr,
    ) -> Result<Arc<dyn TableProvider>> {
        let latest = self.table_named(name).await?;
        let history = History::load(&latest).await?;
        let a = latest.at_version(self.version_or_time(&history, a, false).await?).await?;
        let b = latest.at_version(self.version_or_time(&history, b, false).await?).await?;
        let columns = shared_fields(a.definition.schema().fields(), b.definition.schema().fields());
        if find_field(&columns, feed::CHANGE_TYPE).is_some() {
            bail!(
                "table_diff needs the name {} for a column of its own, and {} has one",
                feed::CHANGE_TYPE,
                a.table
            );
        }
        let side = |own: &Snapshot, other: &Snapshot, weight: i64| {
            let fields = own.definition.schema().fields();
            let values = columns.iter().map(|shared| {
                let name = shared.name();
                let value =
                    find_field(fields, name).map_or(lit(ScalarValue::Null), |at| ident(fields[at].name()));
                cast(value, shared.data_type().clone()).alias(name)
            });
            Ok::<_, crate::Error>(
                scan("version", self.scan(own).only(own.segments_not_in(other)))?
                    .project(values.chain([lit(weight).alias(WEIGHT)]))?,
            )
        };
        let keys = || columns.iter().map(|shared| ident(shared.name()));
        let net = side(&a, &b, -1)?
            .union(side(&b, &a, 1)?.build()?)?
            .aggregate(keys(), [sum(ident(WEIGHT)).alias(WEIGHT)])?;
        let change_type = when(ident(WEIGHT).gt(lit(0i64)), lit("insert")).otherwise(lit("delete"))?;
        let repeated = keys().chain([array_repeat(change_type, abs(ident(WEIGHT))).alias(feed::CHANGE_TYPE)]);
        Ok(view(
            net.filter(ident(WEIGHT).not_eq(lit(0i64)))?
                .project(repeated)?
                .unnest_column(Column::new_unqualified(feed::CHANGE_TYPE))?
                .build()?,
        ))
    }
}
