//! The join of a `MERGE`'s source to the table.

use roaring::RoaringTreemap;
use sqlparser::ast::{self, Expr, JoinConstraint, JoinOperator, SelectItem, TableWithJoins};

use super::source::MergeSource;
use crate::engine::session::Context;
use crate::engine::write::rows::plan::Plan;
use crate::engine::write::rows::subject::{Subject, numbers};
use crate::error::Result;
use crate::scan::ROW_ID;
use crate::sql::{QueryPlan, build};

/// The sides whose rows a join keeps even if they match none.
#[derive(Clone, Copy, Default)]
pub struct Unmatched {
    pub source: bool,
    pub target: bool,
}

pub struct Join {
    pub context: Context,
    source: MergeSource,
    on: Expr,
}

impl Join {
    pub fn new(context: &Context, source: MergeSource, on: Expr) -> Self {
        // The source is the side that is hashed.
        let context = context.with_options(|options| {
            options.optimizer.prefer_hash_join = true;
            options.optimizer.join_reordering = false;
        });
        Self { context, source, on }
    }

    /// The same join, of only the source rows with these numbers.
    pub async fn of_source_rows(&self, numbers: &RoaringTreemap) -> Result<Self> {
        let source = self.source.only(&self.context, numbers).await?;
        Ok(Self { context: self.context.clone(), source, on: self.on.clone() })
    }

    /// The plan's query. Where old values are needed, a first join on the keys alone finds the
    /// matching rows, so that the other columns are read for those rows only.
    pub async fn prepare(&self, plan: &Plan, unmatched: Unmatched) -> Result<QueryPlan> {
        let subject = &plan.subject;
        let mut scan = self.context.scan(&subject.scanned);
        if !unmatched.target && !plan.old_columns().is_empty() {
            scan = scan.only_rows(self.matching(subject, subject.column(ROW_ID)).await?.into());
        }
        plan.prepare(&self.context, self.from(subject, unmatched), scan, &[self.source.rows.table()]).await
    }

    /// The numbers of the source rows that match a row of the subject's scanned segments.
    pub async fn source_rows_matching(&self, subject: &Subject) -> Result<RoaringTreemap> {
        if subject.scanned.segments.is_empty() {
            return Ok(RoaringTreemap::new());
        }
        self.matching(subject, self.source.row_number()).await
    }

    /// The values of `number` in the pairs of rows that match.
    async fn matching(&self, subject: &Subject, number: Expr) -> Result<RoaringTreemap> {
        let from = self.from(subject, Unmatched::default());
        let query = build::select(vec![SelectItem::UnnamedExpr(number)], from, None);
        let scan = self.context.scan(&subject.scanned);
        numbers(&self.context, query, scan, &[self.source.rows.table()]).await
    }

    fn from(&self, subject: &Subject, unmatched: Unmatched) -> Vec<TableWithJoins> {
        let kind = match (unmatched.source, unmatched.target) {
            (false, false) => JoinOperator::Inner,
            (true, false) => JoinOperator::LeftOuter,
            (false, true) => JoinOperator::RightOuter,
            (true, true) => JoinOperator::FullOuter,
        };
        let join_operator = kind(JoinConstraint::On(self.on.clone()));
        let join = ast::Join { relation: subject.factor(), global: false, join_operator };
        vec![TableWithJoins { relation: build::source(1, &self.source.called), joins: vec![join] }]
    }
}
