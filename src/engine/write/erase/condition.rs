//! The condition of an `ERASE`, bound to one table, and the search for its rows by decoding files.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use datafusion::catalog::TableProvider;
use sqlparser::ast::Expr;

use super::clues::Clues;
use super::fixed_condition::FixedConditions;
use super::lineage::Lineage;
use crate::engine::session::Context;
use crate::engine::write::rows::{Subject, names_in};
use crate::error::Result;
use crate::scan::{ScanOptions, SegmentTable};
use crate::sql::Qualifier;
use crate::table::redaction::Survey;
use crate::table::schema::find_field;
use crate::table::{Add, Columns, RowSet, Segment, Snapshot};

#[derive(Clone)]
pub struct Condition {
    pub(super) called: Qualifier,
    pub(super) expr: Expr,
    /// What its subqueries read in place of tables, which must not change as rows go.
    pub(super) kept: Vec<Arc<dyn TableProvider>>,
    /// The columns that it names and only earlier versions have, each with the name that it has now, if any.
    pub(super) former: Vec<(FieldRef, Option<String>)>,
    pub clues: Clues,
}

impl Condition {
    /// A column that no version of the table has gives an error that [says so](crate::Error::unknown_column).
    pub async fn bind(
        context: &Context,
        subject: &Subject,
        conditions: &mut FixedConditions,
    ) -> Result<Self> {
        let base = &subject.base;
        let mut former: Vec<(FieldRef, Option<String>)> = Vec::new();
        let mut survey = None;
        loop {
            let error = match Self::bind_with(context, subject, conditions, &former).await {
                Err(error) => error,
                bound => return bound,
            };
            let is_new =
                |name: &&str| former.iter().all(|(field, _)| !field.name().eq_ignore_ascii_case(name));
            let Some(name) = error.unknown_column().filter(is_new) else { return Err(error) };
            let survey = match &mut survey {
                Some(survey) => survey,
                unread => unread.insert(Survey::of(base).await?),
            };
            let Some((field, name_now)) = Lineage::of(survey).former_column(name) else { return Err(error) };
            context.job.warn(match &name_now {
                Some(now) => format!("the column {name} of {} is now called {now}, and is searched under both names", base.table),
                None => format!(
                    "the column {name} of {} was dropped, so only the versions that have it are searched. KEEP HISTORY BY (…) also finds the later forms of their rows",
                    base.table
                ),
            });
            former.push((field, name_now));
        }
    }

    async fn bind_with(
        context: &Context,
        subject: &Subject,
        conditions: &mut FixedConditions,
        former: &[(FieldRef, Option<String>)],
    ) -> Result<Self> {
        let columns = Arc::new(with_former(&subject.base, former));
        let fixed = conditions.fix(context, &subject.called, &columns.schema).await?;
        let condition = Self {
            called: subject.called.clone(),
            clues: Clues::new(&fixed.condition, fixed.values, &columns.schema),
            expr: fixed.condition,
            kept: fixed.kept,
            former: former.to_vec(),
        };
        condition.find(context, &subject.base, columns, Vec::new()).await.map(|_| condition)
    }

    /// Those of `fields` that it may read.
    pub(super) fn columns_named(&self, fields: &Fields) -> Vec<usize> {
        names_in(&self.expr).iter().filter_map(|name| find_field(fields, name)).collect()
    }

    /// Searches files that have the columns of `snapshot`.
    pub(super) async fn in_files(
        &self,
        context: &Context,
        snapshot: &Arc<Snapshot>,
        files: Vec<&Add>,
    ) -> Result<RowSet> {
        if self.former.iter().any(|(_, name_now)| name_now.is_none()) {
            return Ok(RowSet::default());
        }
        self.find(context, snapshot, Arc::new(with_former(snapshot, &self.former)), files).await
    }

    /// Decodes every row of `files`, trusting no index, statistic or deletion vector.
    pub(super) async fn find(
        &self,
        context: &Context,
        snapshot: &Arc<Snapshot>,
        columns: Arc<Columns>,
        files: Vec<&Add>,
    ) -> Result<RowSet> {
        let scan = plain_scan(context, snapshot, columns, files);
        Subject::new(snapshot, self.called.clone()).find(context, scan, self.expr.clone(), &self.kept).await
    }
}

/// Every row of `files`, read from the files alone.
pub(super) fn plain_scan(
    context: &Context,
    snapshot: &Snapshot,
    columns: Arc<Columns>,
    files: Vec<&Add>,
) -> SegmentTable {
    let bare = |add: &Add| {
        Arc::new(Segment::of_file(Add { stats: None, tags: None, deletion_vector: None, ..add.clone() }))
    };
    let segments = files.into_iter().map(bare).collect();
    SegmentTable::new(&snapshot.table, columns, segments, ScanOptions::PLAIN, &context.job)
}

/// The columns of a version, and after them the `former` ones.
fn with_former(snapshot: &Snapshot, former: &[(FieldRef, Option<String>)]) -> Columns {
    let fields = snapshot.definition.schema().fields();
    let own = fields.iter().enumerate().map(|(at, field)| (field.clone(), Some(at)));
    let former = former
        .iter()
        .map(|(field, now)| (field.clone(), now.as_ref().and_then(|now| find_field(fields, now))));
    snapshot.definition.columns.viewed_as(&own.chain(former).collect::<Vec<_>>())
}
