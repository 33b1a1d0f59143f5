//! Settles whether an aggregation can run on codes, and how each of its keys is coded.

use std::sync::OnceLock;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::expr_rewriter::{unnormalize_col, unnormalize_cols};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, TableScan, lit};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;

use super::call::{Call, Kind};
use super::keys::{Coding, Key};
use crate::index;
use crate::scan::filter::{Compiled, columns_of};
use crate::scan::integers::integer;
use crate::scan::segment::Scan;
use crate::scan::{ScanPlan, SegmentTable, TopK, below_projections};

/// The functions whose state for a group is small, and does not depend on the order of its rows.
const SUITED: &[&str] = &[
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "bit_and",
    "bit_or",
    "bit_xor",
    "stddev",
    "stddev_pop",
    "var",
    "var_pop",
];

/// More keys than this seldom fit in 64 bits together.
const MAX_KEYS: usize = 8;

/// Rows are aggregated this many batches at a time. They are not passed on, so they need less slack.
const BATCHES_PER_STEP: usize = 2;

#[derive(Debug)]
pub struct Aggregation {
    pub source: ScanPlan,
    /// The keys, and after them the operands of the distinct counts.
    pub coded: Vec<Key>,
    pub key_count: usize,
    pub calls: Vec<Call>,
    /// The keys, and then the calls.
    pub schema: SchemaRef,
    pub threads: usize,
    /// How many rows are aggregated at a time.
    pub step: usize,
    /// A sort with a limit that takes the groups, and its key on the results of the calls.
    pub top: OnceLock<(TopK, Compiled)>,
    /// For `EXPLAIN`: the keys and calls, and the names of the columns that they read.
    pub description: (Vec<Expr>, Vec<String>),
}

impl Aggregation {
    /// `None` unless `aggregate` reads a table, through projections at most, and has only keys and calls that suit.
    pub fn new(aggregate: &Aggregate, state: &dyn Session) -> Result<Option<Self>> {
        let exprs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr).cloned().collect();
        let Some((exprs, LogicalPlan::TableScan(scan @ TableScan { fetch: None, .. }))) =
            below_projections(exprs, &aggregate.input)?
        else {
            return Ok(None);
        };
        let exprs: Vec<Expr> = exprs.into_iter().map(unnormalize_col).collect();
        let Some(table) = SegmentTable::read_by(scan) else { return Ok(None) };
        let (keys, calls) = exprs.split_at(aggregate.group_expr.len());
        let Some(calls) = calls.iter().map(suited_call).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let distinct = calls.iter().filter(|call| call.params.distinct);
        let coded: Vec<&Expr> = keys.iter().chain(distinct.map(|call| &call.params.args[0])).collect();
        let whole_schema = DFSchema::try_from(table.schema.clone())?;
        let is_codable = |key: &&Expr| key.get_type(&whole_schema).is_ok_and(|it| Key::supports(&it));
        // The plain plan answers a bare `count(*)` from the log.
        let is_bare_count =
            coded.is_empty() && scan.filters.is_empty() && calls.iter().all(|it| is_row_count(it));
        if keys.len() > MAX_KEYS || !coded.iter().all(is_codable) || is_bare_count {
            return Ok(None);
        }

        let accumulated_calls: Vec<Expr> = calls.iter().map(|call| without_distinct(call)).collect();
        let computed = coded.iter().copied().filter(|key| text_column(key, table).is_none());
        let projection = all_columns(computed.chain(&accumulated_calls), table)?;
        let source = table.plan(projection, &unnormalize_cols(scan.filters.iter().cloned()), None, state)?;
        let schema = DFSchema::try_from(source.scan.schema.clone())?;
        let mut operands = keys.len()..;
        let mut planned_calls = Vec::new();
        for (call, plain) in calls.iter().zip(&accumulated_calls) {
            let context = Default::default();
            let lowered = LoweredAggregateBuilder::new(
                plain,
                &schema,
                schema.as_arrow(),
                state.execution_props(),
                &context,
            )
            .build()?;
            let kind = match call.params.distinct.then(|| operands.next()).flatten() {
                Some(operand) => Kind::DistinctCount(operand),
                None if is_row_count(call) => Kind::RowCount,
                None => Kind::Other,
            };
            planned_calls.push(Call { function: lowered.aggregate, filter: lowered.filter, kind });
        }
        let planned_keys = coded.iter().map(|key| plan_key(key, table, &source, &schema, state));
        let names =
            all_columns(exprs.iter(), table)?.into_iter().map(|at| table.schema.field(at).name().clone());
        Ok(Some(Self {
            coded: planned_keys.collect::<Result<_>>()?,
            key_count: keys.len(),
            calls: planned_calls,
            schema: aggregate.schema.inner().clone(),
            threads: state.config().target_partitions(),
            step: state.config().batch_size() * BATCHES_PER_STEP,
            top: OnceLock::new(),
            description: (exprs.clone(), names.collect()),
            source,
        }))
    }

    pub fn scan(&self) -> &Scan {
        &self.source.scan
    }

    /// A guess, by which the result is spread over partitions or not.
    pub fn may_have_many_groups(&self) -> bool {
        const FEW_GROUPS: f64 = 10_000.0;
        const USUAL_BUCKETS: f64 = 100.0;
        let values = |key: &Key| match key.coding {
            Coding::Offset { span, .. } => f64::from(span) + 2.0,
            Coding::Computed(_) if key.column.is_none() && key.data_type.is_temporal() => USUAL_BUCKETS,
            _ => f64::INFINITY,
        };
        self.source.part_count() > 1
            && self.coded[..self.key_count].iter().map(values).product::<f64>() > FEW_GROUPS
    }

    /// The position of each distinct count, and that of its operand in [`Self::coded`].
    pub fn distinct_counts(&self) -> impl Iterator<Item = (usize, usize)> {
        self.calls.iter().enumerate().filter_map(|(at, call)| match call.kind {
            Kind::DistinctCount(operand) => Some((at, operand)),
            _ => None,
        })
    }

    /// The positions of the calls that are not distinct counts.
    pub fn accumulated_calls(&self) -> impl Iterator<Item = usize> {
        (0..self.calls.len()).filter(|at| !matches!(self.calls[*at].kind, Kind::DistinctCount(_)))
    }

    /// Whether the calls need only know how many rows have each combination of the coded values.
    pub fn only_counts(&self) -> bool {
        self.calls.iter().all(|call| call.kind != Kind::Other && call.filter.is_none())
    }

    /// The column whose index may be used: there is one coded value, which depends on it alone.
    pub fn indexed_column(&self) -> Option<usize> {
        let scan = self.scan();
        let column = match (self.coded.as_slice(), scan.projection.as_slice()) {
            ([Key { coding: Coding::Text(column), .. }], []) | ([_], [column]) => *column,
            _ => return None,
        };
        let can_index = index::can_index(scan.columns.schema.fields().get(column)?.data_type());
        (can_index && scan.options.use_index).then_some(column)
    }
}

fn suited_call(expr: &Expr) -> Option<&AggregateFunction> {
    let Expr::AggregateFunction(call) = expr else { return None };
    let name = call.func.name();
    let is_suited = SUITED.contains(&name)
        && call.params.args.len() == 1
        && call.params.order_by.is_empty()
        && (!call.params.distinct || name == "count");
    is_suited.then_some(call)
}

fn is_row_count(call: &AggregateFunction) -> bool {
    call.func.name() == "count"
        && !call.params.distinct
        && call.params.filter.is_none()
        && call.params.args[0].as_literal().is_some_and(|value| !value.is_null())
}

/// A distinct count's operand is coded, so its call is left with none to read.
fn without_distinct(call: &AggregateFunction) -> Expr {
    let mut call = call.clone();
    if std::mem::take(&mut call.params.distinct) {
        call.params.args = vec![lit(1i64)];
    }
    Expr::AggregateFunction(call)
}

fn all_columns<'a>(exprs: impl Iterator<Item = &'a Expr>, table: &SegmentTable) -> Result<Vec<usize>> {
    let mut columns = exprs.map(|expr| columns_of(expr, &table.schema)).collect::<Result<Vec<_>>>()?.concat();
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}

fn stored_column(key: &Expr, table: &SegmentTable) -> Option<usize> {
    table.columns.schema.index_of(&key.try_as_col()?.name).ok()
}

fn text_column(key: &Expr, table: &SegmentTable) -> Option<usize> {
    stored_column(key, table).filter(|column| *table.schema.field(*column).data_type() == DataType::Utf8View)
}

/// `schema` is that of `source`.
fn plan_key(
    key: &Expr,
    table: &SegmentTable,
    source: &ScanPlan,
    schema: &DFSchema,
    state: &dyn Session,
) -> Result<Key> {
    let column = stored_column(key, table);
    if let Some(text) = text_column(key, table) {
        return Ok(Key { coding: Coding::Text(text), data_type: DataType::Utf8View, column });
    }
    let expr = state.create_physical_expr(key.clone(), schema)?;
    let data_type = expr.data_type(schema.as_arrow())?;
    let range = match &data_type {
        DataType::Boolean => Some((0, 1)),
        whole if whole.is_signed_integer() || *whole == DataType::Date32 => {
            column.and_then(|it| range_of(it, source))
        }
        _ => None,
    };
    let coding = match range {
        Some((least, span)) => Coding::Offset { expr, least, span },
        None => Coding::Computed(expr),
    };
    Ok(Key { coding, data_type, column })
}

/// The least value of a column and the distance to its greatest, if the log has them and codes can span them.
fn range_of(column: usize, source: &ScanPlan) -> Option<(i64, u32)> {
    let mut least = i64::MAX;
    let mut greatest = i64::MIN;
    for each in &source.segments {
        let bounds = each.segment.bounds(&source.scan.columns, column);
        if bounds.may_have_value {
            least = least.min(integer(&bounds.min?)?);
            greatest = greatest.max(integer(&bounds.max?)?);
        }
    }
    let span = u32::try_from(greatest.checked_sub(least)?).ok()?;
    (span < u32::MAX).then_some((least, span))
}
