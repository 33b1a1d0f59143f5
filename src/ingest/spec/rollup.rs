//! Rollup: merges the rows whose time and dimensions are all equal.

use datafusion::functions_aggregate::expr_fn::{first_value, last_value, max, min};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan, LogicalPlanBuilder, cast, ident};

use super::schema::{Aggregate, Metric};
use crate::error::Result;

/// The column that keeps each row's time as it was before it was floored.
pub const EXACT_TIME: &str = "\0time";

/// `rows` has the keys, then a column for each metric, then [`EXACT_TIME`].
pub fn roll_up(
    rows: LogicalPlanBuilder,
    metrics: &[Metric],
    sum: &std::sync::Arc<AggregateUDF>,
) -> Result<LogicalPlan> {
    let fields = rows.schema().fields().clone();
    let keys: Vec<Expr> =
        fields[..fields.len() - metrics.len() - 1].iter().map(|field| ident(field.name())).collect();
    let merge = |metric: &Metric| {
        let (value, by_time) = (ident(&metric.name), vec![ident(EXACT_TIME).sort(true, false)]);
        match metric.aggregate {
            Aggregate::Count | Aggregate::Sum => Expr::AggregateFunction(AggregateFunction::new_udf(
                sum.clone(),
                vec![value],
                false,
                None,
                Vec::new(),
                None,
            )),
            Aggregate::Min => min(value),
            Aggregate::Max => max(value),
            Aggregate::First => first_value(value, by_time),
            Aggregate::Last => last_value(value, by_time),
        }
        .alias(&metric.name)
    };
    let typed =
        metrics.iter().map(|metric| cast(ident(&metric.name), metric.kind.data_type()).alias(&metric.name));
    Ok(rows
        .aggregate(keys.clone(), metrics.iter().map(merge))?
        .project(keys.into_iter().chain(typed))?
        .build()?)
}
