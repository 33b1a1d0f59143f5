//! Keeps times in microseconds.
//!
//! Where a timestamp meets a string or a date, DataFusion would turn both into nanoseconds, which
//! hold only the years 1678 to 2262 and hide the column from pruning. This rewrite runs first, and
//! casts the other side instead. It also gives casts between times and numbers Druid's unit, the
//! millisecond, and lets the text of a time be cut short.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InSubquery, ScalarFunction};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlanBuilder, Operator, ScalarUDF, TryCast, Volatility,
    cast, create_udf,
};

use crate::error::{excerpt, invalid};
use crate::time::{Granularity, Instant, parse_times, timestamp_type};

/// The units of `date_trunc`, as periods.
const UNITS: &[(&str, &str)] = &[
    ("second", "PT1S"),
    ("minute", "PT1M"),
    ("hour", "PT1H"),
    ("day", "P1D"),
    ("week", "P1W"),
    ("month", "P1M"),
    ("quarter", "P3M"),
    ("year", "P1Y"),
];

static TO_TIME: LazyLock<ScalarUDF> =
    LazyLock::new(|| time_function("text_to_time", DataType::Utf8View, text_to_time));
static TRY_TO_TIME: LazyLock<ScalarUDF> =
    LazyLock::new(|| time_function("try_text_to_time", DataType::Utf8View, |texts| Ok(parse_times(texts)?)));

/// One function for each of [`UNITS`].
static TRUNCATIONS: LazyLock<Vec<ScalarUDF>> = LazyLock::new(|| {
    let function = |(unit, period): &(&str, &'static str)| {
        let period = *period;
        time_function(&format!("start_of_{unit}"), timestamp_type(), move |times| truncate(times, period))
    };
    UNITS.iter().map(function).collect()
});

/// Functions whose arguments must share a type.
const UNIFYING: &[&str] = &["coalesce", "nvl", "ifnull", "nullif", "greatest", "least"];

#[derive(Debug)]
pub struct InMicroseconds;

impl FunctionRewrite for InMicroseconds {
    fn name(&self) -> &'static str {
        "timestamps_in_microseconds"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(rewrite(expr, schema))
    }
}

pub fn rewrite_all(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| Ok(rewrite(expr, schema)))?.data)
}

fn rewrite(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    if let Some(new) = replacement(&expr, schema) {
        return Transformed::yes(new);
    }
    let changed = match &mut expr {
        Expr::InSubquery(test) => unify_subquery(test, schema).is_some(),
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
            unify(vec![&mut binary.left, &mut binary.right], schema)
        }
        Expr::Between(between) => unify(vec![&mut between.expr, &mut between.low, &mut between.high], schema),
        Expr::InList(list) => {
            unify(std::iter::once(list.expr.as_mut()).chain(&mut list.list).collect(), schema)
        }
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => {
            unify(call.args.iter_mut().collect(), schema)
        }
        Expr::Case(case) => {
            let whens = case.when_then_expr.iter_mut().map(|(when, _)| when);
            let compared = case.expr.as_mut().is_some_and(|subject| {
                unify(std::iter::once(subject).chain(whens).map(Box::as_mut).collect(), schema)
            });
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then).chain(&mut case.else_expr);
            unify(results.map(Box::as_mut).collect(), schema) || compared
        }
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            let is_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
            let (from, to) = (expr.get_type(schema).unwrap_or(DataType::Null), field.data_type());
            let millis = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
            let goes_through_millis =
                from != millis && ((is_time(&from) && to.is_numeric()) || (from.is_numeric() && is_time(to)));
            if goes_through_millis {
                **expr = cast(std::mem::take(expr.as_mut()), millis);
            }
            goes_through_millis
        }
        _ => false,
    };
    Transformed::new_transformed(expr, changed)
}

/// Our own function in place of one of DataFusion's that knows fewer years or fewer spellings.
fn replacement(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let is_text = |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| data_type.is_string());
    let (function, argument): (&ScalarUDF, &Expr) = match expr {
        Expr::Cast(Cast { expr, field }) if *field.data_type() == timestamp_type() && is_text(expr) => {
            (&TO_TIME, expr)
        }
        Expr::TryCast(TryCast { expr, field }) if *field.data_type() == timestamp_type() && is_text(expr) => {
            (&TRY_TO_TIME, expr)
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) => match (func.name(), &args[..]) {
            ("to_timestamp", [text]) if is_text(text) => (&TO_TIME, text),
            ("date_trunc", [unit, time]) if time.get_type(schema).ok()? == timestamp_type() => {
                let unit = unit.as_literal()?.try_as_str()??;
                (&TRUNCATIONS[UNITS.iter().position(|(name, _)| name.eq_ignore_ascii_case(unit))?], time)
            }
            _ => return None,
        },
        _ => return None,
    };
    Some(function.call(vec![argument.clone()]))
}

/// A function of one argument that gives times.
fn time_function(
    name: &str,
    parameter: DataType,
    body: impl Fn(&ArrayRef) -> Result<TimestampMicrosecondArray> + Send + Sync + 'static,
) -> ScalarUDF {
    let invoke = move |args: &[ColumnarValue]| {
        let times = body(&ColumnarValue::values_to_arrays(args)?[0])?.with_data_type(timestamp_type());
        Ok(match args[0] {
            ColumnarValue::Scalar(_) => ColumnarValue::Scalar(ScalarValue::try_from_array(&times, 0)?),
            ColumnarValue::Array(_) => ColumnarValue::Array(Arc::new(times)),
        })
    };
    create_udf(name, vec![parameter], timestamp_type(), Volatility::Immutable, Arc::new(invoke))
}

fn text_to_time(texts: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    let times = parse_times(texts)?;
    match texts.as_string_view().iter().zip(&times).find_map(|(text, time)| text.filter(|_| time.is_none())) {
        Some(text) => {
            Err(invalid!("'{}' is not a time; write one like '2026-01-05 14:30:00'", excerpt(text)).into())
        }
        None => Ok(times),
    }
}

fn truncate(times: &ArrayRef, period: &str) -> Result<TimestampMicrosecondArray> {
    let granularity: Granularity = period.parse()?;
    // Rows mostly come in time order, so the last bucket is nearly always the next one too.
    let last = std::cell::Cell::new(granularity.bucket(Instant::FIRST));
    Ok(times.as_primitive::<TimestampMicrosecondType>().unary(|micros| {
        if !last.get().contains(Instant::from_micros(micros)) {
            last.set(granularity.bucket(Instant::from_micros(micros)));
        }
        last.get().start().micros()
    }))
}

/// [`unify`] for the two sides of `IN (SELECT …)`. `None` if nothing changed.
fn unify_subquery(test: &mut InSubquery, schema: &DFSchema) -> Option<()> {
    let plan = test.subquery.subquery.clone();
    let [column] = &plan.schema().columns()[..] else { return None };
    let null = |data_type| ScalarValue::try_new_null(data_type).ok().map(|null| Expr::Literal(null, None));
    let mut stand_in = null(plan.schema().field(0).data_type())?;
    unify(vec![&mut test.expr, &mut stand_in], schema).then_some(())?;
    let wanted = stand_in.get_type(schema).ok()?;
    if wanted != *plan.schema().field(0).data_type() {
        let converted = rewrite(cast(Expr::Column(column.clone()), wanted), plan.schema()).data;
        test.subquery.subquery =
            Arc::new(LogicalPlanBuilder::from(plan.clone()).project([converted]).ok()?.build().ok()?);
    }
    Some(())
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// If any of `exprs` is a timestamp, casts the strings, dates and other timestamps among them to
/// one type: that of a column, if there is one in microseconds.
fn unify(exprs: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    // A condition is no time, and finding its type would walk all of it.
    let types: Vec<DataType> = exprs
        .iter()
        .map(|expr| {
            if matches!(expr, Expr::BinaryExpr(inner) if inner.op.is_logic_operator()) {
                DataType::Boolean
            } else {
                type_of(expr)
            }
        })
        .collect();
    if !types.iter().any(|data_type| matches!(data_type, DataType::Timestamp(..))) {
        return false;
    }
    let is_time_column = |(expr, data_type): &(&&mut Expr, &DataType)| {
        expr.try_as_col().is_some() && matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, _))
    };
    let wanted = exprs
        .iter()
        .zip(&types)
        .find(is_time_column)
        .map_or_else(timestamp_type, |(_, data_type)| data_type.clone());
    let mut changed = false;
    for (expr, data_type) in exprs.into_iter().zip(types) {
        if data_type != wanted
            && (data_type.is_string()
                || matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..)))
        {
            let converted = cast(std::mem::take(expr), wanted.clone());
            *expr = replacement(&converted, schema).unwrap_or(converted);
            changed = true;
        }
    }
    changed
}
