//! Guesses the size of each step of a plan. A wrong guess costs time, never an answer.
//!
//! A table's figures come from [a sample](SegmentTable::estimate). Above that, columns are taken to be
//! independent, and the side of a join with fewer distinct keys to have only keys that the other has.

use std::collections::HashSet;

use datafusion::common::{DFSchema, JoinType};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Join, LogicalPlan, Operator, TableScan};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use super::region::conditions_of;
use crate::scan::{ScanEstimate, SegmentTable};

/// The share of rows that pass a condition of which nothing is known.
pub const UNKNOWN_SELECTIVITY: f64 = 0.3;

/// The rows of a source that does not tell.
const UNKNOWN_ROWS: f64 = 100_000.0;

pub type Estimated = (LogicalPlan, Estimate);

#[derive(Clone, Debug)]
pub struct Estimate {
    /// At least 1.
    pub rows: f64,
    /// For a table, its rows before the filter.
    pub stored_rows: f64,
    /// For each column. One that nothing is known of counts as unique.
    pub distinct: Vec<f64>,
}

impl Estimate {
    pub fn new(rows: f64, mut distinct: Vec<f64>) -> Self {
        let rows = rows.max(1.0);
        distinct.iter_mut().for_each(|distinct| *distinct = distinct.min(rows).max(1.0));
        Self { rows, stored_rows: rows, distinct }
    }

    fn of_rows(rows: f64, schema: &DFSchema) -> Self {
        Self::new(rows, vec![rows; schema.fields().len()])
    }

    pub fn unknown(schema: &DFSchema) -> Self {
        Self::of_rows(UNKNOWN_ROWS, schema)
    }

    /// Only the columns that are `wanted` are sampled.
    pub async fn of_scan(scan: &TableScan, wanted: &HashSet<String>, state: &SessionState) -> Self {
        let schema = &scan.projected_schema;
        let Some(table) = SegmentTable::read_by(scan) else {
            return Self::of_rows(rows_of_source(scan, state).await.unwrap_or(UNKNOWN_ROWS), schema);
        };
        let sampled: Vec<usize> =
            (0..schema.fields().len()).filter(|at| wanted.contains(schema.field(*at).name())).collect();
        let in_table = |at: &usize| scan.projection.as_ref().map_or(*at, |projection| projection[*at]);
        let columns: Vec<usize> = sampled.iter().map(in_table).collect();
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let Some(ScanEstimate { stored_rows, selectivity, distinct }) =
            table.estimate(&filters, &columns, state).await
        else {
            return Self::unknown(schema);
        };
        let mut stored = Self::of_rows(stored_rows, schema);
        for (at, distinct) in sampled.into_iter().zip(distinct) {
            stored.distinct[at] = distinct.min(stored.rows).max(1.0);
        }
        stored.thinned(selectivity)
    }

    /// `subplan` is `None` for a recursion.
    pub fn of_subplan(scan: &TableScan, subplan: Option<&Estimated>) -> Self {
        let Some((plan, whole)) = subplan else { return Self::unknown(&scan.projected_schema) };
        let schema = plan.schema();
        let distinct_of = |name: &str| {
            schema.index_of_column_by_name(None, name).map_or(whole.rows, |at| whole.distinct[at])
        };
        Self::new(
            whole.rows,
            scan.projected_schema.fields().iter().map(|field| distinct_of(field.name())).collect(),
        )
    }

    /// Any step but a scan with its estimate, from those of its inputs.
    pub fn with(step: LogicalPlan, inputs: &[Self]) -> Estimated {
        let estimate = Self::of_step(&step, inputs);
        (step, estimate)
    }

    fn of_step(step: &LogicalPlan, inputs: &[Self]) -> Self {
        let schema = step.schema();
        let padded = |rows: f64, mut distinct: Vec<f64>| {
            distinct.resize(schema.fields().len(), rows);
            Self::new(rows, distinct)
        };
        match (step, inputs) {
            (LogicalPlan::Values(values), _) => Self::of_rows(values.values.len() as f64, schema),
            (LogicalPlan::Projection(projection), [input]) => {
                let distinct =
                    projection.expr.iter().map(|expr| input.distinct_of(expr, projection.input.schema()));
                Self { distinct: distinct.collect(), ..input.clone() }
            }
            (LogicalPlan::Filter(filter), [input]) => {
                let conditions = split_conjunction(&filter.predicate).into_iter();
                let shares = conditions.map(|condition| input.selectivity_of(condition, schema));
                // Conditions tend to overlap, so all but the strictest count for half.
                let shares: Vec<f64> = shares.collect();
                let strictest = shares.iter().copied().fold(1.0, f64::min);
                input.thinned((strictest * shares.iter().product::<f64>()).sqrt())
            }
            (LogicalPlan::Aggregate(aggregate), [input]) => {
                let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
                let distinct: Vec<f64> =
                    keys.iter().map(|key| input.distinct_of(key, aggregate.input.schema())).collect();
                padded(distinct.iter().product::<f64>().min(input.rows), distinct)
            }
            (LogicalPlan::Limit(limit), [input]) => match limit.get_fetch_type() {
                Ok(FetchType::Literal(Some(rows))) => {
                    padded(input.rows.min(rows as f64), input.distinct.clone())
                }
                _ => input.clone(),
            },
            (LogicalPlan::Union(_), _) => {
                let distinct =
                    (0..schema.fields().len()).map(|at| inputs.iter().map(|it| it.distinct[at]).sum());
                Self::new(inputs.iter().map(|input| input.rows).sum(), distinct.collect())
            }
            (LogicalPlan::Join(join), [left, right]) => Self::of_join(join, left, right),
            (LogicalPlan::Unnest(_), [input]) => Self::of_rows(input.rows * 4.0, schema),
            (_, [input]) => padded(input.rows, input.distinct.clone()),
            _ => Self::of_rows(1.0, schema),
        }
    }

    fn of_join(join: &Join, left: &Self, right: &Self) -> Self {
        let is_on = |expr: &Expr, side: &LogicalPlan| {
            expr.column_refs().iter().all(|it| side.schema().has_column(it))
        };
        let mut left_keys = 1.0;
        let mut right_keys = 1.0;
        let mut selectivity = 1.0;
        for condition in conditions_of(join) {
            let Expr::BinaryExpr(BinaryExpr {
                left: a,
                op: Operator::Eq | Operator::IsNotDistinctFrom,
                right: b,
            }) = &condition
            else {
                selectivity = UNKNOWN_SELECTIVITY;
                continue;
            };
            let (in_left, in_right) = if is_on(a, &join.left) { (a, b) } else { (b, a) };
            left_keys = left.rows.min(left_keys * left.distinct_of(in_left, join.left.schema()));
            right_keys = right.rows.min(right_keys * right.distinct_of(in_right, join.right.schema()));
        }
        let pairs = left.rows * right.rows * selectivity / f64::max(left_keys, right_keys);
        let both = |rows: f64| Self::new(rows, [&left.distinct[..], &right.distinct].concat());
        let left_matched = (right_keys / left_keys).min(1.0) * selectivity;
        let right_matched = (left_keys / right_keys).min(1.0) * selectivity;
        match join.join_type {
            JoinType::Inner => both(pairs),
            JoinType::Left => both(pairs.max(left.rows)),
            JoinType::Right => both(pairs.max(right.rows)),
            JoinType::Full => both(pairs.max(left.rows).max(right.rows)),
            JoinType::LeftSemi => left.thinned(left_matched),
            JoinType::RightSemi => right.thinned(right_matched),
            JoinType::LeftAnti => left.thinned((1.0 - left_matched).max(UNKNOWN_SELECTIVITY)),
            JoinType::RightAnti => right.thinned((1.0 - right_matched).max(UNKNOWN_SELECTIVITY)),
            JoinType::LeftMark => Self::of_rows(left.rows, &join.schema),
            JoinType::RightMark => Self::of_rows(right.rows, &join.schema),
        }
    }

    /// A share of the rows, picked at random. A value is left unless all of its rows are dropped.
    fn thinned(&self, share: f64) -> Self {
        let left_of = |distinct: &f64| distinct * (1.0 - (1.0 - share.min(1.0)).powf(self.rows / distinct));
        let thinned = Self::new(self.rows * share, self.distinct.iter().map(left_of).collect());
        Self { stored_rows: self.stored_rows, ..thinned }
    }

    /// An expression has no more values than its columns have combinations.
    pub fn distinct_of(&self, expr: &Expr, schema: &DFSchema) -> f64 {
        let of_column =
            |column| schema.maybe_index_of_column(column).map_or(self.rows, |at| self.distinct[at]);
        expr.column_refs().into_iter().map(of_column).product::<f64>().min(self.rows)
    }

    fn selectivity_of(&self, condition: &Expr, schema: &DFSchema) -> f64 {
        match condition {
            // The values of a column that was not sampled are overestimated, hence the floor.
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
                if right.as_literal().is_some() =>
            {
                (1.0 / self.distinct_of(left, schema)).max(0.1)
            }
            Expr::IsNotNull(_) | Expr::BinaryExpr(BinaryExpr { op: Operator::NotEq, .. }) => 0.9,
            _ => UNKNOWN_SELECTIVITY,
        }
    }
}

/// Sources other than segments tell their size themselves, or through a plan that is never run.
async fn rows_of_source(scan: &TableScan, state: &SessionState) -> Option<f64> {
    let provider = source_as_provider(&scan.source).ok()?;
    let rows = match provider.statistics() {
        Some(statistics) => statistics.num_rows,
        None => {
            let plan = provider.scan(state, None, &[], None).await.ok()?;
            StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok()?.num_rows
        }
    };
    rows.get_value().map(|rows| *rows as f64)
}
