//! Rollup: merges the rows whose time and dimensions are all equal.

use datafusion::common::ScalarValue;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions_aggregate::expr_fn::{first_value, last_value, max, min};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident, lit};

use super::schema::{Aggregate, Metric};
use crate::error::Result;

/// The column that keeps each row's time as it was before it was floored.
pub const EXACT_TIME: &str = "\0time";

/// `rows` has the keys, then a column for each metric, then [`EXACT_TIME`].
pub fn roll_up(rows: LogicalPlanBuilder, metrics: &[Metric], state: &SessionState) -> Result<LogicalPlan> {
    let fields = rows.schema().fields().clone();
    let keys: Vec<Expr> =
        fields[..fields.len() - metrics.len() - 1].iter().map(|field| ident(field.name())).collect();
    let merged = metrics.iter().map(|metric| Ok(merge(metric, state)?.alias(&metric.name)));
    let typed =
        metrics.iter().map(|metric| cast(ident(&metric.name), metric.data_type()).alias(&metric.name));
    Ok(rows
        .aggregate(keys.clone(), merged.collect::<Result<Vec<_>>>()?)?
        .project(keys.into_iter().chain(typed))?
        .build()?)
}

fn merge(metric: &Metric, state: &SessionState) -> Result<Expr> {
    let value = ident(&metric.name);
    let by_time = vec![ident(EXACT_TIME).sort(true, false)];
    Ok(match metric.aggregate {
        Aggregate::Count | Aggregate::Sum => state.udaf("sum")?.call(vec![value]),
        Aggregate::Min => min(value),
        Aggregate::Max => max(value),
        Aggregate::First => first_value(value, by_time),
        Aggregate::Last => last_value(value, by_time),
        Aggregate::Sketch(sketch) => {
            let function = state.udaf(&format!("_{}", sketch.config.family.aggregate()))?;
            function.call(vec![
                value,
                lit(ScalarValue::Int64(sketch.size)),
                lit(sketch.config.hll_type_name()),
            ])
        }
    })
}
