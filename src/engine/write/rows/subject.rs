//! The table whose rows a statement changes.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use datafusion::catalog::TableProvider;
use futures::TryStreamExt;
use roaring::RoaringTreemap;
use sqlparser::ast::{Expr, Query, SelectItem, visit_expressions};

use crate::engine::session::Context;
use crate::error::Result;
use crate::scan::{ROW_ID, SegmentTable};
use crate::sql::{Aliased, Purpose, Qualifier, TableRef, build};
use crate::table::features::collations::is_collated;
use crate::table::schema::find_field;
use crate::table::{RowSet, Segment, Snapshot};

/// The table that a statement changes, and what its expressions call it.
#[derive(Clone)]
pub struct Subject {
    pub base: Arc<Snapshot>,
    /// The segments whose rows may change: those of `base`, or only some that have just arrived.
    pub scanned: Arc<Snapshot>,
    pub called: Qualifier,
}

impl Subject {
    pub fn new(base: &Arc<Snapshot>, called: Qualifier) -> Self {
        Self { base: base.clone(), scanned: base.clone(), called }
    }

    /// The table as it is `now`, of which only `segments` are scanned.
    pub fn among(&self, now: &Arc<Snapshot>, segments: &[Arc<Segment>]) -> Self {
        Self { base: now.clone(), scanned: now.with_segments(segments.to_vec()), called: self.called.clone() }
    }

    pub async fn open(context: &Context, target: &Aliased) -> Result<Self> {
        let base = context.snapshot(&target.table).await?;
        let natural = if let TableRef::Named(name) = &target.table {
            name.name.clone()
        } else {
            base.table.name.to_string()
        };
        Ok(Self::new(&base, Qualifier::of(&target.table, target.alias.clone().unwrap_or(natural))))
    }

    /// The table in a query whose first source it is.
    pub(super) fn factor(&self) -> sqlparser::ast::TableFactor {
        build::source(0, &self.called)
    }

    pub(super) fn column(&self, name: &str) -> Expr {
        build::column(&self.called.name, name)
    }

    /// A condition may find other rows here than it would in Spark.
    pub fn warn_of_collations(&self, context: &Context, condition: &Expr) {
        let fields =
            self.columns_in(condition).into_iter().map(|column| &self.base.definition.fields[column]);
        for field in fields.filter(|field| is_collated(field)) {
            context.job.warn(format!(
                "the column {} has a collation, but lakesh compares text by its bytes; use lower() to ignore case",
                field.name
            ));
        }
    }

    /// The positions of its columns that an expression mentions.
    pub(super) fn columns_in(&self, expr: &Expr) -> BTreeSet<usize> {
        let fields = self.base.definition.schema().fields();
        let mut columns = BTreeSet::new();
        let _ = visit_expressions(expr, |expr| {
            columns.extend(match expr {
                Expr::Identifier(name) => find_field(fields, &name.value),
                Expr::CompoundIdentifier(parts) if let Some(rest) = self.called.strip_from(parts) => {
                    find_field(fields, &rest[0].value)
                }
                Expr::CompoundIdentifier(parts) => {
                    find_field(fields, &parts[0].value).filter(|at| fields[*at].data_type().is_nested())
                }
                _ => None,
            });
            ControlFlow::<()>::Continue(())
        });
        columns
    }

    /// The rows of `scan` that pass `condition`. `others` are the further sources that it names.
    pub async fn find(
        &self,
        context: &Context,
        scan: SegmentTable,
        condition: Expr,
        others: &[Arc<dyn TableProvider>],
    ) -> Result<RowSet> {
        let query = build::select(
            vec![SelectItem::UnnamedExpr(self.column(ROW_ID))],
            vec![build::alone(self.factor())],
            Some(condition),
        );
        Ok(numbers(context, query, scan, others).await?.into())
    }
}

/// Runs a query whose one column is numbers of rows, and whose first source is `scan`.
pub(super) async fn numbers(
    context: &Context,
    query: Box<Query>,
    scan: SegmentTable,
    others: &[Arc<dyn TableProvider>],
) -> Result<RoaringTreemap> {
    let sources = [&[Arc::new(scan.with_row_ids()) as _], others].concat();
    let mut rows = context.run(&context.plan_within(query, sources, Purpose::RowChanges).await?).await?;
    let mut found = RoaringTreemap::new();
    while let Some(batch) = rows.try_next().await? {
        found.extend(batch.column(0).as_primitive::<UInt64Type>().iter().flatten());
    }
    Ok(found)
}

/// The names of the columns that an expression mentions, with any table's name left off.
pub fn names_in(expr: &Expr) -> Vec<String> {
    let mut names = Vec::new();
    let _ = visit_expressions(expr, |expr| {
        match expr {
            Expr::Identifier(name) => names.push(name.value.clone()),
            Expr::CompoundIdentifier(parts) => names.extend(parts.iter().map(|part| part.value.clone())),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names
}
