//! Tells whether a query's result can be computed one bucket of time after another.
//!
//! It can if it groups one table, and a column of the result is the start of the bucket that holds some
//! time column of each row. Then the rows of one bucket depend on nothing but the table's rows in it.
//! The plan is followed upwards from its scan, with the columns that are still such a start. A step
//! that mixes rows keeps only those that it groups or partitions by, and an unknown step keeps none.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Distinct, Expr, Filter, LogicalPlan, TableScan, Volatility};

use super::functions::{LOOKUP, buckets};
use super::optimize::simplify;
use super::plan::{QueryPlan, SubplanTable};
use crate::error::Result;
use crate::scan::SegmentTable;
use crate::time::{Granularity, is_local_time};

/// A value that is the start of the bucket of one of the table's time columns.
#[derive(Clone, Debug)]
pub struct BucketKey {
    /// The position of that column in the table.
    pub source: usize,
    /// `None` if it is the time itself.
    pub granularity: Option<Granularity>,
}

impl BucketKey {
    /// Whether rows that agree in this also agree in `other`.
    fn determines(&self, other: &Self) -> bool {
        self.source == other.source
            && match (&self.granularity, &other.granularity) {
                (Some(own), Some(other)) => own.divides(other),
                (own, _) => own.is_none(),
            }
    }

    /// This value, floored again. `None` if that gives the buckets of neither granularity.
    fn floored(self, granularity: Granularity) -> Option<Self> {
        let floored = Self { source: self.source, granularity: Some(granularity) };
        if self.determines(&floored) { Some(floored) } else { floored.determines(&self).then_some(self) }
    }
}

#[derive(Default)]
struct Keys {
    by_column: HashMap<String, BucketKey>,
    are_grouped: bool,
}

impl QueryPlan {
    /// Whether it gives the same rows for as long as no table gets a new version. For `now()`, see
    /// [`ClockWatch`](super::ClockWatch).
    pub fn is_deterministic(&self) -> Result<bool> {
        let call_varies = |part: &Expr| match part {
            Expr::ScalarFunction(ScalarFunction { func, .. }) => {
                Ok(func.signature().volatility != Volatility::Immutable || func.name() == LOOKUP)
            }
            _ => Ok(false),
        };
        let step_varies = |step: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = step {
                let is_latest_version = SegmentTable::read_by(scan).is_some_and(SegmentTable::is_logged);
                return Ok(!is_latest_version && SubplanTable::read_by(step).is_none());
            }
            step.expressions().iter().try_fold(false, |varies, expr| Ok(varies || expr.exists(call_varies)?))
        };
        self.plans()
            .try_fold(true, |is_deterministic, plan| Ok(is_deterministic && !plan.exists(step_varies)?))
    }

    /// The columns of the result that it can be computed by, each with its position.
    pub fn bucket_keys(&self) -> Vec<(usize, BucketKey)> {
        let mut keys = keys_of(&self.root);
        let columns = self.schema().fields().iter().enumerate().filter(|_| keys.are_grouped);
        columns.filter_map(|(at, field)| Some((at, keys.by_column.remove(field.name())?))).collect()
    }

    /// The plan of a query that has [`Self::bucket_keys`], on a part of its table. `narrow` gives that
    /// part, and any condition that its rows must pass too.
    pub fn narrowed(&self, narrow: impl Fn(&SegmentTable) -> (SegmentTable, Option<Expr>)) -> Result<Self> {
        let root = self.root.clone().transform_up(|step| {
            let LogicalPlan::TableScan(scan) = &step else { return Ok(Transformed::no(step)) };
            let Some((table, condition)) = SegmentTable::read_by(scan).map(&narrow) else {
                return Ok(Transformed::no(step));
            };
            let source = provider_as_source(Arc::new(table));
            let scan = LogicalPlan::TableScan(TableScan { source, ..scan.clone() });
            Ok(Transformed::yes(match condition {
                Some(condition) => LogicalPlan::Filter(Filter::try_new(condition, Arc::new(scan))?),
                None => scan,
            }))
        });
        Ok(Self { root: root?.data, subplans: self.subplans.clone() })
    }
}

fn keys_of(plan: &LogicalPlan) -> Keys {
    let computed = |exprs: &[Expr], input: &LogicalPlan| {
        let below = keys_of(input);
        let named = plan.schema().fields().iter().zip(exprs);
        let keys =
            named.filter_map(|(field, expr)| Some((field.name().clone(), below.key(expr, input.schema())?)));
        Keys { by_column: keys.collect(), are_grouped: below.are_grouped }
    };
    match plan {
        LogicalPlan::TableScan(scan) if SegmentTable::read_by(scan).is_some() => {
            let fields = plan.schema().fields().iter().enumerate().filter(|(_, it)| is_time(it.data_type()));
            let keys =
                fields.map(|(source, it)| (it.name().clone(), BucketKey { source, granularity: None }));
            Keys { by_column: keys.collect(), are_grouped: false }
        }
        LogicalPlan::Projection(projection) => computed(&projection.expr, &projection.input),
        LogicalPlan::Aggregate(aggregate) if !matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) => {
            Keys { are_grouped: true, ..computed(&aggregate.group_expr, &aggregate.input) }
        }
        LogicalPlan::Distinct(Distinct::All(input)) => Keys { are_grouped: true, ..keys_of(input) },
        LogicalPlan::Filter(filter) => keys_of(&filter.input),
        LogicalPlan::Unnest(unnest) => keys_of(&unnest.input),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => keys_of(&sort.input),
        LogicalPlan::Window(window) => {
            let mut keys = keys_of(&window.input);
            for call in &window.window_expr {
                let Expr::WindowFunction(call) = call.clone().unalias() else { return Keys::default() };
                let partition_by = call.params.partition_by.iter();
                let partitions: Vec<_> =
                    partition_by.filter_map(|it| keys.key(it, window.input.schema())).collect();
                keys.by_column.retain(|_, key| partitions.iter().any(|partition| partition.determines(key)));
            }
            keys
        }
        _ => Keys::default(),
    }
}

impl Keys {
    /// What an expression over the `columns` that have these keys is the start of.
    fn key(&self, expr: &Expr, columns: &DFSchema) -> Option<BucketKey> {
        match expr {
            Expr::Alias(alias) => self.key(&alias.expr, columns),
            Expr::Column(column) => self.by_column.get(&column.name).cloned(),
            Expr::Cast(cast) => match cast.field.data_type() {
                DataType::Date32 => self.key(&cast.expr, columns)?.floored("DAY".parse().ok()?),
                other => self.key(&cast.expr, columns).filter(|_| is_time(other)),
            },
            Expr::ScalarFunction(call) => {
                let constant = |arg: &Expr| simplify(arg.clone(), columns).ok()?.data.as_literal().cloned();
                let constants: Vec<Option<ScalarValue>> = call.args.iter().map(constant).collect();
                let (time, granularity) = buckets::floor_of(&call.func, &constants)?;
                self.key(&call.args[time], columns)?.floored(granularity)
            }
            _ => None,
        }
    }
}

/// Whether a cast from any time to this type, but for a date, keeps its microseconds.
fn is_time(data_type: &DataType) -> bool {
    use arrow::datatypes::TimeUnit::{Microsecond, Nanosecond};
    match data_type {
        DataType::Timestamp(Microsecond | Nanosecond, zone) => {
            zone.as_deref().is_none_or(|zone| zone == "UTC") || is_local_time(data_type)
        }
        other => *other == DataType::Date32,
    }
}
