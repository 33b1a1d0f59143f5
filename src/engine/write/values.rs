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

use crate::engine::session::Context;
use crate::error::{Result, bail};
use crate::sql::take_sources;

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
            scalars.push(evaluate(context, expr).await?);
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
    let schema = batches.first().map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema);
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

/// How many leading rows agree on their types, NULL agreeing with any; and those types.
fn leading_run(rows: &[Vec<ScalarValue>], width: usize) -> (Vec<DataType>, usize) {
    let mut types = vec![DataType::Null; width];
    let agreeing = rows.iter().take_while(|row| {
        let agrees = row
            .iter()
            .zip(&types)
            .all(|(value, known)| value.is_null() || known.is_null() || value.data_type() == *known);
        for (value, known) in
            row.iter().zip(&mut types).filter(|(value, known)| agrees && !value.is_null() && known.is_null())
        {
            *known = value.data_type();
        }
        agrees
    });
    let length = agreeing.count();
    (types, length)
}

fn batch_of(rows: &[Vec<ScalarValue>], types: &[DataType]) -> Result<RecordBatch> {
    let column = |(at, data_type): (usize, &DataType)| {
        if data_type.is_null() {
            return Ok(new_null_array(data_type, rows.len()));
        }
        let null = ScalarValue::try_from(data_type)?;
        ScalarValue::iter_to_array(
            rows.iter().map(|row| if row[at].is_null() { null.clone() } else { row[at].clone() }),
        )
    };
    let arrays = types.iter().enumerate().map(column).collect::<Result<Vec<_>, _>>()?;
    let fields: Vec<Field> = (1..)
        .zip(&arrays)
        .map(|(n, array)| Field::new(format!("column{n}"), array.data_type().clone(), true))
        .collect();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}
