//! `VALUES` on its way into a table.
//!
//! DataFusion would first force each column of the list to one type, and so turn `(1), ('many')`
//! into an error that names no column, or round `(9007199254740993), (0.5)`. Here each value keeps
//! its own type until it meets the table's column.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use sqlparser::ast::{Expr, Query, SetExpr, Value};

use super::evolve::wider;
use crate::engine::session::Context;
use crate::error::{Result, bail};
use crate::sql::{is_default, take_sources};

/// Marks the field of a batch whose rows all say `DEFAULT` for it.
const DEFAULT_MARK: &str = "DEFAULT";

/// The values of a row. `None` is `DEFAULT`.
type Row = Vec<Option<ScalarValue>>;

pub fn is_left_to_default(field: &Field) -> bool {
    field.metadata().contains_key(DEFAULT_MARK)
}

/// The rows of a query that fills columns whose types are known. The types of its batches may
/// differ from each other, and from its schema's.
pub async fn rows_for(context: &Context, query: Box<Query>) -> Result<SendableRecordBatchStream> {
    let is_plain = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none();
    let SetExpr::Values(values) = query.body.as_ref() else { return context.query(query).await };
    if !is_plain {
        return context.query(query).await;
    }
    let width = values.rows.first().map_or(0, |row| row.len());
    let mut rows = Vec::new();
    for (number, row) in (1..).zip(&values.rows) {
        if row.len() != width {
            bail!("row {number} of VALUES has {} values, and the first has {width}", row.len());
        }
        let mut scalars = Vec::new();
        for expr in row.iter() {
            scalars.push(if is_default(expr) { None } else { Some(evaluate(context, expr).await?) });
        }
        rows.push(scalars);
    }
    let mut batches = Vec::new();
    let mut rest = rows.as_slice();
    while !rest.is_empty() {
        let (types, length) = leading_run(rest, width);
        batches.push(batch_of(&rest[..length], &types)?);
        rest = &rest[length..];
    }
    let widest = |at: usize| {
        let types = batches.iter().map(|batch| batch.column(at).data_type());
        column(at, types.fold(DataType::Null, wider))
    };
    let schema = Arc::new(Schema::new(Vec::from_iter((0..width).map(widest))));
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches.into_iter().map(Ok)))))
}

async fn evaluate(context: &Context, expr: &Expr) -> Result<ScalarValue> {
    if let Expr::Value(literal) = expr {
        match &literal.value {
            Value::Null => return Ok(ScalarValue::Null),
            Value::SingleQuotedString(text) => return Ok(text.as_str().into()),
            Value::Number(digits, _) if let Ok(number) = digits.parse::<i64>() => return Ok(number.into()),
            _ => {}
        }
    }
    if take_sources(&mut expr.clone(), 0)?.is_empty()
        && let Ok(planned) = context.planner().row_expr(expr.clone(), &Arc::new(Schema::empty()))
        && let Some(value) = planned.as_literal()
    {
        return Ok(value.clone());
    }
    Ok(ScalarValue::try_from_array(&context.constant(expr.clone()).await?, 0)?)
}

/// How many leading rows agree on where they say `DEFAULT` and on their types, NULL agreeing with any; and those types.
fn leading_run(rows: &[Row], width: usize) -> (Vec<DataType>, usize) {
    let mut types = vec![DataType::Null; width];
    let type_of =
        |value: &Option<ScalarValue>| value.as_ref().filter(|it| !it.is_null()).map(ScalarValue::data_type);
    let agreeing = rows.iter().take_while(|row| {
        let agrees = (0..width).all(|at| {
            row[at].is_some() == rows[0][at].is_some()
                && type_of(&row[at]).is_none_or(|own| types[at].is_null() || own == types[at])
        });
        for (value, known) in row.iter().zip(&mut types).filter(|(_, known)| agrees && known.is_null()) {
            *known = type_of(value).unwrap_or(DataType::Null);
        }
        agrees
    });
    let length = agreeing.count();
    (types, length)
}

fn batch_of(rows: &[Row], types: &[DataType]) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    for (at, data_type) in types.iter().enumerate() {
        let null = ScalarValue::try_from(data_type)?;
        let value =
            |row: &Row| row[at].clone().filter(|value| !value.is_null()).unwrap_or_else(|| null.clone());
        let array = match data_type {
            DataType::Null => new_null_array(data_type, rows.len()),
            _ => ScalarValue::iter_to_array(rows.iter().map(value))?,
        };
        let mark = rows[0][at].is_none().then(|| (DEFAULT_MARK.to_owned(), String::new()));
        fields.push(column(at, array.data_type().clone()).with_metadata(mark.into_iter().collect()));
        arrays.push(array);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

fn column(at: usize, data_type: DataType) -> Field {
    Field::new(format!("column{}", at + 1), data_type, true)
}
