//! A scan's filter: conditions that must all hold, each prepared for every step of the scan.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, expr_rewriter::unnormalize_col};
use datafusion::physical_expr::PhysicalExpr;

use super::bitmaps::BitmapTest;
use super::prune::BoundsTest;
use crate::table::{Bounds, Columns, Segment};

/// A condition, compiled to run on just the columns that it uses.
#[derive(Debug)]
pub struct Predicate {
    /// Positions in the table, ascending.
    pub columns: Vec<usize>,
    schema: SchemaRef,
    compiled: Arc<dyn PhysicalExpr>,
}

impl Predicate {
    pub fn new(expr: &Expr, table: &SchemaRef, state: &dyn Session) -> Result<Self> {
        let columns = columns_of(expr, table)?;
        let schema = Arc::new(table.project(&columns)?);
        let compiled = state.create_physical_expr(expr.clone(), &DFSchema::try_from(schema.clone())?)?;
        Ok(Self { columns, schema, compiled })
    }

    /// Runs on a batch of all the table's columns.
    pub fn on(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        self.evaluate(
            self.columns.iter().map(|column| batch.column(*column).clone()).collect(),
            batch.num_rows(),
        )
    }

    /// `arrays` are the values of [`Self::columns`].
    pub fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray> {
        let batch = RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        let result = self.compiled.evaluate(&batch)?.into_array(rows)?;
        Ok(result.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(rows)))
    }
}

/// The positions of the columns that `expr` uses, ascending.
pub fn columns_of(expr: &Expr, table: &SchemaRef) -> Result<Vec<usize>> {
    let mut columns = expr
        .column_refs()
        .into_iter()
        .map(|column| table.index_of(&column.name))
        .collect::<Result<Vec<_>, _>>()?;
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}

#[derive(Debug)]
pub struct Condition {
    expr: Expr,
    pub on_bounds: BoundsTest,
    pub on_bitmaps: Option<BitmapTest>,
    pub on_rows: Predicate,
}

#[derive(Debug, Default)]
pub struct Filter {
    pub conditions: Vec<Condition>,
}

impl Filter {
    /// Whether a scan can apply `expr` itself, in full.
    pub fn can_run(expr: &Expr, table: &SchemaRef) -> bool {
        !expr.is_volatile() && columns_of(expr, table).is_ok()
    }

    pub fn new(filters: &[Expr], table: &SchemaRef, state: &dyn Session) -> Result<Self> {
        let condition = |expr: &Expr| {
            let expr = unnormalize_col(expr.clone().unalias_nested().data);
            Ok(Condition {
                on_bounds: BoundsTest::new(&expr, table),
                on_bitmaps: BitmapTest::new(&expr, true, table, state)?,
                on_rows: Predicate::new(&expr, table, state)?,
                expr,
            })
        };
        Ok(Self {
            conditions: filters.iter().flat_map(split_conjunction).map(condition).collect::<Result<_>>()?,
        })
    }

    /// Of the conditions numbered `open`, those that `bounds` do not prove for every row; or `None`
    /// if they show that no row can pass.
    pub fn narrow(
        &self,
        open: impl IntoIterator<Item = usize>,
        bounds: &dyn Fn(usize) -> Bounds,
    ) -> Option<Vec<usize>> {
        let mut still_open = Vec::new();
        for at in open {
            let outcomes = self.conditions[at].on_bounds.outcomes(bounds);
            if !outcomes.yes {
                return None;
            }
            still_open.extend((outcomes.no || outcomes.null).then_some(at));
        }
        Some(still_open)
    }

    /// The conditions that a segment's rows must still be tested for, or `None` if it is pruned.
    pub fn open_conditions(&self, segment: &Segment, columns: &Columns) -> Option<Vec<usize>> {
        // The chunk settles most tests on time, and costs no parsing.
        let by_chunk =
            self.narrow(0..self.conditions.len(), &|column| segment.chunk_bounds(columns, column))?;
        self.narrow(by_chunk, &|column| segment.bounds(columns, column))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<String> =
            self.conditions.iter().map(|condition| condition.expr.human_display().to_string()).collect();
        write!(f, "[{}]", texts.join(", "))
    }
}
